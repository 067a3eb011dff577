"""The DLA and BAL catalogs with which picca and qsonic mask the forest."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import fitsio
import numpy as np

from qsoscan.errors import SetupError
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.troughs import BI_MIN_WIDTH_KMS, CIV_CENTRE, MAX_INDEX_KMS
from qsoscan.products.export.selection import Columns, Selection
from qsoscan.products.export.tables import append_table, primary_header
from qsoscan.readers.lists.keys import KEY_COLUMNS, read_keys, read_positions
from qsoscan.readers.lists.listed_spectra import ListedSpectra
from qsoscan.readers.lists.named_columns import POSITION_COLUMNS, NamedColumns, explaining
from qsoscan.readers.lists.redshifts import Z_COLUMNS
from qsoscan.statistics.quasars import SAME_PLACE_ARCSEC, Quasars

SLOTS = {"450": 17, "2000": 5}
THEIR_CIV = 1549.0
ROWS_AT_A_TIME = 50_000


@dataclass(frozen=True)
class Listed:
    """The quasars of the export. Each stands on one spectrum, or both tools would mask its absorbers twice."""

    spectrum: np.ndarray  # -1 for one that was not searched
    columns: Columns  # ids, position and redshift
    path: Path | None

    @classmethod
    def of(cls, selection: Selection, path: Path | None) -> "Listed":
        """The rows of the user's quasar catalog or, with none, the searched quasars."""
        quasars = Quasars(selection.catalog)
        spectra, best = quasars.spectra, quasars.best(quasars.spectra["snr"])
        if path is None:
            _, rows = np.unique(spectra["targetid"], return_index=True)
            if not (rows := np.sort(rows[spectra["targetid"][rows] != -1])).size:
                raise SetupError(
                    "no spectrum has a TARGETID; give --quasars, a table that has one and their positions or files"
                )
            own, label = spectra[rows], quasars.label[rows]
            columns = {"targetid": own["targetid"], "ra": own["ra"], "dec": own["dec"], "z": own["z_qso"]}
        else:
            with explaining(f"the quasar catalog {path}"):
                ids, needs = {"targetid", "thing_id"}, "a redshift, and TARGETID or THING_ID"
                wanted = (*KEY_COLUMNS, *POSITION_COLUMNS, *Z_COLUMNS, "thing_id", "row")
                table = NamedColumns(
                    path, wanted, lambda names: bool(ids & {*names} and {*Z_COLUMNS} & {*names}), needs
                )
                keys, (ra, dec) = read_keys(table), read_positions(table)
                by_file = ListedSpectra(table, path) if "file" in table else None
                columns = {name: table.whole_numbers(name) for name in sorted(ids) if name in table}
                columns |= {"ra": ra, "dec": dec, "z": table.numbers(table.first_of(Z_COLUMNS) or "")}
            if (label := quasars.find(keys, by_file, ra, dec, SAME_PLACE_ARCSEC)).max() < 0:
                raise SetupError(f"{path} lists none of the searched spectra")
        return cls(np.where(label >= 0, spectra["spectrum"][best[label]], -1), columns, path)

    def rows_for(self, detections: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a listed quasar and one of its `detections`, as two indices."""
        first, stop = (np.searchsorted(detections["spectrum"], self.spectrum, side) for side in ("left", "right"))
        quasar = np.repeat(np.arange(first.size), stop - first)
        return quasar, first[quasar] + np.arange(quasar.size) - np.searchsorted(quasar, quasar)


def _selected(selection: Selection, table: str) -> np.ndarray:
    return np.concatenate([rows.compress(selection.keeps(rows)) for rows in selection.catalog.chunks(table)])


def write_dlacat(selection: Selection, quasars: Path | None, path: Path) -> None:
    listed, dlas = Listed.of(selection, quasars), _selected(selection, "dlas")
    quasar, row = listed.rows_for(dlas)
    is_first = np.zeros(listed.spectrum.size, bool)  # a catalog may list one id on several rows
    is_first[np.unique(next(iter(listed.columns.values())), return_index=True)[1]] = True
    quasar, dlas = quasar[is_first[quasar]], dlas[row[is_first[quasar]]]
    columns = {"z_qso" if name == "z" else name: values[quasar] for name, values in listed.columns.items()}
    names = {
        "z_dla": "z",
        "z_dla_err": "z_err",
        "nhi": "log_nhi",
        "nhi_err": "log_nhi_err",
        "probability": "probability",
    }
    with path.open("wb") as stream:
        stream.write(primary_header(selection).tostring().encode())
        append_table(stream, "DLACAT", iter([columns | {name: dlas[own] for name, own in names.items()}]), {})


def write_balcat(selection: Selection, quasars: Path | None, path: Path) -> None:
    listed, bals = Listed.of(selection, quasars), _selected(selection, "bals")
    quasar, row = listed.rows_for(bals)
    bals, z_searched = bals[row], selection.spectra["z_qso"][listed.spectrum[quasar]]
    # Ours are logarithmic. Both tools take wavelengths as 1549 (1 + z) (1 - v / c), and a velocity of 0 as unused.
    stretch = CIV_CENTRE * (1 + z_searched) / (THEIR_CIV * (1 + listed.columns["z"][quasar]))
    velocities = {end: np.fmax(C_KMS * (1 - stretch * np.exp(-bals[f"v_{end}"] / C_KMS)), 1) for end in ("min", "max")}
    # A trough that is too fast for an index still absorbs in the forest, so it is masked if it is as wide as that asks.
    fast_and_wide = (bals["v_max"] > MAX_INDEX_KMS) & (bals["v_max"] - bals["v_min"] >= BI_MIN_WIDTH_KMS)
    masked = {"ai": np.ones(bals.size, bool), "bi": (bals["bi"] > 0) | fast_and_wide}

    def chunks() -> Iterator[Columns]:
        for first, columns in _quasar_columns(listed):
            count, own = len(columns["z"]), slice(*np.searchsorted(quasar, [first, first + ROWS_AT_A_TIME]))
            for index, width in (("ai", "450"), ("bi", "2000")):
                counts = masked[index][own]
                owner = quasar[own][counts] - first
                slot = np.minimum(np.arange(owner.size) - np.searchsorted(owner, owner), SLOTS[width] - 1)
                columns[f"{index}_civ"] = np.bincount(owner, bals[index][own][counts], count).astype(np.float32)
                columns[f"nciv_{width}"] = np.bincount(owner, minlength=count).clip(max=SLOTS[width]).astype(np.int32)
                for end, widest in (("min", np.fmin), ("max", np.fmax)):  # the last slot spans all that are left
                    slots = np.full((count, SLOTS[width]), np.nan, np.float32)
                    widest.at(slots, (owner, slot), velocities[end][own][counts])
                    columns[f"v{end}_civ_{width}"] = np.nan_to_num(slots, nan=-1)
            yield columns

    with path.open("wb") as stream:
        stream.write(primary_header(selection).tostring().encode())
        append_table(stream, "QSO_CAT" if "targetid" in listed.columns else "BALCAT", chunks(), {})


def _quasar_columns(listed: Listed) -> Iterator[tuple[int, Columns]]:
    """A FITS catalog keeps its other columns, as qsonic needs some of them."""
    with open(listed.path or "/dev/null", "rb") as stream:
        is_fits = listed.path and ".fit" in listed.path.name.lower()
        hdus = fitsio.FITS(f"/dev/fd/{stream.fileno()}") if is_fits else ()
        table = next(
            (hdu for hdu in hdus if hdu.get_exttype() == "BINARY_TBL" and hdu.get_nrows() == listed.spectrum.size), None
        )
        for first in range(0, listed.spectrum.size, ROWS_AT_A_TIME):
            rows, columns = slice(first, min(first + ROWS_AT_A_TIME, listed.spectrum.size)), {}
            if table is not None:
                stored = table.read(rows=np.arange(rows.start, rows.stop), lower=True)
                columns = {name: _storable(stored[name]) for name in stored.dtype.names}
            own = {name: values[rows] for name, values in listed.columns.items() if f"target_{name}" not in columns}
            yield first, columns | own


def _storable(values: np.ndarray) -> np.ndarray:
    kind = values.dtype.kind
    return values.astype(
        f"S{values.itemsize // 4}" if kind == "U" else "i8" if kind in "ub" or values.itemsize == 1 else values.dtype
    )
