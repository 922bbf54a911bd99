"""Recognising the samples and models in a folder that hcol 0.1.0 wrote.

That release named them by a hash of its own source and of the libraries' versions, and recorded
nothing else about them. `first_release.json` holds the hashes of that source, from which a stage's
key can be worked out again. If the key is the recorded one, the settings are the same.
"""

from contextlib import suppress
from functools import cache
from inspect import get_annotations
from pathlib import Path
from types import FunctionType
from typing import Any

from hcol.engine.fingerprints import Hasher
from hcol.engine.source_code import version_of
from hcol.files import read_json
from hcol.settings import Settings
from hcol.study.definition import Stage, Study, StudySettings, running_settings
from hcol.study.records import StageRecord, locations

#: The fields that these classes of settings declared in 0.1.0, where they have changed since.
_FIELDS = {
    "StudySettings": ("study",),
    "HmumuSample": ("role", "rate_uncertainty"),
    "Sample": ("files", "generator", "events", "shard_events", "cross_section_pb", "sum_weights"),
}
#: Newer settings, with the value that 0.1.0 always had.
_IMPLIED = [("precision", "float32")]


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
    names = [name for name in stage.settings if name not in running_settings(settings)]
    declared = {name: getattr(settings, name) for name in names}
    sources = _sources()
    # The class of a setting that names files brought its own module into the key.
    ending = sources["hcol.settings"] if any(locations(declared)) else "[]"
    hasher = _Hasher()
    return [
        hasher.text([declared, None, upstream, Hasher().text([module], used)], ending)
        for module, used in sources.items()
    ]


class _Hasher(Hasher):
    def describe(self, value: Any) -> Any:
        if isinstance(value, Settings):
            kinds = [kind for kind in type(value).__mro__[::-1] if issubclass(kind, Settings)]
            names = (n for k in kinds for n in _FIELDS.get(k.__name__) or get_annotations(k))
            fields = ((name, getattr(value, name)) for name in names)
            return type(value).__qualname__, dict(each for each in fields if each not in _IMPLIED)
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
