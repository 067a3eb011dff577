"""The degradation test: deep spectra are the truth for noisy copies of themselves, so no labels are needed."""

import logging
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from qsoscan.catalog.schema import Flag, Tables
from qsoscan.errors import SetupError
from qsoscan.evaluation.scores import calibration, ratio
from qsoscan.physics.atomic import C_KMS
from qsoscan.records import records
from qsoscan.run.feed import spectra_per_chunk
from qsoscan.run.settings import with_min_probability
from qsoscan.search.config import DEFAULT_CONFIG, SearchConfig
from qsoscan.search.continuum.fit import choose_continuum
from qsoscan.search.continuum.interpolation import continuum_on_pixels
from qsoscan.search.inference import Networks
from qsoscan.search.prepare import prepare
from qsoscan.search.scan import scan
from qsoscan.spectra import Spectra
from qsoscan.statistics.absorbers import ABSORBERS, Absorber, nearest_in_velocity

log = logging.getLogger(__name__)

DOUBLETS = (ABSORBERS["CIV"], ABSORBERS["MgII"])
COPIES = 8
# A deep spectrum has over this S/N. For a higher target than the standard one it rises in proportion, so that the
# copies never share more than an eighth of their variance with the spectrum that judges them.
DEEP_SNR, STANDARD_SNR = 10.0, 3.5
TRUTH_SIGMA, COUNTED_EW_REST = 5.0, 0.5
SHOWN_SIGMA = (3.0, 2.0)  # of a doublet's first and second line
PURITY = 0.95
RANKED_PROBABILITY = 0.05  # far below any cut that leaves a list so pure
PROBABILITY_EDGES = (0.0, 0.2, 0.4, 0.6, 0.8, 0.95, 1.0)
FEW_DOUBLETS = 30  # with fewer, the completeness is uncertain by 0.1
FILTER_SIGMAS = 4.0  # how far a matched filter reaches


def score_degradation(
    networks: Networks, chunks: Iterable[list[Spectra]], snr: float, seed: int, config: SearchConfig = DEFAULT_CONFIG
) -> dict[str, Any]:
    """Completeness, purity and calibration at a S/N of `snr` per native pixel."""
    deep_snr = DEEP_SNR * max(snr / STANDARD_SNR, 1.0)
    counts = Counter[str]()
    tests = [_test_chunk(networks, chunk, snr, deep_snr, seed, config, counts) for chunk in chunks]
    if not counts["deep"]:
        raise SetupError(
            f"the degradation test needs spectra of S/N over {deep_snr:.3g} without BALs, and there is none: of "
            f"{counts['searched']:,} that were searched, {counts['bright']:,} have that S/N"
        )
    ranked, listed, found_with, is_listed = (np.concatenate(parts) for parts in zip(*filter(None, tests), strict=True))
    counted = f"intervening C IV or Mg II doublets over {TRUTH_SIGMA:g} sigma and {COUNTED_EW_REST} A"
    if not len(found_with):
        raise SetupError(f"the degradation test needs {counted}, and the {counts['deep']:,} deep spectra have none")
    if len(found_with) < FEW_DOUBLETS:
        log.warning(f"the deep spectra have only {len(found_with)} {counted}, so these figures are rough")
    cut = lowest_pure_probability(ranked["probability"], ranked["real"])
    return {
        f"degradation to S/N {snr:g}": {
            "spectra searched": counts["searched"],
            f"of S/N over {deep_snr:.3g}, without BALs": counts["deep"],
            "copies of each": COPIES,
            "true doublets": counts["true"],
            f"true doublets over {COUNTED_EW_REST} A": len(found_with),
        },
        "lists": {
            f"{PURITY:.0%} real": _score_list(cut, ranked["real"][ranked["probability"] >= cut], found_with >= cut),
            "default": _score_list(config.metals.min_probability, listed["real"], is_listed),
        },
        "probabilities": calibration(ranked["probability"], ranked["real"], PROBABILITY_EDGES),
    }


def lowest_pure_probability(probability: np.ndarray, is_real: np.ndarray) -> float:
    """The cut that gives the longest list of which a share PURITY is real; NaN if none does."""
    order = np.lexsort((is_real, -probability))  # among equals, the false come first
    is_pure = np.cumsum(is_real[order]) >= PURITY * np.arange(1, order.size + 1)
    is_pure &= np.diff(probability[order], append=-1) < 0  # a cut cannot part equals
    return float(probability[order][is_pure][-1]) if is_pure.any() else float("nan")


def degrade(spectrum: Spectra, factor: float, seed: int) -> Spectra:
    """COPIES of one cleaned spectrum, whose noise is `factor` times its own.

    Its weights are those of the noise measured on the scale of a line. So white noise drawn from them raises that
    noise by just this factor, even where resampling has made the pixels share theirs.
    """
    # Seeded by content, so that the draws do not depend on the other inputs.
    rng = np.random.default_rng([seed, zlib.crc32(spectrum.flux[0])])
    copies = spectrum.select(np.zeros(COPIES, int))
    added_sigma = np.sqrt((factor**2 - 1) / np.where(copies.ivar > 0, copies.ivar, np.inf))
    flux = copies.flux + added_sigma * rng.standard_normal(copies.flux.shape)
    return replace(copies, flux=flux.astype(np.float32), ivar=(copies.ivar / factor**2).astype(np.float32))


def _score_list(cut: float, is_real: np.ndarray, is_found: np.ndarray) -> dict[str, float]:
    """`is_found` is (doublets, COPIES). Copies of one doublet are alike, so the error counts doublets."""
    return {
        "min_probability": cut,
        "count": is_real.size,
        "purity": ratio(is_real.sum(), is_real.size),
        "completeness": float(is_found.mean()),
        "completeness_err": float(is_found.mean(axis=1).std() / np.sqrt(len(is_found))),
    }


