"""The one training loop."""

import json
import logging
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

import keras
import numpy as np

from qsoscan import __version__
from qsoscan.errors import SetupError
from qsoscan.files import atomic_path
from qsoscan.mocks.sightlines import Stream
from qsoscan.networks.prefetch import prefetch
from qsoscan.networks.store import StoredNetwork, file_stem, save_network
from qsoscan.run.identity import describe_changes
from qsoscan.training.recipe import Recipe
from qsoscan.training.supply import Examples, Seed, Supply, open_supply

log = logging.getLogger(__name__)

CHECKS = 20  # validations, each with a checkpoint, in a full run
WARM_UP = 0.02  # the share of the run over which the learning rate rises to its peak
COOL_DOWN = 0.7  # the share over which it falls to zero
FIRST_RATE = 0.02  # the learning rate of the first step, as a share of the peak
MAX_GRADIENT_NORM = 1.0  # so that one odd batch of mocks cannot throw the weights far
WEIGHT_DECAY = 0.01


@dataclass
class Progress:
    """How far a run has come. A check is one validation."""

    checks: int = 0
    steps: int = 0
    mock_spectra: int = 0
    best_loss: float = float("inf")
    best_check: int = 0


def train(
    recipe: Recipe, directory: Path, minutes: float, seed: int, patience: int, start: StoredNetwork | None = None
) -> float:
    """Train for `minutes`, or until `patience` checks in a row bring no gain; return the best validation loss.

    The best weights and their card are kept in `directory`. An interrupted run goes on from its checkpoint.
    """
    keras.utils.set_random_seed(seed)
    # The card names every one, so that the network still opens when the defaults change.
    hyperparameters = recipe.contract.default_hyperparameters
    hyperparameters |= start.card["hyperparameters"] if start else recipe.hyperparameters
    model = start.build() if start else recipe.contract.build(**hyperparameters)
    model.compile(optimizer=_make_optimizer(recipe), loss=recipe.loss)
    model.optimizer.build(model.trainable_variables)
    settings = {
        "mocks": recipe.mocks, "optimizer": recipe.optimizer, "learning_rate": recipe.learning_rate,
        "batch_size": recipe.batch_size, "minutes": minutes, "seed": seed,
        "backend": keras.backend.backend(), "started_from": start.card["recipe"] if start else None,
    }  # fmt: skip
    checkpoint = Checkpoint(directory / file_stem(recipe.network, recipe.architecture), settings | hyperparameters)
    progress = checkpoint.restore(model)
    with open_supply(recipe.draw, recipe.workers) as supply:
        validation = _validation_examples(recipe, supply)
        if not len(validation[0]):
            raise SetupError(f"these mocks are too noisy or short to give `{recipe.network}` any examples")
        batches = _training_batches(recipe, supply, (Stream.TRAINING, seed, progress.checks), progress)
        batches = prefetch(batches) if recipe.workers else batches  # a GPU would wait for each
        model.optimizer.learning_rate.assign(0.0)
        model.train_on_batch(*next(batches))  # compiles, before the schedule's clock starts
        while progress.checks < CHECKS and progress.checks - progress.best_check < patience:
            _train_until_check(model, recipe.learning_rate, batches, progress, 60 * minutes / CHECKS)
            loss = float(model.evaluate(*validation, batch_size=recipe.batch_size, verbose=0))
            log.info(
                "check %d/%d: %d steps on %d mocks, validation loss %.5g",
                progress.checks, CHECKS, progress.steps, progress.mock_spectra, loss,
            )  # fmt: skip
            if loss < progress.best_loss:
                progress.best_loss, progress.best_check = loss, progress.checks
                effort = {"steps": progress.steps, "mock_spectra": progress.mock_spectra}
                save_network(
                    directory, recipe.contract, model, hyperparameters, recipe.trained_behind,
                    recipe={**settings, **effort, "qsoscan": __version__}, scores={"validation_loss": loss},
                    **(recipe.describe(model, validation) if recipe.describe else {}),
                )  # fmt: skip
            checkpoint.save(model, progress)
    checkpoint.remove()
    return progress.best_loss


def _train_until_check(
    model: Any, peak_rate: float, batches: Iterator[Examples], progress: Progress, seconds: float
) -> None:
    """Take steps for `seconds`. The learning rate follows the clock, so that it reaches zero as the time runs out."""
    started, share = time.monotonic(), 0.0
    while share < 1:
        done = (progress.checks + share) / CHECKS
        model.optimizer.learning_rate.assign(peak_rate * min(FIRST_RATE + done / WARM_UP, 1, (1 - done) / COOL_DOWN))
        model.train_on_batch(*next(batches))
        progress.steps += 1
        share = (time.monotonic() - started) / seconds
    progress.checks += 1


def _make_optimizer(recipe: Recipe) -> Any:
    if recipe.optimizer == "Muon":
        return keras.optimizers.Muon(
            weight_decay=WEIGHT_DECAY, global_clipnorm=MAX_GRADIENT_NORM, exclude_layers=["head", "position"]
        )
    return keras.optimizers.Adam(global_clipnorm=MAX_GRADIENT_NORM)


def _validation_examples(recipe: Recipe, supply: Supply) -> Examples:
    seeds = [(Stream.VALIDATION, 0, batch) for batch in range(recipe.validation_batches)]
    inputs, targets = zip(*(examples for examples, _ in supply(seeds)), strict=True)
    return np.concatenate(inputs), np.concatenate(targets)


def _training_batches(recipe: Recipe, supply: Supply, seed: Seed, progress: Progress) -> Iterator[Examples]:
    """Random batches from a pool in which fresh examples keep replacing the oldest."""
    rng, fresh_examples = np.random.default_rng(seed), supply((*seed, batch) for batch in count(1))
    pool: list[np.ndarray] = []
    made = used = 0
    while True:
        # The head start keeps the first examples from being used over and over.
        while made < used / recipe.uses_per_example + min(used + 4 * recipe.batch_size, recipe.pool_size / 4):
            fresh, spectra = next(fresh_examples)
            pool = pool or [np.empty((recipe.pool_size, *part.shape[1:]), part.dtype) for part in fresh]
            slots = (made + np.arange(len(fresh[0]))) % recipe.pool_size
            pool[0][slots], pool[1][slots] = fresh
            made += slots.size
            progress.mock_spectra += spectra
        chosen = rng.integers(min(made, recipe.pool_size), size=recipe.batch_size)
        used += recipe.batch_size
        yield pool[0][chosen], pool[1][chosen]


class Checkpoint:
    """The weights, optimizer state and progress of an unfinished run."""

    def __init__(self, stem: Path, settings: dict[str, Any]) -> None:
        self.weights = stem.with_suffix(".checkpoint.weights.h5")
        self.state = stem.with_suffix(".checkpoint")
        self.settings = json.loads(json.dumps(settings))  # as they will be read back

    def restore(self, model: Any) -> Progress:
        if not self.state.exists():
            return Progress()
        state = json.loads(self.state.read_bytes())
        if changed := describe_changes(state["settings"], self.settings):
            raise SetupError(f"{self.state} is from a run with other settings ({changed}); repeat those, or delete it")
        model.load_weights(self.weights)
        log.info("resuming after check %d", state["progress"]["checks"])
        return Progress(**state["progress"])

    def save(self, model: Any, progress: Progress) -> None:
        with atomic_path(self.state) as state, atomic_path(self.weights) as weights:
            model.save_weights(weights)
            state.write_text(json.dumps({"settings": self.settings, "progress": asdict(progress)}))

    def remove(self) -> None:
        self.state.unlink()
        self.weights.unlink()
