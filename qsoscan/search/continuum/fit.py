"""The continuum: the autoencoder's estimate, corrected by a robust filter where the data insist."""

from dataclasses import dataclass

import numpy as np

from qsoscan.networks.cells import Cells
from qsoscan.networks.continuum import decode_outputs, encode_inputs
from qsoscan.search.config import DEFAULT_CONFIG, ContinuumConfig
from qsoscan.search.continuum.doubts import lacks_forest, mean_votes
from qsoscan.search.continuum.residual_filter import follow_residuals
from qsoscan.search.continuum.rivals import has_rival_redshift
from qsoscan.search.inference import Networks
from qsoscan.search.prepare import Prepared


@dataclass(frozen=True)
class Continuum:
    """The unabsorbed flux of some spectra, on the cells of the rest-frame grid."""

    flux: np.ndarray  # (spectra, CELLS), in each spectrum's own unit
    poor: np.ndarray  # (spectra,): whether the spectrum is so unlike a quasar at its redshift that the fit is in doubt
    # (spectra, CELLS), from 0 to 1: how far each cell's data may correct the fit. Zero if the continuum was given.
    unabsorbed_weight: np.ndarray


def fit_continuum(networks: Networks, cells: Cells, config: ContinuumConfig = DEFAULT_CONFIG.continuum) -> Continuum:
    """Run the autoencoder on the cells, and correct it by the residuals of the cells that it takes for unabsorbed."""
    estimate = decode_outputs(networks.infer("continuum", encode_inputs(cells)), cells)
    flux, unabsorbed_weight = estimate.continuum, np.square(estimate.unabsorbed_probability)
    follow_residuals(flux, cells.flux, cells.weight, unabsorbed_weight)
    flux *= cells.scale[:, None]
    return Continuum(flux, mean_votes(estimate.wrong_redshift_vote, cells) > config.max_vote, unabsorbed_weight)


def choose_continuum(networks: Networks, prepared: Prepared) -> Continuum:
    """The continuum that a search starts from: 1 for the spectra that came normalised, and a fit for the others."""
    config = prepared.config.continuum
    continuum = fit_continuum(networks, prepared.cells, config)
    continuum.poor[lacks_forest(prepared.cells, continuum.flux, prepared.gridded.z_qso)] = True
    continuum.poor[has_rival_redshift(networks, prepared.gridded, ~continuum.poor, config)] = True
    for batch, rows in prepared.gridded.batch_rows():
        if batch.normalised:
            continuum.flux[rows], continuum.poor[rows], continuum.unabsorbed_weight[rows] = 1, False, 0
    return continuum
