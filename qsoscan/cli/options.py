"""Options that several commands share."""

from pathlib import Path

import click

EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_DIRECTORY = click.Path(file_okay=False, path_type=Path)
POSITIVE = click.FloatRange(0, min_open=True)

network = click.argument("network", type=click.Choice(["continuum", "lines", "screen", "judge"]))
architecture = click.option(
    "--architecture", type=click.Choice(["lean", "paper"]), default="lean",
    help="`lean` is what `run` uses; `paper` is the reference for the continuum and lines.",
)  # fmt: skip
seed = click.option("--seed", type=click.IntRange(0), default=0, help="Seed of the mocks.")
models = click.option("--models", type=EXISTING_DIRECTORY, help="Networks from `train`, in place of the shipped ones.")
device = click.option(
    "--device", type=click.Choice(["auto", "cpu", "gpu"]), default="auto", help="`auto` takes a GPU if there is one."
)
precision = click.option(
    "--precision", type=click.Choice(["auto", "float32", "mixed"]), default="auto",
    help="`auto` is mixed on a GPU and float32 on a CPU.",
)  # fmt: skip
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
optional_inputs = click.argument("inputs", nargs=-1, metavar="[INPUT]...")
redshifts = click.option(
    "--redshifts", type=EXISTING_FILE,
    help="FITS or CSV table that says which spectra are quasars, and at what redshift.",
)  # fmt: skip
model_directory = click.option(
    "-o", "--output", "directory", type=NEW_DIRECTORY, required=True, help="Model directory."
)
