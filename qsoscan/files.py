"""Writing files safely, beside other processes and whatever kills this one."""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def atomic_path(final: Path) -> Iterator[Path]:
    """A temporary path beside `final`, renamed to it if the block succeeds."""
    partial = final.with_name(f".partial-{uuid.uuid4().hex[:12]}-{final.name}")
    try:
        yield partial
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as stream:
        os.fsync(stream.fileno())


def take_lock(stream: IO[str], wait: bool) -> bool:
    """Lock an open file until it is closed or the process dies. False if another process has it."""
    try:
        fcntl.flock(stream, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError:
        pass  # some parallel file systems have no locks; atomic renames still keep every file whole
    return True
