"""The kinds of absorber that can be injected, counted and matched, and their rows in a catalog."""

from dataclasses import dataclass

import numpy as np

from qsoscan.catalog.schema import UPPER_LIMIT_SIGMA, Flag
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA
from qsoscan.physics.ions import REST_WAVE, TRANSITIONS
from qsoscan.records import nearest_in_group, records


@dataclass(frozen=True)
class Absorber:
    """A kind of absorber. Its strength is the rest equivalent width of its first transition or, for hydrogen, log N."""

    name: str
    transitions: tuple[str, ...] = ()
    table: str = "absorbers"
    search: bytes = b"metals"
    injected_range: tuple[float, float] = (0.05, 6.0)
    match_kms: float = 300.0

    @property
    def is_hydrogen(self) -> bool:
        return not self.transitions

    @property
    def rest_waves(self) -> list[float]:
        return [float(REST_WAVE[TRANSITIONS.index(name)]) for name in self.transitions] or [LYMAN_ALPHA]

    def in_dex(self, strength: np.ndarray | float) -> np.ndarray:
        return np.asarray(strength) if self.is_hydrogen else np.log10(np.fmax(strength, 1e-6))

    def from_dex(self, dex: np.ndarray) -> np.ndarray:
        return dex if self.is_hydrogen else 10**dex

    def own_rows(self, rows: np.ndarray) -> np.ndarray:
        """Those rows of its table that are of this kind."""
        return rows if self.is_hydrogen else rows.compress(rows["ion"] == self.name.encode())

    def detections(self, rows: np.ndarray) -> np.ndarray:
        """Its own rows, in columns that all kinds share.

        The strength is NaN if the first transition is not covered, or gives only an upper `limit`.
        """
        rows = self.own_rows(rows)
        if self.is_hydrogen:
            strength, limit = rows["log_nhi"], np.full(rows.size, np.nan)
        else:
            ew = np.where(rows["transition"] == self.transitions[0].encode(), rows["ew_rest"], np.nan)
            is_limit = rows["flags"] & Flag.UPPER_LIMIT > 0
            strength = np.where(is_limit, np.nan, ew)
            limit = np.where(is_limit, ew.clip(0) + UPPER_LIMIT_SIGMA * rows["ew_rest_err"], np.nan)
        return records(
            spectrum=rows["spectrum"], z=rows["z"], strength=strength, limit=limit, probability=rows["probability"]
        )


ABSORBERS = {
    absorber.name: absorber
    for absorber in (
        Absorber("CIV", ("CIV_1548", "CIV_1550")),
        Absorber("MgII", ("MgII_2796", "MgII_2803")),
        Absorber("SiIV", ("SiIV_1393", "SiIV_1402")),
        Absorber("NV", ("NV_1238", "NV_1242")),
        Absorber("AlIII", ("AlIII_1854", "AlIII_1862")),
        Absorber("FeII", ("FeII_2382", "FeII_2600")),
        Absorber("DLA", (), "dlas", b"dlas", (19.3, 22.3), 1000.0),
        Absorber("forest", (), "forest", b"forest", (12.0, 15.5), 15.0),
    )
}
USUAL_ABSORBERS = ("CIV", "MgII", "DLA", "forest")


def nearest_in_velocity(
    owner: np.ndarray, z: np.ndarray, found_owner: np.ndarray, found_z: np.ndarray, within_kms: float
) -> np.ndarray:
    """For each redshift, the index of the nearest found one in the same spectrum or quasar; -1 if none is that near."""
    position, found_position = (np.log1p(one, dtype=float) for one in (z, found_z))
    index = nearest_in_group(found_owner, found_position, owner, position)
    offset_kms = C_KMS * np.abs(np.append(found_position, np.nan)[index] - position)
    return np.where(offset_kms < within_kms, index, -1)
