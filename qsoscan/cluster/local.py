"""Running a job on the cores of one machine, without MPI."""

import multiprocessing
import os
import signal
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from typing import cast

from qsoscan.cluster.plan import Unit, share_units
from qsoscan.cluster.work import Job, Reporter, Seat, work
from qsoscan.errors import SetupError, WorkerFailure


def available_cores() -> int:
    return len(os.sched_getaffinity(0))


def run_locally(job: Job, units: Sequence[Unit], processes: int, report: Reporter) -> None:
    processes = min(processes, len(units))
    threads = max(available_cores() // processes, 1)
    if processes == 1:
        work(job, Seat(0, 0, threads), units, report)
        return
    context = multiprocessing.get_context("spawn")  # TensorFlow does not survive a fork
    workers = {}
    try:
        for rank, share in enumerate(share_units(units, processes)):
            receiver, sender = context.Pipe(duplex=False)
            worker = context.Process(target=_serve, args=(job, Seat(rank, rank, threads), share, sender))
            worker.start()
            workers[receiver] = worker
            sender.close()
        while workers:
            for receiver in cast(list[Connection], wait(list(workers))):
                try:
                    message = receiver.recv()
                except EOFError:
                    worker = workers.pop(receiver)
                    worker.join()
                    if worker.exitcode:
                        raise WorkerFailure(f"a worker process ended with status {worker.exitcode}") from None
                    continue
                if isinstance(message, SetupError):
                    raise message
                report(message)
    finally:
        for worker in workers.values():
            worker.kill()
            worker.join()


def _serve(job: Job, seat: Seat, units: Sequence[Unit], sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for all
    try:
        work(job, seat, units, sender.send)
    except SetupError as error:
        sender.send(error)
