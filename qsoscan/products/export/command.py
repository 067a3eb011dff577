"""What `qsoscan export` writes."""

from pathlib import Path
from typing import Any

from qsoscan.catalog.schema import TABLES
from qsoscan.catalog.stored import StoredCatalog
from qsoscan.errors import SetupError
from qsoscan.outputs import new_file
from qsoscan.physics.species import METALS
from qsoscan.products.export.selection import Selection
from qsoscan.products.export.tables import write_csv, write_fits


def export(
    catalog: Path,
    kind: str | None,
    output: Path,
    tables: tuple[str, ...],
    quasars: Path | None,
    overwrite: bool,
    **cuts: Any,
) -> None:
    kind = kind or {".fits": "fits", ".fit": "fits", ".csv": "csv"}.get(output.suffix.lower())
    if kind is None:
        raise SetupError(f"the name {output} does not say which format to write; give --format")
    if unknown := set(cuts["ions"]) - set(METALS):
        raise SetupError(f"--ion {min(unknown)} is not one of {', '.join(METALS)}")
    if len(tables) > {"fits": len(TABLES), "csv": 1}.get(kind, 0) or (quasars and kind in ("fits", "csv")):
        raise SetupError("--table is for fits, or once for csv; --quasars is for dlacat and balcat")
    with StoredCatalog(catalog) as stored, new_file(output, overwrite) as path:
        stored.check_is_from_run()
        selection = Selection(stored, **cuts)
        if kind == "csv":
            write_csv(selection, tables[0] if tables else "absorbers", path)
        elif kind == "fits":
            # Absorbers first, as most programs open the first table.
            write_fits(selection, dict.fromkeys(tables or ("absorbers", *stored.table_names())), path)
        else:
            from qsoscan.products.export.masks import write_balcat, write_dlacat

            (write_dlacat if kind == "dlacat" else write_balcat)(selection, quasars, path)
