"""Options that several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from qsoscan.networks.registry import ARCHITECTURES, NETWORKS


class NumberRange(click.FloatRange):
    """A range that refuses NaN too, which no comparison does."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_DIRECTORY = click.Path(file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
ABSORBER_NAMES = ("CIV", "MgII", "SiIV", "NV", "AlIII", "FeII", "DLA", "forest")
POSITIVE = click.FloatRange(0, min_open=True)

network = click.argument("network", type=click.Choice(NETWORKS))
architecture = click.option(
    "--architecture", type=click.Choice(ARCHITECTURES), default="lean",
    help="`lean` is the design that `run` uses; `paper` is the published one, for the continuum and lines only.",
)  # fmt: skip
seed = click.option(
    "--seed", type=click.IntRange(0), default=0, help="Random seed of the mock spectra, or of added noise."
)
models = click.option(
    "--models", type=EXISTING_DIRECTORY, help="Directory of networks from `train`, to use in place of the shipped ones."
)
device = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "gpu"]),
    default="auto",
    help="Where the networks run; `auto` takes a GPU if there is one.",
)
precision = click.option(
    "--precision", type=click.Choice(["auto", "float32", "mixed"]), default="auto",
    help="The networks' arithmetic; `auto` is mixed on a GPU and float32 on a CPU.",
)  # fmt: skip
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
optional_inputs = click.argument("inputs", nargs=-1, metavar="[INPUT]...")
redshifts = click.option(
    "--redshifts", type=EXISTING_FILE,
    help="FITS or CSV table that says which spectra are quasars, and at what redshift.",
)  # fmt: skip
skewers = click.option(
    "--skewers", type=EXISTING_FILE, help="Make echelle forests from this IllustrisTNG, fake_spectra or Cholla file."
)
model_directory = click.option(
    "-o", "--output", "directory", type=NEW_DIRECTORY, required=True, help="Directory in which to write the networks."
)
catalog = click.argument("catalog", type=EXISTING_FILE)
jobs = click.option(
    "--jobs", type=click.IntRange(1), help="Number of local processes.  [default: one per available core]"
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it already exists.")
archive = click.option(
    "--archive", type=EXISTING_DIRECTORY, help="Directory that holds the catalog's spectra, if they have moved."
)
absorbers = click.option(
    "--absorber", "absorbers", type=click.Choice(ABSORBER_NAMES), multiple=True,
    help="A kind of absorber to include. May be repeated.  [default: CIV, MgII, DLA and forest]",
)  # fmt: skip


def injections_of(catalog: Path) -> Path:
    return catalog.with_suffix(".inject.h5")


def _parse_columns(context: click.Context, option: click.Parameter, value: str | None) -> tuple[str, ...]:
    from qsoscan.readers.general.columns import parse_columns

    try:
        return parse_columns(value) if value else ()
    except ValueError as cause:
        raise click.BadParameter(str(cause)) from None


def reading(command: Callable[..., None]) -> Callable[..., None]:
    """What users may have to say about their files."""
    for option in (
        click.option(
            "--air/--vacuum", default=None,
            help="Whether wavelengths are in air or vacuum, for files that do not say.  [default: vacuum]",
        ),
        click.option("--normalised", is_flag=True, help="Take spectra with no continuum column as already normalised."),
        click.option(
            "--columns", callback=_parse_columns, metavar="NAME,...",
            help="The columns of text tables, such as wave,flux,error,continuum; - skips one.",
        ),
        click.option(
            "--resolution", type=click.FloatRange(500, 200_000), help="Resolving power for files that carry none."
        ),
        click.option("--z", type=click.FloatRange(0.4, 7.5), help="Redshift for files that carry none."),
    ):  # fmt: skip
        command = option(command)
    return command
