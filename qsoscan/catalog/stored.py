"""Reading a catalog of any size, a piece at a time."""

import io
import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from qsoscan.catalog.keys import from_zero
from qsoscan.catalog.schema import FORMAT_VERSION, SCHEMAS, TABLES, Tables
from qsoscan.catalog.shards import Sizes
from qsoscan.errors import SetupError
from qsoscan.physics.rest_grid import RestGrid

CHUNK_BYTES = 32_000_000
BLOCK_SPECTRA = 20_000
# Format 2 did not record the grid of its continua.
FORMAT_2_GRID = RestGrid(rest_start=912.0, pixel_kms=40.0, cell_pixels=8, cells=1152)


class StoredCatalog:
    """An open file from `run` or `inject`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # Through a stream, HDF5 takes no lock: some file systems have none, and with `locking=False` it would
            # refuse any other opening of the file in this process.
            self._stream = io.FileIO(path)
            self._file = h5py.File(self._stream, "r")
            self.summary: dict[str, Any] = json.loads(self._file.attrs["summary"])
            self.format_version: int = self._file.attrs["format_version"]
        except FileNotFoundError:
            raise SetupError(f"{path} does not exist") from None
        except (OSError, KeyError, ValueError, TypeError) as cause:
            raise SetupError(f"{path} is not a qsoscan catalog: {cause}") from cause
        if self.format_version > FORMAT_VERSION:
            raise SetupError(f"{path} was made by a later release of qsoscan")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()
        self._stream.close()

    def __contains__(self, table: str) -> bool:
        return table in self._datasets

    @cached_property
    def _datasets(self) -> dict[str, h5py.Dataset]:
        paths = {name: schema.group + name for name, schema in SCHEMAS.items()}
        return {name: self._file[path] for name, path in paths.items() if path in self._file}

    def text(self, attribute: str) -> str:
        return str(self._file.attrs.get(attribute, ""))

    def json(self, attribute: str) -> Any:
        return json.loads(self._file.attrs.get(attribute, "null"))

    @cached_property
    def continuum_grid(self) -> RestGrid:
        """The grid of the rows of `continua`, which need not be the one that this release searches on."""
        stored = self.json("continuum_grid")
        return RestGrid(**stored) if stored else FORMAT_2_GRID

    def dataset(self, table: str) -> h5py.Dataset:
        if table not in self:
            if "lines" in self and table in TABLES:
                raise SetupError(
                    f"{self.path} is from a release that had no `{table}` table; run again with --overwrite"
                )
            maker = "inject" if "injections" in self else "run"
            raise SetupError(f"{self.path} has no `{table}` table: it is the output of `qsoscan {maker}`")
        return self._datasets[table]

    def check_is_from_run(self) -> None:
        self.dataset("lines")

    def check_is_current(self, remedy: str) -> None:
        """Refuse a catalog of an earlier format. Commands that would add to its work call this."""
        if self.format_version < FORMAT_VERSION:
            made = f"qsoscan {self.text('qsoscan_version')}, in format {self.format_version}"
            raise SetupError(f"{self.path} was made by an earlier release ({made}), which searched otherwise; {remedy}")

    def chunks(self, table: str) -> Iterator[np.ndarray]:
        """All the rows, in at least one chunk."""
        dataset = self.dataset(table)
        step = CHUNK_BYTES // dataset.dtype.itemsize
        return (dataset[first : first + step] for first in range(0, max(dataset.size, 1), step))

    def table_names(self) -> list[str]:
        return [name for name, schema in SCHEMAS.items() if name in self and not schema.group]

    def columns(self, table: str, *names: str, where: Callable[[np.ndarray], np.ndarray] | None = None) -> np.ndarray:
        """Some columns of the rows that `where` chooses. One that is newer than the catalog has the missing value."""
        dataset, blank = self.dataset(table), SCHEMAS[table].rows(1)
        stored = [name for name in names if name in dataset.dtype.names]
        types = [(name, (dataset if name in stored else blank).dtype[name]) for name in names]
        picked, filled = np.empty(dataset.size, types), 0
        for name in set(names).difference(stored):
            picked[name] = blank[name]
        for rows in self.chunks(table):
            rows = rows.compress(where(rows)) if where else rows
            if stored:
                picked[stored][filled : filled + rows.size] = rows[stored]
            filled += rows.size
        return picked[:filled]

    def tables_of(self, spectrum: int) -> Tables:
        """One spectrum's rows. A table that is newer than the catalog is empty."""
        return {
            name: self.rows_of(name, spectrum, spectrum + 1) if name in self else SCHEMAS[name].rows(0)
            for name in (*TABLES, "other_lines")
            if name != "files"
        }

    def spectrum_of_system(self, system: int) -> int:
        # Systems are numbered in the order of their first rows, so each spectrum's are above all earlier ones.
        absorbers = self.dataset("absorbers")
        near = bisect_left(range(absorbers.size), system, key=lambda row: absorbers[row]["system"])
        for row in absorbers[max(near - 1, 0) : near + 1]:
            if system in self.rows_of("absorbers", row["spectrum"], row["spectrum"] + 1)["system"]:
                return int(row["spectrum"])
        raise SetupError(f"{self.path} has no system {system}")

    def rows_of(self, table: str, first: int, stop: int) -> np.ndarray:
        """The rows of a run of spectra."""
        dataset = self.dataset(table)
        if table == "spectra":
            return dataset[first:stop]
        low, high = (bisect_left(range(dataset.size), key, key=lambda row: dataset[row][0]) for key in (first, stop))
        return dataset[low:high]

    def blocks(self, tables: Iterable[str]) -> list["Block"]:
        """The catalog as parts that can be merged again."""
        files = self.dataset("files")[:]
        starts = np.append(0, np.cumsum(files["n_spectra"]))
        cuts = [*np.flatnonzero(np.diff(starts[:-1] // BLOCK_SPECTRA, prepend=-1)).tolist(), files.size]
        return [
            Block(self, tuple(tables), range(first, stop), range(starts[first], starts[stop]))
            for first, stop in pairwise(cuts)
        ]


@dataclass(frozen=True)
class Block:
    catalog: StoredCatalog
    names: tuple[str, ...]
    files: range
    spectra: range

    def contents(self) -> tuple[np.ndarray, int]:
        """The block's rows of `files`, and a count of searched quasars: the whole catalog's for the first block, else
        0.
        """
        return self._files(), 0 if self.files.start else self.catalog.summary["spectra"].get("ok", 0)

    def sizes(self) -> Sizes:
        return {name: (rows.size, rows.dtype) for name, rows in self.tables().items()}

    def tables(self) -> Tables:
        span = self.spectra.start, self.spectra.stop
        return from_zero(
            {name: self._files() if name == "files" else self.catalog.rows_of(name, *span) for name in self.names}
        )

    def _files(self) -> np.ndarray:
        return self.catalog.dataset("files")[self.files.start : self.files.stop]
