"""ESO Phase 3 spectra: X-shooter and XQ-100, UVES and SQUAD's tables, ESPRESSO."""

from qsoscan.errors import UnreadableFile
from qsoscan.readers.fits import FitsFile
from qsoscan.readers.single import Single, as_source
from qsoscan.readers.source import Hints, Source
from qsoscan.readers.tables import read_table

# Flux and its error, best first.
PAIRS = (
    ("flux_tell_corr", "err_flux_tell_corr"), ("flux", "err"), ("flux", "err_flux"), ("flux_cal", "err_cal"),
    ("flux_reduced", "err_reduced"), ("flux_el", "err_el"),
)  # fmt: skip


def is_phase3(fits: FitsFile) -> bool:
    return fits.primary.text("PRODCATG") == "SCIENCE.SPECTRUM"


def open_phase3(fits: FitsFile, hints: Hints) -> Source:
    return as_source(read_phase3(fits), "ESO", fits.path.name, hints)


def read_phase3(fits: FitsFile) -> Single:
    hdu = fits.hdu(1)
    if hdu is None or "wave" not in hdu.columns:
        raise UnreadableFile("it has no table with a WAVE column")
    pairs = [{"flux": flux, "error": error} for flux, error in PAIRS if {flux, error} <= hdu.columns.keys()]
    if not pairs and "flux" not in hdu.columns:
        raise UnreadableFile("its table has no FLUX column")
    single = read_table(fits, hdu, **(pairs[0] if pairs else {}))
    quality = fits.read_columns(hdu, "qual", "status")
    if quality:
        single.mask(quality["qual"] != 0 if "qual" in quality else quality["status"] != 1)
    if fits.primary.get("CONTNORM") is True:  # any CONTINUUM is the one that was divided out
        single.normalised, single.continuum = True, None
    return single
