"""Finding the syntax of a function, and making sure that it is what Python has loaded."""

import __future__

import ast
import dis
import linecache
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from hcol.bytecode import names_in

Definition = ast.FunctionDef | ast.Lambda
#: Each text that a file or a notebook's cell has been seen to have, here or by a client.
_texts: dict[str, dict[str, None]] = {}
_NAMELESS = "<dynamic-code>"
_IDLE = {"NOP", "EXTENDED_ARG", "PUSH_NULL"}


class SourceFile(NamedTuple):
    name: str
    text: str


def note_text(function: FunctionType) -> None:
    """Keep the text of a function's file as it is now, since the file may be edited later."""
    name = function.__code__.co_filename
    found = ["".join(linecache.getlines(name, function.__globals__))]
    if name == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        found.append(sys.orig_argv[-len(sys.argv)])
    add_texts({name: list(filter(None, found))})


def add_texts(texts: Mapping[str, list[str]]) -> None:
    for name, versions in texts.items():
        _texts.setdefault(name, {}).update(dict.fromkeys(versions))


def texts_for(function: FunctionType) -> dict[str, list[str]]:
    """What a worker needs, since it has neither the client's script nor its notebook."""
    waiting: list[Any] = [function]
    if function.__globals__.get("__name__") == "__main__":
        waiting += list(function.__globals__.values())  # any of them may come as an argument
    seen, files = {}, set()
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen[id(each)] = each
        if type(each) is FunctionType:
            if each.__module__ in ("__main__", function.__module__) or "<" in each.__qualname__:
                note_text(each)
                files.add(name := each.__code__.co_filename)
                if name == _NAMELESS and (found := definition_of(each)):
                    files.add(found[1].name)
                waiting += map(each.__globals__.get, names_in(each.__code__).globals)
                with suppress(ValueError):  # a cell that is still empty
                    waiting += [cell.cell_contents for cell in each.__closure__ or ()]
        elif issubclass(type(each), type) and each.__module__ == "__main__":
            waiting += vars(each).values()
        elif type(each) in (list, tuple, dict) and len(each) < 1000:
            waiting += each.values() if isinstance(each, dict) else each
        elif type(each) is property:
            waiting.append(each.fget)
        elif type(each).__module__.startswith(("builtins", "hcol.", "numba.", "functools")):
            waiting += [getattr(each, name, None) for name in ("__wrapped__", "func")]
    return {name: list(_texts[name]) for name in sorted(files)}


def definition_of(function: FunctionType) -> tuple[Definition, SourceFile] | None:
    """None unless a text is found that compiles to the function's own bytecode."""
    code = function.__code__
    for is_stale in (False, True):
        if is_stale:
            linecache.checkcache(code.co_filename)
        note_text(function)
        # cloudpickle drops the name of the file from the code that it sends.
        is_nameless = code.co_filename == _NAMELESS
        found = [
            (node, SourceFile(name, text))
            for name in (list(_texts) if is_nameless else [code.co_filename])
            for text in list(_texts[name])
            if (node := _matching(code, text))
        ]
        if found:
            return min(found[::-1], key=lambda each: abs(each[0].lineno - code.co_firstlineno))
    return None


@lru_cache(maxsize=1024)
def _matching(code: CodeType, text: str) -> Definition | None:
    named = [node for node in _definitions(text) if _name(node) == code.co_name]
    for node in sorted(named, key=lambda node: abs(node.lineno - code.co_firstlineno)):
        with suppress(SyntaxError):
            if _essence(_compiled(node, code)) == _essence(code):
                return node
    return None


@lru_cache(maxsize=64)
def _definitions(text: str) -> list[Definition]:
    with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]
    return []


def _name(node: Definition) -> str:
    return getattr(node, "name", "<lambda>")


def _compiled(node: Definition, like: CodeType) -> CodeType:
    captured, flags = like.co_freevars, like.co_flags & __future__.annotations.compiler_flag
    module: Any = ast.parse(f"def outer({', '.join(captured)}): pass")
    body: list[Any] = [node if isinstance(node, ast.FunctionDef) else ast.Expr(node)]
    if isinstance(node, ast.FunctionDef) and node.name not in captured:
        body.insert(0, ast.Global([node.name]))
    module.body[0].body = body
    with warnings.catch_warnings(action="ignore"):
        code = compile(ast.fix_missing_locations(module), "", "exec", flags, dont_inherit=True)
    return _last_within(_last_within(code))


def _last_within(code: CodeType) -> CodeType:
    return [each for each in code.co_consts if isinstance(each, CodeType)][-1]


def _essence(code: CodeType) -> Any:
    """The instructions, less what depends on whether the rest of the file was compiled too."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _IDLE]

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasjrel:
            return sum(other.offset < step.argval for other in steps)
        if isinstance(value := step.argval, CodeType):
            return _essence(value)
        if step.opname == "KW_NAMES":
            return code.co_consts[step.arg or 0]
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    names = code.co_varnames, code.co_argcount, code.co_kwonlyargcount
    return names, [(s.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument(s)) for s in steps]
