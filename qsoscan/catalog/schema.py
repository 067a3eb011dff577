"""The catalog's tables, flags and statuses. docs/catalog.md is generated from here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntFlag
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from qsoscan.physics.rest_grid import SEARCH_GRID

FORMAT_VERSION = 4


class Flag(IntFlag):
    ASSOCIATED = 1
    SKY_LINE = 2
    TELLURIC = 4
    GALACTIC = 8
    ARM_JOIN = 16
    TROUGH = 32
    BLEND = 64
    POOR_CONTINUUM = 128
    SATURATED = 256
    MASKED_PIXELS = 512
    UNFAMILIAR = 1024
    UPPER_LIMIT = 2048


# A width of fewer errors than this is only an upper limit.
UPPER_LIMIT_SIGMA = 2.0

FLAG_MEANINGS = {
    Flag.ASSOCIATED: "The system is within 5000 km/s of the quasar.",
    Flag.SKY_LINE: "On a bright sky line, or where a fainter one doubles the variance.",
    Flag.TELLURIC: "In a deep oxygen or water band.",
    Flag.GALACTIC: "At the wavelength of the Milky Way's Ca II or Na I.",
    Flag.ARM_JOIN: "Where two arms of the spectrograph meet.",
    Flag.TROUGH: (
        "In a broad trough of any ion, and measured against it. In `spectra`: has a row in `bals`. "
        "In `dlas`: the quasar has a balnicity trough."
    ),
    Flag.BLEND: "The line shares its pixels with another, or was cut off from one.",
    Flag.POOR_CONTINUUM: "The spectrum does not look like a quasar at `z_qso`.",
    Flag.SATURATED: (
        "In `absorbers` and `components`, `log_n` is a lower limit. In `forest`, the core of Ly-alpha is black."
    ),
    Flag.MASKED_PIXELS: "Some of the line is masked, and was filled in from the rest.",
    Flag.UNFAMILIAR: "`latent_distance` is over 3: the forest is unlike the network's training mocks (`spectra` only).",
    Flag.UPPER_LIMIT: (
        "`ew_rest` or `ew_obs`, or in `components` the column, is under 2 sigma. Quote it, if positive, plus 2 sigma "
        "as an upper limit."
    ),
}

SPECTRUM_STATUSES = {
    "ok": "Searched.",
    "not_quasar": "Not in the redshift table or, without one, not classed as a quasar by the survey.",
    "sky_fiber": "The survey marks the fibre as blank sky.",
    "bad_fiber": "The survey marks the fibre as unusable.",
    "no_redshift": "No redshift is known, or it is not a number.",
    "ambiguous_redshift": "The redshift table lists it more than once, over 3000 km/s apart.",
    "z_out_of_range": "The redshift is outside 0.4-7.5.",
    "no_good_pixels": "Every pixel is masked, has no weight or is not a number.",
    "errors_are_variances": "The flux scatters as the square root of its errors: they look like variances.",
    "errors_are_weights": "The flux scatters less where its errors are larger: they look like inverse variances.",
    "errors_too_small": "The flux scatters over 8 times as much as its errors say: check their unit and column.",
    "errors_too_large": (
        "The flux scatters over 8 times less than its errors say: check their unit and column, and that the flux is "
        "not a model."
    ),
    "no_light": "Nowhere in the range of any search is the flux significantly above zero.",
    "no_coverage": "Too few good pixels lie in the range of any search.",
    "not_sampled": "Left out of the random sample of `inject` (in its output only).",
}

FILE_STATUSES = {
    "ok": "Read.",
    "skipped": "Holds no spectra of its own, or is read with another file; `message` says which.",
    "no_redshifts": "Read, but nothing gives its redshifts. The exit status is 3.",
    "unreadable": "Damaged, missing or of an unknown format; `message` says which. The exit status is 3.",
}
FAILED_FILE_STATUSES = (b"unreadable", b"no_redshifts")


class Column(NamedTuple):
    name: str
    dtype: str  # a bare "S" is text as wide as the longest in the catalog
    unit: str | None
    description: str


@dataclass(frozen=True)
class Schema:
    """One table."""

    row: str  # completes "one row per ..."
    columns: tuple[Column, ...]
    group: str = ""  # in the HDF5 file

    @cached_property
    def dtype(self) -> np.dtype:
        """The type of rows in memory, where text of open width is a bytes object."""
        return np.dtype([(column.name, "O" if column.dtype == "S" else column.dtype) for column in self.columns])

    @cached_property
    def _open_text(self) -> list[str]:
        return [column.name for column in self.columns if column.dtype == "S"]

    @cached_property
    def stored_dtype(self) -> Callable[..., np.dtype]:
        """The type of rows on disk, given the width of each column of open text."""

        def dtype(*widths: int) -> np.dtype:
            text = {name: f"S{width}" for name, width in zip(self._open_text, widths, strict=True)}
            return np.dtype([(column.name, text.get(column.name, column.dtype)) for column in self.columns])

        return cache(dtype)

    def text_widths(self, rows: np.ndarray) -> list[int]:
        return [rows[name].astype("S", copy=False).itemsize for name in self._open_text]

    def with_fixed_text(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(rows.astype(self.stored_dtype(*self.text_widths(rows)), copy=False))

    @cached_property
    def _blank(self) -> np.ndarray:
        blank = np.zeros(1, self.dtype)
        for name in self.dtype.names or ():
            blank[name] = {"f": np.nan, "i": -1, "u": 0, "b": False}.get(self.dtype[name].base.kind, b"")
        return blank

    def rows(self, count: int, **values: object) -> np.ndarray:
        """`count` rows, with the missing value in every column not given."""
        rows = self._blank.repeat(count)
        for name, column in values.items():
            rows[name] = column
        return rows


# A description must stand alone: users meet each one by itself, as in astropy's `table.info`.
ANGSTROM, KMS = "Angstrom", "km / s"
_SPECTRUM = Column("spectrum", "i8", None, "Key of the spectrum: its row number in `spectra`")
_FILE = Column("file", "S", None, "Path of the input file")
_LOG_NHI = Column("log_nhi", "f4", None, "H I column density, log10 cm^-2")
_LOG_NHI_ERR = Column("log_nhi_err", "f4", None, "1-sigma error of `log_nhi`, in dex")
_Z_ERR = Column("z_err", "f4", None, "1-sigma error of the redshift `z`")
_B = Column("b", "f4", KMS, "Doppler parameter of the component")
_B_ERR = Column("b_err", "f4", KMS, "1-sigma error of the Doppler parameter `b`")
_FLAGS = Column("flags", "u4", None, "Sum of the values of the warning flags that apply; 0 if none does")

# The columns of `spectra` that come from the input files. run/feed.py fills them, for every spectrum.
INPUT_COLUMNS = (
    _SPECTRUM,
    Column("id", "S", None, "The survey's name for the spectrum, or else the name of its file"),
    Column("targetid", "i8", None, "The survey's number for the target, or -1; for SDSS, "
           "PLATE * 10^9 + MJD * 10^4 + FIBERID; for SDSS-V, CATALOGID"),
    _FILE,
    Column("row", "i8", None, "Row of the spectrum in its file, from 0; in a file of DESI exposures, its place among "
           "the targets"),
    Column("survey", "S", None, "The survey or archive whose format the file has, such as `DESI` or `SDSS`; for other "
           "files, `echelle` or `table`"),
    Column("ra", "f8", "deg", "Right ascension of the target"),
    Column("dec", "f8", "deg", "Declination of the target"),
    Column("z_qso", "f8", None, "Redshift of the quasar"),
)  # fmt: skip
# The columns of `spectra` that come from the search. search/spectrum_rows.py fills them.
SEARCH_COLUMNS = (
    Column("snr", "f4", None, "Median S/N per native pixel over the range of the metal search"),
    Column("status", "S", None, "`ok` if the spectrum was searched, or else why it was not"),
    _FLAGS,
    Column("ai", "f4", KMS, "C IV absorption index; NaN if no outflow velocity of 0-25,000 km/s is covered"),
    Column("bi", "f4", KMS, "C IV balnicity index; NaN if no outflow velocity of 0-25,000 km/s is covered"),
    Column("latent_distance", "f4", None, "How unlike the training mocks an echelle forest is, in units of their own "
           "scatter; NaN if no forest was searched"),
    Column("noise_scale", "f4", None, "Measured noise over the stated errors, on the scale of a line; the spectrum's "
           "median"),
)  # fmt: skip

TABLES = {
    "files": Schema("input file", (
        _FILE,
        Column("status", "S", None, "`ok` if the file was read, or else why it was not"),
        Column("message", "S", None, "Why the file failed or was skipped, or what was assumed in reading it"),
        Column("n_spectra", "i8", None, "Number of rows that the file has in `spectra`"),
    )),
    "spectra": Schema("input spectrum, searched or not", (*INPUT_COLUMNS, *SEARCH_COLUMNS)),
    "lines": Schema("metal absorption feature", (
        _SPECTRUM,
        Column("wave", "f8", ANGSTROM, "Observed vacuum wavelength of the line's centre"),
        Column("wave_min", "f8", ANGSTROM, "Blue end of the window over which the equivalent width was summed"),
        Column("wave_max", "f8", ANGSTROM, "Red end of the window over which the equivalent width was summed"),
        Column("ew_obs", "f4", ANGSTROM, "Observed-frame equivalent width"),
        Column("ew_obs_err", "f4", ANGSTROM, "1-sigma error of `ew_obs`, from the noise of the native pixels alone"),
        Column("snr", "f4", None, "S/N of the line: `ew_obs` over `ew_obs_err`"),
        Column("probability", "f4", None, "Probability that a real line is there, with a true S/N of 1.5 or more"),
        Column("system", "i8", None, "Key of the line's system in `absorbers`, or -1 if the line is unidentified"),
        Column("transition", "S10", None, "The line's transition, such as `CIV_1548`; empty if it is unidentified"),
        _FLAGS,
    )),
    "absorbers": Schema("ion of one system", (
        _SPECTRUM,
        Column("system", "i8", None, "Key of the system, which its ions share; unique in the catalog"),
        Column("ion", "S5", None, "The ion, such as `CIV` or `MgII`"),
        Column("z", "f8", None, "Redshift of this ion's absorption"),
        _Z_ERR,
        Column("probability", "f4", None, "Probability that the system is real, and has a line of this ion with a true "
               "S/N of 1.5 or more; in a sharp spectrum, lines of 4 together"),
        Column("transition", "S10", None, "The ion's strongest transition that the spectrum covers"),
        Column("ew_rest", "f4", ANGSTROM, "Rest equivalent width of `transition`"),
        Column("ew_rest_err", "f4", ANGSTROM, "1-sigma error of `ew_rest`, including the continuum's"),
        Column("transition2", "S10", None, "The ion's second strongest transition that the spectrum covers, if any"),
        Column("ew2_rest", "f4", ANGSTROM, "Rest equivalent width of `transition2`, detected or not"),
        Column("ew2_rest_err", "f4", ANGSTROM, "1-sigma error of `ew2_rest`, including the continuum's"),
        Column("sigma_v", "f4", KMS, "Velocity dispersion of the absorption (its 5-95% interval over 3.29), with the "
               "instrument's taken out"),
        Column("log_n", "f4", None, "Column density of the ion, log10 cm^-2: the sum of any `components`. "
               "A lower limit if flagged SATURATED"),
        Column("log_n_err", "f4", None, "1-sigma error of `log_n`, in dex"),
        _FLAGS,
    )),
    "components": Schema("Voigt component of a metal ion, in a spectrum of R = 7000 or more", (
        _SPECTRUM,
        Column("system", "i8", None, "Key of the component's system in `absorbers`"),
        Column("ion", "S5", None, "The ion, such as `CIV` or `MgII`"),
        Column("z", "f8", None, "Redshift of the component, which ions of one phase share"),
        _Z_ERR,
        Column("log_n", "f4", None, "Column density of the ion in this component, log10 cm^-2"),
        Column("log_n_err", "f4", None, "1-sigma error of `log_n`, in dex, with the other components free"),
        _B,
        _B_ERR,
        _FLAGS,
    )),
    "dlas": Schema("damped or sub-damped absorber", (
        _SPECTRUM,
        Column("system", "i8", None, "Key of the metal system at this redshift, or -1 if none was found"),
        Column("z", "f8", None, "Redshift of the absorber, from its fitted profile and any low ions"),
        _Z_ERR,
        _LOG_NHI,
        _LOG_NHI_ERR,
        Column("probability", "f4", None, "Probability that an absorber with `log_nhi` of 20.0 or more is there"),
        _FLAGS,
    )),
    "forest": Schema("Ly-alpha forest component", (
        _SPECTRUM,
        Column("z", "f8", None, "Redshift of the component"),
        _Z_ERR,
        _LOG_NHI,
        _LOG_NHI_ERR,
        _B,
        _B_ERR,
        Column("probability", "f4", None, "The network's probability that a component is centred within 10 km/s"),
        _FLAGS,
    )),
    "bals": Schema("C IV broad trough", (
        _SPECTRUM,
        Column("v_min", "f4", KMS, "Least outflow velocity of the trough; blueshifts are positive"),
        Column("v_max", "f4", KMS, "Greatest outflow velocity of the trough; blueshifts are positive"),
        Column("index", "S2", None, "`BI` if the trough counts for both the balnicity and the absorption index, `AI` "
               "if for the absorption index only, `HV` if it lies beyond their limit of 25,000 km/s"),
        Column("ai", "f4", KMS, "The trough's contribution to its spectrum's absorption index"),
        Column("bi", "f4", KMS, "The trough's contribution to its spectrum's balnicity index"),
    )),
    "coverage": Schema("searched interval", (
        _SPECTRUM,
        Column("search", "S8", None, "What the interval was searched for: `metals`, `dlas` or `forest`"),
        Column("wave_min", "f8", ANGSTROM, "Observed wavelength at which the interval starts. Masked runs split "
               "intervals: of 200 km/s for metals, 320 for DLAs and 50 for the forest"),
        Column("wave_max", "f8", ANGSTROM, "Observed wavelength at which the interval ends"),
        Column("ew_limit", "f4", ANGSTROM, "Observed equivalent width of an unresolved 3-sigma metal line; the "
               "interval's median"),
    )),
}  # fmt: skip

# What qsoscan keeps for its own commands.
DETAILS = {
    "stamps": Schema("input file", (
        Column("size", "i8", "byte", "Size of the file and its companions together, when the run began"),
        Column("mtime_ns", "i8", "ns", "The latest time at which the file or a companion had been modified"),
        Column("resolving_power", "f8", None, "The resolving power that the user gave for the file, or NaN"),
        Column("air", "i1", None, "1 if the user said that the file's wavelengths are in air, 0 if in vacuum, or -1"),
        Column("normalised", "i1", None, "1 if the user said that the file is normalised, 0 if that it is not, or -1"),
    ), "details/"),
    "companions": Schema("file that was read with another", (
        Column("file_row", "i8", None, "Row in `files` of the input with which this file was read"),
        _FILE,
        Column("is_arm", "?", None, "Whether this file is an input too, proposed as another arm of the same spectrum"),
    ), "details/"),
    "fingerprints": Schema("spectrum that was read", (
        _SPECTRUM,
        Column("flux", "f4", None, "Mean absolute flux, counting masked pixels as zero"),
        Column("flux_pattern", "f4", None, "Sum of the flux with fixed irregular weights, over the sum of its "
               "absolute values"),
        Column("error", "f4", None, "The error that corresponds to the mean inverse variance"),
        Column("error_pattern", "f4", None, "Sum of the inverse variance with fixed irregular weights, over its plain "
               "sum"),
        Column("wave_first", "f4", ANGSTROM, "Wavelength of the first pixel"),
        Column("wave_middle", "f4", ANGSTROM, "Wavelength of the middle pixel"),
        Column("wave_last", "f4", ANGSTROM, "Wavelength of the last pixel"),
        Column("lsf_sigma", "f4", KMS, "Mean Gaussian sigma of the line-spread function"),
    ), "details/"),
    "a_band": Schema("spectrum that was read", (
        _SPECTRUM,
        Column("depth", "f4", None, "Share of the light lost in the oxygen A band; NaN if that cannot be told"),
        Column("depth_err", "f4", None, "1-sigma error of `depth`"),
    ), "details/"),
    "continua": Schema("searched spectrum", (
        _SPECTRUM,
        Column("log_start", "f4", None, "ln of the continuum in the first cell of the catalog's `continuum_grid`"),
        Column("codes", f"({SEARCH_GRID.cells // 2},)u1", None, "Four bits for each cell, which correct a running "
               "prediction of ln(continuum)"),
    ), "details/"),
    "forest_continua": Schema("knot of the continuum of a spectrum that had Voigt fits", (
        _SPECTRUM,
        Column("wave", "f8", ANGSTROM, "Observed wavelength of the knot"),
        Column("level", "f4", None, "The continuum at the knot"),
    ), "details/"),
    "other_lines": Schema("line that a Voigt fit needed, and that is listed neither as a metal nor as hydrogen", (
        _SPECTRUM,
        Column("z", "f8", None, "Redshift of the line, if it were Ly-alpha"),
        Column("log_n", "f4", None, "Column density of the line, if it were Ly-alpha, log10 cm^-2"),
        _B,
    ), "details/"),
}  # fmt: skip

_ABSORBER = Column("absorber", "S6", None, "The kind of absorber, such as `CIV`, `DLA` or `forest`")
_STRENGTH = "rest equivalent width of the first transition in Angstrom or, for hydrogen, log10 N(H I)"
_SNR_BIN = (
    Column("snr_min", "f4", None, "Lower edge of the bin of the spectra's S/N per pixel"),
    Column("snr_max", "f4", None, "Upper edge of the bin of the spectra's S/N per pixel"),
)
# What `inject` writes, beside `files` and `spectra`.
INJECTION_TABLES = {
    "injections": Schema("injected absorber", (
        _SPECTRUM,
        _ABSORBER,
        Column("z", "f8", None, "True redshift of the injected absorber"),
        Column("strength", "f4", None, f"True {_STRENGTH}"),
        Column("path", "f4", None, "Share of its spectrum's redshift path, in z, that this injection stands for"),
        Column("confused", "?", None, "Whether such an absorber was found there without the injection, which then "
               "does not count"),
        Column("found_z", "f8", None, "Redshift at which the injected absorber was found; NaN if it was missed"),
        Column("found_strength", "f4", None, f"Measured {_STRENGTH}; NaN if it was missed, or gave a limit"),
        Column("found_probability", "f4", None, "Probability with which the absorber was listed; NaN if it was missed"),
    )),
    "nulls": Schema("doublet found in a null test", (
        _SPECTRUM,
        Column("test", "S8", None, "The search that found it: `mirrored` (flux reflected about the continuum), `decoy` "
               "(doublets of wrong separations) or, for comparison, `real`"),
        _ABSORBER,
        Column("z", "f8", None, "Redshift of the doublet"),
        Column("strength", "f4", ANGSTROM, "Rest equivalent width of the doublet's first transition"),
        Column("probability", "f4", None, "Probability that the search gave the doublet of being real"),
    )),
    "completeness": Schema("bin that had an injection", (
        _ABSORBER,
        Column("strength_min", "f4", None, f"Lower edge of the bin of true {_STRENGTH}"),
        Column("strength_max", "f4", None, f"Upper edge of the bin of true {_STRENGTH}"),
        Column("z_min", "f4", None, "Lower edge of the bin of absorber redshift"),
        Column("z_max", "f4", None, "Upper edge of the bin of absorber redshift"),
        *_SNR_BIN,
        Column("injected", "i8", None, "Number of absorbers injected in the bin"),
        Column("recovered", "i8", None, "Number of the bin's injected absorbers that were found, at any strength"),
        Column("completeness", "f4", None, "Share of the injected absorbers that were found: `recovered` / `injected`"),
    )),
    "false_rates": Schema("doublet, null test and bin of S/N", (
        _ABSORBER,
        Column("test", "S8", None, "The null test: `mirrored` (flux reflected about the continuum) or `decoy` "
               "(doublets of wrong separations)"),
        *_SNR_BIN,
        Column("spectra", "i8", None, "Number of spectra tested in the bin"),
        Column("real", "i8", None, "Number of doublets found by the real search of the tested spectra"),
        Column("false", "i8", None, "Number of doublets found by the null test, all of them false"),
        Column("false_rate", "f4", None, "Estimated share of the real search's doublets that are false: `false` / "
               "`real`"),
    )),
}  # fmt: skip

SCHEMAS = TABLES | DETAILS | INJECTION_TABLES
CATALOG_TABLES = (*TABLES, "continua", "forest_continua", "other_lines", "fingerprints", "a_band")
Tables = dict[str, np.ndarray]


def empty_tables(names: Iterable[str] = CATALOG_TABLES) -> Tables:
    return {name: np.zeros(0, SCHEMAS[name].dtype) for name in names}
