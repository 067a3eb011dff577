"""A catalog in a few lines of text."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from qsoscan.catalog.schema import FAILED_FILE_STATUSES, SPECTRUM_STATUSES, Tables

MAX_LISTED = 10
FAR_NOISE_SCALE = 1.25
LABELS = {
    "lines": "lines", "absorbers": "absorbers", "components": "components", "dlas": "DLAs", "forest": "forest",
    "bals": "troughs", "injections": "injected",
}  # fmt: skip


class Summary:
    """Counts that are stored with the catalog, so that describing it needs no pass over its rows."""

    def __init__(self) -> None:
        self.files = Counter[str]()
        self.spectra = Counter[str]()
        self.ions = Counter[str]()
        self.failures: list[str] = []
        self.assumptions: list[str] = []
        self.noise = Counter[str]()  # searched spectra whose noise is far `over` or `under` their errors

    def add(self, tables: Tables) -> None:
        files = tables["files"]
        _tally(self.files, files["status"])
        _tally(self.spectra, tables["spectra"]["status"])
        if "absorbers" in tables:
            scale = tables["spectra"]["noise_scale"][tables["spectra"]["status"] == b"ok"]
            self.noise.update(over=int((scale > FAR_NOISE_SCALE).sum()), under=int((scale < 1 / FAR_NOISE_SCALE).sum()))
            _tally(self.ions, tables["absorbers"]["ion"])
        failed = np.isin(files["status"], FAILED_FILE_STATUSES)
        assumed = (files["status"] == b"ok") & (files["message"] != b"")
        for listed, chosen in ((self.failures, failed), (self.assumptions, assumed)):
            rows = files[chosen][: MAX_LISTED - len(listed)]
            listed += [(row["file"] + b": " + row["message"]).decode() for row in rows]


def _tally(counter: Counter[str], values: np.ndarray) -> None:
    counter.update({name.decode(): count for name, count in Counter(values.tolist()).items()})


def failed_files(summary: dict[str, Any]) -> int:
    return sum(count for status, count in summary["files"].items() if status not in ("ok", "skipped"))


def _noise_remarks(summary: dict[str, Any]) -> Iterator[str]:
    for side, ratio in (("over", FAR_NOISE_SCALE), ("under", 1 / FAR_NOISE_SCALE)):
        if count := summary.get("noise", {}).get(side):
            yield (
                f"{side} {ratio:g} times the stated errors in {count:,} of {summary['spectra']['ok']:,} spectra; "
                "the measured noise was used (see `noise_scale`)"
            )
    for status, count in summary["spectra"].items():
        if status.startswith("errors_"):
            yield f"{count:,} not searched, as {status}. {SPECTRUM_STATUSES[status]}"


def describe(summary: dict[str, Any]) -> str:
    def tally(counts: dict[str, int]) -> str:
        ranked = sorted(counts.items(), key=lambda item: -item[1])
        return ", ".join(f"{count:,} {name}" for name, count in ranked) or "none"

    rows = summary["rows"]
    found = {"files": tally(summary["files"]), "spectra": tally(summary["spectra"])}
    for table, label in LABELS.items():
        if table in rows:
            found[label] = tally(summary["ions"]) if table == "absorbers" else f"{rows[table]:,}"
    lines = [
        *(f"{label:<11}{text}" for label, text in found.items()),
        *(f"noise      {remark}" for remark in _noise_remarks(summary)),
        *(f"note       {assumption}" for assumption in summary["assumptions"]),
        *(f"failed     {failure}" for failure in summary["failures"]),
    ]
    if unlisted := failed_files(summary) - len(summary["failures"]):
        lines.append(f"failed     and {unlisted:,} more: see the `files` table")
    return "\n".join(lines)
