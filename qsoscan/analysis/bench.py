"""Speed and memory on one core, beside the paper's networks in the same run."""

import multiprocessing
import os
import platform
import resource
import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from qsoscan.analysis.network_rates import fastest_paper_steps, lean_steps, rate, serial_rate
from qsoscan.catalog.shards import merge_shards, write_shard
from qsoscan.catalog.summary import read_summary
from qsoscan.cluster.plan import plan_units
from qsoscan.cluster.work import scan_units
from qsoscan.errors import SetupError
from qsoscan.mocks.sightlines import STANDARD_WORKLOAD
from qsoscan.mocks.writers import write_archive
from qsoscan.networks import runtime
from qsoscan.pipeline.feed import ReadOptions
from qsoscan.pipeline.networks import Networks, load_networks
from qsoscan.pipeline.scan import Stopwatch
from qsoscan.readers.inputs import list_inputs
from qsoscan.readers.redshifts import RedshiftTable


def bench(
    inputs: Sequence[str],
    redshifts: Path | None,
    survey: str,
    count: int,
    seed: int,
    rounds: int,
    device: str,
    precision: str,
    models: Path | None,
) -> dict[str, Any]:
    stored = load_networks(models)
    options = ReadOptions(RedshiftTable(redshifts) if redshifts else None)
    with tempfile.TemporaryDirectory(prefix="qsoscan-bench-") as scratch:
        if not inputs:
            inputs = [os.path.join(scratch, "archive")]
            # In another process, so that it does not count towards peak memory.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(
                    write_archive, Path(inputs[0]), replace(STANDARD_WORKLOAD, survey=survey), count, seed
                ).result()
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        placement = runtime.place(device, precision)
        networks = Networks(stored)

        def run_once(timed: Stopwatch | None = None) -> int:
            return _files_to_catalog(networks, options, inputs, Path(scratch), timed)

        searched = run_once()  # compiles, and fills the page cache
        if not searched:
            raise SetupError(f"no quasar could be searched in {', '.join(inputs)}")
        run_once(stages := Stopwatch())
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        on_gpu = placement.device != "cpu"
        paper = fastest_paper_steps(on_gpu)
        # Reading on one core starves a GPU, so there the networks are also timed alone.
        alone = (
            {"lean networks alone, spectra per second": serial_rate(lean_steps(networks, run_once))} if on_gpu else {}
        )
        # In turns, so that a change in the machine's load falls on both.
        ours, theirs = [], []
        for _ in range(rounds):
            ours.append(rate(run_once, 0))
            theirs.append(serial_rate(step for _, step in paper.values()))
    our_rate, paper_rate = statistics.median(ours), statistics.median(theirs)
    return {
        "set-up": {"cpu": _cpu_name(), **vars(placement), "quasars": searched}
        | {f"paper {name}": setting for name, (setting, _) in paper.items()},
        "stages": {
            stage: {"microseconds_per_spectrum": 1e6 * seconds / searched, "spectra_per_second": searched / seconds}
            for stage, seconds in stages.seconds.items()
        },
        "result": {
            "end to end, spectra per second": our_rate,
            "paper networks alone, spectra per second": paper_rate,
            "ratio": our_rate / paper_rate,
            **alone,
            "peak memory, MB": peak_mb,
        },
    }


def _files_to_catalog(
    networks: Networks, options: ReadOptions, inputs: Sequence[str], scratch: Path, timed: Stopwatch | None
) -> int:
    """What one process of `run` does after start-up; returns the number of quasars searched."""
    writing, shards = timed or Stopwatch(), []
    for unit, tables in scan_units(networks, options, plan_units(list_inputs(inputs), 1), timed):
        shards.append(scratch / f"shard-{unit.number}.npz")
        with writing("write and merge"):
            write_shard(shards[-1], tables)
    with writing("write and merge"):
        merge_shards(shards, scratch / "catalog.h5", {})
    return read_summary(scratch / "catalog.h5")["spectra"].get("ok", 0)


def _cpu_name() -> str:
    names = (line.partition(":")[2] for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line)
    return next(names, platform.machine()).strip()
