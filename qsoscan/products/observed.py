"""A catalog's spectra, read again from their files, with the continua that the search used."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from qsoscan.catalog.stored import StoredCatalog
from qsoscan.errors import SetupError
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA
from qsoscan.physics.rest_grid import RestGrid
from qsoscan.readers.lists.keys import file_key, file_keys
from qsoscan.run.archive import Archive
from qsoscan.run.identity import stored_config
from qsoscan.search.continuum.interpolation import continuum_on_pixels
from qsoscan.search.continuum.native import overlay_forest_continua
from qsoscan.search.continuum.packing import unpack_continua
from qsoscan.search.preprocess.cleaning import clean
from qsoscan.spectra import Spectra
from qsoscan.statistics.quasars import Quasars

Span = tuple[float, float]


@dataclass(frozen=True)
class Observed:
    """On the native pixels, in the file's unit of flux. Masked pixels have NaN for their flux and error."""

    row: np.void  # of `spectra`
    wave: np.ndarray
    flux: np.ndarray
    error: np.ndarray
    continuum: np.ndarray
    lsf_sigma_kms: np.ndarray

    @property
    def title(self) -> str:
        return f"{self.row['id'].decode()} ({self.row['survey'].decode()}), z = {self.row['z_qso']:.3f}"

    def pixels_about(self, centre: float, span_kms: Span) -> slice:
        """Those within a range of velocity about an observed wavelength."""
        return slice(*np.searchsorted(self.wave, centre * np.exp(np.array(span_kms) / C_KMS)).tolist())

    def normalised(self, pixels: slice) -> tuple[np.ndarray, np.ndarray]:
        """The flux and its error over the continuum. They are NaN where that is not positive."""
        continuum = np.where(self.continuum[pixels] > 0, self.continuum[pixels], np.nan)
        return self.flux[pixels] / continuum, self.error[pixels] / continuum

    def fwhm_kms(self, wave: float) -> float:
        return FWHM_PER_SIGMA * float(np.interp(wave, self.wave, self.lsf_sigma_kms))


def stored_continua(batch: Spectra, continua: np.ndarray, forest_continua: np.ndarray, grid: RestGrid) -> np.ndarray:
    """On the batch's pixels and in its unit, from rows whose `spectrum` is a row of the batch. NaN if not searched."""
    rows, on_pixels = continua["spectrum"], np.full(batch.flux.shape, np.nan, np.float32)
    if batch.normalised:
        on_pixels[rows] = 1
    else:
        on_pixels[rows] = continuum_on_pixels(unpack_continua(continua), batch.wave, batch.z_qso[rows], grid)
    overlay_forest_continua(on_pixels, batch.wave, forest_continua)
    return on_pixels


class Observations:
    """The spectra that a catalog searched. `directory` is where their files are, if they have moved."""

    def __init__(self, catalog: StoredCatalog, directory: Path | None = None) -> None:
        if "continua" not in catalog:
            catalog.check_is_from_run()
            raise SetupError(f"{catalog.path} is from a release that kept no continua; run again with --overwrite")
        self.catalog, self._archive, self._config = catalog, Archive(catalog, directory), stored_config(catalog)

    def find(self, name: str) -> int:
        """The key of the spectrum with this id, targetid or file name; the best, if it was observed several times."""
        found = []
        for rows in self.catalog.chunks("spectra"):
            is_named = rows["id"] == name.encode(errors="backslashreplace")
            is_named |= rows["targetid"] == int(name) if name.isdecimal() and len(name) < 19 else False
            if "." in name:
                is_named |= file_keys(rows["file"]) == file_key(os.fsencode(name))
            found.append(rows[is_named])
        if not (spectra := np.concatenate(found)).size:
            raise SetupError(f"{self.catalog.path} has no spectrum with the id or file name {name}")
        ending = b"/" + os.fsencode(os.path.normpath(name)).lstrip(b"/")
        if (fits_path := np.strings.endswith(b"/" + spectra["file"], ending)).any():
            spectra = spectra[fits_path]
        if (searched := spectra["spectrum"][spectra["status"] == b"ok"]).size > 1:
            quasars = Quasars(self.catalog)
            if (count := np.unique(quasars.label[quasars.rows_of(searched)]).size) > 1:
                raise SetupError(f"{name} names {count:,} quasars; give more of its path, its id or its `spectrum` key")
        return int(spectra["spectrum"][np.nan_to_num(spectra["snr"], nan=-1).argmax()])

    def spectrum(self, key: int) -> Observed:
        return next(self.spectra([key]))

    def spectra(self, keys: Iterable[int]) -> Iterator[Observed]:
        """Keys in ascending order open each file only once."""
        for name, group in groupby(map(self._searched_row, keys), lambda row: row["file"]):
            with self._archive.reading(name) as source:
                for row in group:
                    batch = source.read(np.array([row["row"]]), np.array([row["z_qso"]]))
                    yield self._observed(row, batch.select([0]))  # a copy, as the source may give these pixels again

    def _searched_row(self, key: int) -> np.void:
        spectra = self.catalog.dataset("spectra")
        if not 0 <= key < spectra.size:
            raise SetupError(f"{self.catalog.path} has no spectrum {key}; it has {spectra.size:,}, counted from 0")
        if (row := spectra[key])["status"] != b"ok":
            raise SetupError(f"{row['id'].decode()} was not searched: its status is {row['status'].decode()}")
        return row

    def _observed(self, row: np.void, batch: Spectra) -> Observed:
        clean(batch, self._config.cleaning)
        continua, forest_continua = (
            self.catalog.rows_of(name, row["spectrum"], row["spectrum"] + 1) for name in ("continua", "forest_continua")
        )
        continua["spectrum"] = forest_continua["spectrum"] = 0
        good = (batch.ivar[0] > 0) & np.isfinite(batch.ivar[0]) & np.isfinite(batch.flux[0])
        used = slice(good.argmax(), good.size - good[::-1].argmax())
        flux, ivar = (np.where(good, values[0], np.nan) for values in (batch.flux, batch.ivar))
        (continuum,) = stored_continua(batch, continua, forest_continua, self.catalog.continuum_grid)
        columns = (values[used].astype(float) * batch.flux_unit for values in (flux, ivar**-0.5, continuum))
        return Observed(row, batch.wave[used], *columns, batch.pixel_lsf_sigma_kms()[0, used])  # type: ignore[call-arg]
