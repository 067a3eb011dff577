"""How the forest network learns."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from qsoscan.evaluation.forest_labels import label_forest
from qsoscan.mocks.fields import smooth_noise
from qsoscan.mocks.forest_files import list_forest_files, read_forest_file
from qsoscan.mocks.forests import ALL_FORESTS, ForestPopulation, draw_forest_mock
from qsoscan.mocks.sightlines import Stream
from qsoscan.networks.forest import (
    FOLD,
    PARAMETER_ERRORS,
    PARAMETERS,
    REACH_CELLS,
    Targets,
    encode_inputs,
    encode_targets,
    latent_of,
    split_outputs,
)
from qsoscan.physics.components import position_of
from qsoscan.search.forest.continuum import upper_envelope
from qsoscan.search.forest.pixels import Forest, cut_forest
from qsoscan.search.inference import Networks
from qsoscan.spectra import Spectra
from qsoscan.training.recipe import Recipe, cross_entropy, laplace_loss
from qsoscan.training.supply import Examples

DESCRIPTION = "clustered Voigt forests; z = 2-5.5, R = 20,000-100,000, pixels of 1-10 km/s, S/N 5-200"
# Most archival spectra are like these,
TYPICAL_FORESTS = replace(ALL_FORESTS, z_range=(2.1, 3.8), snr_range=(15.0, 90.0), pixel_kms_range=(2.0, 6.0))
# and the few of distant quasars like these, whose forests reach about 0.5 beyond the redshift of their middles.
DISTANT_FORESTS = replace(TYPICAL_FORESTS, z_range=(3.9, 5.2), snr_range=(8.0, 50.0))
POPULATIONS, POPULATION_SHARES = (ALL_FORESTS, TYPICAL_FORESTS, DISTANT_FORESTS), (0.38, 0.45, 0.17)
# Real lines are not quite Voigt profiles, so the mocks' optical depths are roughened by up to this share.
MAX_ROUGHNESS = 0.07
# About the proximity zone of the brightest quasars.
MAX_PROXIMITY_KMS = 3000.0
# An example is this long, which is three of the network's windows.
CROP_CELLS = 512
# This share of the mocks is normalised by the upper envelope, as the search first normalises a forest.
ENVELOPE_FRACTION = 0.25
# The others' continua are off by a log-normal share with this median, as a supplied or corrected one might be,
TYPICAL_CONTINUUM_ERROR = 0.014
# but by no more than this,
MAX_CONTINUUM_ERROR = 0.08
# and that error is smooth on a scale in this range.
CONTINUUM_ERROR_SCALE_KMS = (600, 2000)
# One labelled file in this many is kept for validation.
VALIDATION_STRIDE = 10
# In the loss, the parameters and the continuum count for this much beside LyID.
PARAMETER_LOSS_WEIGHT = 0.2
CONTINUUM_LOSS_WEIGHT = 0.03

# For `train --like`: draws the population in place of POPULATIONS.
Like = Callable[[np.random.Generator], ForestPopulation] | None


def recipe(networks: Networks, mocks: Path | None = None) -> Recipe:
    files = list_forest_files(mocks) if mocks else []
    return Recipe(
        "forest", "lean", f"{len(files)} labelled spectra" if files else DESCRIPTION, partial(_draw_forest, files),
        _examples, _loss, "Muon",
        learning_rate=3e-3, batch_size=12, uses_per_example=7, pool_size=16_000, validation_batches=60,
        describe=_describe_latent, sizes_to_tune={"filters": [32, 48, 64]},
    )  # fmt: skip


def _draw(files: list[Path], rng: np.random.Generator, like: Like) -> tuple[Spectra, np.ndarray, np.ndarray]:
    """A spectrum, its true continuum and its labels."""
    if files:
        validating = np.ravel(rng.bit_generator.seed_seq.entropy)[0] == Stream.VALIDATION  # type: ignore[attr-defined]
        own = [file for index, file in enumerate(files) if (index % VALIDATION_STRIDE == 0) == validating]
        return read_forest_file(own[rng.integers(len(own))])
    population = like(rng) if like else POPULATIONS[rng.choice(len(POPULATIONS), p=POPULATION_SHARES)]
    mock = draw_forest_mock(rng, replace(population, max_roughness=MAX_ROUGHNESS, max_proximity_kms=MAX_PROXIMITY_KMS))
    return mock.spectrum, mock.continuum, label_forest(mock)


class Labelled(NamedTuple):
    spectra: Spectra  # only one
    forest: Forest
    continuum: np.ndarray
    labels: np.ndarray


def _draw_forest(files: list[Path], rng: np.random.Generator, like: Like = None) -> Labelled:
    forest = None
    while forest is None:
        spectrum, true_continuum, labels = _draw(files, rng, like)
        forest = cut_forest(spectrum, 0)
    return Labelled(spectrum, forest, true_continuum, labels)


def _examples(rng: np.random.Generator, mock: Labelled) -> Examples:
    """The inputs and targets of one forest, cut into crops of equal length."""
    spectrum, forest, true_continuum, labels = mock
    true_continuum = np.interp(forest.position, position_of(spectrum.wave), true_continuum)
    continuum = _imperfect_continuum(rng, forest, true_continuum)
    inputs = encode_inputs(forest.position, forest.flux, forest.weight, continuum, forest.lsf_sigma_kms)
    targets = encode_targets(forest.position, labels, true_continuum / continuum)

    cells_inside = int(Targets(*targets.swapaxes(0, 1)).inside.sum()) // FOLD
    crops = max((cells_inside + REACH_CELLS) // CROP_CELLS, 1)
    used = slice(REACH_CELLS // 2, REACH_CELLS // 2 + crops * CROP_CELLS)
    return (
        inputs[used].reshape(crops, 1, CROP_CELLS, -1).astype(np.float16),
        targets[used].reshape(crops, CROP_CELLS, -1, FOLD).astype(np.float16),
    )


def _imperfect_continuum(rng: np.random.Generator, forest: Forest, true_continuum: np.ndarray) -> np.ndarray:
    """A continuum for the network to correct: the search's first, or the true one with a smooth error."""
    if rng.random() < ENVELOPE_FRACTION:
        return upper_envelope(forest)
    error = smooth_noise(rng, 1, forest.position, rng.uniform(*CONTINUUM_ERROR_SCALE_KMS))[0]
    size = min(rng.lognormal(np.log(TYPICAL_CONTINUUM_ERROR), 0.7), MAX_CONTINUUM_ERROR)
    return true_continuum * np.exp(size * error)


def _loss(targets: Any, outputs: Any) -> Any:
    true, fit = Targets(*ops.unstack(ops.cast(targets, "float32"), axis=2)), split_outputs(outputs[:, 0])
    parameter_loss = sum(
        laplace_loss(fit[name] - getattr(true, name), fit[log_error])
        for name, log_error in zip(PARAMETERS, PARAMETER_ERRORS, strict=True)
    )
    continuum_loss = laplace_loss(fit["log_continuum"] - true.log_continuum, fit["log_continuum_error"])
    loss = (
        cross_entropy(true.lyid, fit["lyid_logit"])
        + PARAMETER_LOSS_WEIGHT * true.lyid * parameter_loss
        + CONTINUUM_LOSS_WEIGHT * continuum_loss
    )
    return 10 * ops.mean(true.inside * loss)


def _describe_latent(model: Any, validation: Examples) -> dict[str, Any]:
    """Where the mocks lie in the latent space, as the mean and spread of each crop's centroid."""
    centroids = latent_of(model.predict(validation[0], verbose=0)[:, 0]).mean(axis=1, dtype=np.float64)
    return {"latent": {"mean": centroids.mean(axis=0).tolist(), "covariance": np.cov(centroids.T).tolist()}}
