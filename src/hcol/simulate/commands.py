"""Giving Pythia its commands. Left alone, it reads a misspelt `on` as `off` and `1x3` as 1."""

import re
from typing import Any

from hcol.errors import InputError
from hcol.simulate.command_effects import why_ignored

_COMMAND = re.compile(r"\s*(?P<name>\w[\w:+\-()]*)\s*[=\s]\s*(?P<value>[^!#\n]*?)\s*([!#].*)?\s*")
_SWITCH = r"on|off|yes|no|true|false|1|0"
_INTEGER = r"[+-]?\d+"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"
_RESERVED = {
    "random:seed": "each shard has its own seed",
    "random:setseed": "each shard has its own seed",
    "beams:lhef": "name the file in `lhe`",
    "include": "list that file's commands in `pythia`",
    "init:plugins": "a study may not load code",
}


def give_command(pythia: Any, line: str) -> None:
    """Apply one line of a Pythia command file, or say what is wrong with it."""
    if not line.strip() or line.lstrip().startswith(("!", "#")):
        return
    if problem := _problem(pythia, line):
        raise InputError(f"cannot use the Pythia command {line!r}: {problem}")


def _problem(pythia: Any, line: str) -> str | None:
    command = _COMMAND.fullmatch(line)
    if not command:
        return "write one `name = value` in each"
    name, value = command["name"].lower(), command["value"]
    # Pythia reads `::` as `:`, and `name+= value` adds to a list.
    if reason := _RESERVED.get(re.sub(":+", ":", name).rstrip("+")):
        return reason
    pattern, expected = _form_of_value(pythia.settings, name)
    if not re.fullmatch(pattern, value, re.IGNORECASE):
        return f"its value must be {expected}"
    if not pythia.readString(f"{command['name']} = {value}", False):
        return "Pythia does not know the name, or the value is out of its range"
    return why_ignored(line)


def _form_of_value(settings: Any, name: str) -> tuple[str, str]:
    if settings.isFlag(name) or name.endswith(":maydecay"):
        return _SWITCH, "on or off"
    if name.endswith(":onmode"):
        return f"{_SWITCH}|2|3", "on, off, 2 or 3"
    if settings.isMode(name):
        return _INTEGER, "an integer"
    if settings.isParm(name) or re.search(r":(m0|mwidth|mmin|mmax|tau0|bratio)$", name):
        return _NUMBER, "a number"
    if re.search(r":(on|off)(pos|neg)?if", name):
        return rf"{_INTEGER}(\s+{_INTEGER})*", "PDG codes with spaces between them"
    return ".+", "given"
