"""Joining and cutting sets of tables. In each set, `spectrum` and `system` count from zero."""

from collections.abc import Iterable

import numpy as np

from qsoscan.catalog.schema import CATALOG_TABLES, Tables, empty_tables


class KeyCounter:
    """Shifts the keys of successive sets of tables so that they follow on."""

    def __init__(self) -> None:
        self.spectra = self.systems = 0

    def shift(self, tables: Tables) -> Tables:
        spectra, systems = tables["spectra"].size, int(_systems(tables).max(initial=-1)) + 1
        _add_to_keys(tables, self.spectra, self.systems)
        self.spectra += spectra
        self.systems += systems
        return tables


def join_tables(parts: list[Tables], names: Iterable[str] = CATALOG_TABLES) -> Tables:
    """One set of tables from several, whose keys are shifted in place."""
    keys, empty = KeyCounter(), empty_tables(names)
    shifted = [keys.shift(part) for part in parts] or [empty]
    return {name: _concatenate([part[name] for part in shifted]) for name in empty}


def _concatenate(parts: list[np.ndarray]) -> np.ndarray:
    dtype = parts[0].dtype
    if dtype.hasobject or any(part.dtype != dtype for part in parts):
        return np.concatenate(parts)
    # As whole rows: numpy would copy field by field.
    return np.concatenate([part.view(f"V{dtype.itemsize}") for part in parts]).view(dtype)


def cut_files(tables: Tables, first: int, stop: int) -> Tables:
    """A copy of the rows that come from a run of the files."""
    counts = tables["files"]["n_spectra"]
    span = counts[:first].sum(), counts[:stop].sum()
    cut = {
        name: rows[slice(first, stop) if name == "files" else slice(*np.searchsorted(rows["spectrum"], span))].copy()
        for name, rows in tables.items()
    }
    return from_zero(cut)


def from_zero(tables: Tables) -> Tables:
    """Rows that were cut from a larger set, with their keys lowered in place."""
    first_spectrum, first_system = (
        int(keys.min()) if keys.size else 0 for keys in (tables["spectra"]["spectrum"], _systems(tables))
    )
    _add_to_keys(tables, -first_spectrum, -first_system)
    return tables


def close_system_gaps(tables: Tables) -> None:
    """Dropped rows leave gaps among the system keys, and those would make keys depend on how the work was divided."""
    systems = np.unique(_systems(tables))
    for rows in tables.values():
        if "system" in (rows.dtype.names or ()):
            rows["system"] = np.where(rows["system"] >= 0, np.searchsorted(systems, rows["system"]), -1)


def _systems(tables: Tables) -> np.ndarray:
    return tables["absorbers"]["system"] if "absorbers" in tables else np.zeros(0, np.int64)


def _add_to_keys(tables: Tables, spectra: int, systems: int) -> None:
    for rows in tables.values():
        names = rows.dtype.names or ()
        if "spectrum" in names:
            rows["spectrum"] += spectra
        if "system" in names:
            rows["system"] += systems * (rows["system"] >= 0)
