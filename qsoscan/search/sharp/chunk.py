"""The sharp spectra of a chunk, one at a time."""

import numpy as np

from qsoscan.catalog.schema import Tables, empty_tables
from qsoscan.search.forest.pixels import is_echelle
from qsoscan.search.inference import Networks
from qsoscan.search.prepare import Prepared
from qsoscan.search.preprocess.resample import Gridded
from qsoscan.search.sharp.spectrum import SharpSpectrum
from qsoscan.search.sharp.steps import fit_spectrum
from qsoscan.spectra import SHARP_SIGMA_KMS

FILLED_TABLES = ("components", "forest", "coverage", "forest_continua", "other_lines")


def has_sharp_spectra(gridded: Gridded) -> bool:
    return bool(gridded.lsf_sigma_kms.min(initial=np.inf) < SHARP_SIGMA_KMS)


def fit_sharp_spectra(
    networks: Networks, prepared: Prepared, continuum: np.ndarray, found: Tables, forests: bool, refine: bool
) -> tuple[Tables, np.ndarray]:
    """The chunk's rows of FILLED_TABLES and `absorbers`, and each forest's latent distance or NaN.

    `continuum` is the quasars' own, on the cells. `found` has the chunk's `absorbers`, `lines` and `dlas`.
    """
    gridded, absorbers = prepared.gridded, found["absorbers"]
    parts, distance = [empty_tables(FILLED_TABLES)], np.full(len(gridded), np.nan)
    has_metals = gridded.is_sharp & (np.bincount(absorbers["spectrum"], minlength=len(gridded)) > 0)
    for batch, rows in gridded.batch_rows():
        for row in np.flatnonzero(has_metals[rows] | (is_echelle(batch) & forests)).tolist():
            key = rows.start + row
            own = (found[name][found[name]["spectrum"] == key] for name in ("absorbers", "lines", "dlas"))
            spectrum = SharpSpectrum(prepared, key, batch.select([row]), continuum[key], *own)
            tables, distance[key] = fit_spectrum(networks, spectrum, forests, refine)
            first, stop = np.searchsorted(absorbers["spectrum"], [key, key + 1])
            absorbers = np.concatenate((absorbers[:first], tables["absorbers"], absorbers[stop:]))
            parts.append(tables)
    filled = {name: np.concatenate([part[name] for part in parts]) for name in FILLED_TABLES}
    return filled | {"absorbers": absorbers}, distance
