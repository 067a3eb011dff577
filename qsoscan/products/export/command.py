"""What `qsoscan export` writes."""

import logging
from pathlib import Path
from typing import Any

from qsoscan.catalog.schema import TABLES
from qsoscan.catalog.stored import StoredCatalog
from qsoscan.errors import SetupError
from qsoscan.outputs import new_file, refuse_existing
from qsoscan.physics.species import METALS
from qsoscan.products.export.selection import Selection
from qsoscan.products.export.tables import write_csv, write_fits

log = logging.getLogger(__name__)
FORMAT_OF_SUFFIX = {".fits": "fits", ".fit": "fits", ".csv": "csv", ".13": "vpfit", ".f13": "vpfit"}


def export(
    catalog: Path,
    kind: str | None,
    output: Path,
    tables: tuple[str, ...],
    quasars: Path | None,
    system: int | None,
    archive: Path | None,
    overwrite: bool,
    **cuts: Any,
) -> None:
    kind = kind or FORMAT_OF_SUFFIX.get(output.suffix.lower())
    if kind is None:
        raise SetupError(f"the name {output} does not say which format to write; give --format")
    if unknown := set(cuts["ions"]) - set(METALS):
        raise SetupError(f"--ion {min(unknown)} is not one of {', '.join(METALS)}")
    if len(tables) > {"fits": len(TABLES), "csv": 1}.get(kind, 0) or (quasars and kind not in ("dlacat", "balcat")):
        raise SetupError("--table is for fits, or once for csv; --quasars is for dlacat and balcat")
    if kind == "vpfit":
        return _export_system(catalog, system, archive, output, overwrite, **cuts)
    if system is not None or archive:
        raise SetupError("--system and --archive are for --format vpfit")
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


def _export_system(
    catalog: Path,
    system: int | None,
    archive: Path | None,
    output: Path,
    overwrite: bool,
    ions: tuple[str, ...],
    **cuts: Any,
) -> None:
    from qsoscan.products.export.vpfit import write_vpfit
    from qsoscan.products.observed import Observations
    from qsoscan.products.profiles import Profiles
    from qsoscan.products.system import System

    if system is None:
        raise SetupError("a file for VPFIT holds one system; give --system, its key in `absorbers`")
    if any(cut not in (None, ()) for cut in cuts.values()):
        raise SetupError("of the cuts, only --ion applies to --format vpfit")
    refuse_existing(output, overwrite)
    with StoredCatalog(catalog) as stored:
        files, key = Observations(stored, archive), stored.spectrum_of_system(system)
        profiles = Profiles(files.spectrum(key), stored.tables_of(key))
    data = write_vpfit(System(profiles, system), ions, output, overwrite)
    log.info(f"wrote {output}, and its spectrum as {data.name}; run VPFIT in their directory")
