from pathlib import Path
from typing import Any

import click

from qsoscan.cli import options
from qsoscan.networks.registry import NETWORKS

READING = ("redshifts", "z", "resolution", "columns", "normalised", "air")


@click.command()
@click.argument("network", type=click.Choice(NETWORKS), required=False)
@options.model_directory
@click.option(
    "--like", "inputs", multiple=True, metavar="INPUT",
    help="Adapt the shipped networks to the instrument of these spectra, read as `run` reads them. May be repeated.",
)  # fmt: skip
@options.redshifts
@options.reading
@options.architecture
@click.option(
    "--minutes", type=options.POSITIVE, default=60.0, help="Length of the run, shared if it trains several networks."
)
@options.seed
@click.option(
    "--patience",
    type=click.IntRange(1),
    help="Stop after this many checks (of 20) with no gain.  [default: 8; with --like, 20]",
)
@click.option("--start-from", type=options.EXISTING_DIRECTORY, help="Begin with this directory's weights.")
@click.option("--learning-rate", type=options.POSITIVE, help="Its peak, in place of the network's own.")
@click.option("--mocks", type=options.EXISTING_DIRECTORY, help="Train `forest` on these files from `mock`.")
@click.option(
    "--set", "hyperparameters", type=(str, click.IntRange(1)), multiple=True, metavar="NAME SIZE",
    help="A size for a new network in place of its default, such as `--set filters 48`.",
)  # fmt: skip
@click.option("--overwrite", is_flag=True, help="Replace a finished network of the same name.")
def train(directory: Path, inputs: tuple[str, ...], **settings: Any) -> None:
    """Train NETWORK on mocks made on the fly.

    With --like, the mocks imitate your own spectra, which need no labels. NETWORK, or with none every network in turn,
    starts from the shipped weights, and is kept only if it then beats them on other such mocks.

    Run the same command again to resume an interrupted run.
    """
    reading = {name: settings.pop(name) for name in READING}
    if inputs:
        if settings.pop("architecture") != "lean" or settings.pop("mocks") or settings.pop("hyperparameters"):
            raise click.UsageError(
                "--like adapts trained networks, so it cannot go with --architecture, --mocks or --set"
            )
    elif not settings["network"]:
        raise click.UsageError(f"give a NETWORK ({', '.join(NETWORKS)}), or --like INPUT to adapt them all")
    elif any(reading.values()) or reading["air"] is not None:
        raise click.UsageError("--redshifts, --z and the other options for reading spectra need --like INPUT")

    from qsoscan.networks.backend import import_keras_quietly

    import_keras_quietly()
    if inputs:
        from qsoscan.cli.text_tables import render
        from qsoscan.training.like.session import Settings, adapt

        figures, verdict = adapt(Settings(inputs=inputs, directory=directory, **reading, **settings))
        click.echo(f"{render(figures)}\n\n{verdict}")
    else:
        from qsoscan.training.session import train_network

        loss = train_network(directory=directory, **settings)
        click.echo(f"Best validation loss {loss:.5g}; weights and card are in {directory}")
