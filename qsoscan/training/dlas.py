"""How the DLA network learns."""

from functools import partial
from typing import Any

import numpy as np
from keras import ops

from qsoscan.mocks.fields import smooth_noise
from qsoscan.mocks.hydrogen import resolved_damped_systems
from qsoscan.mocks.sightlines import Mocks
from qsoscan.networks import dlas
from qsoscan.networks.grid import CELLS, FOLD
from qsoscan.physics.atomic import LYMAN_ALPHA
from qsoscan.search.continuum.fit import fit_continuum
from qsoscan.search.continuum.interpolation import sample_cells
from qsoscan.search.coverage import dla_coverage
from qsoscan.search.dla.mean_depth import SEARCHED_CELLS
from qsoscan.search.inference import Networks
from qsoscan.search.preprocess.resample import Gridded, to_cells, to_grid
from qsoscan.training import mixture
from qsoscan.training.recipe import Recipe, cross_entropy, laplace_loss
from qsoscan.training.supply import Examples

# Systems below the listed columns teach the regression what lies beyond that limit.
MIN_MEASURED_LOG_NHI = 19.2
# This share of the mocks keeps its true continuum, as spectra that come normalised do.
TRUE_CONTINUUM_FRACTION = 0.05
# Real continua are further off in the forest than those fitted to mocks, so each is scaled with this scatter.
CONTINUUM_SCATTER = 0.05
# This share is as rough as an echelle's. Its continuum wanders by so much, over so many cells,
ROUGH_FRACTION, WANDER, WANDER_CELLS = 0.12, 0.15, 20.0
# and its zero level is off by this share of the continuum.
ZERO_SCATTER = 0.015
# In the loss, the position and column count for this much beside the detection,
MEASUREMENT_LOSS_WEIGHT = 0.3
# and the position for this much beside the column.
POSITION_LOSS_WEIGHT = 0.5


def recipe(networks: Networks) -> Recipe:
    return Recipe(
        "dlas", "lean", f"{mixture.DESCRIPTION}; z from 2, with extra damped systems",
        partial(mixture.draw_mixture, for_hydrogen=True), partial(_examples, networks), _loss, "Muon",
        learning_rate=3e-3, batch_size=96, uses_per_example=10, pool_size=65536, validation_batches=120,
        sizes_to_tune={"filters": [16, 24, 32, 48]},
    )  # fmt: skip


def _examples(networks: Networks, rng: np.random.Generator, mocks: Mocks) -> Examples:
    gridded = to_grid([mocks.spectra])
    cells = to_cells(gridded)
    is_exact = rng.random((len(gridded), 1)) < TRUE_CONTINUUM_FRACTION
    continuum = np.where(is_exact, sample_cells(gridded, mocks.continuum), fit_continuum(networks, cells).flux)
    continuum *= rng.lognormal(0, CONTINUUM_SCATTER, (len(gridded), 1)).astype(np.float32)
    _roughen(rng, gridded, continuum)
    rows = np.flatnonzero(dla_coverage(gridded, cells.weight[:, :SEARCHED_CELLS]).searched)
    inputs = dlas.encode_inputs(gridded.weight, gridded.weighted_flux, cells, continuum, gridded.shift, rows)

    systems = resolved_damped_systems(mocks.systems, MIN_MEASURED_LOG_NHI)
    pixel = gridded.pixel(systems["row"], LYMAN_ALPHA * (1 + systems["z"]))
    seen = (pixel > 0) & (pixel < dlas.LAST_DLA_PIXEL + dlas.STEP_PIXELS)
    seen[seen] = cells.weight[systems["row"][seen], (pixel[seen] // FOLD).astype(int)] > 0
    targets = dlas.encode_targets(len(gridded), systems["row"][seen], pixel[seen], systems["log_nhi"][seen])
    return inputs.astype(np.float16), targets[rows].astype(np.float16)


def _roughen(rng: np.random.Generator, gridded: Gridded, continuum: np.ndarray) -> None:
    """Spoil some of the continua and fluxes, in place."""
    rows = np.flatnonzero(rng.random(len(gridded)) < ROUGH_FRACTION)
    zero = rng.normal(0, ZERO_SCATTER, (rows.size, 1)) * continuum[rows].repeat(FOLD, axis=1)
    gridded.weighted_flux[rows] += zero * gridded.weight[rows]
    continuum[rows] *= np.exp(WANDER * smooth_noise(rng, rows.size, np.arange(float(CELLS)), WANDER_CELLS))


def _loss(targets: Any, outputs: Any) -> Any:
    true, fit = dlas.Targets(*ops.unstack(ops.cast(targets, "float32"), axis=-1)), ops.unstack(outputs[:, 0], axis=-1)
    position_loss = laplace_loss(fit[dlas.CENTRE_OFFSET] - true.centre_offset, fit[dlas.LOG_OFFSET_ERROR])
    column_loss = laplace_loss(fit[dlas.LOG_NHI] - true.log_nhi, fit[dlas.LOG_COLUMN_ERROR])
    measurement_loss = true.is_measured * (POSITION_LOSS_WEIGHT * position_loss + column_loss)
    return 100 * ops.mean(cross_entropy(true.in_core, fit[dlas.LOGIT]) + MEASUREMENT_LOSS_WEIGHT * measurement_loss)
