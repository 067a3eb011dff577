"""Completeness, purity and F1."""

from itertools import pairwise
from typing import Any

import numpy as np

from qsoscan.evaluation.matching import Outcome

SNR_EDGES = (1.5, 2.0, 2.5, 3.0, 3.5, 4.5, 5.5, 7.0, 10.0, np.inf)
SNR_4_BIN = SNR_EDGES.index(3.5)
PROBABILITY_EDGES = (0.0, 0.6, 0.8, 0.95, 1.0)


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else float("nan")


def median(values: np.ndarray) -> float:
    return float(np.median(values)) if len(values) else float("nan")


def rates(found: int, true: int, false: int) -> dict[str, float]:
    return {
        "completeness": ratio(found, true),
        "purity": ratio(found, found + false),
        "f1": ratio(2 * found, found + true + false),
    }


def score_lines(outcome: Outcome) -> dict[str, Any]:
    """As in the paper, true lines are binned by their true S/N and false ones by their measured S/N."""
    false_snr = outcome.false_snr.clip(min=SNR_EDGES[0])
    by_snr = {}
    for low, high in pairwise(SNR_EDGES):
        true = (outcome.true_snr >= low) & (outcome.true_snr < high)
        false = int(((false_snr >= low) & (false_snr < high)).sum())
        by_snr[f"{low:g}-{high:g}"] = rates(outcome.found[true].sum(), true.sum(), false)
    f1 = np.array([one["f1"] for one in by_snr.values()])
    return {
        **rates(outcome.found.sum(), outcome.found.size, false_snr.size),
        "f1_at_snr_4": float(f1[SNR_4_BIN]),
        "snr_of_f1_90": _crossing(f1[:-1], 0.9),
        "centre_mae_rest": ratio(np.nansum(outcome.centre_error_rest), outcome.found.sum()),
        "by_snr": by_snr,
    }


def _crossing(f1: np.ndarray, level: float) -> float:
    """The S/N at which F1 first reaches `level`, interpolated between the centres of the bins."""
    centres = np.convolve(SNR_EDGES[:-1], [0.5, 0.5], "valid")
    if not (f1 >= level).any():
        return float("nan")
    above = int(np.argmax(f1 >= level))
    around = slice(max(above - 1, 0), above + 1)
    return float(np.interp(level, f1[around], centres[around]))


def calibration(
    probability: np.ndarray, real: np.ndarray, edges: tuple[float, ...] = PROBABILITY_EDGES
) -> dict[str, dict[str, float]]:
    """In bins of stated probability: how many there are, the mean stated, and the share that are real."""
    table = {}
    for low, high in pairwise(edges):
        within = (probability > low) & (probability <= high)
        count = int(within.sum())
        table[f"{low:g}-{high:g}"] = {
            "count": count, "stated": ratio(probability[within].sum(), count), "real": ratio(real[within].sum(), count),
        }  # fmt: skip
    return table
