"""Published tables name spectra by FILE, ROW and OBJECT, as redshift tables do."""

import numpy as np
import pytest
from astropy.table import Table, vstack
from conftest import command

from qsoscan import api
from qsoscan.errors import SetupError
from qsoscan.evaluation.published_scores import score_published
from qsoscan.readers.lists.redshifts import RedshiftTable
from qsoscan.run.feed import ReadOptions

WAVE = np.arange(4500, 7000, 1.0)
# Each spectrum's name in a table, in the catalog's order, and the redshift of its one Mg II doublet.
DOUBLETS = {"A/q.csv,,": 1.1, "B/q.csv,,": 1.2, "night.csv,0,": 1.3, "night.csv,,J2": 1.4, "x_red.csv,,": 1.45}
HEADER = "file,row,object,z_mgii\n"


def spectrum(z_mgii, **more):
    depth = sum(np.exp(-0.5 * ((WAVE - line * (1 + z_mgii)) / 1.8) ** 2) for line in (2796.35, 2803.53))
    flux = 5 - 3.5 * depth + np.random.default_rng(round(100 * z_mgii)).normal(0, 0.2, WAVE.size)
    columns = {"error": 0.2, **more}
    return Table({"wave": WAVE, "flux": flux} | {name: np.full(WAVE.size, one) for name, one in columns.items()})


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    root = tmp_path_factory.mktemp("namesakes")
    for name, z in (("A", 1.1), ("B", 1.2)):
        (root / "archive" / name).mkdir(parents=True)
        spectrum(z).write(root / "archive" / name / "q.csv")
    vstack([spectrum(1.3, object="J1"), spectrum(1.4, object="J2")]).write(root / "archive/night.csv")
    spectrum(1.45)[:1300].write(root / "archive/x_blue.csv")
    spectrum(1.45)[1200:].write(root / "archive/x_red.csv")
    (root / "z.csv").write_text("file,row,object,z\n" + "".join(f"{name},2.1\n" for name in DOUBLETS))
    (root / "all.csv").write_text(HEADER + "".join(f"{name},{z}\n" for name, z in DOUBLETS.items()))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        command("run", "archive", "--redshifts", "z.csv", "-o", "c.h5", "--jobs", 1)
    return root.rename(root.with_name("namesakes, moved"))


def score(networks, root, published):
    options = ReadOptions(RedshiftTable(root / "z.csv"))
    return score_published(networks, [str(root / "archive")], options, published)["published metals"]["MgII"]


def test_match_tells_apart_namesakes_rows_and_objects_and_knows_any_arm(searched, tmp_path):
    command("match", searched / "c.h5", searched / "all.csv", "-o", tmp_path / "m.csv")
    fates = Table.read(tmp_path / "m.csv")[:5]
    assert fates["spectrum"].tolist() == api.open_catalog(searched / "c.h5")["spectra"]["spectrum"].tolist()
    assert set(fates["status"]) == {"recovered"}


def test_evaluate_gives_each_spectrum_its_own_absorbers(networks, searched):
    scores = score(networks, searched, searched / "all.csv")
    assert (scores["published"], scores["found"]) == (5, 1)


@pytest.mark.parametrize(
    ("name", "cause"), [("q.csv,,", "fits several"), ("night.csv,,", "fits several"), ("night.csv,2,", "rows 0 to 1")]
)
def test_a_name_that_picks_no_one_spectrum_is_refused(networks, searched, tmp_path, name, cause):
    (published := tmp_path / "p.csv").write_text(f"{HEADER}{name},1.1\n")
    assert cause in command("match", searched / "c.h5", published, status=2)
    with pytest.raises(SetupError, match=cause):
        score(networks, searched, published)
