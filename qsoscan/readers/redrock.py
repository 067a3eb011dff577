"""Which DESI targets are quasars, by the redrock file and the two afterburners beside their spectra."""

import re
from pathlib import Path

import numpy as np

from qsoscan.errors import UnreadableFile
from qsoscan.readers.fits import FitsFile
from qsoscan.readers.source import NoRedshifts, classified, join_rows

KINDS = {"redrock": ("REDSHIFTS", "ZBEST"), "zbest": ("ZBEST",), "qso_qn": ("QN_RR", "QN+RR"), "qso_mgii": ("MGII",)}
TARGETING_COLUMNS = ("desi_target", "sv1_desi_target", "sv2_desi_target", "sv3_desi_target")
QUASAR_TARGET_BIT = 1 << 2
LINE_CONFIDENCES = ("c_lya", "c_civ", "c_ciii", "c_mgii", "c_hbeta", "c_halpha")
MIN_CONFIDENCE, EARLY_MIN_CONFIDENCE = 0.99, 0.95
EARLY_PRODUCTIONS = re.compile(rb"['/](?:everest|fuji|guadalupe|himalayas|iron) *['/]")  # those before Jura


def classify_targets(fits: FitsFile, targets: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """As DESI's own quasar catalogs select them."""
    beside = {path.name.partition("-")[0]: path for path in fits.companions}
    targetid = targets["targetid"]
    if not (path := beside.get("redrock") or beside.get("zbest")):
        raise NoRedshifts("no redrock or zbest file is beside it; give --redshifts")
    redrock, listed = _joined(fits, path, targetid, "z", "spectype")
    if not listed.any() and targetid.size:
        raise NoRedshifts(f"{path.name} lists none of its targets")
    z, is_quasar = np.where(listed, redrock["z"], np.nan), redrock["spectype"] == b"QSO"

    # The afterburners add only to the quasar targets; among the far more numerous galaxies they would mostly err.
    bits = np.bitwise_or.reduce([targets.get(name, np.zeros(z.size, int)) for name in TARGETING_COLUMNS])
    may_enter = (bits & QUASAR_TARGET_BIT > 0) | (not bits.any())
    if "qso_mgii" in beside:
        mgii, has_row = _joined(fits, beside["qso_mgii"], targetid, "is_qso_mgii")
        is_quasar |= may_enter & has_row & (mgii["is_qso_mgii"] != 0)
    if "qso_qn" in beside:
        net, has_row = _joined(fits, beside["qso_qn"], targetid, "z_new", "is_qso_qn_new_rr", *LINE_CONFIDENCES)
        is_early = EARLY_PRODUCTIONS.search(fits.primary.header + bytes(fits.path.absolute()))
        confidence = np.fmax.reduce([net[name] for name in LINE_CONFIDENCES])
        is_sure = has_row & (confidence > (EARLY_MIN_CONFIDENCE if is_early else MIN_CONFIDENCE))
        is_quasar |= may_enter & is_sure
        z = np.where(is_sure & (net["is_qso_qn_new_rr"] != 0), net["z_new"], z)
    # DESI's own mocks leave OBJTYPE blank.
    return classified(z, (is_quasar | ~listed) & np.isin(targets.get("objtype", b""), (b"TGT", b"")))


def _joined(fits: FitsFile, path: Path, targetid: np.ndarray, *names: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """A companion's columns for each target, and whether it lists the target."""
    try:
        companion = fits.open_companion(path)
        hdu = companion.named(*KINDS[path.name.partition("-")[0]])
        if not hdu.is_table or not hdu.rows:
            return dict.fromkeys(names, np.zeros(targetid.size)), np.zeros(targetid.size, bool)
        table = companion.read_columns(hdu, "targetid", *names)
        if missing := {"targetid", *names} - table.keys():
            raise UnreadableFile(f"it has no {min(missing).upper()} column")
    except (OSError, EOFError, UnreadableFile) as cause:
        raise NoRedshifts(f"cannot read {path.name}: {cause}") from cause
    row, listed = join_rows(table["targetid"], targetid)
    return {name: table[name][row] for name in names}, listed
