"""A whole run: plan what is missing, work, merge."""

import logging
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from qsoscan.catalog.merge import append_tables, merge_parts
from qsoscan.catalog.shards import DamagedShard
from qsoscan.catalog.stored import Block, StoredCatalog
from qsoscan.catalog.summary import failed_files
from qsoscan.errors import JobFailure, SetupError, Stopped
from qsoscan.files import flush_to_disk
from qsoscan.parallel.dispatch import Dispatcher
from qsoscan.parallel.executor import Executor, choose_executor
from qsoscan.readers.formats import FORMATS
from qsoscan.readers.source import InputFile
from qsoscan.run.changes import make_listing
from qsoscan.run.feed import holds_spectra
from qsoscan.run.file_index import FAILED, READ, UNTRIED, FileIndex
from qsoscan.run.identity import Identity, search_identity
from qsoscan.run.plan import Unit, cost_bytes, plan_units
from qsoscan.run.progress import Progress
from qsoscan.run.resume import Comparison
from qsoscan.run.settings import (
    Settings,
    command_line,
    list_companions,
    make_stamps,
    options_identity,
    provenance,
    with_min_probability,
)
from qsoscan.run.tasks import Search, Task
from qsoscan.run.work import ShardJob, cannot_write
from qsoscan.run.workspace import Workspace
from qsoscan.search.config import DEFAULT_CONFIG, SearchConfig
from qsoscan.search.inference import load_networks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any]
    written: bool  # or else the catalog was there, and is as it was


def search(settings: Settings, config: SearchConfig = DEFAULT_CONFIG) -> Outcome | None:
    """`qsoscan run`. Ranks other than the first return None."""
    executor, config = choose_executor(settings.jobs), with_min_probability(config, settings.min_probability)
    return executor.lead(lambda: Run(settings, Search(settings.refine, config), executor).complete())


