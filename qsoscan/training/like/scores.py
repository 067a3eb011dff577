"""Adapted networks beside those that they started from, on mocks whose seeds no training or validation has used."""

from collections.abc import Callable, Mapping

import numpy as np

from qsoscan.evaluation.matching import match_lines
from qsoscan.evaluation.scores import rates
from qsoscan.mocks.sightlines import Population, Stream, draw_mocks
from qsoscan.networks.store import StoredNetwork
from qsoscan.search.inference import Networks
from qsoscan.search.prepare import prepare
from qsoscan.search.scan import scan
from qsoscan.training.mixture import batch_size
from qsoscan.training.recipe import Recipe

Scores = dict[str, dict[str, float]]  # `before` and `after`, each with its figures


def score_lines(
    like: Callable[[np.random.Generator], Population],
    before: Mapping[str, StoredNetwork],
    after: Mapping[str, StoredNetwork],
    batches: int,
    seed: int,
) -> Scores:
    """Completeness, purity and F1 of the metal lines by the strict rule, for both sets on the same mocks."""
    counts = np.zeros((2, 3), int)
    for batch in range(batches):
        rng = np.random.default_rng([Stream.TEST, seed, batch])
        population = like(rng)
        mocks = draw_mocks(rng, population, batch_size(population))
        prepared = prepare([mocks.spectra])
        for count, stored in zip(counts, (before, after), strict=True):
            outcome = match_lines(mocks, scan(Networks(stored), prepared, forests=False)["lines"], "strict")
            count += outcome.found.sum(), outcome.found.size, outcome.false_snr.size
    return {
        when: {"true lines": true, **rates(found, true, false)}
        for when, (found, true, false) in zip(("before", "after"), counts.tolist(), strict=True)
    }


def score_loss(recipe: Recipe, before: StoredNetwork, after: StoredNetwork, batches: int, seed: int) -> Scores:
    """The training loss, for a network that has no part in finding metal lines."""
    examples = [recipe.draw(np.random.default_rng([Stream.TEST, seed, batch]))[0] for batch in range(batches)]
    inputs, targets = (np.concatenate(parts) for parts in zip(*examples, strict=True))
    scores = {}
    for when, network in (("before", before), ("after", after)):
        model = network.build()
        model.compile(loss=recipe.loss)
        scores[when] = {"loss": float(model.evaluate(inputs, targets, batch_size=recipe.batch_size, verbose=0))}
    return scores


def is_better(scores: Scores) -> bool:
    before, after = scores["before"], scores["after"]
    return after["f1"] > before["f1"] if "f1" in after else after["loss"] < before["loss"]
