from typing import Any

import click

from qsoscan.cli import options


@click.command()
@options.optional_inputs
@options.redshifts
@options.reading
@click.option(
    "--published", type=options.EXISTING_FILE,
    help="Table of known absorbers in INPUT: file or quasar, ion, z, ew_rest, log_n; for a forest: ion, z, log_n, b.",
)  # fmt: skip
@click.option(
    "--degrade", type=options.NumberRange(0, 1000, min_open=True), metavar="SNR",
    help="Add noise to the best spectra in INPUT, down to this S/N per pixel, and see what is found. 3.5 is standard.",
)  # fmt: skip
@click.option(
    "--z-range", type=(click.FloatRange(0.4, 7.5),) * 2, metavar="MIN MAX",
    help="Redshift range of the mock quasars, or of the part of a real forest to score.",
)  # fmt: skip
@click.option(
    "--survey",
    type=click.Choice(["weave", "desi", "sdss", "echelle"]),
    default="weave",
    help="Survey that the mocks imitate; `echelle` scores the forest search, on mocks or on INPUT.",
)
@click.option("--snr", type=options.POSITIVE, help="Give every mock this S/N per pixel.  [default: a wide range]")
@options.skewers
@click.option("-n", "--count", type=click.IntRange(1), help="Number of test mocks.  [default: 1000; echelle: 40]")
@options.seed
@click.option(
    "--pcas", type=options.EXISTING_DIRECTORY,
    help="Also fit continua drawn from qso_pca_1200_3100.fits and suzuki2005_tab3.txt in this directory.",
)  # fmt: skip
@click.option("--limit", is_flag=True, help="Also give the least continuum error that noise allows a linear fit.")
@click.option("--figure", type=options.NEW_FILE, help="Also draw the U-Net paper's main figures in this .png or .pdf.")
@options.overwrite
@options.precision
@options.models
@options.as_json
def evaluate(as_json: bool, **settings: Any) -> None:
    """Score the networks on test mocks or, given INPUT, on real spectra.

    Mocks give completeness, purity, F1, centre errors and the continuum's absolute fractional flux error (AFFE),
    beside those of the published U-Net.

    Real spectra are scored against --published, or against noisier copies of themselves with --degrade.
    With neither, they get injected doublets and two null tests: a mirrored flux, and doublets of wrong separations.

    With `--survey echelle` the forest search is scored: on mocks, on one INPUT against --published,
    or on two observations of one quasar against each other.
    """
    from qsoscan.cli.text_tables import render
    from qsoscan.evaluation.command import Settings, evaluate

    click.echo(render(evaluate(Settings(**settings)), as_json))
