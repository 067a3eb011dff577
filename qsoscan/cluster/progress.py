"""One progress display for the whole job."""

import logging
import sys
import time
from typing import Any

from tqdm import tqdm

from qsoscan.cluster.work import Report

log = logging.getLogger(__name__)
LOG_EVERY_SECONDS = 30.0


class Progress:
    """A bar on a terminal, and a log line now and then elsewhere."""

    def __init__(self, total_files: int) -> None:
        self.total_files = total_files
        self.files = self.spectra = self.quasars = self.searched = 0
        self.placements: dict[int, dict[str, Any]] = {}
        self._bar = tqdm(total=total_files, unit="file") if sys.stderr.isatty() else None
        self._logged_at = -LOG_EVERY_SECONDS

    def __call__(self, report: Report) -> None:
        self.placements[report.rank] = report.placement
        self.files += report.files
        self.spectra += report.spectra
        self.quasars += report.quasars
        self.searched += report.searched
        finished = self.files == self.total_files
        if self._bar is not None:
            self._bar.set_postfix_str(f"{self.searched:,} quasars", refresh=False)
            self._bar.update(report.files)
            if finished:
                self._bar.close()
        elif finished or time.monotonic() - self._logged_at >= LOG_EVERY_SECONDS:
            self._logged_at = time.monotonic()
            log.info(f"{self.files:,} of {self.total_files:,} files, {self.searched:,} quasars searched")
