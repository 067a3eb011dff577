"""The columns by which a user's table may name spectra."""

from collections.abc import Collection

import numpy as np

from qsoscan.readers.named_columns import POSITION_COLUMNS, NamedColumns
from qsoscan.readers.sdss import KEY_COLUMNS as SDSS_COLUMNS
from qsoscan.readers.sdss import sdss_key

# Each key's columns. Readers give their spectra's keys under the same names.
KEYS = {
    "targetid": ("targetid",), "plate": SDSS_COLUMNS, "catalogid": ("catalogid",), "cname": ("cname",),
    "targid": ("targid",), "obj_uid": ("obj_uid",), "obj_nme": ("obj_nme",), "obsid": ("obsid",), "file": ("file",),
}  # fmt: skip
TEXT_KEYS = ("cname", "targid", "obj_nme")
KEY_COLUMNS = tuple(name for columns in KEYS.values() for name in columns)
KEYS_IN_WORDS = "TARGETID, or PLATE, MJD and FIBERID, or CATALOGID, CNAME, TARGID, OBJ_UID, OBJ_NME, OBSID or FILE"


def has_key(names: Collection[str]) -> bool:
    return any(all(name in names for name in columns) for columns in KEYS.values())


def read_keys(table: NamedColumns) -> dict[str, np.ndarray]:
    keys = {}
    for key, columns in KEYS.items():
        if not all(name in table for name in columns):
            continue
        if key == "file":
            keys[key] = file_keys(table.text(key))
        elif key == "plate":
            plate, mjd, fiber = map(table.whole_numbers, columns)
            keys[key] = np.where(plate < 0, -1, sdss_key(plate, mjd, fiber))
        else:
            keys[key] = table.text(key) if key in TEXT_KEYS else table.whole_numbers(key)
    return keys


def read_positions(table: NamedColumns) -> tuple[np.ndarray, np.ndarray]:
    """In degrees; NaN if the table has none."""
    names = (table.first_of(name for name in POSITION_COLUMNS if ("ra" in name) == is_ra) for is_ra in (True, False))
    ra, dec = (table.numbers(name, "position in degrees") if name else np.full(table.size, np.nan) for name in names)
    return ra, dec


def file_key(path: bytes) -> bytes:
    """The base name, less any .gz. A Windows path takes either kind of slash."""
    return path.rpartition(b"/")[2].rpartition(b"\\")[2].removesuffix(b".gz")


def file_keys(paths: np.ndarray) -> np.ndarray:
    return np.array(list(map(file_key, paths.tolist())), "S")


def is_given(keys: np.ndarray) -> np.ndarray:
    return keys != (b"" if keys.dtype.kind == "S" else -1)
