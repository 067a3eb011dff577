"""The `qsoscan` command. Each subcommand imports its library on use, so that `--help` is quick."""

import logging
from typing import Any

import click

from qsoscan import __version__
from qsoscan.cli import bench, demo, evaluate, info, mock, run, train, tune
from qsoscan.errors import SetupError, WorkerFailure

COMMANDS = [run.run, demo.demo, info.info, mock.mock, train.train, tune.tune, evaluate.evaluate, bench.bench]


class BadSetup(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise BadSetup(str(error)) from error
        except WorkerFailure as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, commands=COMMANDS, context_settings={"show_default": True})
@click.version_option(__version__)
def main() -> None:
    """Make absorber catalogs from quasar survey archives."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("qsoscan")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
