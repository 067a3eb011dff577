"""A noiseless, normalised spectrum with chosen lines, for testing the stages of the metal search without networks."""

from typing import NamedTuple

import numpy as np

from qsoscan.networks.grid import CELLS, FOLD, PIXEL_KMS
from qsoscan.networks.lines import LINE_OUTPUTS
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.ions import REST_WAVE, TRANSITIONS
from qsoscan.search.metals.detect.matched_filter import SIGMAS_PER_HALF_WIDTH
from qsoscan.search.metals.detect.packed import pack_spectra
from qsoscan.search.metals.detect.zoomed import zoom_sharp_spectra
from qsoscan.search.preprocess.resample import to_grid
from qsoscan.spectra import LSF_KNOTS, Spectra

Z_QSO, LSF_KMS, NATIVE_KMS = 2.8, 45.0, 20.0
WAVE = 4600 * np.exp(np.arange(0, 200_000, NATIVE_KMS) / C_KMS)


class Line(NamedTuple):
    """A Gaussian in optical depth, as observed."""

    transition: str
    z: float
    tau_kms: float = 30.0  # integrated
    sigma_kms: float = 60.0

    @property
    def index(self):
        return TRANSITIONS.index(self.transition)

    @property
    def wave(self):
        return REST_WAVE[self.index] * (1 + self.z)

    @property
    def half_width(self):
        return SIGMAS_PER_HALF_WIDTH * self.sigma_kms / PIXEL_KMS

    @property
    def tau(self):
        sigmas = C_KMS * np.log(WAVE / self.wave) / self.sigma_kms
        return self.tau_kms / self.sigma_kms / np.sqrt(2 * np.pi) * np.exp(-0.5 * sigmas**2)

    @property
    def ew_kms(self):
        return -np.expm1(-self.tau).sum() * NATIVE_KMS

    @property
    def ew_rest(self):
        return self.ew_kms / C_KMS * REST_WAVE[self.index]


def civ(z, tau_kms=30.0):
    return [Line("CIV_1548", z, tau_kms), Line("CIV_1550", z, tau_kms / 2)]


def shifted(z, kms):
    return (1 + z) * np.exp(kms / C_KMS) - 1


class Sightline:
    """`snr` sets the errors of the native pixels. The fitted continuum is 1, whatever the `true_continuum`."""

    def __init__(self, lines, snr=100.0, masked=(0, 0), true_continuum=1.0):
        flux = true_continuum * np.exp(-sum((line.tau for line in lines), 0 * WAVE))
        is_masked = (masked[0] < WAVE) & (masked[1] > WAVE)
        flux, ivar = np.where(is_masked, 7.0, flux), np.where(is_masked, 0, snr**2)
        lsf = np.full((1, LSF_KNOTS.size), LSF_KMS, "f4")
        self.gridded = to_grid(
            [Spectra(WAVE, flux[None].astype("f4"), ivar[None].astype("f4"), lsf, np.array([Z_QSO]))]
        )
        self.continuum = np.ones((1, CELLS), "f4")
        self.packed = pack_spectra(self.gridded, self.continuum)
        self.zoomed = zoom_sharp_spectra(self.gridded, self.continuum, self.packed)
        # A U-Net that has seen nothing. Its outputs are read-only, as in a search, which spares a compilation.
        self.unet_outputs = np.full((len(self.packed.unet_inputs), FOLD * len(LINE_OUTPUTS)), -10, "f4")
        self.unet_outputs.flags.writeable = False

    def position(self, wave):
        """In packed pixels."""
        return self.gridded.pixel(0, np.asarray(wave, float)) + self.packed.origin[0]

    def redshift(self, position, transition):
        return self.gridded.observed_wave(0, position - self.packed.origin[0]) / REST_WAVE[transition] - 1
