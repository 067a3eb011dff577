from typing import Any

import click

from qsoscan.cli import options


@click.command()
@options.catalog
@click.argument("name", metavar="[ID]", required=False)
@click.option("-o", "--output", type=options.NEW_FILE, required=True, help="Figure to write: .png, .pdf or .svg.")
@click.option(
    "--spectrum", "key", type=int, help="Draw the spectrum in this row of the `spectra` table, in place of ID."
)
@click.option("--system", type=int, help="Draw the system of this key in `absorbers`, as a velocity stack.")
@click.option("--forest", is_flag=True, help="Draw the forest with its Voigt model.")
@click.option("--dlas", is_flag=True, help="Draw the spectrum's DLAs with their damped profiles.")
@click.option(
    "--range", "span", type=(float, float), metavar="MIN MAX", help="Observed wavelengths to draw, in Angstrom."
)
@click.option(
    "--velocity", "velocities", type=(float, float), metavar="MIN MAX",
    help="Velocities to draw for --system or --dlas, in km/s.  [default: to suit the absorber and the resolution]",
)  # fmt: skip
@options.archive
@options.overwrite
def plot(**settings: Any) -> None:
    """Draw a spectrum with its continuum and lines, or the fit of a system, its DLAs or its forest.

    ID is a spectrum's id, TARGETID or file name.
    """
    from qsoscan.products.plots.command import plot

    plot(**settings)
