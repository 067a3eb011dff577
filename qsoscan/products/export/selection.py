"""The rows that an export holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qsoscan.catalog.schema import Flag
from qsoscan.catalog.stored import StoredCatalog

JOINED_COLUMNS = ("id", "targetid", "ra", "dec", "z_qso")
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Selection:
    """Each cut applies to the tables that have its column."""

    catalog: StoredCatalog
    min_probability: float | None = None
    min_snr: float | None = None  # of the spectrum
    min_ew: float | None = None
    min_log_nhi: float | None = None
    ions: tuple[str, ...] = ()
    without_flags: tuple[str, ...] = ()

    @cached_property
    def spectra(self) -> np.ndarray:
        return self.catalog.columns("spectra", *JOINED_COLUMNS, "snr")

    def keeps(self, rows: np.ndarray) -> np.ndarray:
        names, kept = rows.dtype.names or (), np.ones(rows.size, bool)
        for name, least in (
            ("probability", self.min_probability),
            ("ew_rest", self.min_ew),
            ("log_nhi", self.min_log_nhi),
        ):
            if least is not None and name in names:
                kept &= rows[name] >= least
        if self.min_ew is not None and "ew_rest" in names:
            kept &= rows["flags"] & Flag.UPPER_LIMIT == 0  # a limit does not show that a line is so wide
        if self.min_snr is not None and "spectrum" in names:
            kept &= self.spectra["snr"][rows["spectrum"]] >= self.min_snr
        if self.ions and "ion" in names:
            kept &= np.isin(rows["ion"], [ion.encode() for ion in self.ions])
        elif self.ions and "transition" in names:
            kept &= np.logical_or.reduce(
                [np.strings.startswith(rows["transition"], f"{ion}_".encode()) for ion in self.ions]
            )
        if self.without_flags and "flags" in names:
            kept &= rows["flags"] & sum(Flag[name].value for name in set(self.without_flags)) == 0
        return kept

    def chunks(self, table: str) -> Iterator[Columns]:
        """Detections come with the name and place of their quasar."""
        for rows in self.catalog.chunks(table):
            rows = rows if (kept := self.keeps(rows)).all() else rows.compress(kept)
            columns = {name: rows[name] for name in rows.dtype.names or ()}
            if table not in ("files", "spectra", "coverage"):
                quasars = self.spectra.take(rows["spectrum"])
                columns = {name: quasars[name] for name in JOINED_COLUMNS} | columns
            yield columns
