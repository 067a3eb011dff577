"""A search of real spectra, scored against a published table of their absorbers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qsoscan.catalog.schema import Tables
from qsoscan.errors import SetupError
from qsoscan.evaluation.dla_scores import DAMPED_LOG_NHI
from qsoscan.evaluation.published_systems import System, gather_systems, merge_repeats, read_labels, spectra_of_rows
from qsoscan.evaluation.real_scores import warn_of_failures
from qsoscan.evaluation.scores import median, ratio
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA
from qsoscan.readers.lists.published import read_bal_flags
from qsoscan.run.feed import Feed, ReadOptions
from qsoscan.run.tasks import Search
from qsoscan.search.inference import Networks
from qsoscan.search.stopwatch import Stopwatch
from qsoscan.statistics.absorbers import ABSORBERS
from qsoscan.statistics.injection.recovery import recover

MIN_PROBABILITY = 0.5
# Catalogs of sharp spectra part systems that are 200 km/s apart. Those of surveys may round redshifts by as much.
SHARP_RESOLVING_POWER, SHARP_MATCH_KMS, SURVEY_MATCH_KMS = 7000.0, 200.0, 300.0
LINE_MATCH_KMS = 500.0  # a blend's centre can be this far from one of its lines


def score_published(
    networks: Networks, inputs: Sequence[str], options: ReadOptions, path: Path, redshifts: Path | None = None
) -> dict[str, Any]:
    """Search the inputs once, as `run` does, and compare. The table of `redshifts` may mark BALs too."""
    files = options.list_files(inputs)
    table, feed = read_labels(path, files, options), Feed(files, options)
    tables = feed.assemble([Search()(networks, chunk, Stopwatch()) for chunk in feed])
    warn_of_failures(feed.records)
    if not (systems := gather_systems(table, spectra_of_rows(table.by_file, table.quasar, feed.records, options))):
        raise SetupError(f"{path} lists no absorber of any quasar in the input")
    scores = score_systems(systems, tables)
    if bal_flags := read_bal_flags(redshifts) if redshifts else None:
        listed, is_bal = bal_flags
        pairs = spectra_of_rows(listed, np.zeros(0, str), feed.records, options)
        scores["BAL quasars"] = _score_bals(sorted({key for row, key in pairs if is_bal[row]}), tables["spectra"])
    return scores


def score_systems(systems: list[System], tables: Tables) -> dict[str, Any]:
    """By ion and, if there are several, by catalog. Systems on quasars that could not be searched count as missed."""
    resolving_power = C_KMS / (FWHM_PER_SIGMA * tables["fingerprints"]["lsf_sigma"])
    match_kms = np.full(tables["spectra"].size, SURVEY_MATCH_KMS)
    match_kms[tables["fingerprints"]["spectrum"][resolving_power >= SHARP_RESOLVING_POWER]] = SHARP_MATCH_KMS
    together = merge_repeats(replace(system, catalog="") for system in systems)
    groups = defaultdict(list)
    for system in (*together, *(systems if len({one.catalog for one in systems}) > 1 else ())):
        groups[system.ion, system.catalog].append(system)
    listed = tables["absorbers"][tables["absorbers"]["probability"] > MIN_PROBABILITY]
    metals = {}
    for ion, catalog in sorted(key for key in groups if key[0] != "HI"):
        named = [one.spectrum for one in systems if catalog in ("", one.catalog)]
        ours = listed[(listed["ion"] == ion.encode()) & np.isin(listed["spectrum"], named)]
        scores = _score_ion(groups[ion, catalog], ours, match_kms)
        if ion in ABSORBERS:
            scores["in lines"] = float(np.mean([_has_line(one, tables["lines"]) for one in groups[ion, catalog]]))
        metals[f"{ion}, {catalog}" if catalog else ion] = scores
    damped = [one for one in together if one.ion == "HI" and one.log_n >= DAMPED_LOG_NHI]
    return ({"published metals": metals} if metals else {}) | {"DLAs": _score_damped(damped, tables)}


def _score_ion(systems: list[System], ours: np.ndarray, match_kms: np.ndarray) -> dict[str, float]:
    """Where several of our rows fall in one published system, their widths and columns are summed."""
    offset_kms = np.array(
        [np.where(ours["spectrum"] == one.spectrum, one.offset_kms(ours["z"]), np.inf) for one in systems]
    )
    matches = offset_kms < match_kms[ours["spectrum"]]  # (systems, ours)
    is_found, is_primary = matches.any(axis=1), np.array([one.is_primary for one in systems])
    ew_ratios, log_n_offsets = [], []
    for system, own in zip(systems, matches & (offset_kms == offset_kms.min(axis=0)), strict=True):
        if own.any():
            ew_ratios.append(_ew_ratio(system, ours[own]))
            log_n_offsets.append(np.log10(np.sum(10 ** ours["log_n"][own].astype(float))) - system.log_n)
    ew_ratio, log_n_offset = (np.compress(np.isfinite(values), values) for values in (ew_ratios, log_n_offsets))
    scores = {"published": len(systems), "found": float(is_found.mean())}
    if is_primary.any():
        scores |= {"primary": int(is_primary.sum()), "primary found": float(is_found[is_primary].mean())}
    scores |= {"ours": ours.size, "in theirs": ratio(matches.any(axis=0).sum(), ours.size)}
    scores["ew_ratio"] = median(ew_ratio)
    if log_n_offset.size:
        scores |= {
            "columns": log_n_offset.size,
            "log_n_bias": median(log_n_offset),
            "log_n_difference": median(np.abs(log_n_offset)),
        }
    return scores


def _ew_ratio(system: System, rows: np.ndarray) -> float:
    """Our width over theirs, in the transition that we give. A table that names none means the ion's strongest."""
    transition = rows["transition"][0].decode()
    is_strongest = system.ion not in ABSORBERS or transition == ABSORBERS[system.ion].transitions[0]
    theirs = system.ew_rest.get(transition, system.ew_rest.get("", np.nan) if is_strongest else np.nan)
    return float(rows["ew_rest"][rows["transition"] == transition.encode()].sum() / theirs)


