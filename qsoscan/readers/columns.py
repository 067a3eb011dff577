"""What the columns of a plain table mean."""

import re
from collections.abc import Sequence

from qsoscan.errors import UnreadableFile

# Each role's names, in lower case and without separators.
SPELLINGS = {
    "wave": ("wave", "wavelength", "wavel", "wav", "wl", "lambda", "lam", "obswave", "waveobs", "lambdaobs",
             "wavelengths", "wvl", "wlen", "observedwavelength", "spectralaxis"),
    "wave_vacuum": ("wavevacuum", "wavevac", "vacwave", "lambdavac", "wavelengthvac", "wavelengthvacuum"),
    "wave_air": ("waveair", "airwave", "lambdaair", "wavelengthair", "awav"),
    "wave_angstrom": ("waveangstrom", "wavelengthangstrom", "waveaa", "wavelengthaa", "wavea",
                      "wavelengtha", "waveang", "lambdaa", "lambdaaa", "angstrom", "angstroms"),
    "wave_nm": ("wavenm", "wavelengthnm", "lambdanm"),
    "loglam": ("loglam", "logwave", "loglambda", "logwavelength", "log10lambda", "log10wave"),
    "flux": ("flux", "flam", "flambda", "fl", "spec", "fluxdensity", "fx", "fluxnorm", "normflux", "nflux",
             "normalisedflux", "normalizedflux"),
    "error": ("error", "err", "er", "sigma", "sig", "noise", "uncertainty", "fluxerr", "fluxerror", "errflux",
              "sigmaflux", "eflux", "dflux", "ferr", "errors", "unc", "fluxunc", "fluxuncertainty", "fluxsigma",
              "fluxsig", "std", "stddev", "stdev", "flamerr", "errnorm", "normerr"),
    "variance": ("variance", "var", "fluxvar", "fluxvariance", "varflux"),
    "ivar": ("ivar", "invvar", "inversevariance", "fluxivar", "ivarflux", "invvariance"),
    "continuum": ("continuum", "cont", "conti"),
}  # fmt: skip
WAVE_ROLES = ("wave", "wave_vacuum", "wave_angstrom", "wave_nm", "loglam", "wave_air")
NOISE_ROLES = ("error", "ivar", "variance")
SKIPPED = "-"
Roles = dict[str, int]  # the column that has each role


def roles_of(names: Sequence[str]) -> Roles:
    """Of several columns with one role, the first counts."""
    plain = [re.sub(r"[\s_.-]|\(.*\)|\[.*\]", "", name.lower()) for name in names]
    found = {role: [plain.index(name) for name in plain if name in known] for role, known in SPELLINGS.items()}
    return {role: columns[0] for role, columns in found.items() if columns}


def names_a_spectrum(roles: Roles) -> bool:
    return "flux" in roles and not roles.keys().isdisjoint(WAVE_ROLES)


def needed_roles(roles: Roles) -> Roles:
    """A wavelength, the flux, a measure of noise and any continuum, in that order."""
    if roles.keys().isdisjoint(NOISE_ROLES):
        raise UnreadableFile("no column is named as an error, a variance or an inverse variance; give --columns")
    wave, noise = (next(role for role in group if role in roles) for group in (WAVE_ROLES, NOISE_ROLES))
    return {role: roles[role] for role in (wave, "flux", noise, "continuum") if role in roles}


def parse_columns(option: str) -> tuple[str, ...]:
    """The value of --columns, checked."""
    names = tuple(name.strip() for name in option.split(","))
    roles = roles_of(names)
    if len(roles) + names.count(SKIPPED) < len(names):
        raise ValueError(f"each name must be one of {', '.join(SPELLINGS)}, given once, or {SKIPPED} to skip a column")
    if not names_a_spectrum(roles) or roles.keys().isdisjoint(NOISE_ROLES):
        raise ValueError("it must name a wavelength, flux, and error, variance or ivar")
    return names
