"""The work of one process, whether it is an MPI rank or a local one."""

import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from qsoscan.catalog.schema import Tables
from qsoscan.catalog.shards import write_shard
from qsoscan.cluster.plan import Unit
from qsoscan.networks import runtime
from qsoscan.networks.store import StoredNetwork
from qsoscan.pipeline.feed import Feed, ReadOptions
from qsoscan.pipeline.networks import Networks
from qsoscan.pipeline.scan import Stopwatch, prepare, scan
from qsoscan.spectra import Spectra


@dataclass(frozen=True)
class Job:
    """What all processes share."""

    networks: dict[str, StoredNetwork]
    options: ReadOptions
    refine: bool
    device: str
    precision: str
    shard_directory: Path

    def shard_path(self, unit: Unit) -> Path:
        return self.shard_directory / f"{unit.number:07d}.npz"


@dataclass(frozen=True)
class Seat:
    """One process's place in the job."""

    rank: int
    local_rank: int
    threads: int


@dataclass(frozen=True)
class Report:
    """Sent after each unit."""

    rank: int
    placement: dict[str, Any]
    files: int
    spectra: int
    quasars: int  # whether they could be searched or not
    searched: int


Reporter = Callable[[Report], None]


def work(job: Job, seat: Seat, units: Sequence[Unit], report: Reporter) -> None:
    if units:
        placement = runtime.place(job.device, job.precision, seat.local_rank, seat.threads)
        where = {"host": socket.gethostname(), **asdict(placement)}
        for unit, tables in scan_units(Networks(job.networks), job.options, units, refine=job.refine):
            write_shard(job.shard_path(unit), tables)
            status = tables["spectra"]["status"]
            quasars, searched = int((status != b"not_quasar").sum()), int((status == b"ok").sum())
            report(Report(seat.rank, where, len(unit.files), status.size, quasars, searched))


def scan_units(
    networks: Networks, options: ReadOptions, units: Sequence[Unit], timed: Stopwatch | None = None, refine: bool = True
) -> Iterator[tuple[Unit, Tables]]:
    """Each unit's tables. Reading runs ahead on its own thread, unless the stages are being `timed`."""
    stopwatch = timed or Stopwatch()

    def read_ahead() -> Iterator[list[Spectra] | tuple[Unit, Feed]]:
        for unit in units:
            feed = Feed(unit.files, options, stopwatch)
            yield from feed
            yield unit, feed

    scanned = []
    for item in read_ahead() if timed else runtime.prefetch(read_ahead()):
        if isinstance(item, list):
            with stopwatch("resample"):
                prepared = prepare(item)
            scanned.append(scan(networks, prepared, refine=refine, timed=stopwatch))
        else:
            unit, feed = item
            yield unit, feed.assemble(scanned)
            scanned = []
