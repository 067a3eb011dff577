"""A second opinion on low redshifts, at which most of a spectrum lies past the red end of the networks' grid.

One line on a power law is then all that the continuum network sees, and it could be Mg II or any other. So the spectrum
is shown to it again at the redshifts that make that line another, where the grid holds the rest of the spectrum.
"""

from dataclasses import replace

import numpy as np

from qsoscan.networks.continuum import decode_outputs, encode_inputs
from qsoscan.networks.grid import SEARCH_REST_RANGE
from qsoscan.physics.atomic import LYMAN_ALPHA
from qsoscan.physics.troughs import CIV_CENTRE
from qsoscan.search.config import ContinuumConfig
from qsoscan.search.continuum.doubts import mean_votes
from qsoscan.search.inference import Networks
from qsoscan.search.preprocess.resample import Gridded, to_cells, to_grid

MG_II_CENTRE = 2798.75
RIVAL_LINES = np.array([LYMAN_ALPHA, CIV_CENTRE, 1908.73])  # the last is C III]


def has_rival_redshift(networks: Networks, gridded: Gridded, asked: np.ndarray, config: ContinuumConfig) -> np.ndarray:
    """Whether each spectrum is plainly a quasar at a higher redshift. Only those that are `asked` about can be."""
    rivals, owners = [], []
    for batch, rows in gridded.batch_rows():
        first, last = batch.wave[0] / (1 + batch.z_qso), batch.wave[-1] / (1 + batch.z_qso)
        is_mostly_unseen = (first < MG_II_CENTRE) & (first * last > SEARCH_REST_RANGE[1] ** 2)
        if (own := np.flatnonzero(is_mostly_unseen & asked[rows])).size:
            z_rival = np.outer(1 + batch.z_qso[own], MG_II_CENTRE / RIVAL_LINES).ravel() - 1
            rivals.append(replace(batch.select(own.repeat(RIVAL_LINES.size)), z_qso=z_rival))
            owners.append(rows.start + own)
    has_rival = np.zeros(len(gridded), bool)
    if rivals:
        cells = to_cells(to_grid(rivals))
        estimate = decode_outputs(networks.infer("continuum", encode_inputs(cells)), cells)
        votes = mean_votes(estimate.wrong_redshift_vote, cells).reshape(-1, RIVAL_LINES.size)
        has_rival[np.concatenate(owners)] = (votes < config.max_rival_vote).any(axis=1)
    return has_rival
