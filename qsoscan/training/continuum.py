"""How the lean autoencoder learns."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from qsoscan.mocks.fields import smooth_noise
from qsoscan.mocks.impostors import draw_non_quasar, misjudge_redshifts
from qsoscan.mocks.sightlines import Mocks
from qsoscan.networks.cells import Cells
from qsoscan.networks.continuum import (
    ABSORBED_LOGIT,
    LOG_CONTINUUM,
    WRONG_REDSHIFT_LOGIT,
    Targets,
    encode_inputs,
    encode_targets,
)
from qsoscan.networks.grid import CELL_CENTRES, FIRST_SEARCHED_CELL, Z_QSO_RANGE
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.sky import telluric_depth
from qsoscan.search.continuum.interpolation import sample_cells
from qsoscan.search.inference import Networks
from qsoscan.search.preprocess.resample import Gridded, to_cells, to_grid
from qsoscan.spectra import Spectra
from qsoscan.training import mixture
from qsoscan.training.recipe import Recipe, cross_entropy
from qsoscan.training.supply import Examples

# Each batch gains copies of this share of its quasars at wrong redshifts, for the network to learn to tell.
WRONG_REDSHIFT_FRACTION = 0.17
# Quasars with no forest in view are few among the mocks and the hardest to tell, so more of them are copied.
LOW_Z, LOW_Z_WRONG_FRACTION = 2.0, 0.45
# It also gains this many stars and galaxies.
NON_QUASARS_PER_BATCH = 3
# This share of them is given a redshift under LOW_Z, where the grid holds only their faint blue end.
LOW_Z_NON_QUASAR_FRACTION = 0.3
# The continua of all these count for this much of the others', as no search depends on them.
WRONG_REDSHIFT_WEIGHT = 0.1
# This share of all spectra has no true flux calibration, as many from echelles have not.
UNCALIBRATED_FRACTION = 0.1
# The errors of calibration: smoothing scale in km/s, and median amplitude in ln(flux).
CALIBRATION_ERRORS = ((70000.0, 0.35), (14000.0, 0.05), (2500.0, 0.006))
# The share of a star's or galaxy's variance that its own photons give, at its median flux.
SOURCE_VARIANCE_SHARE = 0.3
# A spectrum has no telluric correction if it lacks this much light, in sigmas, in the bands that are this deep.
UNCORRECTED_SIGMA, DEEP_BAND = 6.0, 0.1
# The forest's continuum counts for this much, since only the DLA search uses it.
FOREST_WEIGHT = 0.15
# The loss on the log continuum is its absolute error, rounded off below this so that its gradient is smooth.
NEGLIGIBLE_ERROR = 0.003
# The three terms of the loss. The continuum is the product, and the other two only serve it.
CONTINUUM_LOSS_WEIGHT = 100
ABSORBED_LOSS_WEIGHT = 1.5
WRONG_REDSHIFT_LOSS_WEIGHT = 1.5
# A spectrum's logit of a wrong redshift is the mean of its cells' times this. The search cuts on that mean.
WRONG_REDSHIFT_GAIN = 4


class Sample(NamedTuple):
    """Spectra and what the network is to learn of them. The two images have the shape of `spectra.flux`."""

    spectra: Spectra
    continuum: np.ndarray
    depth: np.ndarray  # the fraction absorbed
    wrong_redshift: np.ndarray  # (spectra,)


def recipe(networks: Networks) -> Recipe:
    """The autoencoder is trained behind no other network, so `networks` is empty."""
    return Recipe(
        "continuum", "lean", mixture.DESCRIPTION, mixture.draw_mixture, _examples, _loss, "Muon",
        learning_rate=3e-3, batch_size=64, uses_per_example=12, pool_size=32768, validation_batches=60,
        sizes_to_tune={"filters": [16, 32, 48], "deep_filters": [32, 48, 64], "latent": [48, 96, 192]},
    )  # fmt: skip


def _examples(rng: np.random.Generator, mocks: Mocks) -> Examples:
    """Inputs, and for each cell its loss weight, whether it has data, and its Targets."""
    sample = _miscalibrate(rng, _add_impostors(rng, mocks))
    spectra, continuum, depth, wrong_redshift = sample
    gridded = to_grid([spectra])
    cells = to_cells(gridded)
    absorption = to_cells(to_grid([replace(spectra, flux=depth)]))
    depth = np.abs(absorption.flux) * absorption.scale[:, None]
    targets = encode_targets(cells, sample_cells(gridded, continuum), depth, wrong_redshift)
    weight = _continuum_weight(cells, wrong_redshift) * ~_under_uncorrected_bands(sample, gridded)
    columns = np.broadcast_arrays(weight, cells.weight > 0, *targets)
    return encode_inputs(cells), np.stack(columns, axis=-1).astype(np.float32)


def _add_impostors(rng: np.random.Generator, mocks: Mocks) -> Sample:
    """The mocks, then copies of some at wrong redshifts, then stars and galaxies in the place of a few."""
    count, z_true, wave = len(mocks.spectra), mocks.z_true, mocks.spectra.wave
    z_wrong = misjudge_redshifts(rng, z_true, wave)
    fraction = np.where(z_true < LOW_Z, LOW_Z_WRONG_FRACTION, WRONG_REDSHIFT_FRACTION)
    copied = np.flatnonzero((rng.random(count) < fraction) & np.isfinite(z_wrong))
    rows = np.concatenate((np.arange(count), copied, rng.integers(count, size=NON_QUASARS_PER_BATCH)))
    spectra, continuum, depth = mocks.spectra.select(rows), mocks.continuum[rows], 1 - mocks.transmission[rows]
    spectra.z_qso[count : count + copied.size] = z_wrong[copied]

    # A quasar's own weights would betray its lines, and the mean of the batch does not.
    ivar = mocks.spectra.ivar
    typical_ivar = (ivar / (ivar.mean(axis=1, keepdims=True) + 1e-30)).sum(axis=0) / (ivar > 0).sum(axis=0).clip(1)
    for row in range(count + copied.size, rows.size):
        deviate = (spectra.flux[row] - continuum[row] * (1 - depth[row])) * np.sqrt(spectra.ivar[row])
        if rng.random() < LOW_Z_NON_QUASAR_FRACTION:
            spectra.z_qso[row] = min(spectra.z_qso[row], rng.uniform(Z_QSO_RANGE[0], LOW_Z))
        shape = draw_non_quasar(rng, wave, spectra.z_qso[row])
        continuum[row], depth[row] = shape * np.median(continuum[row, ::16]), 0
        weight = typical_ivar * spectra.ivar[row].mean() / (1 + SOURCE_VARIANCE_SHARE * (shape - 1))
        spectra.flux[row] = continuum[row] + deviate / np.sqrt(weight + 1e-30)
        spectra.ivar[row] = weight * (spectra.ivar[row] > 0)
    return Sample(spectra, continuum, depth, np.arange(rows.size) >= count)


def _miscalibrate(rng: np.random.Generator, sample: Sample) -> Sample:
    """Multiply a few of the spectra, in place, by a smooth and unknown throughput."""
    rows = np.flatnonzero(rng.random(len(sample.spectra)) < UNCALIBRATED_FRACTION)
    velocity_kms = C_KMS * np.log(sample.spectra.wave)
    throughput = np.exp(sum(
        rng.lognormal(np.log(amplitude), 0.5, (rows.size, 1)) * smooth_noise(rng, rows.size, velocity_kms, scale_kms)
        for scale_kms, amplitude in CALIBRATION_ERRORS
    ))  # fmt: skip
    sample.spectra.flux[rows] *= throughput
    sample.spectra.ivar[rows] /= throughput**2
    sample.continuum[rows] *= throughput
    return sample


def _continuum_weight(cells: Cells, wrong_redshift: np.ndarray) -> np.ndarray:
    """How much each cell's continuum counts in the loss. Gaps count, but not what lies beyond the ends of the data."""
    seen = cells.weight > 0
    between_data = np.maximum.accumulate(seen, axis=1) & np.maximum.accumulate(seen[:, ::-1], axis=1)[:, ::-1]
    # Bright quasars need the better continuum, and allow it.
    typical_snr = np.sqrt(cells.weight.sum(axis=1) / np.maximum(seen.sum(axis=1), 1))
    by_spectrum = np.clip(typical_snr / 15, 0.1, 8) ** 0.6 * np.where(wrong_redshift, WRONG_REDSHIFT_WEIGHT, 1)
    weight = between_data * by_spectrum[:, None]
    weight[:, :FIRST_SEARCHED_CELL] *= FOREST_WEIGHT
    return weight


