"""From the options of `qsoscan train --like` to adapted networks, and a verdict on them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from qsoscan.errors import SetupError
from qsoscan.mocks.lookalikes import Template
from qsoscan.networks.registry import NETWORKS, find_contract
from qsoscan.networks.store import StoredNetwork, load_network
from qsoscan.run.identity import HASH_DIGITS
from qsoscan.run.settings import Reading
from qsoscan.search.inference import Networks
from qsoscan.training.like.sample import read_sample, sample_hash
from qsoscan.training.like.scores import Scores, is_better, score_lines, score_loss
from qsoscan.training.like.templates import make_templates
from qsoscan.training.like.workspace import REJECTED, Workspace
from qsoscan.training.loop import CHECKS, train
from qsoscan.training.recipe import Recipe
from qsoscan.training.session import bind_device, recipe_behind, suit_to_device

log = logging.getLogger(__name__)
Choice = TypeVar("Choice")

# The networks of each search, in the order of training, with their shares of the time.
# Those of one search are kept or rejected together, as each has learnt the errors of the one before.
STAGES = {
    "metals": {"continuum": 0.12, "lines": 0.3, "screen": 0.12, "judge": 0.32},
    "dlas": {"dlas": 0.14},
    "forest": {"forest": 0.16},
}
# Of a network's own learning rate. A higher one would undo more of its training than a short run can make good.
RATE_SHARE = 0.2
# Making mocks takes most of a short run. Smaller batches give more steps, and a smaller pool reuses them sooner.
BATCH_DIVISOR, POOL_DIVISOR = 3, 12
# Batches of mocks for validation and for the verdict, per minute of training, so that a short run stays short.
VALIDATION_BATCHES_PER_MINUTE, TEST_BATCHES_PER_MINUTE = 12, 6
MIN_BATCHES, MAX_TEST_BATCHES = 3, 150
INPUTS_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class Settings(Reading):
    """The options of `qsoscan train --like`. With no `network`, all that the input gives work to are adapted."""

    directory: Path
    network: str | None = None
    minutes: float = 60.0
    seed: int = 0
    patience: int | None = None
    start_from: Path | None = None
    learning_rate: float | None = None
    overwrite: bool = False


class Stage(NamedTuple):
    search: str
    minutes: dict[str, float]  # of each network
    templates: list[Template]


def adapt(settings: Settings) -> tuple[dict[str, Any], str]:
    """Returns the figures, and the verdict in words."""
    workspace, wanted = Workspace(settings.directory), [settings.network] if settings.network else NETWORKS
    if not settings.overwrite:
        workspace.refuse_to_replace(wanted)
    options, device = settings.read_options(), bind_device()
    stored = {
        name: load_network(settings.start_from if name in wanted else settings.directory, name) for name in NETWORKS
    }
    sample = read_sample(Networks(stored), settings.inputs, options, settings.seed)
    templates = make_templates(sample)
    like, stages = _describe(templates) | {"hash": sample_hash(sample)}, _plan(settings, templates)
    del sample
    workspace.open({
        "the spectra of --like": like["hash"], "NETWORK": settings.network, "--minutes": settings.minutes,
        "seed": settings.seed, "--learning-rate": settings.learning_rate,
        **{f"model.{name}": network.card["sha256"][:HASH_DIGITS] for name, network in stored.items()},
    })  # fmt: skip

    results: dict[str, Scores] = {}
    for stage in stages:
        adapted = dict(stored)
        for name, minutes in stage.minutes.items():
            recipe = suit_to_device(_recipe(name, adapted, stage, like, settings.learning_rate), device)
            if name not in workspace.finished:
                log.info("adapting %s for %.3g minutes, to %d spectra", name, minutes, len(stage.templates))
                train(recipe, workspace.path, minutes, settings.seed, settings.patience or CHECKS, stored[name])
                workspace.finish(name)
            adapted[name] = load_network(workspace.path, name)
        batches = int(np.clip(TEST_BATCHES_PER_MINUTE * settings.minutes, MIN_BATCHES, MAX_TEST_BATCHES))
        if stage.search == "metals":
            populations = partial(_choose, [one.population for one in stage.templates])
            results[stage.search] = score_lines(populations, stored, adapted, batches, settings.seed)
        else:
            results[stage.search] = score_loss(recipe, stored[name], adapted[name], batches, settings.seed)
        if is_better(results[stage.search]):
            stored = adapted

    for stage in stages:
        record = {"inputs": settings.inputs[:INPUTS_NAMED], **like, "held_out": results[stage.search]}
        for name in stage.minutes:
            workspace.hand_over(name, record, is_better(results[stage.search]))
    workspace.remove()
    figures = {"mocks like": like} | {f"{search}, on held-out mocks": scores for search, scores in results.items()}
    return figures, "\n".join(_verdict(stage, results[stage.search], settings) for stage in stages)


def _plan(settings: Settings, templates: list[Template]) -> list[Stage]:
    """The networks that the input gives work to, and their minutes."""
    stages = []
    for search, shares in STAGES.items():
        own = [one for one in templates if search in one.searches]
        is_normalised = all(one.normalised for one in own)
        shares = {
            name: share
            for name, share in shares.items()
            if settings.network in (name, None) and not (name == "continuum" and is_normalised)
        }
        if own and shares:
            stages.append(Stage(search, shares, own))
    if not stages:
        searched = " and ".join(sorted({search for one in templates for search in one.searches}))
        is_unused = settings.network == "continuum" and "metals" in searched
        cause = "came normalised" if is_unused else f"is searched only for {searched}"
        raise SetupError(f"the {settings.network} network has nothing to adapt to: the input {cause}")
    total = sum(share for stage in stages for share in stage.minutes.values())
    return [
        stage._replace(minutes={name: settings.minutes * share / total for name, share in stage.minutes.items()})
        for stage in stages
    ]


def _recipe(
    name: str, stored: dict[str, StoredNetwork], stage: Stage, like: dict[str, Any], learning_rate: float | None
) -> Recipe:
    recipe = recipe_behind(find_contract(name), stored)
    populations = [one.forests if name == "forest" else one.population for one in stage.templates]
    validation_batches = max(round(VALIDATION_BATCHES_PER_MINUTE * stage.minutes[name]), MIN_BATCHES)
    return replace(
        recipe, mocks=f"like {len(populations)} real spectra, of a sample whose hash is {like['hash']}",
        draw_mocks=partial(recipe.draw_mocks, like=partial(_choose, populations)),
        learning_rate=learning_rate or RATE_SHARE * recipe.learning_rate,
        batch_size=recipe.batch_size // BATCH_DIVISOR, pool_size=recipe.pool_size // POOL_DIVISOR,
        validation_batches=min(validation_batches, recipe.validation_batches),
    )  # fmt: skip


def _choose(choices: Sequence[Choice], rng: np.random.Generator) -> Choice:
    return choices[int(rng.integers(len(choices)))]


def _describe(templates: list[Template]) -> dict[str, Any]:
    def span(values: list[Any], style: str) -> str:
        return f"{min(values):{style}} to {max(values):{style}}"

    return {
        "spectra": len(templates),
        "z_qso": span([one.z_qso for one in templates], ".2f"),
        "wavelength, A": span([wave for one in templates for wave in one.wave[[0, -1]]], ",.0f"),
        "resolving power": span([np.median(one.resolving_power) for one in templates], ",.0f"),
        "pixel, km/s": span([np.median(one.pixel_kms) for one in templates], ".1f"),
        "S/N per pixel": span([one.median_snr for one in templates], ".1f"),
    }


def _verdict(stage: Stage, scores: Scores, settings: Settings) -> str:
    names, rivals = ", ".join(stage.minutes), "the starting" if settings.start_from else "the shipped"
    figure, label = ("f1", "line F1") if stage.search == "metals" else ("loss", "loss")
    change = f"{label} {scores['before'][figure]:.4f} before, {scores['after'][figure]:.4f} after"
    if is_better(scores):
        return f"Kept {names}, which beat {rivals} weights ({change}). Search with --models {settings.directory}"
    return f"Rejected {names}, which did not beat {rivals} weights ({change}). See {settings.directory / REJECTED}"
