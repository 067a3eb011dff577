"""A catalog beside a published one: what was recovered, what was missed, and what is new."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table, vstack

from qsoscan.catalog.stored import StoredCatalog
from qsoscan.errors import SetupError
from qsoscan.outputs import new_file, refuse_existing
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA
from qsoscan.physics.ions import ION_OF, IONS, OSCILLATOR, REST_WAVE, TRANSITIONS
from qsoscan.products.observed import Observations, Observed
from qsoscan.readers.lists.published import Published, read_published, spelled
from qsoscan.statistics.absorbers import ABSORBERS, Absorber, nearest_in_velocity
from qsoscan.statistics.incidence.path import Path as RedshiftPath
from qsoscan.statistics.quasars import Quasars

log = logging.getLogger(__name__)
STATUSES = ("recovered", "missed", "not_searched", "no_spectrum", "new")
MIN_WINDOW_KMS, WINDOW_FWHMS, LIMIT_SIGMA, MIN_GOOD_SHARE = 150.0, 1.5, 3.0, 0.7
TABLE_SUFFIXES = (".ecsv", ".csv", ".fits")


@dataclass(frozen=True)
class MatchSettings:
    """The options of `qsoscan match`."""

    catalog: Path
    published: Path
    output: Path | None
    ion: str | None
    z_column: str | None
    radius: float
    velocity: float | None
    measure: bool
    window: float | None
    archive: Path | None
    overwrite: bool


def match(settings: MatchSettings) -> dict[str, Any]:
    """Returns the counts, for printing."""
    if settings.ion and not spelled(settings.ion):
        raise SetupError(f"--ion must be DLA or one of {', '.join(IONS)}")
    if settings.output:
        refuse_existing(settings.output, settings.overwrite)
    if settings.output.suffix not in TABLE_SUFFIXES if settings.output else settings.measure:
        raise SetupError(f"give --output, a table whose name ends in one of {', '.join(TABLE_SUFFIXES)}")
    published = read_published(settings.published, settings.ion, settings.z_column)
    ions = [spelled(settings.ion)] if settings.ion else [ion for ion in dict.fromkeys(published.ion.tolist()) if ion]
    if not np.isin(published.ion, ions).any():
        raise SetupError(f"{settings.published} lists no absorber of {settings.ion or 'an ion that qsoscan finds'}")
    if unknown := int((published.ion == "").sum()):
        log.warning(f"left out {unknown:,} rows of {settings.published}, whose ions qsoscan does not search for")
    with StoredCatalog(settings.catalog) as catalog:
        catalog.check_is_from_run()
        quasars = Quasars(catalog)
        label = quasars.find(published.keys, published.by_file, published.ra, published.dec, settings.radius)
        tables = [_match_ion(ion, published, label, quasars, settings) for ion in ions]
    if settings.output:
        with new_file(settings.output, settings.overwrite) as path:
            vstack(tables).write(path)
    counts = {ion: Counter(table["status"].tolist()) for ion, table in zip(ions, tables, strict=True)}
    return {"absorbers": {ion: {status: count[status] for status in STATUSES} for ion, count in counts.items()}}


def _absorber_of(ion: str) -> Absorber:
    if ion in ("HI", *ABSORBERS):
        return ABSORBERS["DLA" if ion == "HI" else ion]
    return Absorber(ion, (TRANSITIONS[np.argmax((IONS.index(ion) == ION_OF) * OSCILLATOR * REST_WAVE)],))


def _match_ion(ion: str, published: Published, labels: np.ndarray, quasars: Quasars, settings: MatchSettings) -> Table:
    """A row for each published absorber, and then for each of ours that has no published one near it."""
    absorber, catalog, row = _absorber_of(ion), quasars.catalog, np.flatnonzero(published.ion == ion)
    label, z, within_kms = labels[row], published.z[row], settings.velocity or absorber.match_kms
    ours = np.concatenate([absorber.detections(rows) for rows in catalog.chunks(absorber.table)])
    our_label = quasars.label[quasars.rows_of(ours["spectrum"])]
    twin = nearest_in_velocity(label, z, our_label, ours["z"], within_kms)
    new = np.flatnonzero(
        nearest_in_velocity(our_label, ours["z"], label[np.isfinite(z)], z[np.isfinite(z)], within_kms) < 0
    )
    searched = _searching_spectrum(absorber, quasars, label, z)
    status = np.select([twin >= 0, searched >= 0, label >= 0], STATUSES[:3], STATUSES[3])

    found = np.append(ours, np.array((-1, np.nan, np.nan, np.nan, np.nan), ours.dtype))[np.append(twin, new)]
    best = np.append(quasars.spectra["spectrum"][quasars.best(quasars.spectra["snr"])], -1)[label]
    spectrum = np.append(
        np.select([twin >= 0, searched >= 0], [found["spectrum"][: row.size], searched], best), ours["spectrum"][new]
    )
    z_published = np.append(z, np.full(new.size, np.nan))
    strength = published.log_n if ion == "HI" else published.ew_rest
    table = Table({
        "published_row": np.append(row, np.full(new.size, -1)), "ion": np.full(spectrum.size, ion),
        "status": np.append(status, np.full(new.size, "new")), "spectrum": spectrum,
        "targetid": np.append(quasars.spectra["targetid"], -1)[np.where(spectrum >= 0, quasars.rows_of(spectrum), -1)],
        "z_published": z_published, "z": found["z"], "dv": C_KMS * np.log((1 + found["z"]) / (1 + z_published)),
        "strength_published": np.append(strength[row], np.full(new.size, np.nan)),
        "strength": found["strength"], "strength_limit": found["limit"], "probability": found["probability"],
    })  # fmt: skip
    if settings.measure:
        measured = np.full((spectrum.size, 3), np.nan)
        asked = np.flatnonzero((spectrum[: row.size] >= 0) & (not absorber.is_hydrogen))
        asked = asked[np.argsort(spectrum[asked])]
        for index, observed in zip(
            asked, Observations(catalog, settings.archive).spectra(spectrum[asked].tolist()), strict=True
        ):
            measured[index] = measure_width(observed, absorber.rest_waves[0], z[index], settings.window)
        table["ew_rest"], table["ew_rest_err"], table["ew_rest_limit"] = measured.T
    return table


def _searching_spectrum(absorber: Absorber, quasars: Quasars, label: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The best spectrum of each quasar in which the absorber's first line was searched for at `z`, or -1."""
    is_asked = np.zeros(quasars.catalog.dataset("spectra").size, bool)
    is_asked[quasars.spectra["spectrum"][np.isin(quasars.label, label)]] = True
    runs = quasars.catalog.columns(
        "coverage", "spectrum", "wave_min", "wave_max",
        where=lambda rows: is_asked[rows["spectrum"]] & (rows["search"] == absorber.search),
    )  # fmt: skip
    path = RedshiftPath(runs["spectrum"], *(runs[end] / absorber.rest_waves[0] - 1 for end in ("wave_min", "wave_max")))
    order, searched = np.lexsort((quasars.spectra["snr"], quasars.label)), np.full(z.size, -1)
    first, stop = (np.searchsorted(quasars.label[order], label, side) for side in ("left", "right"))
    for repeat in range((stop - first).max(initial=0)):  # the best comes last
        spectrum = quasars.spectra["spectrum"][order[(first + repeat).clip(max=order.size - 1)]]
        searched = np.where((first + repeat < stop) & path.contains(spectrum, z), spectrum, searched)
    return searched


