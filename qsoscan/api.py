"""qsoscan from Python: search arrays or files, and open catalogs as astropy tables. docs/python.md has examples."""

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
from astropy.table import Table
from numpy.typing import ArrayLike

from qsoscan.catalog.keys import join_tables
from qsoscan.catalog.schema import FAILED_FILE_STATUSES, SCHEMAS, TABLES
from qsoscan.catalog.stored import StoredCatalog
from qsoscan.errors import SetupError, UnreadableFile
from qsoscan.networks.backend import import_keras_quietly
from qsoscan.networks.grid import Z_QSO_RANGE
from qsoscan.physics.air import air_to_vacuum
from qsoscan.products.observed import Observations
from qsoscan.readers.general.columns import parse_columns
from qsoscan.readers.raw_spectrum import RESOLVING_POWER_RANGE, RawSpectrum, as_batch
from qsoscan.readers.source import ReaderDefaults
from qsoscan.run.feed import spectra_per_chunk
from qsoscan.run.plan import Unit
from qsoscan.run.scanning import scan_units
from qsoscan.run.settings import Reading, with_min_probability
from qsoscan.run.tasks import Search
from qsoscan.search.config import DEFAULT_CONFIG
from qsoscan.search.continuum.native import native_continuum
from qsoscan.search.inference import Networks, load_networks
from qsoscan.search.prepare import prepare
from qsoscan.search.scan import scan
from qsoscan.spectra import Spectra

__all__ = ["Catalog", "SetupError", "fit_continuum", "open_catalog", "scan_arrays", "scan_files"]
PathLike = str | os.PathLike[str]


class Catalog(Mapping[str, Table]):
    """The tables of a catalog by name, each read when it is asked for."""

    def __init__(self, path: PathLike, archive: PathLike | None = None) -> None:
        self._stored, self._archive = StoredCatalog(Path(path)), Path(archive) if archive else None
        self.summary, self.settings = self._stored.summary, self._stored.json("settings")

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored.table_names())

    def __len__(self) -> int:
        return len(self._stored.table_names())

    def __getitem__(self, name: str) -> Table:
        if name not in self._stored.table_names():
            raise KeyError(f"there is no table {name!r}; there are {', '.join(self)}")
        return _as_table(name, self._stored.dataset(name)[:])

    @cached_property
    def _observations(self) -> Observations:
        return Observations(self._stored, self._archive)

    def spectrum(self, key: int | str) -> Table:
        """`wave`, `flux`, `error` and `continuum`, for a `spectrum` key or, as text, an id or file name."""
        observed = self._observations.spectrum(self._observations.find(key) if isinstance(key, str) else int(key))
        columns = {name: getattr(observed, name) for name in ("wave", "flux", "error", "continuum")}
        meta = {
            "spectrum": int(observed.row["spectrum"]),
            "id": observed.row["id"].decode(),
            "z_qso": float(observed.row["z_qso"]),
        }
        return Table(columns, units={"wave": "Angstrom"}, meta=meta)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._stored.close()


def open_catalog(path: PathLike, archive: PathLike | None = None) -> Catalog:
    """The output of `qsoscan run` or `qsoscan inject`. `archive` is where its spectra are, if they have moved."""
    return Catalog(path, archive)


def scan_files(
    *inputs: PathLike,
    redshifts: PathLike | None = None,
    z: float | None = None,
    resolution: float | None = None,
    columns: str = "",
    normalised: bool = False,
    air: bool | None = None,
    min_probability: float | None = None,
    models: PathLike | None = None,
) -> dict[str, Table]:
    """The tables that `qsoscan run` would write, made in this process. Files that fail raise a warning."""
    task = Search(config=with_min_probability(DEFAULT_CONFIG, min_probability))
    names, table = tuple(os.fspath(one) for one in inputs), Path(redshifts) if redshifts else None
    options = Reading(
        names, table, z, resolution, parse_columns(columns) if columns else (), normalised, air
    ).read_options()
    files = options.list_files(names)
    ((_, tables),) = scan_units(task, _networks(models), options, [Unit(0, files)])
    for file in tables["files"][np.isin(tables["files"]["status"].astype("S"), FAILED_FILE_STATUSES)]:
        warnings.warn(f"{file['file'].decode()}: {file['message'].decode()}", stacklevel=2)
    return {name: _as_table(name, tables[name]) for name in TABLES}


