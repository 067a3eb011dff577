import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from astropy.table import Table
from conftest import REPOSITORY, assert_same_tables, read_tables
from hypothesis import given
from hypothesis import strategies as st

from qsoscan.catalog.reference import as_markdown
from qsoscan.catalog.schema import TABLES, empty_tables, join_tables
from qsoscan.catalog.shards import merge_shards, write_shard
from qsoscan.catalog.summary import read_summary


def one_file(name, systems_per_spectrum):
    """Tables in which each line's wavelength repeats its absorber's redshift, so that links can be checked."""
    count, spectrum = (len(systems_per_spectrum), np.repeat(range(len(systems_per_spectrum)), systems_per_spectrum))
    z = np.random.default_rng(count).random(spectrum.size)
    return empty_tables() | {
        "files": TABLES["files"].rows(1, file=name.encode(), status=b"ok", n_spectra=count),
        "spectra": TABLES["spectra"].rows(count, spectrum=range(count), file=name.encode(), status=b"ok"),
        "absorbers": TABLES["absorbers"].rows(z.size, spectrum=spectrum, system=range(z.size), z=z, ion=b"CIV"),
        "lines": TABLES["lines"].rows(z.size, spectrum=spectrum, system=np.where(z > 0.3, range(z.size), -1), wave=z),
    }


def merge(directory, groups):
    directory = Path(tempfile.mkdtemp(dir=directory))
    shards = [directory / f"{number}.npz" for number in range(len(groups))]
    for shard, group in zip(shards, groups, strict=True):
        write_shard(shard, join_tables([one_file(*file) for file in group]))
    merge_shards(shards, directory / "catalog.h5", {})
    return directory / "catalog.h5"


names = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=30)


@given(st.lists(st.tuples(names, st.lists(st.integers(0, 3), max_size=4)), min_size=1, max_size=6), st.data())
def test_any_division_into_shards_merges_to_the_same_catalog(files, data):
    cuts = sorted({0, len(files), *data.draw(st.sets(st.integers(0, len(files))))})
    with tempfile.TemporaryDirectory() as directory:
        tables = read_tables(merge(directory, [files[first:last] for first, last in pairwise(cuts)]))
        assert_same_tables(tables, read_tables(merge(directory, [files])))
    assert [name.decode() for name in tables["files"]["file"]] == [name for name, _ in files]
    assert tables["spectra"]["spectrum"].tolist() == list(range(sum(len(counts) for _, counts in files)))
    named = tables["lines"][tables["lines"]["system"] >= 0]
    np.testing.assert_array_equal(tables["absorbers"]["z"][named["system"]], named["wave"])
    np.testing.assert_array_equal(tables["absorbers"]["spectrum"][named["system"]], named["spectrum"])


def test_astropy_opens_every_table_with_units_even_when_empty(tmp_path):
    catalog = merge(tmp_path, [[("é.fits", [0])]])
    for name, schema in TABLES.items():
        table = Table.read(catalog, path=name)
        described = [(column.name, column.unit, column.description) for column in table.itercols()]
        assert described == [(column.name, column.unit, column.description) for column in schema.columns]
    assert Table.read(catalog, path="files")["file"][0] == "é.fits"
    assert read_summary(catalog)["spectra"] == {"ok": 1}


def test_the_manual_describes_todays_schema():
    assert (REPOSITORY / "docs" / "catalog.md").read_text().endswith(as_markdown())
