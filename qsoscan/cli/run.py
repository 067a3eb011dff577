import time
from pathlib import Path
from typing import Any

import click

from qsoscan.cli import options

SOME_FILES_FAILED = 3


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True, help="Catalog to write."
)
@options.redshifts
@options.reading
@click.option("--refine/--no-refine", default=True, help="Refine the forest network's components by a Voigt fit.")
@click.option("--jobs", type=click.IntRange(1), help="Local processes.  [default: one per available core]")
@options.device
@options.precision
@options.models
@click.option("--overwrite", is_flag=True, help="Replace an existing catalog.")
def run(**settings: Any) -> None:
    """Search spectra for absorbers, and write one HDF5 catalog.

    Each INPUT is a file, a directory tree, or @list.txt with one path a line.
    The same command runs alone, under mpiexec and under srun.
    """
    run_and_summarise(**settings)


def run_and_summarise(**settings: Any) -> None:
    started = time.monotonic()
    from qsoscan.catalog.summary import describe, failed_files
    from qsoscan.cluster import run

    summary = run.run(run.Settings(**settings))
    if summary is not None:
        click.echo(f"Wrote {click.format_filename(settings['output'])} in {time.monotonic() - started:.1f} s")
        click.echo(describe(summary))
        if failed_files(summary):
            raise SystemExit(SOME_FILES_FAILED)
