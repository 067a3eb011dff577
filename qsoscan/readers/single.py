"""One spectrum, from whatever columns a file has to a batch."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qsoscan.errors import UnreadableFile
from qsoscan.physics.air import air_to_vacuum
from qsoscan.readers.axes import in_angstrom
from qsoscan.readers.gaps import mask_gaps, pad_missing_rows
from qsoscan.readers.headers import Hdu
from qsoscan.readers.limits import check_pixel_count
from qsoscan.readers.source import Hints, Source, checked_wavelengths, classified, lsf_at_knots, no_redshifts
from qsoscan.spectra import Spectra

MIN_PIXELS = 20
TYPICAL_SAMPLES = 2000  # enough to find a typical value
PIXELS_PER_FWHM, MAX_ASSUMED_RESOLVING_POWER = 2.5, 50_000.0
RESOLVING_POWER_RANGE = (100.0, 1e6)
MASKING_ERROR_RATIO = 1e5  # over the smaller errors
MAX_ERROR_MISMATCH = 8.0  # between an unnamed error column and the flux's own scatter
FLAT_BINS, FLAT_TOLERANCE = 16, 0.03
Z_KEYWORDS, RESOLUTION_KEYWORDS = ("Z_QSO", "ZQSO", "REDSHIFT", "UP_ZEM"), ("SPEC_RES", "SPECRES")


@dataclass
class Single:
    """A spectrum as its file has it, or rows of them on one `wave`. None and NaN are what the file does not say."""

    wave: np.ndarray
    flux: np.ndarray
    noise: np.ndarray
    noise_role: str = "error"
    continuum: np.ndarray | None = None
    unit: str = "angstrom"
    air: bool | None = None
    normalised: bool | None = None
    resolving_power: float | np.ndarray = np.nan  # one value, or one for each of LSF_KNOTS
    joins: tuple[tuple[float, float], ...] = ()
    z: float = np.nan
    is_quasar: bool = True
    ra: float = np.nan
    dec: float = np.nan
    notes: list[str] = field(default_factory=list)

    def described_by(self, *headers: Hdu) -> "Single":
        """With what the usual keywords say."""

        def first(*keywords: str) -> float:
            return next((value for hdu in headers if np.isfinite(value := hdu.real(*keywords))), np.nan)

        if any(hdu.text("SPECSYS") == "TOPOCENT" for hdu in headers):
            self.notes.append("its wavelengths are topocentric, so redshifts may be up to 30 km/s off")
        power = first(*RESOLUTION_KEYWORDS)
        if RESOLVING_POWER_RANGE[0] < power < RESOLVING_POWER_RANGE[1]:
            self.resolving_power = power
        return replace(self, z=first(*Z_KEYWORDS), ra=first("RA"), dec=first("DEC"))

    def mask(self, bad: np.ndarray) -> None:
        self.noise = np.where(bad.ravel(), np.nan, self.noise)


def as_source(single: Single, survey: str, name: str, hints: Hints, **identity: Any) -> Source:
    batch, notes = as_batch(single, hints)
    return Source(
        survey=survey, ids=[name.encode(errors="backslashreplace")], pixels=batch.wave.size, ra=single.ra,
        dec=single.dec, notes=notes, read=lambda rows, z_qso: replace(batch, z_qso=z_qso),
        classify=no_redshifts if np.isnan(single.z) else lambda: classified(single.z, single.is_quasar), **identity,
    )  # fmt: skip


def as_batch(single: Single, hints: Hints) -> tuple[Spectra, tuple[str, ...]]:
    """The spectrum, with no redshift yet, and notes of what was assumed."""
    notes = list(single.notes)
    wave, flux, ivar, continuum = _pixels(single)
    if single.air is None and hints.air is None:
        notes.append("its wavelengths were taken as vacuum; give --air or --vacuum")
    elif single.air is not None and hints.air not in (None, single.air):
        notes.append(f"it says that its wavelengths are in {'air' if single.air else 'vacuum'}, and that was believed")
    if hints.air if single.air is None else single.air:
        wave = air_to_vacuum(wave)

    resolving_power = single.resolving_power if np.isfinite(single.resolving_power).all() else hints.resolving_power
    if resolving_power is None:
        resolving_power = min(1 / np.median(np.diff(np.log(wave))) / PIXELS_PER_FWHM, MAX_ASSUMED_RESOLVING_POWER)
        notes.append(f"it gives no resolution, so R = {resolving_power:,.0f} was assumed; give --resolution")

    normalised = single.normalised or hints.normalised
    if continuum is None and normalised is None and single.normalised is None and _is_flat_at_one(flux, ivar):
        normalised = True
        notes.append("its flux is flat at 1, so it was taken as normalised")
    continuum = np.ones(wave.size) if continuum is None and normalised else continuum
    if continuum is not None:
        _check_continuum(flux, ivar, np.broadcast_to(continuum, flux.shape))
    # Fluxes of order 1e-17 would overflow a float32 weight.
    unit = float(np.median(_thinned(ivar[ivar > 0])) ** -0.5) if ivar.any() else 1.0
    with np.errstate(over="ignore"):
        flux, ivar = (np.atleast_2d(values.astype(np.float32)) for values in (flux / unit, ivar * unit**2))
    mask_gaps(flux, ivar, 0)
    batch = Spectra(
        wave,
        flux,
        ivar,
        lsf_at_knots(resolving_power, len(flux)),
        np.full(len(flux), np.nan),
        single.joins,
        flux_unit=unit,
    )
    return batch if continuum is None else batch.divided_by(continuum / unit), tuple(notes)


def _pixels(single: Single) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """Wavelength, flux, inverse variance and continuum, in ascending order and with gaps masked."""
    columns = [single.wave, single.flux, single.noise, *([] if single.continuum is None else [single.continuum])]
    check_pixel_count(single.wave.size)
    if len(sizes := dict.fromkeys(column.shape[-1] for column in columns)) > 1:
        raise UnreadableFile(f"its wavelengths, fluxes and errors differ in number: {', '.join(map(str, sizes))}")
    order = np.flatnonzero(np.isfinite(single.wave) & (single.wave != 0))
    order = order[::-1] if order.size and single.wave[order[0]] > single.wave[order[-1]] else order
    wave, flux, noise, *continuum = (column.take(order, -1).astype(np.float64, copy=False) for column in columns)
    with np.errstate(all="ignore"):
        ivar = noise if single.noise_role == "ivar" else 1 / (noise * noise if single.noise_role == "error" else noise)
    good = (noise > 0) & (ivar > 0) & np.isfinite(ivar) & np.isfinite(flux)
    if wave.size < MIN_PIXELS:
        raise UnreadableFile(f"it has too few pixels to search: {wave.size}, of which {good.sum()} have a valid error")
    if good.any():
        good &= ivar > np.quantile(_thinned(ivar[good]), 0.9) / MASKING_ERROR_RATIO**2
    wave = checked_wavelengths(in_angstrom(wave, single.unit))
    wave, flux, ivar, *continuum = pad_missing_rows(wave, np.where(good, flux, 0), np.where(good, ivar, 0), *continuum)
    return wave, flux, ivar, continuum[0] if continuum else None


def _thinned(values: np.ndarray) -> np.ndarray:
    return values[:: values.size // TYPICAL_SAMPLES + 1]


def check_unnamed_error(flux: np.ndarray, error: np.ndarray, what: str) -> None:
    with np.errstate(all="ignore"):
        deviates = np.abs(2 * flux[2:-2] - flux[4:] - flux[:-4]) / (np.sqrt(6) * error[2:-2])
    deviates = deviates[(deviates > 0) & np.isfinite(deviates)]
    # The lower quartile, which lines hardly move; it is 0.32 for pure noise.
    if deviates.size and not 1 / MAX_ERROR_MISMATCH < np.quantile(deviates, 0.25) / 0.32 < MAX_ERROR_MISMATCH:
        raise UnreadableFile(what)


def _is_flat_at_one(flux: np.ndarray, ivar: np.ndarray) -> bool:
    """No quasar is: the upper part of its flux is at 1 along half its length, and nowhere above."""
    good = np.flatnonzero(ivar > 0)
    if good.size < FLAT_BINS * MIN_PIXELS or not 0.5 < np.median(flux[good]) < 1.1:
        return False
    flux, sigma = (values[good[: good.size // FLAT_BINS * FLAT_BINS]].reshape(FLAT_BINS, -1) for values in (flux, ivar))
    sigma = sigma**-0.5
    excess = np.quantile(flux - 0.674 * sigma, 0.75, axis=1) - 1
    allowed = FLAT_TOLERANCE + 0.15 * np.median(sigma, axis=1)
    return bool((excess < 2 * allowed).all() and (np.abs(excess) < np.minimum(allowed, 0.1)).mean() >= 0.5)


def _check_continuum(flux: np.ndarray, ivar: np.ndarray, continuum: np.ndarray) -> None:
    usable = (ivar > 0) & (continuum > 0)
    if ivar.any() and not usable.any():
        raise UnreadableFile("its continuum column has no positive value")
    if usable.any():
        typical, high = np.quantile(flux[usable] / continuum[usable], [0.5, 0.98])
        if typical > 1.5 or high < 0.6:
            raise UnreadableFile(f"it is said to have a continuum, but its flux is typically {typical:.3g} times that")
