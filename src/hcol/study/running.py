"""Running a study's stages in order, repeating only those whose fingerprint changed."""

from contextlib import ExitStack
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol

from hcol.engine.cluster.connecting import connect
from hcol.engine.fingerprints import fingerprint
from hcol.engine.locks import lock_folder
from hcol.engine.source_code import code_fingerprint
from hcol.engine.tasks import Progress
from hcol.errors import InputError
from hcol.study.context import Execution, StageContext
from hcol.study.definition import Stage, Study, StudySettings, running_settings
from hcol.study.first_release import settings_that_made
from hcol.study.records import (
    StageRecord,
    claim_folder,
    installed,
    location_stamps,
    locations,
    refuse_own_output,
)


class Observer(Protocol):
    """Is told how the stages are getting on."""

    def start(self, stage: str) -> Progress: ...

    def finish(self, stage: str, *, reused: bool) -> None: ...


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
    inputs = {s.name: resolve_name(s.inputs)(_declared(s, settings)) for s in stages if s.inputs}
    with ExitStack() as stack:
        stack.enter_context(lock_folder(out))
        claim_folder(out, settings.study)
        where = execution.workers, execution.scheduler, execution.device, execution.batch
        client = cache(lambda: stack.enter_context(connect(*where)))
        results: dict[str, Any] = {}
        unchecked = {stage.name: (stage, stage.check) for stage in stages if stage.check}

        def context_of(
            stage: Stage, progress: Progress, record: StageRecord, given: StudySettings = settings
        ) -> StageContext[StudySettings]:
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
            # hcol's own stages run the study's processor.
            functions = [stage.function, *[study.processor] * stage.function.startswith("hcol.")]
            code = [(name, code_fingerprint(name.partition(":")[0])) for name in functions if name]
            given = [stamps(location) for location in locations(declared)]
            key = fingerprint(declared, inputs.get(stage.name), given, upstream, code, installed())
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


def _declared(stage: Stage, settings: StudySettings) -> StudySettings:
    """The settings, without those that the stage does not declare."""
    declared = settings.model_copy()
    vars(declared).clear()
    names = [name for name in ("study", *stage.settings) if name not in running_settings(settings)]
    vars(declared).update({name: getattr(settings, name) for name in names})
    return declared
