"""Running a job on MPI ranks. MPI is loaded only under a launcher, so no library is needed without one."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from qsoscan.cluster.plan import Unit, share_units
from qsoscan.cluster.work import Job, Report, Reporter, Seat, work
from qsoscan.errors import SetupError

log = logging.getLogger(__name__)

Value = TypeVar("Value")
# SLURM_NTASKS is no guide: a plain command in a batch script inherits it.
SIZE_VARIABLES = ("SLURM_STEP_NUM_TASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
POLL_SECONDS = 0.05


def launched_ranks() -> int:
    return max(int(os.environ.get(name, 1)) for name in SIZE_VARIABLES)


def is_launched() -> bool:
    return launched_ranks() > 1 or ("PMIX_RANK" in os.environ and "SLURM_STEP_NUM_TASKS" not in os.environ)


class World:
    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as cause:
            raise SetupError(
                "no MPI library was found: load your site's MPI module, or install the `mpi` extra"
            ) from cause
        self._mpi, self._comm = MPI, MPI.COMM_WORLD
        self.rank, self.size = self._comm.rank, self._comm.size
        if self.size == 1 and launched_ranks() > 1:
            raise SetupError(
                f"{launched_ranks()} tasks were started, but MPI does not connect them. Use `srun --mpi=pmi2` with "
                "MPICH, `srun --mpi=pmix` with Open MPI, or the mpiexec that belongs to the loaded library"
            )

    @contextmanager
    def aborting_on_failure(self, clean_up: Callable[[], None]) -> Iterator[None]:
        """An exception on one rank would leave the others waiting for ever."""
        try:
            yield
        except BaseException as failure:
            is_setup = isinstance(failure, SetupError)
            log.error("rank %d failed: %s", self.rank, failure, exc_info=not is_setup)
            clean_up()
            sys.stderr.flush()
            self._comm.Abort(2 if is_setup else 1)

    def from_first(self, produce: Callable[[], Value]) -> Value:
        """The result of `produce` on rank 0, on every rank. Bad set-up ends them all, with one message."""
        outcome: Any = None
        with self.aborting_on_failure(lambda: None):
            try:
                outcome = produce() if self.rank == 0 else None
            except SetupError as error:
                outcome = error
            outcome = self._comm.bcast(outcome)
        if isinstance(outcome, SetupError):
            raise outcome if self.rank == 0 else SystemExit(2)
        return outcome

    def run(self, job: Job, units: Sequence[Unit], report: Reporter) -> None:
        """`units` and `report` matter on rank 0 only, which returns once every unit is done."""
        share = self._comm.scatter(share_units(units, self.size) if self.rank == 0 else None)
        seat = self._seat()
        if self.rank:
            # Reports must not wait for rank 0, which has work of its own.
            sending: list[Any] = []
            work(job, seat, share, lambda done: sending.append(self._comm.isend(done, 0)))
            self._mpi.Request.waitall(sending)
            return
        awaited = len(units) - len(share)

        def collect(own: Report | None = None) -> None:
            nonlocal awaited
            if own:
                report(own)
            while self._comm.iprobe():
                report(self._comm.recv())
                awaited -= 1

        work(job, seat, share, collect)
        while awaited:
            time.sleep(POLL_SECONDS)  # a blocking receive would spin on a core
            collect()

    def _seat(self) -> Seat:
        node = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0)
        sharing = sum(bool(cores & others) for others in node.allgather(cores))
        return Seat(self.rank, node.rank, max(len(cores) // sharing, 1))