def _test_chunk(
    networks: Networks, chunk: list[Spectra], snr: float, deep_snr: float, seed: int, config: SearchConfig,
    counts: Counter[str],
) -> tuple[np.ndarray, ...]:  # fmt: skip
    """Degrade the deep spectra of a chunk, and add to `counts`. Returns nothing if there is none, or else:

    the `probability` of each detection and whether it is `real`, when searching low and when searching as usual;
    and for each counted doublet in each copy, its probability in the first search and whether the second lists it.
    """
    prepared = prepare(chunk, config)
    continuum = choose_continuum(networks, prepared)
    tables = scan(networks, prepared, continuum, forests=False)
    spectra, is_searched = tables["spectra"], np.zeros(len(prepared.gridded), bool)
    is_searched[tables["coverage"]["spectrum"][tables["coverage"]["search"] == b"metals"]] = True
    is_bright = is_searched & (spectra["snr"] > deep_snr)
    deep = np.setdiff1d(np.flatnonzero(is_bright), tables["bals"]["spectrum"])
    counts.update(searched=int(is_searched.sum()), bright=int(is_bright.sum()), deep=deep.size)
    if not deep.size:
        return ()
    singles = [batch.select([row]) for batch in chunk for row in range(len(batch))]
    normalised = {
        row: singles[row].divided_by(continuum_on_pixels(continuum.flux[[row]], singles[row].wave, singles[row].z_qso))
        for row in deep.tolist()
    }
    truth = _intervening_doublets(tables)
    truth = truth[np.isin(truth["spectrum"], deep) & (truth["ew_rest"] > TRUTH_SIGMA * truth["ew_rest_err"])]
    counts.update(true=truth.size)
    counted = truth[truth["ew_rest"] > COUNTED_EW_REST]

    copies = (degrade(singles[row], spectra["snr"][row] / snr, seed) for row in deep)
    per_chunk = max(spectra_per_chunk(max(batch.wave.size for batch in chunk)) // COPIES, 1)
    outcomes, probabilities = [], []
    for parts in zip(*_search_copies(networks, copies, deep.size, per_chunk, config), strict=True):
        found = np.concatenate(parts)
        copy, found["spectrum"] = found["spectrum"] % COPIES, deep[found["spectrum"] // COPIES]
        outcomes.append(records(probability=found["probability"], real=_are_real(found, tables, normalised)))
        probabilities.append(np.stack([_best_probability(counted, found[copy == one]) for one in range(COPIES)], 1))
    return *outcomes, probabilities[0], probabilities[1] > 0


def _search_copies(
    networks: Networks, copies: Iterator[Spectra], count: int, per_chunk: int, config: SearchConfig
) -> Iterator[list[np.ndarray]]:
    """For each chunk of the `count` batches of `copies`, its doublets down to a low probability and to the usual one.

    The usual list has a search of its own, as unlikely systems can take lines from it.
    """
    for first in range(0, count, per_chunk):
        prepared = prepare([next(copies) for _ in range(min(per_chunk, count - first))], config)
        continuum = choose_continuum(networks, prepared)
        lists = [
            _intervening_doublets(scan(networks, replace(prepared, config=one), continuum, forests=False))
            for one in (with_min_probability(config, RANKED_PROBABILITY), config)
        ]
        for rows in lists:
            rows["spectrum"] += first * COPIES
        yield lists


def _intervening_doublets(tables: Tables) -> np.ndarray:
    rows = tables["absorbers"]
    is_doublet = np.isin(rows["ion"], [doublet.name.encode() for doublet in DOUBLETS])
    return rows[is_doublet & (rows["flags"] & Flag.ASSOCIATED == 0)]


def _best_probability(wanted: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """For each `wanted` row of `absorbers`, the probability of the `listed` one that matches it, or else zero."""
    probability = np.zeros(wanted.size)
    for doublet in DOUBLETS:
        own, rows = wanted["ion"] == doublet.name.encode(), doublet.own_rows(listed)
        match = nearest_in_velocity(wanted["spectrum"], wanted["z"], rows["spectrum"], rows["z"], doublet.match_kms)
        probability[own] = np.append(rows["probability"], 0)[match[own]]
    return probability


def _are_real(found: np.ndarray, deep: Tables, normalised: dict[int, Spectra]) -> np.ndarray:
    """Whether the deep spectrum lists each doublet, or shows both its lines."""
    is_real = _best_probability(found, deep["absorbers"]) > 0
    for place in np.flatnonzero(~is_real):
        row = found[place]
        significance = line_significances(
            normalised[row["spectrum"]], ABSORBERS[row["ion"].decode()], row["z"], row["sigma_v"]
        )
        is_real[place] = (significance > SHOWN_SIGMA).all()
    return is_real


def line_significances(normalised: Spectra, doublet: Absorber, z: float, sigma_v: float) -> np.ndarray:
    """The S/N of each of a doublet's lines in one spectrum, by a Gaussian matched filter; zero with no data."""
    significances, lsf_sigma_kms = np.zeros(2), normalised.pixel_lsf_sigma_kms()[0]
    is_good = (normalised.ivar[0] > 0) & np.isfinite(normalised.flux[0])
    for line, rest_wave in enumerate(doublet.rest_waves):
        sigmas = C_KMS * np.log(normalised.wave / (rest_wave * (1 + z))) / np.hypot(sigma_v, lsf_sigma_kms)
        if (near := is_good & (np.abs(sigmas) < FILTER_SIGMAS)).any():
            profile, weight = np.exp(-0.5 * sigmas[near] ** 2), normalised.ivar[0, near]
            significances[line] = weight * profile @ (1 - normalised.flux[0, near]) / np.sqrt(weight @ profile**2)
    return significances
