from pathlib import Path

import click

from qsoscan.cli import options


@click.command()
@click.argument("catalog", type=options.EXISTING_FILE)
def info(catalog: Path) -> None:
    """Summarise CATALOG."""
    from qsoscan.catalog.summary import describe, read_summary

    click.echo(describe(read_summary(catalog)))