def measure_width(
    observed: Observed, wave_rest: float, z: float, window_kms: float | None
) -> tuple[float, float, float]:
    """The rest equivalent width in a box about `z`, its error and, unless it is detected, an upper limit."""
    velocity = C_KMS * np.log(observed.wave / (wave_rest * (1 + z)))
    window_kms = window_kms or max(
        WINDOW_FWHMS * FWHM_PER_SIGMA * np.interp(0, velocity, observed.lsf_sigma_kms), MIN_WINDOW_KMS
    )
    half_width = np.gradient(velocity) / 2
    width = (np.minimum(velocity + half_width, window_kms) - np.maximum(velocity - half_width, -window_kms)).clip(0)
    used = (width > 0) & np.isfinite(observed.flux)
    if not width[used].sum() >= MIN_GOOD_SHARE * 2 * window_kms:
        return np.nan, np.nan, np.nan
    weight = width[used] * 2 * window_kms / width[used].sum() / C_KMS * wave_rest / observed.continuum[used]
    ew, error = (
        weight @ (observed.continuum - observed.flux)[used],
        float(np.linalg.norm(weight * observed.error[used])),
    )
    return ew, error, np.nan if ew > LIMIT_SIGMA * error else max(ew, 0) + LIMIT_SIGMA * error
