"""Running a study's stages in order, repeating only those whose fingerprint changed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, Protocol

from hcol.engine.cluster.connecting import connect
from hcol.engine.fingerprints import fingerprint
from hcol.engine.locks import lock_folder
from hcol.engine.source_code import code_fingerprint
from hcol.engine.tasks import Progress, map_tasks
from hcol.errors import InputError
from hcol.study.definition import Stage, Study, StudySettings
from hcol.study.first_release import settings_that_made
from hcol.study.records import (
    StageRecord,
    claim_folder,
    installed,
    location_stamps,
    locations,
    refuse_own_output,
    version_of,
)


@dataclass(frozen=True)
class Execution:
    """How to run, as opposed to what: no stage is repeated because one of these changed."""

    workers: int = 0
    scheduler: str | None = None
    device: str = "cpu"
    chunk_size: int | None = None
    skip_bad_files: bool = False

    def connect(self) -> Any:
        return connect(self.workers, self.scheduler, self.device)

    def options(self) -> dict[str, Any]:
        """Keyword arguments for `hcol.run` and `hcol.skim` on users' files."""
        return {"chunk_size": self.chunk_size, "skip_bad_files": self.skip_bad_files}


class Observer(Protocol):
    """Is told how the stages are getting on."""

    def start(self, stage: str) -> Progress: ...

    def finish(self, stage: str, *, reused: bool) -> None: ...


@dataclass
class StageContext:
    """What a stage works with."""

    study: Study
    #: The settings that the stage declared, as attributes.
    settings: Any
    out: Path
    execution: Execution
    #: Gives the Dask client, starting it on first use; None means this process.
    client: Callable[[], Any]
    progress: Progress
    _record: StageRecord
    #: A line for each thing left out, such as a skipped file. The next run then tries again.
    skipped: list[str] = field(default_factory=list)

    def outputs(self, names: Iterable[str]) -> list[Path]:
        """Claim the files, relative to `out`, that this stage is about to write.

        One that exists is left from an earlier run of the stage, so a name made of a fingerprint
        can be reused. Those not claimed again are removed when the stage ends.
        """
        return self._record.claim(list(names))

    def output(self, name: str) -> Path:
        return self.outputs([name])[0]

    def lasting(
        self, recipes: Mapping[str, Any], *, version: int, libraries: Sequence[str]
    ) -> list[str]:
        """Name samples or models, which are costly, by all that decides them apart from code.

        `recipes` maps a place under `samples/` or `models/` to the settings and inputs of what
        goes there. Each name that comes back is the start of its files' names, to be claimed with
        `outputs`. It changes with the recipe, with `version`, which is raised when the stage's
        results change, and with the versions of `libraries`.
        """
        made_by = {"stage": version, **{name: version_of(name) for name in libraries}}
        return self._record.lasting(recipes, made_by)

    def map(self, function: Callable[[Any], Any], items: Iterable[Any], device: str = "cpu") -> Any:
        """`function` of each item, on the workers, which must share the output folder."""
        client, folder = self.client(), self.out
        return map_tasks(
            function, items, client=client, progress=self.progress, device=device, folder=folder
        )

    def watch(self, paths: Iterable[Path]) -> None:
        """Have the stage repeated if these files, which something else manages, go missing."""
        self._record.watch(list(paths))


def run_study(
    study: Study,
    settings: StudySettings,
    out: Path,
    execution: Execution,
    observer: Observer,
    until: str | None = None,
) -> list[str]:
    """Bring `out` up to date, as far as the stage `until` needs, and give what was skipped."""
    out = out.absolute()
    stages = _needed(study, until)
    refuse_own_output(settings, out)
    skipped: list[str] = []
    inputs = {stage.name: _outside_inputs(stage, settings) for stage in stages}
    with ExitStack() as stack:
        stack.enter_context(lock_folder(out))
        claim_folder(out, settings.study)
        client = cache(lambda: stack.enter_context(execution.connect()))
        results: dict[str, Any] = {}
        unchecked = {stage.name: (stage, stage.check) for stage in stages if stage.check}

        def context_of(
            stage: Stage, progress: Progress, record: StageRecord, given: StudySettings = settings
        ) -> StageContext:
            declared = _declared(stage, given)
            return StageContext(study, declared, out, execution, client, progress, record)

        for stage, earlier in settings_that_made(out, study, settings):
            record = StageRecord(out, stage.name)
            record.adopts = True
            record.begin()
            resolve_name(stage.function)(context_of(stage, lambda *_: None, record, earlier))
            record.finish(None)

        stamps = cache(location_stamps)
        for stage in stages:
            unchecked.pop(stage.name, None)
            declared = vars(_declared(stage, settings))
            upstream = [results[name] for name in stage.after]
            code = stage.function, code_fingerprint(stage.function.partition(":")[0]), installed()
            given = [stamps(location) for location in locations(declared)]
            key = fingerprint(declared, inputs[stage.name], given, upstream, code)
            record = StageRecord(out, stage.name)
            reused = record.is_current(key)
            if not reused:
                progress = observer.start(stage.name)
                while unchecked:
                    later, check = unchecked.popitem()[1]
                    resolve_name(check)(context_of(later, progress, StageRecord(out, later.name)))
                context = context_of(stage, progress, record)
                record.begin()
                resolve_name(stage.function)(context)
                record.finish(None if context.skipped else key)
                skipped += context.skipped
            observer.finish(stage.name, reused=reused)
            results[stage.name] = [key, record.digest]
    return skipped


def _needed(study: Study, until: str | None) -> list[Stage]:
    names = [stage.name for stage in study.stages]
    if until is not None and until not in names:
        raise InputError(f"no stage named {until!r}; the stages are {', '.join(names)}")
    wanted = {until} if until else {stage.name for stage in study.stages if not stage.optional}
    for stage in reversed(study.stages):
        if stage.name in wanted:
            wanted.update(stage.after)
    return [stage for stage in study.stages if stage.name in wanted]


def _declared(stage: Stage, settings: StudySettings) -> SimpleNamespace:
    return SimpleNamespace(**{name: getattr(settings, name) for name in stage.settings})


def _outside_inputs(stage: Stage, settings: StudySettings) -> Any:
    return resolve_name(stage.inputs)(_declared(stage, settings)) if stage.inputs else None
