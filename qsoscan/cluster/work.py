"""The work of one process, whether it is an MPI rank or a local one."""

import logging
import re
import socket
import time
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

from qsoscan.catalog.schema import Tables
from qsoscan.catalog.shards import Shard
from qsoscan.cluster.messages import Farewell, Report, Request, Send
from qsoscan.cluster.plan import Unit
from qsoscan.cluster.signals import stop_requested
from qsoscan.errors import CommandError, JobFailure
from qsoscan.networks import runtime
from qsoscan.networks.store import StoredNetwork
from qsoscan.pipeline.feed import CHUNK_SPECTRA, Feed, ReadOptions
from qsoscan.pipeline.networks import Networks
from qsoscan.pipeline.stopwatch import Stopwatch
from qsoscan.pipeline.tasks import Task
from qsoscan.spectra import Spectra, split_chunk

log = logging.getLogger(__name__)
Item = TypeVar("Item")
MIN_WAITED_SECONDS, MAX_WAITING_SHARE = 0.2, 0.07
bind_once = cache(runtime.place)


@dataclass(frozen=True)
class Job:
    """What all processes share."""

    task: Task
    networks: dict[str, StoredNetwork]
    options: ReadOptions
    device: str
    precision: str
    shard_prefix: Path


@dataclass(frozen=True)
class Seat:
    """One process's place in the job."""

    rank: int
    local_rank: int
    threads: int


def work(job: Job, seat: Seat, send: Send) -> None:
    """Ask for units until none is given. Any failure goes to the dispatcher, which winds up the whole job."""
    failure = None
    try:
        _work(job, seat, send)
    except CommandError as error:
        failure = error
    except Exception:
        failure = JobFailure(f"rank {seat.rank} failed:\n{traceback.format_exc().rstrip()}")
    send(Farewell(failure))


def _work(job: Job, seat: Seat, send: Send) -> None:
    placement = bind_once(job.device, job.precision, seat.local_rank, seat.threads)
    started, total = time.monotonic(), 0

    def report(files: int, searched: int) -> None:
        usage = {"searched": total, "seconds": round(time.monotonic() - started, 3), "peak_mb": peak_memory_mb()}
        send(Report({"rank": seat.rank, "host": socket.gethostname(), **asdict(placement), **usage}, files, searched))

    report(0, 0)
    has_spare_core = placement.threads > 1 or placement.device != "cpu"
    units = iter(lambda: send(Request(stop_requested.is_set())), None)
    for unit, tables in scan_units(job.task, Networks(job.networks), job.options, units, None, has_spare_core):
        shard = Shard(Path(f"{job.shard_prefix}{unit.number:05d}.zip"))
        try:
            shard.write(tables)
        except OSError as cause:
            raise cannot_write(shard.path.parent, cause) from cause
        total += (searched := int((tables["spectra"]["status"] == b"ok").sum()))
        report(len(unit.files), searched)


def cannot_write(directory: Path, cause: OSError) -> JobFailure:
    return JobFailure(
        f"cannot write in {directory}: {cause.strerror or cause}. Finished work is kept: mend that, and run the same "
        "command again"
    )


def peak_memory_mb() -> int:
    # `getrusage` would count the memory of the process that started this one.
    return int(re.findall(r"VmHWM:\s*(\d+)|$", Path("/proc/self/status").read_text())[0] or 0) // 1024


def _prefetch_if_slow(items: Iterator[Item]) -> Iterator[Item]:
    """On one core a second thread only spoils the caches, so it starts once the disk is seen to keep the core idle."""
    started, waited_seconds = time.monotonic(), 0.0
    while waited_seconds < MIN_WAITED_SECONDS + MAX_WAITING_SHARE * (time.monotonic() - started):
        idle_before = time.monotonic() - time.thread_time()
        if (item := next(items, None)) is None:
            return
        waited_seconds += time.monotonic() - time.thread_time() - idle_before
        yield item
    yield from runtime.prefetch(items)


def scan_units(
    task: Task,
    networks: Networks,
    options: ReadOptions,
    units: Iterable[Unit],
    timed: Stopwatch | None = None,
    has_spare_core: bool = False,
) -> Iterator[tuple[Unit, Tables]]:
    """Each unit's tables. Reading may run ahead on its own thread, unless the stages are being `timed`."""
    stopwatch = timed or Stopwatch()

    def read_ahead() -> Iterator[list[Spectra] | tuple[Unit, Feed]]:
        for unit in units:
            feed = Feed(unit.files, options, stopwatch)
            yield from feed
            yield unit, feed

    scanned: list[Tables] = []
    max_spectra = CHUNK_SPECTRA
    for item in read_ahead() if timed else (runtime.prefetch if has_spare_core else _prefetch_if_slow)(read_ahead()):
        if isinstance(item, tuple):
            unit, feed = item
            with stopwatch("write and merge"):
                tables = feed.assemble(scanned, task.tables)
            yield unit, tables
            scanned = []
            continue
        while item:
            chunk, rest = split_chunk(item, max_spectra)
            try:
                scanned.append(task(networks, chunk, stopwatch))
                item = rest
            except runtime.OutOfDeviceMemory as cause:
                max_spectra = sum(map(len, chunk)) // 2
                if not max_spectra:
                    raise JobFailure("the GPU has no room for even one spectrum; give it fewer ranks") from cause
                log.warning("out of GPU memory: going on with batches of %d", max_spectra)
