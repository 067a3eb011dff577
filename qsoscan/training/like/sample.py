"""A random sample of the user's quasars, of a size that does not grow with the archive."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import nsmallest
from itertools import chain, islice

import numpy as np

from qsoscan.errors import SetupError
from qsoscan.evaluation.real_scores import warn_of_failures
from qsoscan.run.feed import Feed, ReadOptions
from qsoscan.run.identity import HASH_DIGITS
from qsoscan.search.continuum.fit import choose_continuum
from qsoscan.search.continuum.interpolation import continuum_on_pixels
from qsoscan.search.forest.pixels import cut_forest, is_echelle
from qsoscan.search.inference import Networks
from qsoscan.search.prepare import prepare
from qsoscan.search.scan import scan
from qsoscan.spectra import Spectra

# The sample ends at either of these.
MAX_SPECTRA, MAX_PIXELS = 256, 4_000_000
# It is drawn from at least this share of the files, if they hold enough; and from no further into any one than this.
FILE_SHARE = 0.25
MAX_READ_PER_FILE = 20_000
# No network sees beyond these rest wavelengths, so mocks need no pixels there.
USED_REST_RANGE = (850.0, 3400.0)
MIN_GOOD_PIXELS = 200
# A line this significant is taken to be there, and so not to be noise.
CLEAR_LINE_SNR = 4.0
LAST_TROUGH_REST = 1560.0  # in a BAL quasar, any pixel blueward of this may be absorbed
CAUSES_NAMED = 3


@dataclass(frozen=True)
class Searched:
    """One quasar of the sample. The arrays have a value for each of its pixels."""

    spectrum: Spectra  # cleaned, so with the weights of its measured noise
    continuum: np.ndarray
    in_line: np.ndarray  # whether the search found a clear line there, or there may be a trough
    searches: frozenset[str]  # those that cover some of it


def read_sample(networks: Networks, inputs: Sequence[str], options: ReadOptions, seed: int) -> list[Searched]:
    """The same sample for the same files and seed. Spectra that cannot be searched are left out."""
    rng, files, left_out = np.random.default_rng(seed), options.list_files(inputs), Counter[str]()
    per_file = int(np.ceil(MAX_SPECTRA / (FILE_SHARE * max(len(files), 1))))
    sample: list[Searched] = []
    pixels = 0
    for index in rng.permutation(len(files)):
        feed = Feed([files[index]], options)
        for spectrum in _choose(rng, feed, min(per_file, MAX_SPECTRA)):
            if searched := _search(networks, spectrum, left_out):
                sample.append(searched)
                pixels += searched.continuum.size
                if len(sample) >= MAX_SPECTRA or pixels >= MAX_PIXELS:
                    return sample
        warn_of_failures(feed.records)
        for record in feed.records:
            left_out.update(status.decode() for status in record.spectra["status"] if status != b"ok")
            left_out.update([f"{record.status.decode()} file"] * (not record.spectra.size))
    if not sample:
        causes = ", ".join(f"{cause}: {count:,}" for cause, count in left_out.most_common(CAUSES_NAMED))
        advice = "; give --redshifts or --z" if "no_redshift" in left_out else ""
        raise SetupError(f"no quasar in the input of --like could be searched ({causes or 'it has no files'}){advice}")
    return sample


def sample_hash(sample: Sequence[Searched]) -> str:
    digest = hashlib.sha256()
    for spectrum in (one.spectrum for one in sample):
        for values in (spectrum.wave, spectrum.flux, spectrum.lsf_sigma_kms, spectrum.z_qso):
            digest.update(values.tobytes())
    return digest.hexdigest()[:HASH_DIGITS]


def _choose(rng: np.random.Generator, feed: Feed, count: int) -> list[Spectra]:
    """Up to `count` quasars of a file, at random, with no more than those in memory."""
    spectra: Iterator[Spectra] = (batch.select([row]) for chunk in feed for batch in chunk for row in range(len(batch)))
    if (first := next(spectra, None)) is None:
        return []
    count = min(count, MAX_PIXELS // first.wave.size + 1)
    return nsmallest(count, chain([first], islice(spectra, MAX_READ_PER_FILE)), key=lambda _: rng.random())


def _search(networks: Networks, spectrum: Spectra, left_out: Counter[str]) -> Searched | None:
    used = slice(*np.searchsorted(spectrum.wave, np.multiply(USED_REST_RANGE, 1 + spectrum.z_qso[0])))
    if used.stop - used.start < MIN_GOOD_PIXELS:
        left_out["no_coverage"] += 1
        return None
    wave, flux, ivar = (values[..., used].copy() for values in (spectrum.wave, spectrum.flux, spectrum.ivar))
    spectrum = replace(spectrum, wave=wave, flux=flux, ivar=ivar)
    prepared = prepare([spectrum])
    continuum = choose_continuum(networks, prepared)
    tables = scan(networks, prepared, continuum, forests=False)
    level = continuum_on_pixels(continuum.flux, wave, spectrum.z_qso)[0]
    ivar[0, ~(np.isfinite(ivar[0]) & np.isfinite(flux[0]) & (ivar[0] > 0) & (level > 0))] = 0
    flux[ivar == 0] = 0
    searches = {search.decode() for search in tables["coverage"]["search"]}
    if is_echelle(spectrum)[0] and cut_forest(spectrum, 0):
        searches.add("forest")
    if not searches or np.count_nonzero(ivar) < MIN_GOOD_PIXELS:
        status = tables["spectra"]["status"][0].decode()
        left_out["no_coverage" if status == "ok" else status] += 1
        return None
    lines, steps = tables["lines"][tables["lines"]["snr"] > CLEAR_LINE_SNR], np.zeros(wave.size + 1, int)
    np.add.at(steps, np.searchsorted(wave, lines["wave_min"]), 1)
    np.add.at(steps, np.searchsorted(wave, lines["wave_max"]), -1)
    in_outflow = (tables["bals"].size > 0) & (wave < LAST_TROUGH_REST * (1 + spectrum.z_qso[0]))
    return Searched(spectrum, level, (np.cumsum(steps)[:-1] > 0) | in_outflow, frozenset(searches))
