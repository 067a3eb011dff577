"""Networks on disk: NAME.npz holds the weights, and NAME.json the card that describes them."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qsoscan.errors import SetupError
from qsoscan.files import atomic_path
from qsoscan.networks.checks import Network, check_coding, check_layers, extend_record, make_record
from qsoscan.networks.compiling import Inference, compile_inference
from qsoscan.networks.contract import Contract
from qsoscan.networks.devices import precision_policy
from qsoscan.networks.grid import SEARCH_REST_RANGE, Z_QSO_RANGE
from qsoscan.networks.registry import find_contract

FORMAT_VERSION = 3
FIRST_FORMAT_WITH_REFERENCE = 3  # which also added "trained_behind"
FORMAT_1_CONTINUUM = {"fold": 4, "last_layers": 2}  # fixed in that format, so its cards do not name them
SHIPPED = Path(__file__).parent / "weights"


@dataclass(frozen=True)
class StoredNetwork:
    """A network whose card has passed every check that needs no Keras. Building it checks its layers."""

    path: Path  # of the card
    card: dict[str, Any]
    weights: list[np.ndarray]

    @property
    def name(self) -> str:
        return file_stem(self.card["network"], self.card["architecture"])

    @property
    def contract(self) -> Contract:
        return find_contract(self.card["network"], self.card["architecture"])

    def build(self) -> Any:
        """The Keras model."""
        with _refusing(self.path):
            model = self._unchecked_model()
            self._check_layers(model)
        return model

    def compile(self) -> Inference:
        """The model as a fast function of numpy arrays."""
        with _refusing(self.path):
            network = compile_inference(self._unchecked_model())
            self._check_layers(network)
        return network

    def _unchecked_model(self) -> Any:
        model = self.contract.build(**self.card["hyperparameters"])
        if [tuple(one.shape) for one in model.weights] != [one.shape for one in self.weights]:
            raise ValueError("its layers are now laid out otherwise than in training (the weights do not fit them)")
        model.set_weights(self.weights)
        return model

    def _check_layers(self, network: Network) -> None:
        if self.card["format_version"] >= FIRST_FORMAT_WITH_REFERENCE:
            check_layers(self.contract, self.card["reference"], network, precision_policy())


def file_stem(network: str, architecture: str) -> str:
    return f"{network}-{architecture}"


def save_network(
    directory: Path,
    contract: Contract,
    model: Any,
    hyperparameters: Mapping[str, Any],
    trained_behind: Mapping[str, str],
    **description: Any,
) -> None:
    """`trained_behind` has the hashes of the networks that made its inputs, by name. `description` goes on the card."""
    archive = io.BytesIO()
    np.savez(archive, *model.get_weights())
    card = {
        "format_version": FORMAT_VERSION,
        "network": contract.name,
        "architecture": contract.architecture,
        "sha256": hashlib.sha256(archive.getvalue()).hexdigest(),
        "weights": model.count_params(),
        "layout": contract.layout,
        "valid_range": {"z_qso": Z_QSO_RANGE, "rest_wave": SEARCH_REST_RANGE},
        "hyperparameters": hyperparameters,
        "trained_behind": trained_behind,
        **description,
        "reference": make_record(contract, model),
    }
    stem = directory / file_stem(contract.name, contract.architecture)
    with atomic_path(stem.with_suffix(".json")) as card_path, atomic_path(stem.with_suffix(".npz")) as weights_path:
        card_path.write_text(format_card(card), encoding="utf-8")
        weights_path.write_bytes(archive.getvalue())


def format_card(card: dict[str, Any]) -> str:
    """As JSON, with each list of numbers on one line."""
    return (
        re.sub(r"\[\n[-+.,e\d\s]+\]", lambda found: json.dumps(json.loads(found[0])), json.dumps(card, indent=1)) + "\n"
    )


def find_card(directory: Path | None, network: str, architecture: str) -> Path | None:
    """The network's card in `directory` or, failing that, among the shipped ones."""
    cards = (folder / f"{file_stem(network, architecture)}.json" for folder in (directory, SHIPPED) if folder)
    return next((card for card in cards if card.exists()), None)


def load_network(directory: Path | None, network: str, architecture: str = "lean") -> StoredNetwork:
    contract, path = find_contract(network, architecture), find_card(directory, network, architecture)
    if path is None:
        raise SetupError(f"no {file_stem(network, architecture)}.json in {directory or SHIPPED}; train it first")
    with _refusing(path):
        card, archive = json.loads(path.read_bytes()), path.with_suffix(".npz").read_bytes()
        if card["format_version"] > FORMAT_VERSION:
            raise ValueError("it was made by a later release of qsoscan")
        if card["sha256"] != hashlib.sha256(archive).hexdigest():
            raise ValueError("the weights are not those that the card describes")
        weights = list(np.load(io.BytesIO(archive)).values())
        if contract.added_inputs and card["layout"]["inputs"] == list(contract.inputs[: -contract.added_inputs]):
            _add_inputs(contract, card, weights)
        if card["layout"] != contract.layout:
            raise ValueError(f"{_layout_change(card['layout'], contract.layout)}; train it again")
        if card["format_version"] >= FIRST_FORMAT_WITH_REFERENCE:
            check_coding(contract, card["reference"])
        if card["format_version"] == 1 and (network, architecture) == ("continuum", "lean"):
            card["hyperparameters"] |= FORMAT_1_CONTINUUM
        return StoredNetwork(path, card, weights)


def _add_inputs(contract: Contract, card: dict[str, Any], weights: list[np.ndarray]) -> None:
    """Give an earlier network the added inputs, with weights of zero, so that it computes what it did."""
    card["layout"]["inputs"] = list(contract.inputs)
    weights[0] = np.insert(weights[0], [weights[0].shape[-2]] * contract.added_inputs, 0, axis=-2)
    if card["format_version"] >= FIRST_FORMAT_WITH_REFERENCE:
        extend_record(contract, card["reference"])


def _layout_change(trained: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    if trained.get("grid") != now["grid"]:
        return "it was trained on another grid"
    part = "inputs" if trained["inputs"] != now["inputs"] else "outputs"
    differing = ", ".join(sorted(set(trained[part]) ^ set(now[part])))
    return f"it was trained with other {part} ({differing or 'in another order'})"


@contextmanager
def _refusing(card_path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as cause:
        raise SetupError(f"cannot use {card_path}: {cause}") from cause
