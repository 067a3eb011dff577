"""Recipes for the reference networks, which train on the standard WEAVE-like mocks as the paper's do."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from keras import ops

from qsoscan.evaluation.reference import to_paper_grid
from qsoscan.mocks.sightlines import BATCH_SIZE, MIN_LINE_SNR, STANDARD_TEST, Mocks, draw_mocks
from qsoscan.networks.paper import PAPER_REST_WAVE, decode_line_logit, encode_continuum, encode_depth, encode_flux
from qsoscan.training.recipe import Recipe, cross_entropy
from qsoscan.training.supply import Examples

MOCKS = "the standard WEAVE-like population"
# The U-Net is blind to position, so crops teach it the same as whole spectra, in many more steps.
CROP_PIXELS = 1024


def lines_recipe(line_weight: float = 2.0) -> Recipe:
    return Recipe(
        "lines", "paper", MOCKS, _draw, _line_examples, partial(_weighted_cross_entropy, line_weight), "Adam",
        learning_rate=1.5e-3, batch_size=32, uses_per_example=1, pool_size=8192, validation_batches=16,
    )  # fmt: skip


def continuum_recipe() -> Recipe:
    return Recipe(
        "continuum", "paper", MOCKS, _draw, _continuum_examples, _masked_squared_error, "Adam",
        learning_rate=2e-4, batch_size=128, uses_per_example=4, pool_size=8192, validation_batches=16,
    )  # fmt: skip


RECIPES: dict[str, Callable[[], Recipe]] = {"lines": lines_recipe, "continuum": continuum_recipe}


def _draw(rng: np.random.Generator) -> Mocks:
    return draw_mocks(rng, STANDARD_TEST, BATCH_SIZE)


def _line_examples(rng: np.random.Generator, mocks: Mocks) -> Examples:
    """Crops of normalised spectra, with the label 1 on the pixels of the lines that are strong enough to count."""
    depth = to_paper_grid(mocks.spectra, 1 - mocks.spectra.flux / mocks.continuum)
    lines = mocks.lines[mocks.lines["snr"] >= MIN_LINE_SNR]
    stretch = 1 + mocks.spectra.z_qso[lines["row"]]
    steps = np.zeros((len(depth), PAPER_REST_WAVE.size + 1), np.int16)
    np.add.at(steps, (lines["row"], np.searchsorted(PAPER_REST_WAVE, lines["wave_min"] / stretch)), 1)
    np.add.at(steps, (lines["row"], np.searchsorted(PAPER_REST_WAVE, lines["wave_max"] / stretch)), -1)
    labels = np.cumsum(steps, axis=1)[:, :-1] > 0

    used = PAPER_REST_WAVE.size // CROP_PIXELS * CROP_PIXELS
    depth, labels = (image[:, :used].reshape(-1, CROP_PIXELS) for image in (depth, labels))
    covered = np.isfinite(depth).any(axis=1)
    return encode_depth(depth[covered]), labels[covered].astype(np.float32)


def _continuum_examples(rng: np.random.Generator, mocks: Mocks) -> Examples:
    flux, scale = encode_flux(to_paper_grid(mocks.spectra, mocks.spectra.flux))
    return flux, encode_continuum(to_paper_grid(mocks.spectra, mocks.continuum), scale)


def _weighted_cross_entropy(line_weight: float, labels: Any, outputs: Any) -> Any:
    """The paper's equation 3."""
    return ops.mean((1 + (line_weight - 1) * labels) * cross_entropy(labels, decode_line_logit(outputs)))


def _masked_squared_error(continuum: Any, fitted: Any) -> Any:
    return ops.mean(ops.where(continuum > 0, ops.square(fitted - continuum), 0.0))
