"""How the judge learns: from the candidate systems that the search itself makes of mocks."""

from functools import partial
from typing import Any

import numpy as np
from keras import ops

from qsoscan.mocks.sightlines import Mocks
from qsoscan.networks import judge, screen
from qsoscan.search.config import DEFAULT_CONFIG
from qsoscan.search.inference import Networks
from qsoscan.search.metals.identify.systems import merge_trials
from qsoscan.training import mixture
from qsoscan.training.recipe import Recipe, cross_entropy
from qsoscan.training.supply import Examples
from qsoscan.training.systems import (
    drop_unmeasurable_ions,
    is_present,
    is_real,
    search_for_trials,
    total_loss,
    true_snr,
)

# The weight in the loss of each line of a real system, against that of the system itself.
LINE_WEIGHT = 0.12


def recipe(networks: Networks) -> Recipe:
    return Recipe(
        "judge", "lean", mixture.DESCRIPTION, mixture.draw_mixture, partial(_examples, networks), _loss, "Muon",
        learning_rate=1.5e-3, batch_size=2048, uses_per_example=6, pool_size=900_000, validation_batches=120,
        sizes_to_tune={"width": [96, 160, 256], "depth": [2, 4, 6]},
    )  # fmt: skip


def _examples(networks: Networks, rng: np.random.Generator, mocks: Mocks) -> Examples:
    searched = search_for_trials(networks, rng, mocks)
    packed, zoomed, unet_outputs, trials = searched[2:]
    scores = screen.split_outputs(networks.infer("screen", trials.screen_inputs))
    systems = merge_trials(packed, zoomed, unet_outputs, trials, scores, DEFAULT_CONFIG.metals)
    snr = true_snr(searched, systems.row, systems.centre)
    measurable = drop_unmeasurable_ions(snr, zoomed.zoom[systems.row] > 0)
    return systems.judge_inputs, judge.encode_targets(is_real(snr, systems.anchor), is_present(measurable), snr)


def _loss(targets: Any, outputs: Any) -> Any:
    (is_real, is_present, encoded_snr), scores = judge.split_outputs(targets), judge.split_outputs(outputs)
    line_loss = cross_entropy(is_present, scores.line_logit) + 0.5 * ops.square(scores.encoded_snr - encoded_snr)
    return total_loss(is_real, scores.system_logit, LINE_WEIGHT * line_loss)
