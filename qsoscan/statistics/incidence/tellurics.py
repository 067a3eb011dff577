"""Which spectra still hold the absorption of the Earth's atmosphere."""

import numpy as np

from qsoscan.catalog.stored import StoredCatalog
from qsoscan.readers.formats import SURVEYS
from qsoscan.search.preprocess.a_band import DEPTH_SIGMA, MAX_CORRECTED_DEPTH

CORRECTED_SURVEYS = [survey.name.encode() for survey in SURVEYS if survey.corrects_tellurics]


def find_uncorrected(catalog: StoredCatalog) -> np.ndarray:
    """Whether each spectrum still holds telluric bands.

    Files seldom say, so one counts as uncorrected unless its survey corrects all, or its oxygen A band is seen to be
    gone.
    """
    is_corrected = np.concatenate([np.isin(rows["survey"], CORRECTED_SURVEYS) for rows in catalog.chunks("spectra")])
    for rows in catalog.chunks("a_band") if "a_band" in catalog else ():
        is_corrected[rows["spectrum"]] |= np.abs(rows["depth"]) + DEPTH_SIGMA * rows["depth_err"] < MAX_CORRECTED_DEPTH
    return ~is_corrected
