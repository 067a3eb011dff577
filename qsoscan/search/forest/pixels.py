"""Cutting the pixels of a forest out of an echelle spectrum."""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA, LYMAN_ALPHA, LYMAN_LIMIT
from qsoscan.physics.components import Pixels, make_pixels
from qsoscan.search.components.pixels import bin_pixels
from qsoscan.spectra import LSF_KNOTS, Spectra

# From just redward of the quasar's Ly-beta to 1500 km/s past its Ly-alpha.
FOREST_REST_RANGE = (1026.5, 1221.8)
# Blueward of it lie its higher Lyman lines and O VI, among Ly-alpha lines of lower redshift that are not listed.
BLUE_REST_RANGE = (FOREST_REST_RANGE[0] * LYMAN_LIMIT / LYMAN_ALPHA, FOREST_REST_RANGE[0])
# Beyond this the forest is a few spikes of light, which no set of lines describes.
MAX_FOREST_Z = 5.5
# The network was trained on R from 20,000 and pixels up to 10 km/s. These two limits allow a little beyond that.
MAX_LSF_SIGMA_KMS = C_KMS / FWHM_PER_SIGMA / 18_000
MAX_PIXEL_KMS = 13.0
# About one window of the network. A shorter forest is not searched.
MIN_COVERED_KMS = 1500.0
# Nor is one whose brightest tenth of pixels is under this S/N. Noise alone gives 1.3.
MIN_PEAK_SNR = 2.0
# Finer pixels are binned to about this width, which loses nothing of a hydrogen line and speeds up the fit.
BIN_KMS = 4.2
# Where a known absorber transmits less, the error of its column would matter too much, and the forest is masked.
MIN_KNOWN_TRANSMISSION = 0.5


@dataclass(frozen=True)
class Forest:
    """The pixels of one forest."""

    position: np.ndarray  # km/s, as in physics/components.py
    flux: np.ndarray  # in the spectrum's own unit
    weight: np.ndarray  # its inverse variance, which is zero where masked
    lsf_sigma_kms: float
    z_qso: float
    identity: int  # a checksum of the spectrum, which is the same whatever its path, batch or rank

    @property
    def step_kms(self) -> float:
        return float(np.median(np.diff(self.position)))

    def has_signal(self) -> bool:
        snr = (self.flux * np.sqrt(self.weight))[self.weight > 0]
        return snr.size * self.step_kms >= MIN_COVERED_KMS and bool(np.quantile(snr, 0.9) > MIN_PEAK_SNR)

    def normalised(self, continuum: np.ndarray | float) -> Pixels:
        """The pixels as the Voigt fitter takes them."""
        return make_pixels(self.position, self.flux / continuum, self.weight * continuum**2, self.lsf_sigma_kms)

    def without(self, transmission: np.ndarray) -> Self:
        """The forest with some known absorption divided out, or masked where it is deep."""
        kept = transmission > MIN_KNOWN_TRANSMISSION
        flux, weight = self.flux / np.where(kept, transmission, 1), kept * self.weight * transmission**2
        return replace(self, flux=flux, weight=weight)


def is_echelle(batch: Spectra) -> np.ndarray:
    """Whether each spectrum is sharp enough, at its quasar's Ly-alpha, to have its forest listed."""
    knot = np.searchsorted(LSF_KNOTS, LYMAN_ALPHA * (1 + batch.z_qso))
    return batch.lsf_sigma_kms[np.arange(len(batch)), knot] <= MAX_LSF_SIGMA_KMS


def cut_forest(batch: Spectra, row: int, rest_range: tuple[float, float] = FOREST_REST_RANGE) -> Forest | None:
    """One spectrum's forest, binned to about BIN_KMS; None if too little is covered or the pixels are too wide."""
    z_qso = float(batch.z_qso[row])
    span = np.minimum(np.multiply(rest_range, 1 + z_qso), LYMAN_ALPHA * (1 + MAX_FOREST_Z))
    binned = bin_pixels(batch, row, slice(*np.searchsorted(batch.wave, span)), BIN_KMS)
    if binned is None:
        return None
    good = binned.weight > 0
    if not MIN_COVERED_KMS / good.sum() < np.median(np.diff(binned.position)) <= MAX_PIXEL_KMS:
        return None
    lsf_sigma_kms, identity = (
        float(np.median(binned.lsf_sigma_kms[good])),
        zlib.crc32(binned.flux.astype("f4").tobytes()),
    )
    return Forest(binned.position, binned.flux, binned.weight, lsf_sigma_kms, z_qso, identity)