def scan_arrays(
    wave: ArrayLike,
    flux: ArrayLike,
    error: ArrayLike,
    z: ArrayLike,
    resolution: float,
    *,
    normalised: bool = False,
    air: bool = False,
    min_probability: float | None = None,
    models: PathLike | None = None,
) -> dict[str, Table]:
    """Search one spectrum, or rows of them that share `wave`, in Angstrom. `z` is one redshift, or one for each.

    A pixel is masked if its error is not positive, or it or the flux is not finite or is masked in its array.
    """
    config = with_min_probability(DEFAULT_CONFIG, min_probability)
    batches, networks = _batches(wave, flux, error, z, resolution, normalised, air), _networks(models)
    tables = join_tables([scan(networks, prepare([batch], config)) for batch in batches])
    tables["spectra"]["row"] = tables["spectra"]["spectrum"]
    return {name: _as_table(name, tables[name]) for name in TABLES if name != "files"}


def fit_continuum(
    wave: ArrayLike,
    flux: ArrayLike,
    error: ArrayLike,
    z: ArrayLike,
    resolution: float,
    *,
    air: bool = False,
    models: PathLike | None = None,
) -> np.ndarray:
    """The continuum that `scan_arrays` uses, with the shape and unit of `flux`; NaN where nothing could be searched."""
    continua, wanted, networks = [], _values(wave, "Angstrom"), _networks(models)
    for batch in _batches(wave, flux, error, z, resolution, False, air):
        continuum = native_continuum(networks, prepare([batch]))
        pixel = np.interp(air_to_vacuum(wanted) if air else wanted, batch.wave, np.arange(batch.wave.size))
        continua.append(continuum[:, np.rint(np.nan_to_num(pixel)).astype(int)] * np.float64(batch.flux_unit))
    return np.concatenate(continua).reshape(np.shape(flux))


def _values(array: ArrayLike, unit: object = None) -> np.ndarray:
    """Plain floats, with NaN for what is masked; in `unit` if the array has one."""
    own = getattr(array, "unit", None)
    values: np.ndarray = np.ma.filled(np.ma.asarray(getattr(array, "value", array), float), np.nan)
    return values * own.to(unit) if own is not None and unit is not None else values


def _batches(
    wave: ArrayLike, flux: ArrayLike, error: ArrayLike, z: ArrayLike, resolution: float, normalised: bool, air: bool
) -> Iterator[Spectra]:
    wave, error = _values(wave, "Angstrom"), _values(error, getattr(flux, "unit", None))
    flux = np.atleast_2d(_values(flux))
    if wave.ndim != 1 or flux.shape != (max(len(flux), 1), wave.size) or np.size(z) not in (1, len(flux)):
        raise ValueError(f"`flux` has shape {flux.shape}, for `wave` of shape {wave.shape} and {np.size(z)} redshifts")
    error, z = np.broadcast_to(error, flux.shape), np.broadcast_to(_values(z).ravel(), len(flux))
    if not ((z >= Z_QSO_RANGE[0]) & (z <= Z_QSO_RANGE[1])).all():
        raise ValueError(f"every redshift must be between {Z_QSO_RANGE[0]} and {Z_QSO_RANGE[1]}")
    if not RESOLVING_POWER_RANGE[0] < resolution < RESOLVING_POWER_RANGE[1]:
        raise ValueError("`resolution` is a resolving power, such as 2000 or 45000")
    for first in range(0, len(flux), step := spectra_per_chunk(wave.size)):
        rows = slice(first, first + step)
        try:
            batch, _ = as_batch(
                RawSpectrum(wave, flux[rows], error[rows], air=air, normalised=normalised), ReaderDefaults(resolution)
            )
        except UnreadableFile as cause:
            raise ValueError(f"cannot search this spectrum: {cause}") from None
        yield replace(batch, z_qso=z[rows].copy())


def _networks(models: PathLike | None) -> Networks:
    return _load_once(Path(models).absolute() if models else None)


@cache
def _load_once(models: Path | None) -> Networks:
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    import_keras_quietly()
    return Networks(load_networks(models))


def _as_table(name: str, rows: np.ndarray) -> Table:
    schema = SCHEMAS[name]
    table = Table(schema.with_fixed_text(rows) if rows.dtype.hasobject else rows, copy=False)
    for column in (column for column in schema.columns if column.name in table.colnames):  # as its release had them
        table[column.name].unit, table[column.name].description = column.unit, column.description
    return table
