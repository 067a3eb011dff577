"""Training mocks as the metal search sees them: divided by their fitted continua, and packed."""

import numpy as np

from qsoscan.mocks.sightlines import Mocks
from qsoscan.search.continuum.fit import fit_continuum
from qsoscan.search.continuum.interpolation import sample_cells
from qsoscan.search.inference import Networks
from qsoscan.search.metals.detect.packed import PackedSpectra, pack_spectra
from qsoscan.search.preprocess.resample import Gridded, to_cells, to_grid

# Users may bring their own continuum, so the network must also be at home with a perfect one.
TRUE_CONTINUUM_FRACTION = 0.15


def normalised_mocks(networks: Networks, rng: np.random.Generator, mocks: Mocks) -> tuple[Gridded, PackedSpectra]:
    """The mocks, packed as the search would pack them."""
    gridded = to_grid([mocks.spectra])
    return gridded, pack_spectra(gridded, mock_continua(networks, rng, mocks, gridded))


def mock_continua(networks: Networks, rng: np.random.Generator, mocks: Mocks, gridded: Gridded) -> np.ndarray:
    """(spectra, CELLS): mostly the fitted ones."""
    fitted = fit_continuum(networks, to_cells(gridded)).flux
    exact = rng.random((len(gridded), 1)) < TRUE_CONTINUUM_FRACTION
    return np.where(exact, sample_cells(gridded, mocks.continuum), fitted)
