"""The networks on test mocks, beside the paper's."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from qsoscan.catalog.schema import Flag, Tables
from qsoscan.evaluation import reference
from qsoscan.evaluation.continuum_scores import affe, on_native_pixels
from qsoscan.evaluation.dla_scores import MIN_RED_SNR, DampedOutcomes
from qsoscan.evaluation.figures import draw_line_scores
from qsoscan.evaluation.matching import Outcome, match_absorbers, match_lines
from qsoscan.evaluation.scores import calibration, median, rates, ratio, score_lines
from qsoscan.mocks.sightlines import Mocks, Population, Stream, mock_batches
from qsoscan.networks.compiling import Inference
from qsoscan.networks.store import find_card, load_network
from qsoscan.plotting import Drawing, save
from qsoscan.records import join_fields
from qsoscan.search.continuum.fit import Continuum, fit_continuum
from qsoscan.search.continuum.interpolation import sample_cells
from qsoscan.search.inference import Networks
from qsoscan.search.prepare import prepare
from qsoscan.search.scan import scan

RULES = ("strict", "paper")
PUBLISHED_F1 = 0.82  # Mangola et al. (2026), on their own mocks and by their own rule
Cuts = tuple[float, int]  # threshold, and fewest pixels in a line
PAPER_CUTS = [(tenths / 10, pixels) for tenths in range(2, 9) for pixels in (1, 2, 3, 4, 5, 7)]
MAX_TUNING_MOCKS = 300
MIN_BAL_SNR = 3.0


def score_mocks(
    networks: Networks, models: Path | None, population: Population, count: int, seed: int, draw: Drawing = None
) -> dict[str, Any]:
    # The paper's networks know only the paper's survey.
    unet, autoencoder = (
        _reference(models, name) if population.survey == "weave" else None for name in ("lines", "continuum")
    )
    cuts = _best_cuts(unet, population, min(count, MAX_TUNING_MOCKS)) if unet else {}
    outcomes: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
    errors: dict[str, list[np.ndarray]] = defaultdict(list)
    absorbers, troughs, damped = [], [], DampedOutcomes()
    for mocks in mock_batches(population, count, seed):
        prepared = prepare([mocks.spectra])
        fitted = fit_continuum(networks, prepared.cells)
        exact = Continuum(sample_cells(prepared.gridded, mocks.continuum), fitted.poor, 0 * fitted.unabsorbed_weight)
        tables, ideal = scan(networks, prepared, fitted), scan(networks, prepared, exact)
        errors["lean"].append(affe(mocks, on_native_pixels(prepared.gridded, fitted.flux)))
        if autoencoder:
            errors["paper"].append(affe(mocks, reference.fit_continuum(autoencoder, mocks.spectra)))
        detector = reference.PaperDetector(unet, mocks.spectra, mocks.continuum) if unet else None
        for rule in RULES:
            found = {"lean, fitted continuum": tables["lines"], "lean, true continuum": ideal["lines"]}
            if detector:
                found["paper, true continuum"] = detector.lines(*cuts[rule])
            for finder, lines in found.items():
                outcomes[rule, finder].append(match_lines(mocks, lines, rule))
        absorbers.append(match_absorbers(mocks, tables["absorbers"]))
        damped.add(mocks, tables)
        troughs.append(_trough_outcomes(mocks, tables))

    lines_by_rule: dict[str, dict[str, Any]] = {rule: {} for rule in RULES}
    for (rule, finder), parts in outcomes.items():
        lines_by_rule[rule][finder] = score_lines(join_fields(parts))
    if draw:
        save(
            draw_line_scores(lines_by_rule["strict"], {name: np.concatenate(parts) for name, parts in errors.items()}),
            *draw,
        )
    return {
        **{f"lines, {rule} rule": scores for rule, scores in lines_by_rule.items()},
        "comparison, strict rule": _compare(lines_by_rule["strict"], cuts),
        "median AFFE": {name: median(np.concatenate(parts)) for name, parts in errors.items()},
        **_score_absorbers(np.concatenate(absorbers)),
        f"BAL quasars at S/N > {MIN_BAL_SNR:g}": _score_troughs(np.concatenate(troughs, axis=-1)),
        f"damped systems at S/N > {MIN_RED_SNR:g}": damped.scores(),
        **damped.column_scores(),
    }


def _reference(models: Path | None, network: str) -> Inference | None:
    return load_network(models, network, "paper").compile() if find_card(models, network, "paper") else None


def _best_cuts(unet: Inference, population: Population, count: int) -> dict[str, Cuts]:
    """For each rule, the cuts with which the paper's U-Net does best on validation mocks."""
    outcomes: dict[tuple[str, Cuts], list[Outcome]] = defaultdict(list)
    for mocks in mock_batches(population, count, 0, Stream.VALIDATION):
        detector = reference.PaperDetector(unet, mocks.spectra, mocks.continuum)
        for cuts in PAPER_CUTS:
            lines = detector.lines(*cuts)
            for rule in RULES:
                outcomes[rule, cuts].append(match_lines(mocks, lines, rule))
    f1 = {key: score_lines(join_fields(parts))["f1"] for key, parts in outcomes.items()}
    return {rule: PAPER_CUTS[np.argmax([f1[rule, cuts] for cuts in PAPER_CUTS])] for rule in RULES}


