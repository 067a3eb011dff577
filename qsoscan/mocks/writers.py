"""Mock archives on disk, in the surveys' own formats, with their truth."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import fitsio
import numpy as np
from scipy.special import erf

from qsoscan.errors import SetupError
from qsoscan.mocks.sightlines import TEST_BATCH_SIZE, Mocks, Population, mock_batches
from qsoscan.physics.atomic import C_KMS, TRANSITIONS
from qsoscan.records import records
from qsoscan.spectra import PER_SPECTRUM, Spectra

SPECTRA_PER_FILE = 500
FIRST_TARGETID = 39_600_000_000_000_001  # like real ones, too long for a float
DESI_ARMS = {"B": slice(0, 2751), "R": slice(2700, 5026), "Z": slice(4900, 7781)}
DESI_DIAGONALS = 11
MOCK_MJD = 60000


def write_archive(directory: Path, population: Population, count: int, seed: int) -> None:
    """Write `count` mocks, and `truth.fits`, whose rows name them by file and row."""
    make_empty_directory(directory)
    write = {"desi": _write_desi, "sdss": _write_sdss, "weave": _write_weave}[population.survey]
    truth: dict[str, list[np.ndarray]] = {}
    first = first_system = 0
    for number, batches in enumerate(_file_groups(mock_batches(population, count, seed))):
        spectra = _joined([mocks.spectra for mocks in batches])
        places = write(directory, number, spectra, FIRST_TARGETID + first + np.arange(len(spectra)))
        z_true = np.concatenate([mocks.z_true for mocks in batches])
        sightlines = records(spectrum=first + np.arange(len(spectra)), **places, z=spectra.z_qso, z_true=z_true)
        truth.setdefault("SPECTRA", []).append(sightlines)
        for mocks in batches:
            for name, rows in _truth_tables(mocks, first, first_system).items():
                truth.setdefault(name, []).append(rows)
            first, first_system = first + len(mocks.spectra), first_system + mocks.systems.size
    with fitsio.FITS(directory / "truth.fits", "rw") as fits:
        for name, parts in truth.items():
            fits.write(np.concatenate(parts), extname=name, header={"SURVEY": population.survey, "SEED": seed})


def make_empty_directory(directory: Path) -> None:
    if directory.exists() and any(directory.iterdir()):
        raise SetupError(f"{directory} is not empty")
    directory.mkdir(parents=True, exist_ok=True)


def _file_groups(batches: Iterator[Mocks]) -> Iterator[list[Mocks]]:
    while group := list(islice(batches, SPECTRA_PER_FILE // TEST_BATCH_SIZE)):
        yield group


def _joined(batches: list[Spectra]) -> Spectra:
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(batch, name) for batch in batches]) for name in PER_SPECTRUM
    }
    return Spectra(batches[0].wave, **joined, joins=batches[0].joins)


def _truth_tables(mocks: Mocks, first: int, first_system: int) -> dict[str, np.ndarray]:
    def keyed(rows: np.ndarray, **replaced: np.ndarray) -> np.ndarray:
        others = {name: rows[name] for name in rows.dtype.names or () if name != "row"}
        return records(spectrum=first + rows["row"], **(others | replaced))

    lines = mocks.lines
    return {
        "SYSTEMS": keyed(mocks.systems, system=first_system + np.arange(mocks.systems.size)),
        "LINES": keyed(
            lines, system=first_system + lines["system"], transition=np.array(TRANSITIONS)[lines["transition"]]
        ),
        "BALS": keyed(mocks.troughs),
    }


def _sky_positions(targetid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    index = targetid - FIRST_TARGETID
    return 150.0 + 0.01 * (index % 1000), 2.0 + 0.01 * (index // 1000 % 5000)


def _write_desi(directory: Path, number: int, spectra: Spectra, targetid: np.ndarray) -> dict[str, np.ndarray]:
    count, suffix = len(spectra), f"main-dark-{number:05d}.fits"
    ra, dec = _sky_positions(targetid)
    fibermap = records(
        TARGETID=targetid, COADD_FIBERSTATUS=np.zeros(count, np.int32), TARGET_RA=ra, TARGET_DEC=dec,
        OBJTYPE=["TGT"] * count,
    )  # fmt: skip
    arms_at = np.zeros(spectra.wave.size, np.float32)
    for pixels in DESI_ARMS.values():
        arms_at[pixels] += 1
    sigma_pixels = spectra.pixel_lsf_sigma_kms() * (spectra.wave / C_KMS / 0.8).astype(np.float32)
    edges = (np.arange(DESI_DIAGONALS + 1, dtype=np.float32) - DESI_DIAGONALS / 2)[:, None] / np.float32(np.sqrt(2))
    with fitsio.FITS(directory / f"coadd-{suffix}", "rw") as fits:
        fits.write(fibermap, extname="FIBERMAP")
        for arm, pixels in DESI_ARMS.items():
            # Overlapping arms each get a share of the weight, so that their coadd is the mock.
            ivar = spectra.ivar[:, pixels] / arms_at[pixels]
            fits.write(spectra.wave[pixels], extname=f"{arm}_WAVELENGTH")
            fits.write(spectra.flux[:, pixels].copy(), extname=f"{arm}_FLUX")
            fits.write(ivar, extname=f"{arm}_IVAR")
            fits.write((ivar == 0).astype(np.int32), extname=f"{arm}_MASK")
            fits.write(np.diff(erf(edges / sigma_pixels[:, None, pixels]), axis=1) / 2, extname=f"{arm}_RESOLUTION")
    redshifts = records(TARGETID=targetid, Z=spectra.z_qso, ZWARN=np.zeros(count, np.int64), SPECTYPE=["QSO"] * count)
    with fitsio.FITS(directory / f"redrock-{suffix}", "rw") as fits:
        fits.write(redshifts, extname="REDSHIFTS")
        fits.write(fibermap, extname="FIBERMAP")
    return {"file": np.full(count, f"coadd-{suffix}"), "row": np.arange(count), "targetid": targetid}


def _write_sdss(directory: Path, number: int, spectra: Spectra, targetid: np.ndarray) -> dict[str, np.ndarray]:
    plate, count = 1000 + number, len(spectra)
    names = [f"spec-{plate}-{MOCK_MJD}-{fiber:04d}.fits" for fiber in range(1, count + 1)]
    wdisp = spectra.pixel_lsf_sigma_kms() / np.float32(C_KMS * np.log(10) * 1e-4)
    for row, (name, ra, dec) in enumerate(zip(names, *_sky_positions(targetid), strict=True)):
        mask = np.where(spectra.ivar[row] > 0, 0, 1 << 24).astype(np.int32)
        blank = np.zeros(mask.size, np.float32)
        pixels = records(
            flux=spectra.flux[row], loglam=np.log10(spectra.wave).astype(np.float32), ivar=spectra.ivar[row],
            and_mask=mask, or_mask=mask, wdisp=wdisp[row], sky=blank, model=blank,
        )  # fmt: skip
        target = records(
            PLATE=[plate], MJD=[MOCK_MJD], FIBERID=[row + 1], PLUG_RA=[ra], PLUG_DEC=[dec], CLASS=["QSO"],
            Z=[spectra.z_qso[row]], ZWARNING=[0],
        )  # fmt: skip
        with fitsio.FITS(directory / name, "rw") as fits:
            fits.write(None, header={"PLATEID": plate, "MJD": MOCK_MJD, "FIBERID": row + 1, "VACUUM": True})
            fits.write(pixels, extname="COADD")
            fits.write(target, extname="SPALL")
    return {"file": np.array(names), "row": np.zeros(count, np.int64)}


def _write_weave(directory: Path, number: int, spectra: Spectra, targetid: np.ndarray) -> dict[str, np.ndarray]:
    """Plain images on the paper's 18 km/s pixels, in vacuum; this is not WEAVE's L1 layout."""
    name = f"weave-mocks-{number:05d}.fits"
    images = {
        "WAVE": spectra.wave,
        "FLUX": spectra.flux,
        "IVAR": spectra.ivar,
        "LSF_SIGMA_KMS": spectra.pixel_lsf_sigma_kms(),
    }
    with fitsio.FITS(directory / name, "rw") as fits:
        for extname, image in images.items():
            fits.write(image, extname=extname)
    return {"file": np.full(len(spectra), name), "row": np.arange(len(spectra))}
