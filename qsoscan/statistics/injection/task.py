"""What `inject` does with each chunk: absorbers put into copies of the spectra, and the two null tests."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qsoscan.catalog.keys import join_tables
from qsoscan.catalog.schema import INJECTION_TABLES, TABLES, Tables
from qsoscan.catalog.stored import StoredCatalog
from qsoscan.run.archive import StaleSpectra
from qsoscan.run.feed import spectra_per_chunk
from qsoscan.run.identity import Identity
from qsoscan.search.config import SearchConfig
from qsoscan.search.continuum.fit import choose_continuum
from qsoscan.search.inference import Networks
from qsoscan.search.prepare import prepare
from qsoscan.search.preprocess.fingerprints import take_fingerprints
from qsoscan.search.scan import scan
from qsoscan.search.stopwatch import Stopwatch
from qsoscan.spectra import Spectra
from qsoscan.statistics.absorbers import ABSORBERS, Absorber
from qsoscan.statistics.injection.imprints import imprint_absorbers
from qsoscan.statistics.injection.null_tests import search_null_tests
from qsoscan.statistics.injection.recovery import Trial, recover
from qsoscan.statistics.injection.tallies import tally_completeness, tally_false_rates

INJECTIONS, NULLS = INJECTION_TABLES["injections"], INJECTION_TABLES["nulls"]
FOREST_LINES_PER_COPY = 24
MAX_COPIES, MAX_COPIED_PIXELS, MIN_COPY_LIMIT = 100, 800_000, 4  # of one spectrum


@dataclass(frozen=True)
class Injection:
    """The task of `qsoscan inject`. `refine` and `config` are the catalog's own."""

    absorbers: tuple[str, ...]
    copies: float  # of each spectrum on average; under 1, a sample is taken
    seed: int
    refine: bool
    config: SearchConfig
    tables = ("files", "spectra", "injections", "nulls", "fingerprints")

    @property
    def identity(self) -> Identity:
        return {"absorbers": list(self.absorbers), "copies": self.copies, "seed": self.seed}

    def check_files(self, files: np.ndarray) -> None:
        """Every file that the catalog searched must be read again, and as it was."""
        for file in files[files["status"] != b"ok"]:
            raise StaleSpectra(file["file"].decode(), file["message"].decode())

    def conclude(self, merged: StoredCatalog) -> Tables:
        return {"completeness": tally_completeness(merged), "false_rates": tally_false_rates(merged, self.absorbers)}

    def __call__(self, networks: Networks, chunk: Sequence[Spectra], timed: Stopwatch) -> Tables:
        return join_tables([self._treat(networks, batch) for batch in chunk], self.tables)

    def _treat(self, networks: Networks, batch: Spectra) -> Tables:
        # By content, so that a spectrum's draws are the same whatever its batch or rank.
        checksums = np.array([zlib.crc32(flux, self.seed) for flux in batch.flux])
        limit = np.clip(MAX_COPIED_PIXELS // batch.wave.size, MIN_COPY_LIMIT, MAX_COPIES)
        copies = np.minimum(self.copies + checksums / 2**32, limit).astype(np.int64)
        tables = {
            "files": TABLES["files"].rows(0),
            "spectra": TABLES["spectra"].rows(len(batch), spectrum=np.arange(len(batch)), status=b"not_sampled"),
            "injections": INJECTIONS.rows(0),
            "nulls": NULLS.rows(0),
            "fingerprints": take_fingerprints([batch]),
        }
        if (sampled := np.flatnonzero(copies)).size:
            batch = batch.select(sampled)
            real, nulls = self._search_with_nulls(networks, batch)
            found = list(self._inject(networks, batch, real, copies[sampled], checksums[sampled]))
            tables["spectra"][sampled] = real["spectra"]
            tables["spectra"]["spectrum"] = np.arange(copies.size)
            for name, parts in (("injections", found), ("nulls", nulls)):
                rows = np.concatenate([tables[name], *parts])
                rows["spectrum"] = sampled[rows["spectrum"]]
                tables[name] = rows[np.lexsort((rows["z"], rows["spectrum"]))]
        return tables

    def _search_with_nulls(self, networks: Networks, batch: Spectra) -> tuple[Tables, list[np.ndarray]]:
        prepared = prepare([batch], self.config)
        continuum = choose_continuum(networks, prepared)
        real = scan(networks, prepared, continuum, refine=self.refine)
        searches = {"real": real} | search_null_tests(networks, prepared, continuum)
        nulls = []
        for absorber in (ABSORBERS[name] for name in self.absorbers if not ABSORBERS[name].is_hydrogen):
            for test, tables in searches.items():
                found = absorber.detections(tables["absorbers"])
                columns = {name: found[name] for name in ("spectrum", "z", "strength", "probability")}
                nulls.append(NULLS.rows(found.size, test=test.encode(), absorber=absorber.name, **columns))
        return real, nulls

    def _inject(
        self, networks: Networks, batch: Spectra, real: Tables, copies: np.ndarray, checksums: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Each copy gets one absorber of every kind that its spectrum was searched for; of forest lines, several."""
        ranges = {name: _searched_redshifts(ABSORBERS[name], real["coverage"], batch.z_qso) for name in self.absorbers}
        originals = np.repeat(np.arange(len(batch)), copies * (real["spectra"]["status"] == b"ok"))
        numbers = np.arange(originals.size) - np.searchsorted(originals, originals)
        step = spectra_per_chunk(batch.wave.size)
        for first in range(0, originals.size, step):
            original = originals[first : first + step]
            seeds = zip(checksums[original].tolist(), numbers[first : first + step].tolist(), strict=True)
            rngs = [np.random.default_rng([self.seed, *seed]) for seed in seeds]
            trial, injected = Trial.of(batch, original), {}
            for name, (low, high) in ranges.items():
                each = FOREST_LINES_PER_COPY if name == "forest" else 1
                if (row := np.flatnonzero(high[original] > low[original]).repeat(each)).size:
                    draws = np.array([(*rngs[one].random(2), rngs[one].normal()) for one in row.tolist()])
                    spectrum = original[row]
                    # One to each of `each` equal stretches, so that injected lines seldom blend with one another.
                    z = low[spectrum] + (high - low)[spectrum] * (np.arange(row.size) % each + draws[:, 0]) / each
                    z, strength = imprint_absorbers(
                        ABSORBERS[name], self.seed, trial.copies, trial.transmission, row, z, draws[:, 1:]
                    )
                    path = (high - low)[spectrum] / (copies[spectrum] * each)
                    injected[name] = (
                        row,
                        INJECTIONS.rows(row.size, spectrum=spectrum, absorber=name, z=z, strength=strength, path=path),
                    )
            after = trial.search(networks, rngs, self.config, self.refine, forests="forest" in injected)
            yield from (_score(ABSORBERS[name], rows, row, real, after) for name, (row, rows) in injected.items())


def _searched_redshifts(absorber: Absorber, coverage: np.ndarray, z_qso: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest redshift of each spectrum at which it could be found, short of the quasar's."""
    runs = coverage[coverage["search"] == absorber.search]
    low, high = np.full(z_qso.size, np.inf), np.zeros(z_qso.size)
    np.minimum.at(low, runs["spectrum"], runs["wave_min"] / absorber.rest_waves[0] - 1)
    np.maximum.at(high, runs["spectrum"], runs["wave_max"] / absorber.rest_waves[-1] - 1)
    return low.clip(0, 99), np.minimum(high, z_qso)


def _score(absorber: Absorber, rows: np.ndarray, copy: np.ndarray, before: Tables, after: Tables) -> np.ndarray:
    """Fill in rows of `injections`, from the searches of their spectra as they were and of each one's `copy`."""
    rows["confused"], _ = recover(absorber, before, rows["spectrum"], rows["z"])
    is_found, found = recover(absorber, after, copy, rows["z"])
    detections = absorber.detections(found)
    for name in ("z", "strength", "probability"):
        rows[f"found_{name}"][is_found] = detections[name]
    return rows
