"""The `qsoscan` command. Each subcommand imports its library on use, so that `--help` is quick."""

import logging
import os
from typing import Any

import click

from qsoscan import __version__
from qsoscan.cli import bench, demo, evaluate, export, info, inject, match, mock, plot, report, run, stats, train, tune
from qsoscan.errors import CommandError, Stopped

COMMANDS = [
    run.run, demo.demo, info.info, plot.plot, report.report, export.export, match.match, inject.inject, stats.stats,
    mock.mock, train.train, tune.tune, evaluate.evaluate, bench.bench,
]  # fmt: skip


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CommandError as error:
            click.echo(error if isinstance(error, Stopped) else f"Error: {error}", err=True)
            ctx.exit(error.exit_status)


@click.group(cls=Commands, commands=COMMANDS, context_settings={"show_default": True})
@click.version_option(__version__)
def main() -> None:
    """Make absorber catalogs from quasar survey archives."""
    # Before numpy loads. Its matrices here are small, and idle BLAS threads spin on the cores of other ranks.
    for library in ("OPENBLAS", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    # On its own descriptor: standard error is silenced while TensorFlow loads, and other ranks may report meanwhile.
    handler = logging.StreamHandler(os.fdopen(os.dup(2), "w", errors="backslashreplace"))
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("qsoscan")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
