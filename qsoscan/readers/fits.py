"""FITS files, opened so that only the HDUs in use are described."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import fitsio
import numpy as np
from fitsio.hdu import ImageHDU, TableHDU

from qsoscan.errors import UnreadableFile
from qsoscan.jit import compiled

BLOCK_BYTES = 2880
_IMAGE_HDU = 0
_FOUR_BYTE_KINDS = {-32: "f4", 32: "i4"}  # by BITPIX
_TABLE_LAYOUT = re.compile(rb"T(?:TYPE|FORM|DIM)\d+ *= *'[^']*'")
_row_types: dict[bytes, np.dtype] = {}


class FitsFile:
    """HDUs by number or name.

    `fitsio.FITS` describes every HDU before it reads any, and one wide table makes that 30 times the cost of an
    SDSS spectrum. This class is the one place that reaches past it, to its private handle.
    """

    def __init__(self, path: Path, stream: BinaryIO, handle: Any) -> None:
        self.path, self._stream, self._handle = path, stream, handle
        self._hdus: dict[int, Any] = {}

    def hdu(self, index: int) -> Any:
        """A fitsio HDU, or None past the last."""
        if index not in self._hdus:
            try:
                kind = self._handle.movabs_hdu(index + 1)
            except OSError:
                return None
            self._hdus[index] = (ImageHDU if kind == _IMAGE_HDU else TableHDU)(self._handle, index)
        return self._hdus[index]

    @cached_property
    def names(self) -> dict[str, int]:
        """The number of each HDU, by its name in upper case."""
        names: dict[str, int] = {}
        try:
            while True:
                name, _ = self._handle.get_hdu_name_version(len(names) + 1)
                unique = name.strip().upper() not in ("", *names)
                names[name.strip().upper() if unique else f"#{len(names)}"] = len(names)
        except OSError:
            return names

    def named(self, name: str) -> Any:
        if name not in self.names:
            raise UnreadableFile(f"it has no {name} HDU")
        return self.hdu(self.names[name])

    def check_whole(self) -> None:
        """A file cut short would otherwise pass for one with fewer HDUs."""
        expected = self.hdu(len(self.names) - 1).get_offsets()["data_end"]
        size = os.fstat(self._stream.fileno()).st_size
        if self._is_plain() and size != expected:
            raise UnreadableFile(f"it is truncated or damaged: it has {size:,} bytes, and its HDUs end at {expected:,}")

    def first_row(self, index: int) -> dict[str, Any]:
        """The first row of a wide table, by lower-case name, with text as bytes; empty if there is no such table.

        Each layout is described once per process, and later rows are taken straight from the file.
        """
        start = self.hdu(index - 1).get_offsets()["data_end"]
        header = self._header_bytes(start) if self._is_plain() else b""
        layout = b"".join(_TABLE_LAYOUT.findall(header))
        row_type = _row_types.get(layout)
        data = os.pread(self._stream.fileno(), row_type.itemsize, start + len(header)) if row_type else b""
        if row_type and len(data) == row_type.itemsize and _has_card(header, b"NAXIS2", 1):
            return dict(zip(row_type.names or (), np.frombuffer(data, row_type).item(), strict=True))
        if not columns_of(self.hdu(index)):
            return {}
        row = self.hdu(index).read(rows=[0], lower=True)
        row_type = np.dtype([(name, kind.replace("U", "S"), *shape) for name, kind, *shape in row.dtype.descr])
        if _has_card(header, b"NAXIS1", row_type.itemsize):
            _row_types[layout] = row_type
        return dict(zip(row_type.names or (), row.astype(row_type).item(), strict=True))

    def row_reader(self, hdu: Any) -> Callable[[slice], np.ndarray]:
        """Runs of rows of a 2-D image. CFITSIO reads through a small buffer, at a third of the speed of one `pread`."""
        kind, start = self._stored_kind(hdu), hdu.get_offsets()["data_start"]
        if not kind:
            return lambda rows: hdu[rows, :]
        width = int(hdu.get_dims()[1])

        def read(rows: slice) -> np.ndarray:
            words = np.empty((rows.stop - rows.start, width), np.uint32)
            if os.preadv(self._stream.fileno(), [words.data], start + rows.start * width * 4) < words.nbytes:
                raise UnreadableFile("it is truncated")
            _from_big_endian(words.ravel())
            return words.view(kind)

        return read

    def sample_reader(self, hdu: Any, plane: int, pixels: slice) -> Callable[[slice], np.ndarray]:
        """A few pixels of one plane, for runs of rows of a 3-D image."""
        kind, start = self._stored_kind(hdu), hdu.get_offsets()["data_start"]
        if not kind:
            return lambda rows: hdu[rows, plane : plane + 1, pixels][:, 0]
        _, planes, width = map(int, hdu.get_dims())
        offsets, descriptor = start + 4 * (plane * width + np.arange(width)[pixels]), self._stream.fileno()

        def read(rows: slice) -> np.ndarray:
            places = offsets + 4 * planes * width * np.arange(rows.start, rows.stop)[:, None]
            words = b"".join([os.pread(descriptor, 4, place) for place in places.ravel().tolist()])
            return np.frombuffer(words, f">{kind}").reshape(places.shape)

        return read

    def _stored_kind(self, hdu: Any) -> str | None:
        """The numpy kind of an image whose values lie in the file as they are."""
        if not self._is_plain() or hdu.is_compressed():
            return None
        header = self._header_bytes(hdu.get_offsets()["header_start"])
        return None if b"BZERO" in header or b"BSCALE" in header else _FOUR_BYTE_KINDS.get(hdu.get_info()["img_type"])

    def _is_plain(self) -> bool:
        return os.pread(self._stream.fileno(), 6, 0) == b"SIMPLE"

    def _header_bytes(self, start: int) -> bytes:
        blocks: list[bytes] = []
        while block := os.pread(self._stream.fileno(), BLOCK_BYTES, start + len(blocks) * BLOCK_BYTES):
            blocks.append(block)
            if block.find(b"END" + b" " * 77) % 80 == 0:
                break
        return b"".join(blocks)


@compiled
def _from_big_endian(words: np.ndarray) -> None:
    """In place; numpy's `byteswap` is not vectorised."""
    for index in range(words.size):
        word = words[index]
        words[index] = (word << 24) | ((word & 0xFF00) << 8) | ((word >> 8) & 0xFF00) | (word >> 24)