def _under_uncorrected_bands(sample: Sample, gridded: Gridded) -> np.ndarray:
    """The cells that the atmosphere has dimmed. To guess at their continuum, the network would distrust every dip."""
    spectra, in_band = sample.spectra, telluric_depth(sample.spectra.wave) > DEEP_BAND
    missing = sample.continuum[:, in_band] * (1 - sample.depth[:, in_band]) - spectra.flux[:, in_band]
    deviates = missing * np.sqrt(spectra.ivar[:, in_band])
    uncorrected = deviates.sum(axis=1, keepdims=True) > UNCORRECTED_SIGMA * np.sqrt(in_band.sum())
    wave = gridded.observed_wave(np.arange(len(spectra))[:, None], CELL_CENTRES)
    return uncorrected & (telluric_depth(wave.ravel()).reshape(wave.shape) > DEEP_BAND)


def _loss(targets: Any, outputs: Any) -> Any:
    weight, seen, *columns = ops.unstack(targets, axis=-1)
    true = Targets(*columns)
    error = ops.sqrt(ops.square(outputs[..., LOG_CONTINUUM] - true.log_continuum) + NEGLIGIBLE_ERROR**2)
    voting, votes = seen[:, FIRST_SEARCHED_CELL:], outputs[:, FIRST_SEARCHED_CELL:, WRONG_REDSHIFT_LOGIT]
    wrong_logit = WRONG_REDSHIFT_GAIN * ops.sum(votes * voting, axis=1) / (ops.sum(voting, axis=1) + 1)
    return (
        CONTINUUM_LOSS_WEIGHT * ops.mean(weight * error)
        + ABSORBED_LOSS_WEIGHT * ops.mean(seen * cross_entropy(true.absorbed, outputs[..., ABSORBED_LOGIT]))
        + WRONG_REDSHIFT_LOSS_WEIGHT * ops.mean(cross_entropy(true.wrong_redshift[:, 0], wrong_logit))
    )
