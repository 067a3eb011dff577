from types import SimpleNamespace

import fitsio
import numpy as np
import pytest

from qsoscan.errors import SetupError
from qsoscan.readers.redshifts import RedshiftTable
from qsoscan.readers.source import InputFile

BIG = 39633559463397283  # odd, so no float holds it


def classify(path, survey, *targetids, name="a.fits"):
    source = SimpleNamespace(ids=targetids, keys={{"DESI": "targetid", "SDSS": "plate"}[survey]: np.array(targetids)})
    z, status = RedshiftTable(path).classify(InputFile.at(f"dir/{name}"), source)
    return [one if state == b"ok" else state for one, state in zip(z, status, strict=True)]


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "z.csv").write_bytes(text.encode())
        return tmp_path / "z.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        f"TARGETID,Z\n{BIG},2.5\n",
        f"\ufefftargetid,z\r\n{BIG},2.5\r\n\r\n",
        f"My quasars\n\nname;Redshift;TargetID\nQ1;2,5;{BIG}\n;;\n",
        f"# TARGETID   Z\n{BIG}   2.5\n# the end\n",
        f'"TARGETID"\t"Z_QSO"\n"{BIG}"\t"2.5"',
        f"TARGETID, Z,\n {BIG} , 2.5,\n{BIG},2.501,\n",
    ],
)
def test_text_tables_as_people_save_them(table, text):
    assert classify(table(text), "DESI", BIG, BIG - 1) == [2.5, b"not_quasar"]


def test_each_survey_uses_its_own_key(table):
    path = table("file,plate,mjd,fiberid,z\nC:\\x\\b.fits,,,,1.5\n,3655,55240,2.0,2.5\n")
    assert classify(path, "SDSS", 3655_55240_0002) == [2.5]
    assert classify(path, "SDSS", 1, name="b.fits") == [1.5]
    assert classify(path, "DESI", 1, 2, name="b.fits") == [b"not_quasar"] * 2


def test_rows_that_disagree_are_not_guessed_between(table):
    assert classify(table("targetid,z\n1,2.0\n1,0.9\n2,\n2,3.0\n"), "DESI", 1, 2) == [b"ambiguous_redshift", 3.0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,z\na,1\n", "needs a header line"),
        ("targetid,z\n", "no rows"),
        ("targetid,z\n1,high\n", "line 2 has the redshift 'high'"),
        ("targetid,z\n1,2,5\n", "line 2 has 3 fields"),
        ("targetid;z\n39,633,559;2\n", "not a plain whole number"),
        ("targetid,z\n3.96336E+16,2\n", "lost digits"),
    ],
)
def test_bad_tables_name_the_file_and_cause(table, text, cause):
    with pytest.raises(SetupError, match=f"z.csv.*{cause}"):
        RedshiftTable(table(text))


def test_fits_tables_keep_every_digit(tmp_path):
    fitsio.write(tmp_path / "ids.fits.gz", np.array([(BIG, 2.5)], [("TARGETID", "i8"), ("Z", "f8")]))
    assert classify(tmp_path / "ids.fits.gz", "DESI", BIG - 1, BIG) == [b"not_quasar", 2.5]
    fitsio.write(tmp_path / "floats.fits", np.array([(BIG, 2.5)], [("TARGETID", "f8"), ("Z", "f8")]))
    with pytest.raises(SetupError, match="lost digits"):
        RedshiftTable(tmp_path / "floats.fits")
