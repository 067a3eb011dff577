"""The paper's own pre- and post-processing, for the reference networks."""

import numpy as np

from qsoscan.networks.layout import PAPER_REST_WAVE
from qsoscan.spectra import Spectra

NORMALISING_WINDOW = np.abs(PAPER_REST_WAVE - 1450) < 25


def to_paper_grid(spectra: Spectra, image: np.ndarray) -> np.ndarray:
    """`image`, on the spectra's pixels, interpolated linearly to the rest frame; NaN where there are no data."""
    known = np.where(spectra.ivar > 0, image, np.nan)
    rows = [
        np.interp(PAPER_REST_WAVE * (1 + z_qso), spectra.wave, row, np.nan, np.nan)
        for z_qso, row in zip(spectra.z_qso, known, strict=True)
    ]
    return np.array(rows, np.float32)


def continuum_inputs(spectra: Spectra) -> tuple[np.ndarray, np.ndarray]:
    """The autoencoder's input, and the (spectra, 1) flux by which it was divided."""
    flux = to_paper_grid(spectra, spectra.flux)
    window = np.ma.masked_invalid(flux[:, NORMALISING_WINDOW])
    scale = np.ma.median(window, axis=1).filled(np.nanmedian(flux, axis=1))[:, None]
    return np.nan_to_num(flux / scale), scale
