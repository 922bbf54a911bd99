"""Recognising the samples and models in a folder that hcol 0.1.0 wrote.

That release named them by a hash of its own source and of the libraries' versions, and recorded
nothing else about them. `first_release.json` holds the hashes of that source, from which a stage's
key can be worked out again. If the key is the recorded one, the settings are the same.
"""

from contextlib import suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import FunctionType, SimpleNamespace
from typing import Any

from hcol.engine.fingerprints import Hasher
from hcol.engine.source_code import version_of
from hcol.errors import InputError
from hcol.files import read_json
from hcol.settings import Settings
from hcol.study.definition import Stage, Study, StudySettings
from hcol.study.records import StageRecord, locations

#: Settings that 0.1.0 did not have, and that decide neither what is generated nor how to train.
_ADDED_SINCE = {"k_factor"}


def settings_that_made(
    out: Path, study: Study, settings: StudySettings
) -> list[tuple[Stage, StudySettings]]:
    """The stages whose samples or models 0.1.0 left in `out`, with the settings that it used."""
    records = {stage.name: StageRecord(out, stage.name) for stage in study.stages}
    stages = [stage for stage in study.stages if records[stage.name].is_first_format]
    candidates = [settings]
    with suppress(OSError, ValueError, KeyError, TypeError):
        if stages:
            stored = read_json(out / "results.json")["settings"]
            candidates.append(study.settings.model_validate(stored))
    found = []
    for stage in stages:
        earlier = [records[name] for name in stage.after]
        if not all(record.is_current(record.key or "") for record in earlier):
            continue
        upstream = Hasher().text([[[record.key, record.digest] for record in earlier]])
        for candidate in candidates:
            if records[stage.name].key in _keys(stage, candidate, upstream):
                found.append((stage, candidate))
                break
    return found


def _keys(stage: Stage, settings: StudySettings, upstream: str) -> list[str]:
    """The keys that 0.1.0 would have given this stage, were it one that generates or trains."""
    declared = {name: getattr(settings, name) for name in stage.settings}
    try:
        inputs = resolve_name(stage.inputs)(SimpleNamespace(**declared)) if stage.inputs else None
    except InputError:
        return []
    sources = _sources()
    # The class of a setting that names files brought its own module into the key.
    ending = sources["hcol.settings"] if any(locations(declared)) else "[]"
    hasher = _Hasher()
    return [
        hasher.text([declared, inputs, upstream, Hasher().text([module], used)], ending)
        for module, used in sources.items()
    ]


class _Hasher(Hasher):
    def describe(self, value: Any) -> Any:
        if isinstance(value, Settings):
            fields = {name: field for name, field in value if name not in _ADDED_SINCE}
            return type(value).__qualname__, fields
        if isinstance(value, FunctionType):
            return value.__module__, value.__qualname__
        return super().describe(value)


@cache
def _sources() -> dict[str, str]:
    """For some of 0.1.0's modules, the text by which it hashed all that they import."""
    table = read_json(Path(__file__).with_suffix(".json"))
    hashes = table["hashes"]
    return {
        module: repr([(n, hashes[n] if n in hashes else version_of(n) or "") for n in used.split()])
        for module, used in table["imports"].items()
    }
