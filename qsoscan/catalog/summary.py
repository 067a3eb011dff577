"""A catalog in a few lines of text."""

from collections import Counter
from typing import Any

import numpy as np

from qsoscan.catalog.schema import FAILED_FILE_STATUSES, Tables

MAX_LISTED = 10


class Summary:
    """Counts that are stored with the catalog, so that describing it needs no pass over its rows."""

    def __init__(self) -> None:
        self.files = Counter[str]()
        self.spectra = Counter[str]()
        self.ions = Counter[str]()
        self.failures: list[str] = []
        self.assumptions: list[str] = []

    def add(self, tables: Tables) -> None:
        files = tables["files"]
        _tally(self.files, files["status"])
        _tally(self.spectra, tables["spectra"]["status"])
        if "absorbers" in tables:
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


def describe(summary: dict[str, Any]) -> str:
    def tally(counts: dict[str, int]) -> str:
        ranked = sorted(counts.items(), key=lambda item: -item[1])
        return ", ".join(f"{count:,} {name}" for name, count in ranked) or "none"

    lines = [
        f"files      {tally(summary['files'])}",
        f"spectra    {tally(summary['spectra'])}",
        f"lines      {summary['rows']['lines']:,}",
        f"absorbers  {tally(summary['ions'])}",
        f"DLAs       {summary['rows']['dlas']:,}",
        f"forest     {summary['rows']['forest']:,}",
        f"troughs    {summary['rows']['bals']:,}",
        *(f"note       {assumption}" for assumption in summary["assumptions"]),
        *(f"failed     {failure}" for failure in summary["failures"]),
    ]
    if unlisted := failed_files(summary) - len(summary["failures"]):
        lines.append(f"failed     and {unlisted:,} more: see the `files` table")
    return "\n".join(lines)
