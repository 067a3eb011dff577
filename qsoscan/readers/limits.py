"""Bounds on input, far above real data, that keep a damaged or absurd file from taking a rank's memory or time."""

from qsoscan.errors import UnreadableFile

MAX_PIXELS = 2_000_000  # in a spectrum
MAX_SPECTRA = 200_000  # in a file
MAX_UNZIPPED_BYTES = 16_000_000_000  # of a FITS file
MAX_CHARACTERS = 400_000_000  # of a text spectrum


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UnreadableFile(f"it claims {count:,} {what}, and the limit is {limit:,}")


def check_pixel_count(pixels: int) -> None:
    check_limit(pixels, MAX_PIXELS, "pixels in a spectrum")


def check_spectrum_count(spectra: int) -> None:
    check_limit(spectra, MAX_SPECTRA, "spectra")
