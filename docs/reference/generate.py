"""Writes the reference pages that come from the code. `make reference` runs it."""

import argparse
import inspect
import json
import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import PydanticUndefined, to_jsonable_python

import hcol
from hcol.cli.main import _parser
from hcol.study.study_file import load_study

HERE = Path(__file__).parent
NOTICE = "<!-- `make reference` writes this page from the code. Edit the code instead. -->"
STUDIES = ("hmumu", "holistic")
SHARED_BLOCKS = ("samples", "simulation", "detector")
PROCESSORS = ("hcol_hmumu.HmumuProcessor", "hcol_holistic.HolisticProcessor")
BAR = r"\|"
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def pages():
    parts = {"api.md": api(), "commands.md": commands(), "settings.md": settings()}
    return {HERE / name: "\n\n".join([NOTICE, *own]) + "\n" for name, own in parts.items()}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', BAR) for c in line)} |" for line in lines)


def api():
    yield "# API"
    yield "Every name loads on first use. `help(NAME)` adds its types, and for most an example."
    for name in [*(f"hcol.{name}" for name in hcol.__all__), *PROCESSORS]:
        public = resolve_name(name)
        yield f"## {name}"
        if not (inspect.isclass(public) and issubclass(public, Exception)):
            yield f"`{call(public.__name__, public)}`"
        yield from paragraphs(public)
        if inspect.isclass(public) and (rows := list(methods(public))):
            yield table(["Method", "Summary"], rows)
    yield "## Other names that the manual uses"
    yield table(["Name", "Summary"], [[f"`{n}`", summary(resolve_name(n))] for n in used_names()])


def call(name, function):
    own = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in own])}"


def paragraphs(public):
    """The docstring as Markdown, without its example."""
    for paragraph in inspect.getdoc(public).partition(">>>")[0].strip().split("\n\n"):
        if re.match(r"\w+:\s", paragraph):  # a list of arguments, or `Returns:`
            paragraph = re.sub(r"^ {0,4}(\w+(?:, \w+)*): ", r"- `\1`: ", paragraph, flags=re.M)
            paragraph = re.sub(r"\n +", " ", paragraph)
        yield paragraph


def summary(public):
    return " ".join((public.__doc__ or "").partition("\n\n")[0].split())


def methods(cls):
    for name in vars(cls):
        member = getattr(cls, name)
        if inspect.isroutine(member) and member.__doc__ and not re.match("_(?!_call)", name):
            yield [f"`{call(name, member)}`", summary(member)]


def used_names():
    """The functions and classes below the top level that the manual imports or names."""
    text = "".join(page.read_text(encoding="utf-8") for page in HERE.parent.glob("*.md"))
    names = set(re.findall(r"`(hcol\w*(?:\.\w+){2,})[`(]", text))
    for module, imported in re.findall(r"^from (hcol\w*\.[\w.]+) import (.+)", text, re.M):
        names |= {f"{module}.{name}" for name in imported.split(", ")}
    top = {getattr(hcol, name) for name in hcol.__all__}
    found = {name: resolve_name(name) for name in sorted(names)}
    return [
        name
        for name, public in found.items()
        if callable(public) and public not in top and public.__module__.startswith("hcol")
    ]


def commands():
    (choice,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    listed, arguments, takers = [], {}, {}
    for name, parser in choice.choices.items():
        own = [action for action in parser._actions if action.dest != "help"]
        needed = [argument(action) for action in own if not action.option_strings]
        listed.append([f"`{' '.join(['hcol', name, *needed])}`", parser.description])
        for action in filter(lambda action: action.help or action.option_strings, own):
            key = argument(action), action.help or ""
            arguments[key] = action
            takers.setdefault(key, []).append(name)
    yield "# Commands"
    yield table(["Command", "Does"], listed)
    yield "`hcol --version` prints the version, and `python -m hcol` is the same as `hcol`."
    rows = [
        [f"`{key[0]}`", ", ".join(takers[key]), key[1] % vars(arguments[key])]
        for key in sorted(arguments, key=lambda key: key[0].startswith("-"))
    ]
    yield table(["Argument", "Of", "Meaning"], rows)


def argument(action):
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    value = "" if action.nargs == 0 else value
    return " ".join([*action.option_strings, value]).strip() + "..." * (action.nargs == "+")


def settings():
    loaded = {name: load_study(name)[1] for name in STUDIES}
    blocks = {name: {} for name in STUDIES}
    for name, values in loaded.items():
        for key, *row in fields(type(values), values, ()):
            block = key[0] if len(key) > 1 else ""
            within = ".".join(key[bool(block) :]).replace(".[", "[")
            blocks[name].setdefault(block, {})[within] = row
    yield "# Settings"
    yield (
        "These are the keys of a [study file](../running.md#study-files) and of `--set`, with "
        "their values in the\n`quick` preset. NAME stands for a name of your choice. "
        "`hcol settings STUDY` prints the values of\nany study file or preset."
    )
    yield "## Both studies"
    for block in SHARED_BLOCKS:
        each = [blocks[name].pop(block) for name in STUDIES]
        rows = [
            [f"`{key}`", *(own[key][0] if key in own else "–" for own in each), *row[1:]]
            for key, row in (each[0] | each[1] | each[0]).items()
        ]
        yield f"### {block}"
        yield table(["Key", *STUDIES, "Allowed", "Meaning"], rows)
    for name in STUDIES:
        yield f"## {name}"
        del blocks[name][""]["study"]
        for block, rows in sorted(blocks[name].items(), key=lambda item: bool(item[0])):
            if block:
                yield f"### {name}: {block}"
            rows = [[f"`{key}`", *row] for key, row in rows.items()]
            yield table(["Key", "Default", "Allowed", "Meaning"], rows)


def fields(model, values, keys):
    """The key, default, bounds and meaning of each setting of `model`, whose instance is given."""
    for name, field in model.model_fields.items():
        default = field.get_default(call_default_factory=True)
        value = default if values is None else getattr(values, name)
        inner, step = block_in(field.annotation)
        if inner is None:
            yield (*keys, name), shown(value), allowed(field), field.description or ""
            continue
        if field.description and keys and (step or value is None):
            yield (*keys, name), "" if value else shown(value), "", field.description
        instance = value if isinstance(value, BaseModel) else None
        yield from fields(inner, instance, (*keys, name, *step))


def block_in(annotation):
    """The class of settings within a field's type, and the key that leads to one of them."""
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return annotation, ()
    for inner, step in map(block_in, get_args(annotation)):
        if inner:
            origin = get_origin(annotation)
            return inner, {dict: ("NAME",), tuple: ("[i]",)}.get(origin, step)
    return None, ()


def shown(value):
    if value is PydanticUndefined:
        return "required"
    return f"`{json.dumps(to_jsonable_python(value), ensure_ascii=False)}`"


def allowed(field):
    limits = [
        f"{sign} {getattr(rule, name):,}"
        for name, sign in BOUNDS.items()
        for rule in field.metadata
        if getattr(rule, name, None) is not None
    ]
    return ", ".join([*limits, *(f"`{choice}`" for choice in choices(field.annotation))])


def choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