def _has_line(system: System, lines: np.ndarray) -> bool:
    """Whether `lines` has a row at the ion's strongest transition, under any name or none."""
    z = lines["wave"][lines["spectrum"] == system.spectrum] / ABSORBERS[system.ion].rest_waves[0] - 1
    return bool((system.offset_kms(z) < LINE_MATCH_KMS).any())


def _score_bals(published: list[int], spectra: np.ndarray) -> dict[str, float]:
    found = {index: ratio((spectra[index][published] > 0).sum(), len(published)) for index in ("ai", "bi")}
    ai = spectra["ai"][published]
    return {
        "published": len(published), "found": found["ai"], "found with BI > 0": found["bi"],
        "with C IV covered": int(np.isfinite(ai).sum()), "found of those": ratio((ai > 0).sum(), np.isfinite(ai).sum()),
    }  # fmt: skip


def _score_damped(systems: list[System], tables: Tables) -> dict[str, float]:
    dlas = tables["dlas"]
    scores: dict[str, float] = {
        "spectra searched": int((tables["spectra"]["status"] == b"ok").sum()),
        "rows of `dlas`": dlas.size,
        f"rows above {DAMPED_LOG_NHI}": int((dlas["log_nhi"] >= DAMPED_LOG_NHI).sum()),
    }
    if not systems:
        return scores
    spectrum, z, log_nhi = map(np.array, zip(*((one.spectrum, one.z, one.log_n) for one in systems), strict=True))
    is_found, found = recover(ABSORBERS["DLA"], tables, spectrum, z)
    return scores | {
        f"published above {DAMPED_LOG_NHI}": len(systems),
        "found": int(is_found.sum()),
        "rows on those spectra": int(np.isin(dlas["spectrum"], spectrum).sum()),
        "log_nhi_difference": median(np.abs(found["log_nhi"] - log_nhi[is_found])),
    }