def _has_card(header: bytes, keyword: bytes, value: int) -> bool:
    return re.search(rb"%s *= +%d\b" % (keyword, value), header) is not None


def is_fits(path: Path) -> bool:
    """Whether the file begins as FITS, or is gzipped and named so."""
    with path.open("rb") as stream:
        start = stream.read(6)
    return start == b"SIMPLE" or (start[:2] == b"\x1f\x8b" and ".fit" in path.name.lower())


@contextmanager
def open_fits(path: Path) -> Iterator[FitsFile]:
    # By descriptor, because CFITSIO reads brackets, plus signs and prefixes in a name as instructions.
    with path.open("rb") as stream, fitsio.FITS(f"/dev/fd/{stream.fileno()}") as fits:
        yield FitsFile(path, stream, fits._FITS)


def columns_of(hdu: Any) -> set[str]:
    """Column names in lower case; none for an image or a missing HDU."""
    return {name.lower() for name in hdu.get_colnames()} if isinstance(hdu, TableHDU) else set()


def read_columns(hdu: Any, *wanted: str) -> dict[str, np.ndarray]:
    """Those of the `wanted` columns that the table has, in native byte order, with text stripped."""
    present = [name for name in wanted if name in columns_of(hdu)]
    rows = hdu.read(columns=present, lower=True) if present else {}
    return {
        name: np.char.strip(rows[name])
        if rows[name].dtype.kind == "U"
        else rows[name].astype(rows[name].dtype.newbyteorder("="))
        for name in present
    }
