"""DESI coadds, with the redrock files beside them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.special import erfinv

from qsoscan.errors import UnreadableFile
from qsoscan.jit import compiled
from qsoscan.physics.atomic import C_KMS
from qsoscan.readers.fits import FitsFile, columns_of, open_fits, read_columns
from qsoscan.readers.source import (
    Hints,
    NoRedshifts,
    NotSpectra,
    Source,
    check_pixel_count,
    checked_wavelengths,
    lsf_sigma_kms,
)
from qsoscan.spectra import LSF_KNOTS, Spectra, usable_ivar

# Each arm, and the bit of the fibre status that spoils it alone.
ARM_BITS = {"B": 1 << 22, "R": 1 << 23, "Z": 1 << 24}
FATAL_FIBER_BITS = sum(1 << bit for bit in (2, 8, 9, 11, 16, 17, 18, 19, 21))
NOMINAL_RESOLVING_POWER = np.interp(LSF_KNOTS, [3600, 5800, 9800], [2200, 3700, 5300])
# Resolution matrices are 11/14 of a file. Their central diagonal, at a few pixels, gives the line spread.
RESOLUTION_SAMPLES = 3


@dataclass(frozen=True)
class Arm:
    wave: np.ndarray
    flux: Callable[[slice], np.ndarray]
    ivar: Callable[[slice], np.ndarray]
    mask: Callable[[slice], np.ndarray] | None
    resolution: Callable[[slice], np.ndarray] | None  # the central diagonal, at `_sampled` pixels
    spoiled: np.ndarray  # by row


def is_coadd(fits: FitsFile) -> bool:
    return any(f"{arm}_{image}" in fits.names for arm in ARM_BITS for image in ("WAVELENGTH", "FLUX"))


def open_coadd(fits: FitsFile, hints: Hints) -> Source:
    fits.check_whole()
    fibermap_hdu = fits.named("FIBERMAP")
    if "expid" in columns_of(fibermap_hdu):
        _refuse_exposures(fits.path)
    fibermap = read_columns(fibermap_hdu, "targetid", "target_ra", "target_dec", "coadd_fiberstatus", "objtype")
    if "targetid" not in fibermap:
        raise UnreadableFile("its FIBERMAP has no TARGETID column")
    targetid = fibermap["targetid"].astype(np.int64)
    fiber_status = fibermap.get("coadd_fiberstatus", np.zeros(targetid.size, int))
    arms = [
        _open_arm(fits, name, (fiber_status & bit) > 0)
        for name, bit in ARM_BITS.items()
        if f"{name}_FLUX" in fits.names or f"{name}_WAVELENGTH" in fits.names
    ]
    wave, offsets = _common_grid(arms)
    unknown = np.full(targetid.size, np.nan)
    return Source(
        "DESI", [b"%d" % one for one in targetid.tolist()], targetid, fibermap.get("target_ra", unknown),
        fibermap.get("target_dec", unknown), (fiber_status & FATAL_FIBER_BITS) > 0,
        partial(_classify, fits.path, targetid, fibermap.get("objtype", np.full(targetid.size, "TGT"))),
        partial(_read_rows, arms, wave, offsets, hints.resolving_power),
    )  # fmt: skip


def _beside(path: Path, kind: str) -> list[Path]:
    """Existing files named like `path`, but of another kind: coadd, redrock."""
    name = f"{kind}-{path.name.partition('-')[2].removesuffix('.gz')}"
    return [one for one in (path.with_name(name), path.with_name(f"{name}.gz")) if one.exists()]


def _refuse_exposures(path: Path) -> None:
    if set(_beside(path, "coadd")) - {path}:
        raise NotSpectra("single exposures of the coadd beside it")
    raise UnreadableFile("it holds single DESI exposures; give their coadd instead")


def _open_arm(fits: FitsFile, name: str, spoiled: np.ndarray) -> Arm:
    wave_hdu = fits.named(f"{name}_WAVELENGTH")
    check_pixel_count(int(np.prod(wave_hdu.get_dims())))
    wave = checked_wavelengths(wave_hdu.read().astype(np.float64))
    images = {}
    for image in ("FLUX", "IVAR", "MASK", "RESOLUTION"):
        optional = image in ("MASK", "RESOLUTION") and f"{name}_{image}" not in fits.names
        images[image] = hdu = None if optional else fits.named(f"{name}_{image}")
        if hdu is not None:
            shape = list(hdu.get_dims())
            if len(shape) != 2 + (image == "RESOLUTION") or (shape[0], shape[-1]) != (spoiled.size, wave.size):
                raise UnreadableFile(
                    f"{name}_{image} has shape {shape}, for {spoiled.size} targets of {wave.size} pixels"
                )
    flux, ivar, mask, resolution = images.values()
    read_mask = None if mask is None else fits.row_reader(mask)
    middle = 0 if resolution is None else resolution.get_dims()[1] // 2
    read_peaks = None if resolution is None else fits.sample_reader(resolution, middle, _sampled(wave.size))
    return Arm(wave, fits.row_reader(flux), fits.row_reader(ivar), read_mask, read_peaks, spoiled)


def _sampled(pixels: int) -> slice:
    margin = pixels // 16
    return slice(margin, pixels, max((pixels - 2 * margin - 1) // (RESOLUTION_SAMPLES - 1), 1))


def _common_grid(arms: list[Arm]) -> tuple[np.ndarray, list[int]]:
    """The grid that all arms lie on, and where each begins."""
    start, step = arms[0].wave[0], arms[0].wave[1] - arms[0].wave[0]
    offsets = [round((arm.wave[0] - start) / step) for arm in arms]
    check_pixel_count(pixels := max(offset + arm.wave.size for arm, offset in zip(arms, offsets, strict=True)))
    wave = start + step * np.arange(pixels)
    for arm, offset in zip(arms, offsets, strict=True):
        if offset < 0 or np.abs(wave[offset : offset + arm.wave.size] - arm.wave).max() > 0.05 * step:
            raise UnreadableFile("its arms do not lie on one wavelength grid")
    return wave, offsets


def _classify(path: Path, targetid: np.ndarray, object_type: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    companions = _beside(path, "redrock")
    if not companions:
        raise NoRedshifts("no redrock file is beside it; give --redshifts")
    try:
        with open_fits(companions[0]) as redrock:
            table = read_columns(redrock.named("REDSHIFTS"), "targetid", "z", "spectype")
        order = np.argsort(table["targetid"])
        row = order[np.searchsorted(table["targetid"], targetid, sorter=order).clip(max=order.size - 1)]
        z, is_quasar, listed = (table["z"][row], table["spectype"][row] == "QSO", table["targetid"][row] == targetid)
    except (OSError, LookupError, UnreadableFile) as cause:
        raise NoRedshifts(f"cannot read {companions[0].name}: {cause}") from cause
    if not listed.any():
        raise NoRedshifts(f"{companions[0].name} lists none of its targets")
    status = np.select(
        [(object_type == "SKY") | (targetid < 0), ~listed, ~is_quasar | (object_type != "TGT")],
        [b"sky_fiber", b"no_redshift", b"not_quasar"],
        b"ok",
    )
    return np.where(listed, z, np.nan), status.astype(object)


def _read_rows(
    arms: list[Arm],
    wave: np.ndarray,
    offsets: list[int],
    resolving_power: float | None,
    rows: np.ndarray,
    z_qso: np.ndarray,
) -> Spectra:
    flux, ivar = np.zeros((2, rows.size, wave.size), np.float32)
    run_starts = [0, *(np.flatnonzero(np.diff(rows) > 1) + 1).tolist(), rows.size]
    runs = [(slice(first, last), slice(rows[first], rows[last - 1] + 1)) for first, last in pairwise(run_starts)]
    for arm, offset in zip(arms, offsets, strict=True):
        for into, stored in runs:
            arm_flux, arm_ivar = (image(stored).astype(np.float32, copy=False) for image in (arm.flux, arm.ivar))
            if arm.mask is not None:
                arm_ivar[arm.mask(stored) != 0] = 0
            arm_ivar[arm.spoiled[stored]] = 0
            _coadd(flux[into], ivar[into], offset, arm_flux, arm_ivar)
    fallback = lsf_sigma_kms(np.full(LSF_KNOTS.size, resolving_power or NOMINAL_RESOLVING_POWER))
    joins = tuple((float(red.wave[0]), float(blue.wave[-1])) for blue, red in pairwise(arms))
    return Spectra(wave, flux, ivar, _line_spread(arms, [stored for _, stored in runs], fallback), z_qso, joins)


def _line_spread(arms: list[Arm], runs: list[slice], fallback: np.ndarray) -> np.ndarray:
    count = sum(run.stop - run.start for run in runs)
    waves, sigmas = [np.empty(0)], [np.empty((count, 0))]
    for arm in arms:
        if arm.resolution is None:
            continue
        peak = np.concatenate([arm.resolution(run) for run in runs])
        # A Gaussian's share in its central pixel gives its width. Masked pixels have no share.
        sigma_pixels = 0.5 / np.sqrt(2) / erfinv(np.where((peak > 0.15) & (peak < 0.9), peak, np.nan))
        waves.append(arm.wave[_sampled(arm.wave.size)][: peak.shape[1]])
        sigmas.append(sigma_pixels * (arm.wave[1] - arm.wave[0]) / waves[-1] * C_KMS)
    return _to_knots(np.concatenate(waves), np.concatenate(sigmas, axis=1), fallback)


@compiled
def _to_knots(wave: np.ndarray, sigma_kms: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    at_knots = np.empty((len(sigma_kms), LSF_KNOTS.size), np.float32)
    for row in range(len(sigma_kms)):
        known = np.isfinite(sigma_kms[row])
        at_knots[row] = np.interp(LSF_KNOTS, wave[known], sigma_kms[row][known]) if known.any() else fallback
    return at_knots


@compiled
def _coadd(flux: np.ndarray, ivar: np.ndarray, offset: int, arm_flux: np.ndarray, arm_ivar: np.ndarray) -> None:
    for row in range(len(flux)):
        mean, total, values, weights = flux[row, offset:], ivar[row, offset:], arm_flux[row], arm_ivar[row]
        for pixel in range(values.size):
            weight = usable_ivar(values[pixel], weights[pixel])
            total[pixel] += weight
            mean[pixel] += weight / total[pixel] * (values[pixel] - mean[pixel]) if weight > 0 else np.float32(0)
