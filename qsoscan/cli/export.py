from typing import Any

import click

from qsoscan.cli import options

TABLES = ("absorbers", "components", "lines", "dlas", "forest", "bals", "coverage", "spectra", "files")
FLAGS = (
    "ASSOCIATED", "SKY_LINE", "TELLURIC", "GALACTIC", "ARM_JOIN", "TROUGH", "BLEND", "POOR_CONTINUUM", "SATURATED",
    "MASKED_PIXELS", "UNFAMILIAR", "UPPER_LIMIT",
)  # fmt: skip


@click.command()
@options.catalog
@click.option("-o", "--output", type=options.NEW_FILE, required=True, help="File to write.")
@click.option(
    "--format", "kind", type=click.Choice(["fits", "csv", "dlacat", "balcat", "vpfit"]),
    help="Format to write; `dlacat` and `balcat` are masks for picca and qsonic, and `vpfit` is one system's "
    "starting guesses.  [default: by the file's name]",
)  # fmt: skip
@click.option(
    "--table",
    "tables",
    type=click.Choice(TABLES),
    multiple=True,
    help="A table to write. May be repeated.  [default: all for fits; absorbers for csv]",
)
@click.option("--quasars", type=options.EXISTING_FILE, help="The quasar catalog that picca or qsonic will be given.")
@click.option("--system", type=int, help="The system to write for VPFIT, by its key in `absorbers`.")
@click.option("--min-probability", type=click.FloatRange(0, 1), help="Keep detections of at least this probability.")
@click.option("--min-snr", type=float, help="Keep rows from spectra of at least this S/N per pixel.")
@click.option("--min-ew", type=float, help="Keep absorbers of at least this rest equivalent width, in Angstrom.")
@click.option("--min-log-nhi", type=float, help="Keep DLAs and forest lines of at least this log10 N(H I).")
@click.option("--ion", "ions", multiple=True, help="Keep only this ion, such as CIV. May be repeated.")
@click.option(
    "--without", "without_flags", type=click.Choice(FLAGS, case_sensitive=False), multiple=True, metavar="FLAG",
    help="Leave out rows with this flag, such as ASSOCIATED. May be repeated.",
)  # fmt: skip
@options.archive
@options.overwrite
def export(**settings: Any) -> None:
    """Write CATALOG in another format. Nothing is cut unless an option says so."""
    from qsoscan.products.export.command import export

    export(**settings)
