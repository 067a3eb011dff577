"""From a catalog to a run of injections into the same spectra, with the same settings."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from qsoscan.analysis.absorbers import ABSORBERS, USUAL_ABSORBERS
from qsoscan.analysis.inject.task import Injection
from qsoscan.catalog.stored import StoredCatalog
from qsoscan.cluster.changes import changed_settings
from qsoscan.cluster.run import Outcome, Run
from qsoscan.cluster.settings import Reading, Settings, identity_of
from qsoscan.cluster.team import Team, form_team
from qsoscan.errors import SetupError


@dataclass(frozen=True)
class InjectSettings:
    """The options of `qsoscan inject`."""

    catalog: Path
    output: Path
    absorbers: tuple[str, ...]
    count: int
    seed: int
    jobs: int | None
    device: str
    overwrite: bool


def inject(options: InjectSettings) -> Outcome | None:
    """Ranks other than the first return None."""
    team = form_team(options.jobs)
    with StoredCatalog(options.catalog) as catalog:
        catalog.check_is_from_run()
        made, identity, searched = (
            catalog.json("settings"),
            catalog.json("identity"),
            catalog.summary["spectra"].get("ok"),
        )
    if identity is None:
        raise SetupError(f"{options.catalog} is from a release with other networks; run again with --overwrite")
    if not searched:
        raise SetupError(f"{options.catalog} has no searched spectrum")
    recorded: dict[str, Any] = {field.name: made[field.name] for field in fields(Reading)}
    recorded |= {name: tuple(made[name]) for name in ("inputs", "columns")}
    recorded |= {name: made[name] and Path(made[name]) for name in ("redshifts", "models")}
    settings = Settings(
        **recorded, output=options.output.absolute(), refine=made["refine"], precision=identity["--precision"],
        jobs=options.jobs, device=options.device, overwrite=options.overwrite,
    )  # fmt: skip
    names = tuple(name for name in ABSORBERS if name in (options.absorbers or USUAL_ABSORBERS))
    task = Injection(names, round(options.count / searched, 6), options.seed, settings.refine)
    if os.path.isdir(made["directory"]):  # from which the catalog's paths start
        os.chdir(made["directory"])
    return team.lead(lambda: _run(settings, task, team, identity))


def _run(settings: Settings, task: Injection, team: Team, identity: dict[str, Any]) -> Outcome:
    run = Run(settings, task, team)
    if changed := changed_settings(identity, identity_of(settings, run.options, run.networks)):
        raise SetupError(f"the search would not be the catalog's: {'; '.join(changed)}")
    return run.complete()
