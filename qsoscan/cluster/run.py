"""A whole run: plan, work, merge."""

import json
import logging
import shlex
import shutil
import sys
import tempfile
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from qsoscan import __version__
from qsoscan.catalog.shards import merge_shards
from qsoscan.catalog.summary import read_summary
from qsoscan.cluster import mpi
from qsoscan.cluster.local import available_cores, run_locally
from qsoscan.cluster.plan import Unit, plan_units
from qsoscan.cluster.progress import Progress
from qsoscan.cluster.work import Job
from qsoscan.errors import SetupError
from qsoscan.pipeline.feed import ReadOptions
from qsoscan.pipeline.networks import load_networks
from qsoscan.readers.formats import FORMATS
from qsoscan.readers.inputs import list_inputs
from qsoscan.readers.redshifts import RedshiftTable
from qsoscan.readers.source import Hints

log = logging.getLogger(__name__)
RECORDED_PACKAGES = ("tensorflow", "keras", "numpy", "numba", "scipy", "fitsio", "h5py")


@dataclass(frozen=True)
class Settings:
    """The options of `qsoscan run`."""

    inputs: tuple[str, ...]
    output: Path
    redshifts: Path | None = None
    z: float | None = None
    resolution: float | None = None
    columns: tuple[str, ...] = ()
    normalised: bool = False
    refine: bool = True
    jobs: int | None = None
    device: str = "auto"
    precision: str = "auto"
    models: Path | None = None
    overwrite: bool = False


def run(settings: Settings) -> dict[str, Any] | None:
    """Write the catalog and return its summary; on MPI ranks other than the first, return None."""
    return _run_on_ranks(settings, mpi.World()) if mpi.is_launched() else _run_alone(settings)


def _run_alone(settings: Settings) -> dict[str, Any]:
    processes = settings.jobs or available_cores()
    job, units = _plan(settings, processes)
    try:
        progress = _start_progress(units, processes)
        run_locally(job, units, processes, progress)
        return _finish(settings, job, units, progress)
    finally:
        _remove_shards(job)


def _run_on_ranks(settings: Settings, world: mpi.World) -> dict[str, Any] | None:
    units: list[Unit] = []  # on rank 0 only

    def plan() -> Job:
        if (settings.jobs or 1) > 1:
            raise SetupError("--jobs is for runs without a launcher; under mpiexec or srun, start more ranks instead")
        job, units[:] = _plan(settings, world.size)
        return job

    job = world.from_first(plan)
    with world.aborting_on_failure(partial(_remove_shards, job)):
        if world.rank:
            world.run(job, units, lambda report: None)
            return None
        progress = _start_progress(units, world.size)
        world.run(job, units, progress)
    try:
        return _finish(settings, job, units, progress)
    finally:
        _remove_shards(job)


def _plan(settings: Settings, ranks: int) -> tuple[Job, list[Unit]]:
    """Check all that can be checked before the work starts."""
    output = settings.output
    _refuse_existing(settings)
    if output.exists():
        try:
            read_summary(output)
        except SetupError:
            raise SetupError(f"{output} is not a qsoscan catalog, so --overwrite will not replace it") from None
    files = list_inputs(settings.inputs, leave_out=output)
    table = RedshiftTable(settings.redshifts) if settings.redshifts else None
    networks = load_networks(settings.models)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        # Beside the catalog, where every node can write; hidden, so that no run takes it for input.
        shards = Path(tempfile.mkdtemp(prefix=f".{output.name}.shards-", dir=output.parent)).absolute()
    except OSError as cause:
        raise SetupError(f"cannot write in {output.parent}: {cause.strerror}") from cause
    options = ReadOptions(table, settings.z, Hints(settings.resolution, settings.columns, settings.normalised))
    return Job(networks, options, settings.refine, settings.device, settings.precision, shards), plan_units(
        files, ranks
    )


def _refuse_existing(settings: Settings) -> None:
    if settings.output.exists() and not settings.overwrite:
        raise SetupError(f"{settings.output} already exists; give --overwrite to replace it")


def _start_progress(units: list[Unit], ranks: int) -> Progress:
    files = sum(len(unit.files) for unit in units)
    log.info(f"files: {files:,}; units of work: {len(units):,}; processes: {min(ranks, len(units)):,}")
    return Progress(files)


def _finish(settings: Settings, job: Job, units: list[Unit], progress: Progress) -> dict[str, Any]:
    if settings.redshifts and progress.spectra and not progress.quasars:
        raise SetupError(
            f"the redshift table {settings.redshifts} matches none of the {progress.spectra:,} spectra. DESI needs "
            "TARGETID; SDSS needs PLATE, MJD and FIBERID, or FILE"
        )
    merged = job.shard_directory / "merged.h5"
    merge_shards([job.shard_path(unit) for unit in units], merged, _provenance(settings, job, progress))
    summary = read_summary(merged)
    if set(summary["files"]) == {"skipped"}:
        raise SetupError(f"none of the {progress.files:,} files holds spectra in a known format: {', '.join(FORMATS)}")
    _refuse_existing(settings)  # another job may have finished meanwhile
    merged.replace(settings.output)
    return summary


def _provenance(settings: Settings, job: Job, progress: Progress) -> dict[str, Any]:
    installed = {
        package.name: package.version for name in RECORDED_PACKAGES for package in metadata.distributions(name=name)
    }
    placements = [{"rank": rank, **placement} for rank, placement in sorted(progress.placements.items())]
    resolved = {name: sorted({placement[name] for placement in placements}) for name in ("device", "precision")}
    return {
        "qsoscan_version": __version__,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": shlex.join(["qsoscan", *sys.argv[1:]]).encode(errors="backslashreplace").decode(),
        "settings": json.dumps({**asdict(settings), **resolved, "jobs": len(placements)}, default=str),
        "networks": {role: {"name": one.name, "sha256": one.card["sha256"]} for role, one in job.networks.items()},
        "ranks": placements,
        "packages": installed,
    }


def _remove_shards(job: Job) -> None:
    shutil.rmtree(job.shard_directory, ignore_errors=True)