class Run:
    """One attempt at a task over all the inputs, as the leading process sees it."""

    def __init__(self, settings: Settings, task: Task, executor: Executor) -> None:
        self.settings, self.task, self.executor = settings, task, executor
        self.options, self.networks = settings.read_options(), load_networks(settings.models)
        self.workspace = Workspace(settings.output)
        self.blocks: list[Block] = []  # of the finished catalog, if its failed files are being tried again
        self.companions = list_companions([])
        self.precisions: set[str] = set()  # of all the work that must agree

    def list_files(self) -> list[InputFile]:
        return self.options.list_files(self.settings.inputs, leave_out=self.settings.output)

    def identity(self) -> Identity:
        return search_identity(self.networks, self.task.config) | options_identity(self.settings, self.options)

    def complete(self) -> Outcome:
        with self.workspace.locked():
            try:
                with ExitStack() as resources:  # closing the spool writes too
                    if dispatcher := self.plan(resources):
                        self._work(dispatcher)
                    return self.finish()
            except OSError as cause:
                raise cannot_write(self.workspace.directory, cause) from cause

    def plan(self, resources: ExitStack) -> Dispatcher | None:
        units, index = self._missing_units(resources)
        if not units:
            return None
        done = int((index.state > FAILED).sum())
        log.info(
            f"files: {index.state.size:,}{f', of which {done:,} are done' if done else ''}; "
            f"units of work: {len(units):,}; processes: {min(self.executor.size, len(units)):,}"
        )
        self.progress = Progress(index.state.size, done, index.searched, self._record_usage)
        spool = resources.enter_context(tempfile.TemporaryFile(dir=self.workspace.directory))  # noqa: SIM115
        return Dispatcher(units, spool, self.progress)

    def _missing_units(self, resources: ExitStack) -> tuple[list[Unit], FileIndex]:
        settings, workspace = self.settings, self.workspace
        catalog = self._existing_catalog(resources)
        files = self.list_files()
        self.companions = list_companions(files)
        today = Comparison(self.identity(), make_listing(files), lambda row: holds_spectra(files[row], self.options))
        if catalog and not settings.overwrite:
            catalog.check_is_current("give --overwrite to replace it")
            self.blocks = today.reusable_blocks(catalog, self.task.tables)
        today.keep_or_abandon(workspace, self.blocks, settings.overwrite)
        index = FileIndex(today.listing["file"], [*self.blocks, *workspace.shards()])
        if self.blocks and not workspace.state and not failed_files(self.blocks[0].catalog.summary):
            return [], index
        if not workspace.shards():  # earlier attempts left nothing, so their precision does not matter
            workspace.forget_usage()
        workspace.begin_attempt(today.listing, identity=today.identity, command=command_line())
        missing = [files[row] for row in np.flatnonzero(index.state <= FAILED).tolist()]
        return plan_units(missing, self.executor.size, cost_bytes(files)), index

    def _existing_catalog(self, resources: ExitStack) -> StoredCatalog | None:
        output = self.settings.output
        try:
            catalog = resources.enter_context(StoredCatalog(output)) if output.exists() else None
        except SetupError as error:
            raise SetupError(f"{error}; not even --overwrite will replace it") from None
        if catalog and not all(name in catalog for name in self.task.tables[:3]):
            raise SetupError(f"{output} is from another command, so not even --overwrite will replace it")
        return catalog

    def _work(self, dispatcher: Dispatcher) -> None:
        settings, workspace = self.settings, self.workspace
        earlier = [*workspace.state["ranks"], *(self.blocks[0].catalog.json("ranks") if self.blocks else ())]
        self.precisions |= {usage["precision"] for usage in earlier}
        # Work that was begun on a CPU stays in float32 on a GPU. The reverse cannot be, as a CPU has no float16.
        precision = "float32" if settings.precision == "auto" and self.precisions == {"float32"} else settings.precision
        job = ShardJob(self.task, self.networks, self.options, settings.device, precision, workspace.shard_prefix)
        self.executor.work(job, dispatcher, min(self.executor.size, dispatcher.units_left))
        self.progress.close()
        if dispatcher.failure:
            if not workspace.shards():
                workspace.abandon()
            raise dispatcher.failure
        if dispatcher.units_left:
            done = f"{self.progress.files:,} of {self.progress.total:,} files"
            raise Stopped(f"Stopped by a signal after {done}; run the same command again to resume.")

    def _record_usage(self, ranks: list[dict[str, Any]]) -> None:
        self.workspace.record_usage(ranks)
        for precision in sorted({usage["precision"] for usage in ranks} - self.precisions):
            if self.precisions:
                log.warning(
                    f"the precision changes: some spectra are searched in {' or '.join(sorted(self.precisions))}, and "
                    f"others now in {precision}. For one precision throughout, keep to one kind of device, or start "
                    "again with `run --precision float32 --overwrite`"
                )
            self.precisions.add(precision)

    def finish(self) -> Outcome:
        workspace = self.workspace
        if not workspace.state:
            return Outcome(self.blocks[0].catalog.summary, written=False)
        listing = workspace.listing()
        index = FileIndex(listing["file"], [*self.blocks, *workspace.shards()])
        if UNTRIED in index.state:
            raise JobFailure(f"some shards in {workspace.directory} are lost; run the same command again to redo them")
        if self.blocks:
            before = FileIndex(listing["file"], self.blocks).state
            gained = ((before == FAILED) & (index.state > FAILED)) | ((before < READ) & (index.state == READ))
            # A directory that failed, and was mended, is listed no more.
            if not gained.any() and (before == FAILED).sum() == failed_files(self.blocks[0].catalog.summary):
                workspace.abandon()
                return Outcome(self.blocks[0].catalog.summary, written=False)
            workspace.state["ranks"][:0] = self.blocks[0].catalog.json("ranks")
        return Outcome(self._publish(index, listing), written=True)

    def _publish(self, index: FileIndex, listing: np.ndarray) -> dict[str, Any]:
        settings, workspace = self.settings, self.workspace
        merged = workspace.directory / f"merged-{workspace.state['run']}-{workspace.state['attempt']}.h5"
        try:
            merge_parts(index.parts(), merged, provenance(settings, self.task.config, self.networks, workspace.state))
            with StoredCatalog(merged) as catalog:
                self._check_not_empty(summary := catalog.summary)
                conclusions = self.task.conclude(catalog)
            append_tables(merged, stamps=make_stamps(listing, self.options), companions=self.companions, **conclusions)
            flush_to_disk(merged)  # before the shards go
            if settings.output.exists() and not (settings.overwrite or self.blocks):
                raise SetupError(f"{settings.output} has appeared meanwhile; give --overwrite to replace it")
            merged.replace(settings.output)
        except DamagedShard as damage:
            damage.args[0].unlink()
            raise JobFailure(f"{damage.args[0]} was damaged; run the same command again to redo it") from damage
        finally:
            merged.unlink(missing_ok=True)
        workspace.abandon()
        return summary

    def _check_not_empty(self, summary: dict[str, Any]) -> None:
        spectra = summary["spectra"]
        if set(summary["files"]) == {"skipped"}:
            count = summary["files"]["skipped"]
            cause = f"none of the {count:,} files holds spectra in a known format: {', '.join(FORMATS)}"
        elif self.settings.redshifts and set(spectra) == {"not_quasar"}:
            keys = self.options.redshifts.describe_keys() if self.options.redshifts else ""
            cause = (
                f"the redshift table {self.settings.redshifts} matches none of the {spectra['not_quasar']:,} spectra; "
                f"is it from another release? {keys}"
            )
        else:
            return
        self.workspace.abandon()
        raise SetupError(cause)
