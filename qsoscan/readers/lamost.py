"""LAMOST low resolution: an image of five rows or, in later releases, one row of arrays."""

from dataclasses import replace

import numpy as np

from qsoscan.errors import UnreadableFile
from qsoscan.readers.axes import header_wavelengths, is_air
from qsoscan.readers.fits import FitsFile
from qsoscan.readers.single import Single, as_source
from qsoscan.readers.source import Hints, Source
from qsoscan.readers.tables import read_table, spectrum_hdu

NOMINAL_RESOLVING_POWER = 1800.0
JOINS = ((5700.0, 5900.0),)


def is_lamost(fits: FitsFile) -> bool:
    return fits.primary.text("TELESCOP") == "LAMOST"


def open_lamost(fits: FitsFile, hints: Hints) -> Source:
    header = fits.primary
    if len(header.shape) == 2 and header.shape[0] >= 4:
        flux, ivar, _, and_mask, *_ = fits.read_image(header)
        single = Single(header_wavelengths(header), flux, ivar, "ivar").described_by(header)
    elif table := spectrum_hdu(fits):
        single, and_mask = read_table(fits, table), fits.read_columns(table, "andmask").get("andmask", np.zeros(1))
    else:
        raise UnreadableFile("it has neither an image of flux, weights and masks nor a table of FLUX and WAVELENGTH")
    single.mask(and_mask != 0)
    z, obsid = header.real("Z"), header.get("OBSID")
    single = replace(
        single, air=bool(is_air(header)), resolving_power=hints.resolving_power or NOMINAL_RESOLVING_POWER, joins=JOINS,
        z=z, is_quasar=header.text("CLASS") in ("QSO", ""),
    )  # fmt: skip
    keys = {"obsid": np.array([obsid])} if type(obsid) is int else {}
    return as_source(
        single, "LAMOST", str(obsid or fits.path.name), hints, keys=keys, targetid=keys.get("obsid", -1),
        is_sky=header.text("FIBERTYP") == "SKY",
    )  # fmt: skip
