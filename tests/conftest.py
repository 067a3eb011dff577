import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import settings

from qsoscan.catalog.schema import TABLES
from qsoscan.mocks.sightlines import Population
from qsoscan.mocks.writers import write_archive
from qsoscan.pipeline.networks import Networks, load_networks

# No deadline: the first example pays for numba's compilation.
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

REPOSITORY = Path(__file__).parent.parent
BIN = Path(sys.executable).parent


@pytest.fixture(scope="session")
def real_data():
    path = Path(os.environ.get("QSOSCAN_TEST_DATA", REPOSITORY.parent / "shared" / "data"))
    if not path.is_dir():
        pytest.skip("no real spectra: set QSOSCAN_TEST_DATA")
    return path


@pytest.fixture(scope="session")
def networks():
    return Networks(load_networks(None))


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """A DESI coadd of 70 mocks, and six SDSS files."""
    root = tmp_path_factory.mktemp("archive")
    write_archive(root / "desi", Population("desi", (1.8, 3.6), 8.0), 70, seed=11)
    write_archive(root / "sdss", Population("sdss", (1.8, 3.6), 12.0), 6, seed=12)
    return root


@pytest.fixture
def archive_copy(archive, tmp_path):
    return Path(shutil.copytree(archive, tmp_path / "archive"))


@pytest.fixture
def coadd(archive_copy):
    return next(archive_copy.glob("desi/coadd-*"))


def qsoscan(*arguments, ranks=None, **options):
    launcher = [BIN / "mpiexec", "-n", ranks] if ranks else []
    command = [*launcher, sys.executable, "-m", "qsoscan", *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=400, **options)


def read_tables(path):
    with h5py.File(path) as catalog:
        return {name: catalog[name][()] for name in TABLES}


def assert_same_rows(left, right):
    assert left.size == right.size
    for name in left.dtype.names:
        if left[name].dtype.kind == "f":
            np.testing.assert_allclose(left[name], right[name], rtol=1e-4, err_msg=name)
        else:
            assert left[name].tolist() == right[name].tolist(), name


def assert_same_tables(left, right):
    for name in TABLES:
        assert_same_rows(left[name], right[name])
