"""From files to chunks of quasars. A file that fails costs only itself."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from qsoscan.catalog.schema import TABLES, Tables, empty_tables, join_tables
from qsoscan.errors import UnreadableFile
from qsoscan.networks.layout import Z_QSO_RANGE
from qsoscan.pipeline.scan import Stopwatch
from qsoscan.readers.formats import open_source
from qsoscan.readers.inputs import InputFile
from qsoscan.readers.redshifts import RedshiftTable
from qsoscan.readers.source import Hints, NoRedshifts, NotSpectra, Source
from qsoscan.spectra import Spectra

CHUNK_SPECTRA, CHUNK_PIXELS = 128, 2_000_000
SCANNED_COLUMNS = ["snr", "status", "flags", "ai", "bi", "latent_distance"]


@dataclass(frozen=True)
class ReadOptions:
    redshifts: RedshiftTable | None = None
    z: float | None = None
    hints: Hints = field(default_factory=Hints)


@dataclass
class FileRecord:
    path: bytes
    status: bytes = b"ok"
    message: str = ""
    spectra: np.ndarray = field(default_factory=lambda: TABLES["spectra"].rows(0))
    searched_rows: list[int] = field(default_factory=list)  # those handed on, even if the file then failed


class Feed:
    """Iterates over the chunks of some files, then makes one set of tables from the chunks' results."""

    def __init__(self, files: Sequence[InputFile], options: ReadOptions, timed: Stopwatch) -> None:
        self.files, self.options, self.timed = files, options, timed
        self.records: list[FileRecord] = []

    def __iter__(self) -> Iterator[list[Spectra]]:
        batches: list[Spectra] = []
        spectra = pixels = 0
        for file in self.files:
            reader = self._read_file(file)
            while True:
                with self.timed("read"):
                    batch = next(reader, None)
                if batch is None:
                    break
                if batches and (spectra + len(batch) > CHUNK_SPECTRA or pixels + batch.flux.size > CHUNK_PIXELS):
                    yield batches
                    batches, spectra, pixels = [], 0, 0
                batches.append(batch)
                spectra, pixels = spectra + len(batch), pixels + batch.flux.size
        if batches:
            yield batches

    def _read_file(self, file: InputFile) -> Iterator[Spectra]:
        # The catalog promises UTF-8, which a file's name need not be.
        record = FileRecord(os.fsencode(file.path).decode(errors="backslashreplace").encode())
        self.records.append(record)
        try:
            with open_source(Path(file.path), file.named_by_user, self.options.hints) as source:
                record.message = source.note
                record.spectra = self._describe(file, source, record)
                quasars = np.flatnonzero(record.spectra["status"] == b"ok")
                for first in range(0, quasars.size, CHUNK_SPECTRA):
                    rows = quasars[first : first + CHUNK_SPECTRA]
                    batch = source.read(rows, record.spectra["z_qso"][rows])
                    record.searched_rows += rows.tolist()
                    yield batch
        except NotSpectra as reason:
            record.status, record.message = b"skipped", str(reason)
        except Exception as cause:  # a damaged file can make a library raise anything
            record.status, record.message = b"unreadable", _explain(cause)
            record.spectra = record.spectra[:0]

    def _describe(self, file: InputFile, source: Source, record: FileRecord) -> np.ndarray:
        count, options = source.targetid.size, self.options
        try:
            z, status = options.redshifts.classify(Path(file.path), source) if options.redshifts else source.classify()
        except NoRedshifts as reason:
            z, status = (np.full(count, np.nan if options.z is None else options.z), np.full(count, b"ok", object))
            if options.z is None:
                record.status, record.message = b"no_redshifts", str(reason)
        status[(status == b"ok") & ~np.isfinite(z)] = b"no_redshift"
        status[(status == b"ok") & source.bad_fiber] = b"bad_fiber"
        status[(status == b"ok") & ((z < Z_QSO_RANGE[0]) | (z > Z_QSO_RANGE[1]))] = b"z_out_of_range"
        return TABLES["spectra"].rows(
            count, id=source.ids, targetid=source.targetid, file=record.path, row=np.arange(count),
            survey=source.survey.encode(), ra=source.ra, dec=source.dec, z_qso=z, status=status,
        )  # fmt: skip

    def assemble(self, scanned: list[Tables]) -> Tables:
        """The tables of all the files, given the result of scanning each chunk."""
        found, records = join_tables(scanned), self.records
        spectra = np.concatenate([record.spectra for record in records])
        spectra["spectrum"] = np.arange(spectra.size)
        counts = [record.spectra.size for record in records]
        # Where each scanned spectrum belongs in `spectra`, or -1 if its file failed further on.
        key = np.concatenate(
            [
                np.array(record.searched_rows, np.int64) + first if count else np.full(len(record.searched_rows), -1)
                for record, first, count in zip(records, np.cumsum(counts) - counts, counts, strict=True)
            ]
        )
        for name in SCANNED_COLUMNS:
            spectra[name][key[key >= 0]] = found["spectra"][name][key >= 0]
        tables = empty_tables()
        for name in TABLES.keys() - {"files", "spectra"}:
            found[name]["spectrum"] = key[found[name]["spectrum"]]
            tables[name] = found[name].compress(found[name]["spectrum"] >= 0)
        # Dropped rows leave gaps among the system keys, and those would make keys depend on the units.
        systems = np.unique(tables["absorbers"]["system"])
        for rows in (tables["absorbers"], tables["lines"], tables["dlas"]):
            rows["system"] = np.where(rows["system"] >= 0, np.searchsorted(systems, rows["system"]), -1)
        files = TABLES["files"].rows(
            len(records), file=[record.path for record in records], status=[record.status for record in records],
            message=[record.message.encode(errors="backslashreplace") for record in records], n_spectra=counts,
        )  # fmt: skip
        return tables | {"files": files, "spectra": spectra}


def _explain(cause: Exception) -> str:
    if isinstance(cause, UnreadableFile):
        return str(cause)
    if isinstance(cause, OSError):
        return cause.strerror or f"it is damaged or truncated ({str(cause).strip().splitlines()[0]})"
    return f"it is malformed ({type(cause).__name__}: {cause})"
