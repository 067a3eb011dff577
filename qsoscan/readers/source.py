"""What every reader returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qsoscan.errors import UnreadableFile
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA
from qsoscan.spectra import Spectra

MAX_PIXELS = 2_000_000
Read = Callable[[np.ndarray, np.ndarray], Spectra]  # from ascending rows, and their redshifts


@dataclass(frozen=True)
class Hints:
    """What the user says of files that do not say it themselves."""

    resolving_power: float | None = None
    columns: tuple[str, ...] = ()  # of text tables, in order
    normalised: bool = False  # of tables with no continuum column


@dataclass(frozen=True)
class Source:
    """The spectra of one open file. Arrays have a value for each; the pixels are read only on request."""

    survey: str
    ids: list[bytes]
    targetid: np.ndarray
    ra: np.ndarray
    dec: np.ndarray
    bad_fiber: np.ndarray
    # The survey's own redshifts and statuses (`ok` for a quasar). Raises NoRedshifts if there are none.
    classify: Callable[[], tuple[np.ndarray, np.ndarray]]
    read: Read
    note: str = ""  # anything that had to be assumed


class NoRedshifts(Exception):
    """Neither the file nor a companion gives redshifts."""


class NotSpectra(Exception):
    """The file is sound, but holds no spectra to search."""


def checked_wavelengths(wave: np.ndarray) -> np.ndarray:
    if wave.ndim != 1 or wave.size < 2:
        raise UnreadableFile("it has fewer than two pixels")
    # The bounds also keep the resampled grid, and so the memory, small.
    if not (np.all(np.diff(wave) > 0) and wave[0] > 500 and wave[-1] < 1e5 and np.diff(wave).max() < wave[0]):
        raise UnreadableFile("its wavelengths are not ascending values in Angstrom")
    return wave


def check_pixel_count(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise UnreadableFile(f"it claims {pixels:,} pixels in a spectrum, and the limit is {MAX_PIXELS:,}")


def lsf_sigma_kms(resolving_power: float | np.ndarray) -> np.ndarray:
    return np.asarray(C_KMS / FWHM_PER_SIGMA / resolving_power)
