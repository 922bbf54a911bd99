"""Writes the reference pages that come from the code. `make reference` runs it."""

import argparse
import inspect
import json
import re
from enum import Enum
from importlib import import_module
from itertools import groupby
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


def declared():
    """Every public name, by its dotted path: those in an `__all__` of hcol or of a module in it."""
    paths = sorted(Path(hcol.__file__).parent.rglob("*.py"), key=lambda p: (p.parent, p.name))
    root, names = Path(hcol.__file__).parents[1], {}
    for path in (
        path for path in paths if re.search(r"(?m)^[\w, ]*__all__ =", path.read_text("utf-8"))
    ):
        parts = path.relative_to(root).with_suffix("").parts
        module = import_module(".".join(parts).removesuffix(".__init__"))
        names |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return names


def api():
    yield "# API"
    yield (
        "These are all of hcol's public names; anything else may change without notice. Each loads "
        "on first use.\n`help(NAME)` adds its types, and for most an example."
    )
    described, names = {}, declared() | {name: resolve_name(name) for name in PROCESSORS}
    for module, members in groupby(names, lambda name: name.rpartition(".")[0]):
        yield f"## {module}"
        yield summary(import_module(module))
        entries = []
        for name in members:
            public, short = names[name], name.rpartition(".")[2]
            if not (callable(public) and getattr(public, "__module__", "").startswith("hcol")):
                value = f" is {public!r}" if isinstance(public, int | float | str) else ""
                yield f"`{short}`{value}: {remark(module, short)}".rstrip(": ")
            elif described.setdefault(id(public), name) != name:
                yield f"`{short}` is `{described[id(public)]}`."
            else:
                entries += entry(name, public)
        yield from entries


def entry(name, public):
    yield f"### {name}"
    is_class = inspect.isclass(public)
    if is_class and issubclass(public, BaseModel):
        rows = [[f"`{key}`", field.description or ""] for key, field in public.model_fields.items()]
        yield from [*paragraphs(public), *[table(["Setting", "Meaning"], rows)] * bool(rows)]
    else:
        if not (is_class and issubclass(public, Exception | Enum)):
            yield f"`{call(name.rpartition('.')[2], public)}`"
        yield from paragraphs(public)
    if is_class and (rows := list(methods(public))):
        yield table(["Member", "Summary"], rows)


def remark(module, name):
    """The `#:` comment above a constant or a type's alias."""
    file = Path(import_module(module).__file__)
    stub = file.with_suffix(".pyi")
    homes = (
        re.findall(rf"from ([\w.]+) import \(?[\w\s,]*?\b{name} as", stub.read_text())
        if stub.exists()
        else []
    )
    source = inspect.getsource(import_module(homes[0])) if homes else file.read_text("utf-8")
    found = re.search(rf"((?:^#: .*\n)+){name}\b", source, re.M)
    return " ".join(found[1].replace("#:", "").split()) if found else ""


def call(name, function):
    shown = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in shown])}"


def paragraphs(public):
    """The docstring as Markdown, without its example."""
    for paragraph in inspect.getdoc(public).partition(">>>")[0].strip().split("\n\n"):
        title, *lines = re.split(r"\n {4}(?=\S)", paragraph)
        if title in ("Args:", "Attributes:"):
            items = (" ".join(line.split()).split(": ", 1) for line in lines)
            yield "**Arguments:**" if title == "Args:" else f"**{title}**"
            paragraph = "\n".join(f"- `{name}`: {meaning}" for name, meaning in items)
        elif title in ("Returns:", "Raises:", "Yields:"):
            paragraph = " ".join([f"**{title}**", *" ".join(lines).split()])
        yield paragraph


def summary(public):
    return " ".join((public.__doc__ or "").partition("\n\n")[0].split())


def methods(cls):
    for name in vars(cls):
        member = getattr(cls, name)
        is_member = inspect.isroutine(member) or isinstance(member, property)
        if is_member and member.__doc__ and not re.match("_(?!_call)", name):
            yield [f"`{call(name, member) if callable(member) else name}`", summary(member)]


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
