from typing import Any

import click

from qsoscan.cli import options


@click.command()
@options.optional_inputs
@options.redshifts
@click.option("--survey", type=click.Choice(["desi", "sdss"]), default="desi", help="Format of the mock workload.")
@click.option("-n", "--count", type=click.IntRange(1), default=6000, help="Quasars in it; DESI takes 0.45 MB each.")
@options.seed
@click.option("--rounds", type=click.IntRange(1), default=5, help="Timed passes; the median is reported.")
@options.device
@options.precision
@options.models
@options.as_json
def bench(as_json: bool, **settings: Any) -> None:
    """Time `run` on one core, by stage and end to end, beside the paper's networks.

    Without INPUT, the standard workload is written to a temporary directory.
    """
    from qsoscan.analysis.bench import bench
    from qsoscan.analysis.tables import render

    click.echo(render(bench(**settings), as_json))
