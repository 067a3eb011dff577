from pathlib import Path

import click

from qsoscan.cli import options


@click.command()
@click.option("-o", "--output", "directory", type=options.NEW_DIRECTORY, required=True, help="Empty directory to fill.")
@click.option("--survey", type=click.Choice(["desi", "sdss", "weave"]), default="desi")
@click.option("-n", "--count", type=click.IntRange(1), default=500, help="Number of quasars.")
@options.seed
@click.option(
    "--z-range", type=(click.FloatRange(0.4, 6),) * 2, default=(2.1, 4.8), metavar="MIN MAX", help="Quasar redshifts."
)
@click.option("--snr", type=options.POSITIVE, default=4.0, help="Median S/N per native pixel.")
def mock(directory: Path, survey: str, count: int, seed: int, z_range: tuple[float, float], snr: float) -> None:
    """Write simulated spectra, with their truth in truth.fits."""
    from qsoscan.mocks.sightlines import Population
    from qsoscan.mocks.writers import write_archive

    write_archive(directory, Population(survey, (min(z_range), max(z_range)), snr), count, seed)
    click.echo(f"Wrote {count:,} {survey.upper()} mocks to {directory}")
