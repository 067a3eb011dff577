"""Where an adaptation works. The user's directory gets a network only at the end, and only if it scored better."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qsoscan.errors import SetupError
from qsoscan.files import atomic_path
from qsoscan.networks.store import file_stem, format_card
from qsoscan.run.identity import describe_changes

UNFINISHED, REJECTED = "adapting", "rejected"  # inside the user's directory


class Workspace:
    """The networks of an unfinished run, its settings, and which networks it has finished."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.path = directory, directory / UNFINISHED
        self.state = self.path / "progress.json"
        self.settings: dict[str, Any] = {}
        self.finished: list[str] = []

    def refuse_to_replace(self, names: Iterable[str]) -> None:
        """Unless a run is being resumed, which may have got as far as handing some over."""
        for stem in (file_stem(name, "lean") for name in names):
            if (self.directory / f"{stem}.json").exists() and not self.state.exists():
                raise SetupError(f"{self.directory} already holds a trained {stem}; give --overwrite to replace it")

    def open(self, settings: dict[str, Any]) -> None:
        self.settings = json.loads(json.dumps(settings))  # as they will be read back
        if self.state.exists():
            state = json.loads(self.state.read_bytes())
            if changed := describe_changes(state["settings"], self.settings):
                raise SetupError(
                    f"{self.path} is from a run with other settings ({changed}); repeat those, or delete it"
                )
            self.finished = state["finished"]
        self.path.mkdir(parents=True, exist_ok=True)
        self.finish()

    def finish(self, *names: str) -> None:
        self.finished += names
        with atomic_path(self.state) as path:
            path.write_text(json.dumps({"settings": self.settings, "finished": self.finished}))

    def hand_over(self, name: str, like: dict[str, Any], is_kept: bool) -> None:
        """Copy a network to the user's directory, or to REJECTED within it, with `like` added to its card."""
        source = self.path / file_stem(name, "lean")
        target = self.directory / ("" if is_kept else REJECTED) / source.name
        target.parent.mkdir(exist_ok=True)
        card = json.loads(source.with_suffix(".json").read_bytes())
        with atomic_path(target.with_suffix(".json")) as card_path, atomic_path(target.with_suffix(".npz")) as weights:
            card_path.write_text(format_card(card | {"like": like}), encoding="utf-8")
            shutil.copyfile(source.with_suffix(".npz"), weights)

    def remove(self) -> None:
        self.state.unlink()  # first, lest it list a network that is gone
        shutil.rmtree(self.path)
