"""Shards, one for each unit of work, and their merge into a catalog."""

import json
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from qsoscan.catalog.schema import FORMAT_VERSION, TABLES, KeyCounter, Tables
from qsoscan.files import atomic_path
from qsoscan.records import records

MAX_LISTED = 10
FAILED_FILE_STATUSES = (b"unreadable", b"no_redshifts")


def write_shard(path: Path, tables: Tables) -> None:
    """A zip of numpy arrays: a tenth of the cost of an HDF5 file, and never seen by users."""
    stored: dict[str, Any] = {
        name: records(**{column.name: rows[column.name].astype(column.dtype) for column in TABLES[name].columns})
        for name, rows in tables.items()
    }
    with atomic_path(path) as partial:
        np.savez(partial, **stored)


def merge_shards(shards: Sequence[Path], catalog_path: Path, provenance: dict[str, Any]) -> None:
    """Write the shards' rows, in order, holding one shard in memory at a time."""
    counts, dtypes = _survey_shards(shards)
    keys, summary, written = KeyCounter(), Summary(), Counter[str]()
    with h5py.File(catalog_path, "w", locking=False) as catalog:
        datasets = {name: catalog.create_dataset(name, (counts[name],), dtypes[name]) for name in TABLES}
        for path in shards:
            with np.load(path) as shard:
                tables = keys.shift({name: shard[name].astype(dtypes[name]) for name in TABLES})
            summary.add(tables)
            for name, rows in tables.items():
                datasets[name][written[name] : written[name] + rows.size] = rows
                written[name] += rows.size
        for name in TABLES:
            catalog[f"{name}.__table_column_meta__"] = _astropy_description(name, dtypes[name])
        catalog.attrs["format_version"] = FORMAT_VERSION
        for name, value in {**provenance, "summary": {**vars(summary), "rows": counts}}.items():
            catalog.attrs[name] = value if isinstance(value, str) else json.dumps(value)


class Summary:
    """Counts that are stored with the catalog, so that describing it needs no pass over its rows."""

    def __init__(self) -> None:
        self.files = Counter[str]()
        self.spectra = Counter[str]()
        self.ions = Counter[str]()
        self.failures: list[str] = []
        self.assumptions: list[str] = []

    def add(self, tables: Tables) -> None:
        files = tables["files"]
        tallies = (files["status"], tables["spectra"]["status"], tables["absorbers"]["ion"])
        for counter, values in zip((self.files, self.spectra, self.ions), tallies, strict=True):
            names, counts = np.unique(values, return_counts=True)
            counter.update(dict(zip(names.astype(str).tolist(), counts.tolist(), strict=True)))
        failed = files[np.isin(files["status"], FAILED_FILE_STATUSES)]
        assumed = files[(files["status"] == b"ok") & (files["message"] != b"")]
        for listed, rows in ((self.failures, failed), (self.assumptions, assumed)):
            listed += [(row["file"] + b": " + row["message"]).decode() for row in rows[: MAX_LISTED - len(listed)]]


def _survey_shards(shards: Sequence[Path]) -> tuple[Counter[str], dict[str, np.dtype]]:
    """Rows in each table, and a type wide enough for the text of them all."""
    counts = Counter[str]()
    dtypes: dict[str, np.dtype] = {}
    for path in shards:
        with zipfile.ZipFile(path) as shard:
            for name in TABLES:
                with shard.open(f"{name}.npy") as member:
                    np.lib.format.read_magic(member)
                    (count,), _, dtype = np.lib.format.read_array_header_1_0(member)
                counts[name] += count
                dtypes[name] = np.promote_types(dtypes.get(name, dtype), dtype)
    return counts, dtypes


def _astropy_description(name: str, dtype: np.dtype) -> np.ndarray:
    """Units and descriptions, in the ECSV header that astropy looks for beside a table."""
    columns = [
        {
            "name": column.name,
            "datatype": "string" if dtype[column.name].kind == "S" else dtype[column.name].name,
            "description": column.description,
            **({"unit": column.unit} if column.unit else {}),
        }
        for column in TABLES[name].columns
    ]
    # JSON is valid YAML, and writing it spares every run the import of astropy.
    return np.array(["datatype:", *(f"- {json.dumps(column)}" for column in columns)], "S")
