import time
from pathlib import Path
from typing import Any

import click

from qsoscan.cli import options
from qsoscan.parallel.signals import catch_stop_signals

SOME_FILES_FAILED = 3


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("-o", "--output", type=options.NEW_FILE, required=True, help="Catalog to write.")
@options.redshifts
@options.reading
@click.option(
    "--min-probability", type=options.NumberRange(0, 1, min_open=True, max_open=True), metavar="P",
    help="List metal systems down to this probability.  [default: 0.5]",
)  # fmt: skip
@click.option("--refine/--no-refine", default=True, help="Refine the forest network's components by a Voigt fit.")
@options.jobs
@options.device
@options.precision
@options.models
@click.option(
    "--overwrite", is_flag=True, help="Replace an existing catalog, or unfinished work that had other settings."
)
def run(**settings: Any) -> None:
    """Search spectra for absorbers, and write one HDF5 catalog.

    Each INPUT is a file, a directory tree, or @list.txt with one path a line.
    The same command runs alone, under mpiexec and under srun.
    Run it again to resume after any interruption, or to retry files that failed.
    """
    run_and_summarise(**settings)


def run_and_summarise(**settings: Any) -> None:
    started = time.monotonic()
    catch_stop_signals()
    from qsoscan.run.driver import search
    from qsoscan.run.settings import Settings

    announce(search(Settings(**settings)), settings["output"], started)


def announce(outcome: Any, output: Path, started: float) -> None:
    from qsoscan.catalog.summary import describe, failed_files

    if outcome is not None:
        name, seconds = click.format_filename(output), time.monotonic() - started
        click.echo(f"Wrote {name} in {seconds:.1f} s" if outcome.written else f"{name} is finished, and unchanged")
        click.echo(describe(outcome.summary))
        if failed_files(outcome.summary):
            raise SystemExit(SOME_FILES_FAILED)
