"""What the translator knows of a Python value: its type in full, and the registers that hold it."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hcol.kernels.events.program import Operand, Register


class Value(NamedTuple):
    """With None for each register, it is a *shape*: the type of a variable or of a list's items.

    | kind       | static                     | parts                                       |
    |------------|----------------------------|---------------------------------------------|
    | constant   | a `Literal`                |                                             |
    | number     | its Python or NumPy type   | its register                                |
    | record     | the key of its column      | its index, and a stamp if `is` needs one    |
    | collection | that key, and field names  | its start and length                        |
    | momentum   | its components' names      | their values                                |
    | list       | the place that made it     | the position of its header in scratch       |
    | tuple, set | its field names, if any    | its items                                   |
    | dict       | its keys, as values        | its values                                  |
    | range      |                            | its start, step and length                  |
    | function   | a `Closure`                | its defaults                                |
    | method     | its name                   | its owner                                   |
    | generator  | its `Frame`                |                                             |
    | outside    | its key in `Outside`       |                                             |
    | unbound    |                            |                                             |
    | either     |                            | a tag, then one value of each family        |
    """

    kind: str
    static: Any = None
    parts: tuple[Any, ...] = ()


class Literal:
    """A constant that is not equal to one of another type or sign, as 1 is to 1.0."""

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, (type(value), repr(value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def constant(value: Any) -> Value:
    return Value("constant", Literal(value))


NONE, TRUE, FALSE, UNBOUND = constant(None), constant(True), constant(False), Value("unbound")
FLOATS = (float, np.float32, np.float64)
BOOLEANS = (bool, np.bool_)
NUMBERS = (*FLOATS, *BOOLEANS, int, *(np.dtype(f"{s}{n}").type for s in "iu" for n in (1, 2, 4, 8)))


def number(kind: type, operand: Operand) -> Value:
    return Value("number", kind, (operand,))


def tuple_of(*items: Value) -> Value:
    return Value("tuple", None, items)


def as_number(value: Value) -> Value:
    """A constant number as any other number is held. Other values are left as they are."""
    if value.kind != "constant" or type(known := value.static.value) not in NUMBERS:
        return value
    if type(known) in FLOATS:
        return number(type(known), float(known))
    if not -(2**63) <= int(known) < 2**64:
        return value
    if int(known) >= 2**63:
        return number(np.uint64, int(known) - 2**64)
    return number(type(known), int(known))


def family(value: Value) -> Hashable:
    """Values of one family fit the same registers, once their parts are widened."""
    return value.kind, value.static, len(value.parts)


def alternatives(value: Value) -> tuple[Value, ...]:
    return value.parts[1:] if value.kind == "either" else (as_number(value),)


def within(value: Value) -> Iterator[Value]:
    yield value
    for part in value.parts:
        if isinstance(part, Value):
            yield from within(part)


def shape_of(value: Value) -> Value:
    parts = (shape_of(part) if isinstance(part, Value) else None for part in value.parts)
    return Value(value.kind, value.static, tuple(parts))


def widened(shape: Value | None, value: Value) -> Value:
    """The least shape that holds all that `shape` does, and `value` too."""
    if shape is None or shape == value:
        return shape_of(value)
    found = {family(each): shape_of(each) for each in alternatives(shape)}
    for each in alternatives(value):
        pairs = zip(found.get(family(each), each).parts, each.parts, strict=True)
        parts = (widened(old, new) if isinstance(new, Value) else None for old, new in pairs)
        found[family(each)] = Value(each.kind, each.static, tuple(parts))
    options = tuple(found.values())
    return options[0] if len(options) == 1 else Value("either", None, (None, *options))


def fresh(shape: Value) -> Value:
    """A value of this shape in new registers."""
    if shape.kind == "number":
        return number(shape.static, Register(shape.static in FLOATS))
    parts = [fresh(part) if isinstance(part, Value) else Register() for part in shape.parts]
    if shape.kind == "either":
        # Its numbers share registers, so that LLVM can join the branches that treat them alike.
        shared = Register(), Register(is_float=True)
        for index, part in enumerate(parts):
            if isinstance(part, Value) and part.kind == "number":
                parts[index] = number(part.static, shared[part.static in FLOATS])
    return Value(shape.kind, shape.static, tuple(parts))


def registers(value: Value) -> list[Register]:
    found = (part for each in within(value) for part in each.parts)
    return list(dict.fromkeys(part for part in found if isinstance(part, Register)))


def moves(target: Value, source: Value, tags: dict[Hashable, int]) -> Iterator[tuple[Any, Any]]:
    """The (register, operand) copies that put `source` in `target`, whose shape must hold it."""
    if target.kind == "either":
        options = {family(each): each for each in alternatives(target)}
        if source.kind == "either":
            yield target.parts[0], source.parts[0]
        else:
            yield target.parts[0], tags.setdefault(family(as_number(source)), len(tags))
        for each in alternatives(source):
            yield from moves(options[family(each)], each, tags)
    elif target.parts:
        for place, part in zip(target.parts, as_number(source).parts, strict=True):
            yield from moves(place, part, tags) if isinstance(place, Value) else [(place, part)]


def described(value: Value) -> str:
    """What a message calls it."""
    if value.kind == "constant":
        return repr(value.static.value)
    if value.kind == "either":
        return " or ".join(dict.fromkeys(map(described, alternatives(value))))
    names = {"record": "an object", "outside": "an object from outside the function"}
    return names.get(value.kind, f"a {value.kind}")
