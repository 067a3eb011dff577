"""Recognising a file by its content."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qsoscan.errors import UnreadableFile
from qsoscan.readers import desi, sdss, tables
from qsoscan.readers.fits import FitsFile, columns_of, is_fits, open_fits
from qsoscan.readers.source import Hints, NotSpectra, Source

# A test and a reader for each format.
FORMATS = {
    "SDSS spec": (sdss.is_spec, sdss.open_spec),
    "SDSS spSpec": (sdss.is_spspec, sdss.open_spspec),
    "DESI coadd": (desi.is_coadd, desi.open_coadd),
    "table of wavelength and flux": (tables.is_table, tables.open_table),
}


@contextmanager
def open_source(path: Path, named_by_user: bool, hints: Hints) -> Iterator[Source]:
    if not is_fits(path):
        if path.name.lower().removesuffix(".gz").endswith((".fits", ".fit")):
            raise UnreadableFile("it is not a FITS file" if path.stat().st_size else "it is empty")
        yield tables.open_text_table(path, named_by_user, hints)
        return
    with open_fits(path) as fits:
        reader = next((reader for recognises, reader in FORMATS.values() if recognises(fits)), None)
        if reader is None:
            fits.check_whole()
            if _is_catalog(fits):
                raise NotSpectra("a table of objects, not spectra")
            raise UnreadableFile(f"it is none of the known formats: {', '.join(FORMATS)}")
        yield reader(fits, hints)


def _is_catalog(fits: FitsFile) -> bool:
    """Redrock files, quasar catalogs and truth tables: they have a redshift or a key, and no pixels."""
    columns = columns_of(fits.hdu(1))
    return (
        bool(columns & {"z", "zqso", "z_vi", "targetid"})
        and not columns & {"flux", "wave"}
        and ("coadd_fiberstatus" not in columns or "z" in columns)
    )
