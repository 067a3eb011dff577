"""How the screen learns: from the trial redshifts that the search itself makes of mocks."""

from functools import partial
from typing import Any

import numpy as np

from qsoscan.mocks.sightlines import Mocks
from qsoscan.networks import screen
from qsoscan.physics.ions import SCREENED
from qsoscan.search.inference import Networks
from qsoscan.search.metals.identify.line_lists import OFFSET_PIXELS, REAL
from qsoscan.training import mixture
from qsoscan.training.recipe import Recipe, cross_entropy
from qsoscan.training.supply import Examples
from qsoscan.training.systems import is_present, is_real, search_for_trials, total_loss, true_snr

# The weight in the loss of each line of a real system, against that of the system itself.
LINE_WEIGHT = 0.04


def recipe(networks: Networks) -> Recipe:
    return Recipe(
        "screen", "lean", mixture.DESCRIPTION, mixture.draw_mixture, partial(_examples, networks), _loss, "Muon",
        learning_rate=3e-3, batch_size=4096, uses_per_example=6, pool_size=900_000, validation_batches=120,
        sizes_to_tune={"width": [32, 64, 128], "depth": [1, 2, 3]},
    )  # fmt: skip


def _examples(networks: Networks, rng: np.random.Generator, mocks: Mocks) -> Examples:
    searched = search_for_trials(networks, rng, mocks)
    trials = searched.trials
    snr = true_snr(searched, trials.row, trials.redshift_pixel[:, None] + OFFSET_PIXELS[REAL])
    return trials.screen_inputs, screen.encode_targets(is_real(snr, trials.anchor), is_present(snr[:, SCREENED]))


def _loss(targets: Any, outputs: Any) -> Any:
    (is_real, is_present), scores = screen.split_outputs(targets), screen.split_outputs(outputs)
    line_loss = cross_entropy(is_present, scores.line_logit)
    return total_loss(is_real, scores.system_logit, LINE_WEIGHT * line_loss)