def _compare(scores: dict[str, Any], cuts: dict[str, Cuts]) -> dict[str, float]:
    fitted, exact = scores["lean, fitted continuum"], scores["lean, true continuum"]
    figures = {"F1 lost to the fitted continuum at S/N 4": 1 - ratio(fitted["f1_at_snr_4"], exact["f1_at_snr_4"])}
    if paper := scores.get("paper, true continuum"):
        figures |= {
            "errors over the paper U-Net's": ratio(1 - exact["f1"], 1 - paper["f1"]),
            "S/N gained at 90% F1": paper["snr_of_f1_90"] - exact["snr_of_f1_90"],
            "the paper U-Net's best threshold": cuts["strict"][0],
            "the paper U-Net's best shortest run": cuts["strict"][1],
        }
    return figures | {"the paper's F1 on its own mocks, by its rule": PUBLISHED_F1}


def _score_absorbers(matched: np.ndarray) -> dict[str, Any]:
    by_ion, columns = {}, {}
    for ion in ("CIV", "SiIV", "NV", "AlIII", "MgII", "FeII"):
        rows = matched[matched["ion"] == ion.encode()]
        real = rows[rows["real"]]
        strong = real[real["true_snr"] > 5]
        thin = strong[(strong["flags"] & Flag.SATURATED) == 0]
        is_saturated = real["flags"] & Flag.SATURATED > 0
        columns[ion] = {
            "saturated": ratio(is_saturated.sum(), real.size),
            "limits_under_truth": ratio((real["log_n_offset"][is_saturated] < 0).sum(), is_saturated.sum()),
            "others_within_1_sigma": ratio(
                (np.abs(real["log_n_pull"][~is_saturated]) < 1).sum(), (~is_saturated).sum()
            ),
        }
        by_ion[ion] = {
            "count": rows.size,
            "purity": ratio(real.size, rows.size),
            "ew_ratio": median(strong["ew_ratio"]),
            "ew_within_1_sigma": ratio((np.abs(real["ew_pull"]) < 1).sum(), real.size),
            "z_within_1_sigma": ratio((np.abs(real["z_pull"]) < 1).sum(), real.size),
            "unsaturated_log_n_bias": median(thin["log_n_offset"]),
        }
    return {
        "absorbers": by_ion,
        "metal columns": columns,
        "absorber probabilities": calibration(matched["probability"], matched["shows"]),
    }


def _trough_outcomes(mocks: Mocks, tables: Tables) -> np.ndarray:
    """(index, true or found, spectrum): whether each index is above zero, in spectra of enough S/N."""
    spectra = tables["spectra"]
    true = [np.bincount(mocks.troughs["row"], mocks.troughs[index], spectra.size) > 0 for index in ("ai", "bi")]
    found = [spectra[index] > 0 for index in ("ai", "bi")]
    return np.stack((true, found), axis=1)[..., spectra["snr"] > MIN_BAL_SNR]


def _score_troughs(outcomes: np.ndarray) -> dict[str, Any]:
    return {
        name: {"count": int(true.sum()), **rates((true & found).sum(), true.sum(), (found & ~true).sum())}
        for name, (true, found) in zip(("AI > 0", "BI > 0"), outcomes, strict=True)
    }
