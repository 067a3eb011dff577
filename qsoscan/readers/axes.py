"""Wavelengths as files give them: in any unit, or by the cards of a header."""

import numpy as np

from qsoscan.errors import UnreadableFile
from qsoscan.readers.headers import Hdu

ANGSTROMS_PER_UNIT = (
    dict.fromkeys(("angstrom", "ang", "aa", "a", "å", "0.1nm"), 1.0)
    | dict.fromkeys(("nm", "nanometer", "nanometre"), 10.0)
    | dict.fromkeys(("um", "micron", "µm"), 1e4)
    | {"m": 1e10}
)
# With no unit, wavelengths that end below the first are taken for log10, below the second for nm, and above the
# third for Angstrom. Between the last two, ultraviolet Angstrom and infrared nm look alike.
MAX_LOGLAM, MAX_NM, MIN_ANGSTROM = 5.0, 1200.0, 2600.0


def in_angstrom(wave: np.ndarray, unit: str) -> np.ndarray:
    """`unit` may be `loglam`, or empty or unknown."""
    unit, last = unit.lower().replace(" ", "").removesuffix("s"), wave.max(initial=0)
    if unit in ANGSTROMS_PER_UNIT:
        return wave * ANGSTROMS_PER_UNIT[unit]
    if unit == "loglam" or (last < MAX_LOGLAM and (wave > 3).all()):
        return 10 ** wave.clip(0, 6)
    if MAX_NM < last < MIN_ANGSTROM:
        raise UnreadableFile("its wavelengths could be Angstrom or nm; name the column wave_angstrom or wave_nm")
    return wave * (10 if last <= MAX_NM else 1)


def has_axis(hdu: Hdu) -> bool:
    return bool(np.isfinite(hdu.real("COEFF0", "CRVAL1")))


def header_wavelengths(hdu: Hdu) -> np.ndarray:
    """Of an image's pixels, in Angstrom."""
    pixel = np.arange(hdu.shape[-1], dtype=np.float64)
    if np.isfinite(hdu.real("COEFF0") + hdu.real("COEFF1")):
        return in_angstrom(hdu.real("COEFF0") + hdu.real("COEFF1") * pixel, "loglam")
    # CD1_1 comes first: some real headers also have a CDELT1 of 1.
    start, step = hdu.real("CRVAL1"), hdu.real("CD1_1", "CDELT1")
    if not np.isfinite(start + step) or hdu.text("CTYPE1") == "MULTISPE":
        raise UnreadableFile(f"{hdu.label} gives no wavelengths: it needs CRVAL1, and CD1_1 or CDELT1")
    offset = step * (pixel + 1 - np.nan_to_num(hdu.real("CRPIX1"), nan=1.0))
    if hdu.get("DC-FLAG") == 1 or (3 < start < MAX_LOGLAM and abs(step) < 1e-3):
        return in_angstrom(start + offset, "loglam")
    wave = start * np.exp(offset / start) if hdu.text("CTYPE1").endswith("-LOG") else start + offset
    return in_angstrom(wave, hdu.text("CUNIT1"))


def is_air(*headers: Hdu, column: int = 1) -> bool | None:
    """What the headers say of the medium, if anything."""
    for hdu in headers:
        if ucd := hdu.text(f"TUCD{column}"):
            return "OBS.ATMOS" in ucd
        if isinstance(vacuum := hdu.get("VACUUM"), bool):
            return not vacuum
        if (medium := hdu.text("AIRORVAC")[:3] or hdu.text("CTYPE1")[:4]) in ("AIR", "AWAV", "VAC"):
            return medium != "VAC"
    return None
