"""Rows of `spectra`: what became of each spectrum, and what the searches say of it as a whole."""

import numpy as np

from qsoscan.catalog.schema import TABLES, Flag
from qsoscan.search.bal.find import Bals
from qsoscan.search.flags import raise_flag
from qsoscan.search.prepare import Prepared

# A forest further than this from the training mocks, in their own scatter per dimension, is flagged as unfamiliar.
MAX_LATENT_DISTANCE = 3.0


def spectrum_rows(
    prepared: Prepared, coverage: np.ndarray, poor_continuum: np.ndarray, bals: Bals, latent_distance: np.ndarray
) -> np.ndarray:
    """One row for each prepared spectrum. The columns that name it and its file are left for the caller to fill."""
    count = len(prepared.gridded)
    spectra = TABLES["spectra"].rows(
        count,
        spectrum=np.arange(count),
        z_qso=prepared.gridded.z_qso,
        snr=prepared.snr,
        noise_scale=prepared.noise_scale,
        status=search_status(prepared, np.bincount(coverage["spectrum"], minlength=count) > 0),
        latent_distance=latent_distance,
        ai=bals.total("ai"),
        bi=bals.total("bi"),
    )
    raise_flag(spectra["flags"], Flag.POOR_CONTINUUM, poor_continuum & (spectra["status"] == b"ok"))
    raise_flag(spectra["flags"], Flag.UNFAMILIAR, latent_distance > MAX_LATENT_DISTANCE)
    raise_flag(spectra["flags"], Flag.TROUGH, bals.rows["spectrum"])
    return spectra


def search_status(prepared: Prepared, searched: np.ndarray) -> np.ndarray:
    """`ok` for each spectrum that any search covered, and for the others the first cause that applies."""
    has_data = np.concatenate([batch.has_good_pixels() for batch in prepared.gridded.batches])
    causes = {b"ok": searched, b"no_light": prepared.dark.any(axis=1), b"no_coverage": has_data}
    status = np.select(list(causes.values()), list(causes), b"no_good_pixels")
    return np.where(prepared.status == b"ok", status, prepared.status)
