"""From the command line's files, directories and lists to one ordered list of files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from qsoscan.errors import SetupError


class InputFile(NamedTuple):
    path: str
    size_bytes: int
    named_by_user: bool  # and not merely met in a directory


def list_inputs(arguments: Sequence[str], leave_out: Path | None = None) -> list[InputFile]:
    """Sorted by path. A file reached by several paths is listed once; a missing one is listed too."""
    named: list[str] = []
    for argument in arguments:
        if argument.startswith("@"):
            named += _read_list(Path(argument[1:]))
        elif os.path.exists(argument):
            named.append(argument)
        else:
            raise SetupError(f"{argument} does not exist")
    files: dict[str, InputFile] = {}
    visited: set[str] = set()
    for name in named:
        real = os.path.realpath(name)
        found = _walk(str(Path(name)), real, visited) if os.path.isdir(name) else [(str(Path(name)), real)]
        for path, identity in found:
            files.setdefault(identity, InputFile(path, _size(path), identity == real))
    if leave_out:
        files.pop(os.path.realpath(leave_out), None)
    if not files:
        raise SetupError(f"no files were found in {', '.join(arguments)}")
    return sorted(files.values())


def _read_list(path: Path) -> list[str]:
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as cause:
        raise SetupError(f"cannot read the list {path}: {cause}") from cause
    if any("\0" in line for line in lines):
        raise SetupError(f"the list {path} is not UTF-8 text")
    return [line for line in lines if line and not line.startswith("#")]


def _walk(directory: str, real: str, visited: set[str]) -> Iterator[tuple[str, str]]:
    """Paths of the visible files below `directory`, each with its real path."""
    if real in visited:
        return
    visited.add(real)
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError:
        yield os.path.join(directory, ""), real  # opening it fails again, and is recorded
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        identity = os.path.realpath(entry.path) if entry.is_symlink() else os.path.join(real, entry.name)
        if entry.is_dir():
            yield from _walk(entry.path, identity, visited)
        elif entry.is_file() or not os.path.exists(entry.path):
            yield entry.path, identity


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0
