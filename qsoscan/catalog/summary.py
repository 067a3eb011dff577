"""A catalog in a few lines of text."""

import json
from pathlib import Path
from typing import Any

import h5py

from qsoscan.errors import SetupError


def read_summary(path: Path) -> dict[str, Any]:
    try:
        with h5py.File(path, "r", locking=False) as catalog:
            return json.loads(catalog.attrs["summary"])
    except (OSError, KeyError) as cause:
        raise SetupError(f"{path} is not a qsoscan catalog: {cause}") from cause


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
