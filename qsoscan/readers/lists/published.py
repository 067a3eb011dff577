"""Tables of published absorbers."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qsoscan.physics.ions import IONS
from qsoscan.readers.lists.keys import KEY_COLUMNS, KEYS_IN_WORDS, has_key, read_keys, read_positions
from qsoscan.readers.lists.listed_spectra import ListedSpectra
from qsoscan.readers.lists.named_columns import POSITION_COLUMNS, NamedColumns, explaining
from qsoscan.readers.surveys.sdss import sdss_key
from qsoscan.readers.text.cells import MISSING, NO, YES

ION_SPELLINGS = {ion.upper(): ion for ion in ("HI", *IONS)} | {"DLA": "HI"}
# The absorber's redshift, and the ion that the name implies. A bare `z` comes last, as it may be the quasar's.
Z_COLUMNS = {
    "z_dla": "HI", "zdla": "HI", "z_civ": "CIV", "zciv": "CIV", "z_mgii": "MgII", "zmgii": "MgII", "z_abs": "",
    "zabs": "", "z_sys": "", "z": "",
}  # fmt: skip
NUMBER_COLUMNS = {
    "ew_rest": ("ew_rest", "w1548", "w_1548", "w2796", "w_2796", "ew_2796"),
    "log_n": ("log_nhi", "lognhi", "nhi", "log_n"),
    "b": ("b",),
}
UNITS = {"ew_rest": "Angstrom", "b": "km/s"}
IMPLIED_IONS = {"w1548": "CIV", "w_1548": "CIV", "w2796": "MgII", "w_2796": "MgII", "ew_2796": "MgII", "nhi": "HI"}
MIN_LINEAR_COLUMN = 1e10
NAME_COLUMNS = ("id", "qso", "plate-mjd-fibre", "plate-mjd-fiber")
ION_COLUMNS = ("ion", "species")
FLAG_COLUMNS = ("ew_flag", "log_n_flag")


@dataclass(frozen=True)
class Published:
    """Arrays have a value for each row. Those that the table lacks are NaN, empty or false."""

    ion: np.ndarray
    z: np.ndarray
    ew_rest: np.ndarray
    log_n: np.ndarray
    b: np.ndarray
    ra: np.ndarray
    dec: np.ndarray
    keys: dict[str, np.ndarray]
    quasar: np.ndarray  # its name, as a redshift table may give it
    component: np.ndarray  # the name of a Voigt component, such as 3a; empty for a whole system
    catalog: np.ndarray
    transition: np.ndarray  # such as CIV_1548, if the ion's cell has a wavelength
    is_primary: np.ndarray  # in the authors' statistical sample
    is_upper_limit: np.ndarray  # not detected
    is_lower_limit: np.ndarray  # of `log_n`
    is_doubted: np.ndarray
    by_file: ListedSpectra | None


def read_published(
    path: Path, ion: str | None = None, z_column: str | None = None, by_quasar: bool = True
) -> Published:
    """`ion` is for tables that do not say. With `by_quasar`, each row must name or place its quasar."""
    z_columns = {z_column.lower(): ""} if z_column else Z_COLUMNS
    numbers = [name for names in NUMBER_COLUMNS.values() for name in names]
    labels = (*ION_COLUMNS, *FLAG_COLUMNS, "quasar", "component", "catalog", "row", "doubt", "primary")
    wanted = dict.fromkeys((*z_columns, *numbers, *KEY_COLUMNS, *POSITION_COLUMNS, *NAME_COLUMNS, *labels))

    def is_usable(names: Collection[str]) -> bool:
        is_named = has_key(names) or any(name in names for name in (*NAME_COLUMNS, *POSITION_COLUMNS))
        return any(name in names for name in z_columns) and (is_named or not by_quasar)

    needs = f"a redshift ({z_column or 'Z_ABS, Z_DLA or Z'})" + ", and an id, a file or a position" * by_quasar
    with explaining(str(path)):
        table = NamedColumns(path, wanted, is_usable, needs)
        z_name, keys = table.first_of(z_columns) or "", read_keys(table)
        implied = ion or z_columns[z_name] or IMPLIED_IONS.get(table.first_of(IMPLIED_IONS) or "")
        if not (ion_name := table.first_of(ION_COLUMNS)) and not implied:
            raise ValueError("it has no `ion` column; give --ion")
        names = _text(table, ion_name) if ion_name else np.full(table.size, implied)
        if name := table.first_of(NAME_COLUMNS):
            keys = {"plate": _sdss_keys(table[name].text()), "id": table[name].text()} | keys
        values = {
            role: table.numbers(name, UNITS.get(role, ""))
            if (name := table.first_of(spellings) or "")
            else np.full(table.size, np.nan)
            for role, spellings in NUMBER_COLUMNS.items()
        }
        is_linear = values["log_n"] > MIN_LINEAR_COLUMN  # NHI means either
        values["log_n"][is_linear] = np.log10(values["log_n"][is_linear])
        (ra, dec), is_doubted = (
            read_positions(table),
            table["doubt"].values.astype("S") != b"" if "doubt" in table else np.zeros(table.size, bool),
        )
        ions = np.array([spelled(name) for name in names.tolist()])
        ew_flag, log_n_flag = (np.strings.upper(_text(table, name)) for name in FLAG_COLUMNS)
        return Published(
            ions, table.redshifts(z_name), **values, ra=ra, dec=dec, keys=keys, is_doubted=is_doubted,
            quasar=_text(table, "quasar"), component=_text(table, "component"), catalog=_text(table, "catalog"),
            transition=np.array([_transition(*both) for both in zip(ions.tolist(), names.tolist(), strict=True)]),
            is_primary=np.isin(np.strings.lower(_text(table, "primary")), YES),
            is_upper_limit=_has_any(ew_flag, "U<") | _has_any(log_n_flag, "U<"),
            is_lower_limit=_has_any(log_n_flag, "SL>"),
            by_file=ListedSpectra(table, path) if "file" in table else None,
        )  # fmt: skip


def read_bal_flags(path: Path) -> tuple[ListedSpectra, np.ndarray] | None:
    """The spectra of a redshift table and whether each is a BAL quasar, if it has FILE and BAL columns."""
    with explaining(str(path)):
        table = NamedColumns(path, (*KEY_COLUMNS, "row", "bal"), has_key, KEYS_IN_WORDS)
        if "file" not in table or "bal" not in table:
            return None
        return ListedSpectra(table, path), ~np.isin(np.strings.lower(_text(table, "bal")), (*NO, *MISSING))


def spelled(ion: str) -> str:
    """The ion as qsoscan spells it, with HI for damped systems; empty if qsoscan does not know it."""
    # A star marks an excited level, whose lines are not the ion's.
    return ION_SPELLINGS.get(re.sub(r"[^\w*]|[\d_]", "", unicodedata.normalize("NFKC", ion).upper()), "")


def _text(table: NamedColumns, name: str) -> np.ndarray:
    return np.strings.decode(table[name].text(), errors="replace") if name in table else np.full(table.size, "")


def _has_any(flags: np.ndarray, letters: str) -> np.ndarray:
    return np.any([np.strings.find(flags, letter) >= 0 for letter in letters], axis=0)


def _transition(ion: str, name: str) -> str:
    wave = re.search(r"\d{3,4}", name)
    return f"{ion}_{wave[0]}" if wave else ""


def _sdss_keys(names: np.ndarray) -> np.ndarray:
    """SDSS keys from names of the form PLATE-MJD-FIBER or MJD-PLATE-FIBER; -1 for any other name."""
    found = (re.fullmatch(rb"(\d{1,5})-(\d{1,5})-(\d{1,4})", name) for name in names.tolist())
    first, second, fiber = np.array([list(map(int, match.groups())) if match else (0, 0, -1) for match in found]).T
    return sdss_key(np.minimum(first, second), np.maximum(first, second), fiber)
