from pathlib import Path

import click


@click.command()
@click.argument("catalog", type=click.Path(dir_okay=False, path_type=Path))
def info(catalog: Path) -> None:
    """Summarise CATALOG, or the progress of the unfinished run that will write it."""
    from qsoscan.cluster.status import describe_run

    click.echo(describe_run(catalog))
