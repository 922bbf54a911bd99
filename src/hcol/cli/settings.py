"""`hcol settings`: every key of a study, as `--set` takes it."""

import json
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from hcol.study.study_file import load_study


def show(options: Namespace) -> None:
    _, settings = load_study(options.study, options.preset, options.overrides)
    for line in _lines(settings, ()):
        print(line)


def _lines(value: Any, keys: tuple[str, ...], meaning: str | None = None) -> Iterator[str]:
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            yield from _lines(getattr(value, name), (*keys, name), field.description)
    elif isinstance(value, dict) and value:
        for name, entry in value.items():
            yield from _lines(entry, (*keys, name), meaning)
    else:
        line = f"{'.'.join(keys)}={json.dumps(to_jsonable_python(value), ensure_ascii=False)}"
        yield f"{line:<48}  # {meaning}" if meaning else line
