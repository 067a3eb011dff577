"""What `qsoscan plot` draws."""

from pathlib import Path

from qsoscan.catalog.stored import StoredCatalog
from qsoscan.errors import SetupError
from qsoscan.outputs import refuse_existing
from qsoscan.plotting import save
from qsoscan.products.observed import Observations, Span
from qsoscan.products.plots.dlas import draw_dlas
from qsoscan.products.plots.forests import draw_forest
from qsoscan.products.plots.spectra import draw_spectrum
from qsoscan.products.plots.systems import draw_system
from qsoscan.products.profiles import Profiles
from qsoscan.products.system import System

MAX_KMS = 100_000.0


def plot(
    catalog: Path,
    name: str | None,
    key: int | None,
    system: int | None,
    forest: bool,
    dlas: bool,
    span: Span | None,
    velocities: Span | None,
    archive: Path | None,
    output: Path,
    overwrite: bool,
) -> None:
    if sum(choice is not None for choice in (name, key, system)) > 1 or (system is not None) + forest + dlas > 1:
        raise SetupError("give one of ID, --spectrum and --system; either --forest or --dlas may go with the first two")
    if span if system is not None or dlas else velocities:
        raise SetupError("--velocity is for --system and --dlas; --range is for a spectrum and --forest")
    if velocities and not -MAX_KMS <= velocities[0] < velocities[1] <= MAX_KMS:
        raise SetupError(f"--velocity needs a lesser and then a greater number of km/s, within {MAX_KMS:,.0f} of zero")
    refuse_existing(output, overwrite)
    with StoredCatalog(catalog) as stored:
        files = Observations(stored, archive)
        if system is not None:
            key = stored.spectrum_of_system(system)
        elif name is not None:
            key = files.find(name)
        elif key is None:
            if stored.summary["spectra"].get("ok") != 1:
                raise SetupError("say which spectrum to draw: give its ID, --spectrum or --system")
            key = int(stored.columns("spectra", "spectrum", where=lambda rows: rows["status"] == b"ok")["spectrum"][0])
        profiles = Profiles(files.spectrum(key), stored.tables_of(key))
    if system is not None:
        figure = draw_system(System(profiles, system), velocities)
    elif dlas:
        figure = draw_dlas(profiles, velocities)
    else:
        figure = (draw_forest if forest else draw_spectrum)(profiles, span)
    save(figure, output, overwrite)
