"""The names that a function's code reads, for the hashes of kernels and of processors."""

import dis
from functools import lru_cache
from types import CodeType
from typing import NamedTuple


class Names(NamedTuple):
    globals: frozenset[str]
    #: The modules that it may import.
    imports: frozenset[str]
    #: Those, and its attributes.
    every: frozenset[str]


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """Functions and comprehensions within the code count as part of it."""
    loads, imports, package = set(), set(), ""
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            loads.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            imports.add(package := step.argval)
        elif step.opname == "IMPORT_FROM" and package:
            imports.add(f"{package}.{step.argval}")
    inner = [names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    found = zip((loads, imports, code.co_names), *inner, strict=True)
    return Names(*(frozenset().union(*sets) for sets in found))
