"""A second opinion on low redshifts, at which most of a spectrum lies past the red end of the networks' grid.

One line on a power law is then all that the continuum network sees, and C IV can look just like Mg II. So the spectrum
is shown to it again at the redshift that makes that line C IV, where the grid holds the rest of the spectrum.
"""

from dataclasses import replace

import numpy as np

from qsoscan.networks.continuum import decode_outputs, encode_inputs
from qsoscan.networks.grid import SEARCH_REST_RANGE
from qsoscan.physics.troughs import CIV_CENTRE
from qsoscan.search.config import ContinuumConfig
from qsoscan.search.continuum.doubts import mean_votes
from qsoscan.search.inference import Networks
from qsoscan.search.preprocess.resample import Gridded, to_cells, to_grid

MG_II_CENTRE = 2798.75


def has_rival_redshift(networks: Networks, gridded: Gridded, asked: np.ndarray, config: ContinuumConfig) -> np.ndarray:
    """Whether each spectrum is plainly a quasar at the higher redshift. Only those that are `asked` about can be."""
    rivals, owners = [], []
    for batch, rows in gridded.batch_rows():
        first, last = batch.wave[0] / (1 + batch.z_qso), batch.wave[-1] / (1 + batch.z_qso)
        is_mostly_unseen = (first < MG_II_CENTRE) & (first * last > SEARCH_REST_RANGE[1] ** 2)
        if (own := np.flatnonzero(is_mostly_unseen & asked[rows])).size:
            z_rival = (1 + batch.z_qso[own]) * MG_II_CENTRE / CIV_CENTRE - 1
            rivals.append(replace(batch.select(own), z_qso=z_rival))
            owners.append(rows.start + own)
    has_rival = np.zeros(len(gridded), bool)
    if rivals:
        cells = to_cells(to_grid(rivals))
        estimate = decode_outputs(networks.infer("continuum", encode_inputs(cells)), cells)
        has_rival[np.concatenate(owners)] = mean_votes(estimate.wrong_redshift_vote, cells) < config.max_rival_vote
    return has_rival
