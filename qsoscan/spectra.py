"""The one batch type that readers and mocks hand to the pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from qsoscan.jit import compiled
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA

# Resolution varies slowly, so every batch samples it at the same few wavelengths.
LSF_KNOTS = np.geomspace(3000.0, 25000.0, 64)
# A line spread narrower than this, at R = 7000, starts to resolve metal lines. Such a spectrum is called sharp.
SHARP_SIGMA_KMS = C_KMS / FWHM_PER_SIGMA / 6999.9  # so that 7000 itself counts, however it was rounded
PER_SPECTRUM = ("flux", "ivar", "lsf_sigma_kms", "z_qso")


@dataclass(frozen=True)
class Spectra:
    """Quasar spectra on their native pixels, which they share.

    wave: (pixels,) float64, observed vacuum Angstrom, ascending.
    flux, ivar: (spectra, pixels) float32. A pixel whose ivar is not positive and finite, or
        whose flux is not finite, is masked.
    lsf_sigma_kms: (spectra, LSF_KNOTS.size) float32, Gaussian sigma of the line spread.
    z_qso: (spectra,) float64.
    joins: observed (min, max) wavelengths at which the spectrograph's arms meet.
    normalised: whether the flux has been divided by a continuum that the user trusts.
    flux_unit: what the flux must be multiplied by to be in the file's own unit.
    """

    wave: np.ndarray
    flux: np.ndarray
    ivar: np.ndarray
    lsf_sigma_kms: np.ndarray
    z_qso: np.ndarray
    joins: tuple[tuple[float, float], ...] = ()
    normalised: bool = False
    flux_unit: float = 1.0

    def __len__(self) -> int:
        return len(self.z_qso)

    def select(self, rows: list[int] | np.ndarray | slice) -> "Spectra":
        return replace(self, **{name: getattr(self, name)[rows] for name in PER_SPECTRUM})

    def divided_by(self, continuum: np.ndarray) -> "Spectra":
        """Normalised spectra. Pixels whose continuum is not positive are masked."""
        with np.errstate(all="ignore"):
            flux, ivar = self.flux / continuum, np.where(continuum > 0, self.ivar * continuum**2, 0)
            flux, ivar = flux.astype(np.float32), ivar.astype(np.float32)
        return replace(self, flux=flux, ivar=ivar, normalised=True, flux_unit=1.0)

    def has_good_pixels(self) -> np.ndarray:
        return _any_usable(self.flux, self.ivar)

    def pixel_lsf_sigma_kms(self) -> np.ndarray:
        place = np.interp(self.wave, LSF_KNOTS, np.arange(LSF_KNOTS.size))
        below = np.minimum(place.astype(int), LSF_KNOTS.size - 2)
        slope = np.diff(self.lsf_sigma_kms).take(below, axis=1)
        return self.lsf_sigma_kms.take(below, axis=1) + (place - below).astype(np.float32) * slope


def join_alike(batches: Sequence[Spectra]) -> list[Spectra]:
    """The same spectra in fewer batches: neighbours that share one `wave` array are joined."""
    joined = []
    for _, alike in groupby(batches, lambda batch: (id(batch.wave), batch.joins, batch.normalised, batch.flux_unit)):
        first, *others = alike
        if others:
            parts = {name: [getattr(batch, name) for batch in (first, *others)] for name in PER_SPECTRUM}
            first = replace(first, **{name: np.concatenate(arrays) for name, arrays in parts.items()})  # type: ignore[arg-type]
        joined.append(first)
    return joined


def split_chunk(batches: Sequence[Spectra], count: int) -> tuple[list[Spectra], list[Spectra]]:
    """The first `count` spectra, and the rest."""
    head, rest = [], []
    for batch in batches:
        if count > 0:
            head.append(batch if count >= len(batch) else batch.select(slice(count)))
        if count < len(batch):
            rest.append(batch.select(slice(max(count, 0), None)))
        count -= len(batch)
    return head, rest


@compiled
def usable_ivar(flux: float, ivar: float) -> np.float32:
    """A pixel's inverse variance, or zero if it is masked."""
    return np.float32(ivar if (ivar > 0) & (ivar < np.inf) & (abs(flux) < np.inf) else np.float32(0))


@compiled
def _any_usable(flux: np.ndarray, ivar: np.ndarray) -> np.ndarray:
    found = np.zeros(len(flux), np.bool_)
    for row in range(len(flux)):
        for pixel in range(flux.shape[1]):
            if usable_ivar(flux[row, pixel], ivar[row, pixel]) > 0:
                found[row] = True
                break
    return found


def pixel_edges(wave: np.ndarray) -> np.ndarray:
    """The wave.size + 1 boundaries of pixels with the given centres."""
    middle = 0.5 * (wave[1:] + wave[:-1])
    return np.concatenate(([2 * wave[0] - middle[0]], middle, [2 * wave[-1] - middle[-1]]))
