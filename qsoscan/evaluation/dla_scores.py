"""Damped systems against the truth of mocks."""

from itertools import pairwise
from typing import Any

import numpy as np

from qsoscan.catalog.schema import Tables
from qsoscan.evaluation.matching import match_lines
from qsoscan.evaluation.scores import median, ratio
from qsoscan.mocks.hydrogen import resolved_damped_systems
from qsoscan.mocks.sightlines import Mocks
from qsoscan.networks.dlas import MIN_LOG_NHI
from qsoscan.physics.atomic import LYMAN_ALPHA
from qsoscan.physics.voigt import damped_transmission
from qsoscan.records import records
from qsoscan.statistics.absorbers import ABSORBERS, nearest_in_velocity

DAMPED_LOG_NHI = 20.3
MIN_RED_SNR = 2.0
LOG_NHI_EDGES = (20.0, 20.5, 21.0, 21.5, 22.0)
SNR_EDGES = (MIN_RED_SNR, 4.0, 8.0, 20.0, np.inf)
WING_TRANSMISSION, STRONG_LINE_SNR = 0.98, 5.0


class DampedOutcomes:
    def __init__(self) -> None:
        self.true: list[np.ndarray] = []
        self.found: list[np.ndarray] = []
        self.wing_lines = self.false_wing_lines = 0

    def add(self, mocks: Mocks, tables: Tables) -> None:
        systems, dlas = resolved_damped_systems(mocks.systems, MIN_LOG_NHI), tables["dlas"]
        true_at, found_at = (systems["row"], systems["z"]), (dlas["spectrum"], dlas["z"])
        detected = nearest_in_velocity(*true_at, *found_at, ABSORBERS["DLA"].match_kms) >= 0
        twin = nearest_in_velocity(*found_at, *true_at, ABSORBERS["DLA"].match_kms)
        is_bright = tables["spectra"]["snr"] > MIN_RED_SNR

        runs, wave = tables["coverage"], LYMAN_ALPHA * (1 + systems["z"][:, None])
        covers = (runs["wave_min"] <= wave) & (wave < runs["wave_max"]) & (runs["search"] == b"dlas")
        asked = (covers & (runs["spectrum"] == systems["row"][:, None])).any(axis=1) & is_bright[systems["row"]]
        self.true.append(records(log_nhi=systems["log_nhi"], detected=detected)[asked])

        real = twin >= 0
        offsets = {name: np.full(dlas.size, np.nan) for name in ("z", "log_nhi")}
        for name, offset in offsets.items():
            offset[real] = dlas[name][real] - systems[name][twin[real]]
        found = records(
            log_nhi=dlas["log_nhi"], real=real, offset=offsets["log_nhi"],
            pull=offsets["log_nhi"] / dlas["log_nhi_err"], z_pull=offsets["z"] / dlas["z_err"],
            snr=tables["spectra"]["snr"][dlas["spectrum"]],
        )  # fmt: skip
        self.found.append(found[is_bright[dlas["spectrum"]]])

        lines = tables["lines"][tables["lines"]["snr"] > STRONG_LINE_SNR]
        in_wing = np.zeros(lines.size, bool)
        for row, z, log_nhi in systems[["row", "z", "log_nhi"]].tolist():
            own = lines["spectrum"] == row
            in_wing[own] |= damped_transmission(lines["wave"][own] / (1 + z), log_nhi) < WING_TRANSMISSION
        self.wing_lines += int(in_wing.sum())
        self.false_wing_lines += match_lines(mocks, lines[in_wing], "strict").false_snr.size

    def scores(self) -> dict[str, Any]:
        true, found = (np.concatenate(parts) for parts in (self.true, self.found))
        true, strong = true[true["log_nhi"] > DAMPED_LOG_NHI], found[found["log_nhi"] > DAMPED_LOG_NHI]
        measured = found[found["real"] & (found["log_nhi"] - found["offset"] > DAMPED_LOG_NHI)]
        real = found[found["real"]]
        return {
            f"true systems above {DAMPED_LOG_NHI}": true.size,
            "completeness": ratio(true["detected"].sum(), true.size),
            f"purity above {DAMPED_LOG_NHI}": ratio(strong["real"].sum(), strong.size),
            "purity of all rows": ratio(real.size, found.size),
            "bias of log_nhi": median(measured["offset"]),
            "scatter of log_nhi": _scatter(measured),
            "log_nhi within 1 sigma": ratio((np.abs(real["pull"]) < 1).sum(), real.size),
            "z within 1 sigma": ratio((np.abs(real["z_pull"]) < 1).sum(), real.size),
            f"metal lines above S/N {STRONG_LINE_SNR:g} in wings, at any S/N": self.wing_lines,
            "false among them": self.false_wing_lines,
        }

    def column_scores(self) -> dict[str, Any]:
        """The errors of the columns in bins of true column, and of S/N."""
        found = np.concatenate(self.found)
        true_log_nhi = found["log_nhi"] - found["offset"]  # NaN for false rows, which so fall in no bin
        return {
            "DLA columns, by true log_nhi": _binned(found, true_log_nhi, LOG_NHI_EDGES),
            f"DLA columns above {DAMPED_LOG_NHI}, by S/N": _binned(
                found, np.where(true_log_nhi > DAMPED_LOG_NHI, found["snr"], np.nan), SNR_EDGES
            ),
        }


def _binned(found: np.ndarray, values: np.ndarray, edges: tuple[float, ...]) -> dict[str, dict[str, float]]:
    bins = {f"{low:g}-{high:g}": found[(values >= low) & (values < high)] for low, high in pairwise(edges)}
    return {
        name: {
            "count": rows.size, "median bias": median(rows["offset"]),
            "mean bias": ratio(rows["offset"].sum(), rows.size), "scatter": _scatter(rows),
            "within 1 sigma": ratio((np.abs(rows["pull"]) < 1).sum(), rows.size),
        }
        for name, rows in bins.items()
    }  # fmt: skip


def _scatter(found: np.ndarray) -> float:
    """The root mean square about the truth, so that it includes any bias."""
    return ratio(np.square(found["offset"]).sum(), found.size) ** 0.5
