"""The translator's operators, attributes and subscripts, on values of any kind."""

import difflib
import operator
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from hcol.kernels.events import momenta, prelude, quick_momenta
from hcol.kernels.events.arithmetic import COMPARISONS, result_type
from hcol.kernels.events.flow import NoSuchField, Refusal, Restart
from hcol.kernels.events.program import Operand, Register
from hcol.kernels.events.sequences import Sequences
from hcol.kernels.events.values import (
    FALSE,
    FLOATS,
    NONE,
    TRUE,
    Value,
    as_number,
    constant,
    described,
    number,
    tuple_of,
)

CARTESIAN = ("px", "py", "pz", "energy")
#: The fields that may hold each coordinate, in the order in which `vector` looks for them.
STORED_AS = {
    "px": ("x", "px"),
    "py": ("y", "py"),
    "pt": ("rho", "pt"),
    "phi": ("phi",),
    "pz": ("z", "pz"),
    "theta": ("theta",),
    "eta": ("eta",),
    "energy": ("t", "E", "e", "energy"),
    "mass": ("tau", "M", "m", "mass"),
}
_SYSTEMS: list[list[tuple[str, ...]]] = [
    [("px", "py"), ("pt", "phi")],
    [("pz",), ("theta",), ("eta",)],
    [("energy",), ("mass",)],
]
_ALIASES = {alias: name for name, aliases in STORED_AS.items() for alias in aliases} | {
    **{"r": "pt", "rho2": "pt2", "mag": "p", "mag2": "p2", "m2": "mass2", "Et": "et"},
    **{"deltaphi": "delta_phi", "deltaeta": "delta_eta", "deltaR": "delta_r"},
    "deltaR2": "delta_r2",
}
#: What can be derived, and from how many dimensions.
_KINEMATICS = (
    dict.fromkeys(["px", "py", "pt", "pt2", "phi", "delta_phi"], 2)
    | dict.fromkeys(["pz", "eta", "theta", "p", "p2", "delta_eta", "delta_r", "delta_r2"], 3)
    | dict.fromkeys(["energy", "mass", "mass2", "rapidity", "et"], 4)
)
_METHODS = {
    "list": ("append", "extend", "pop", "sort", "reverse", "index", "count", "copy"),
    "tuple": ("index", "count"),
    "number": ("view",),
    "dict": ("get", "items", "keys", "values"),
}


def coordinates(has_field: Any) -> dict[str, str]:
    """The field that holds each of an object's coordinates: one for each dimension that it has."""
    found: dict[str, str] = {}
    for systems in _SYSTEMS:
        for system in systems:
            fields = {name: next(filter(has_field, STORED_AS[name]), "") for name in system}
            if all(fields.values()):
                found |= fields
                break
        else:
            break
    return found


def truth_value(operand: Operand) -> Value:
    return number(bool, operand) if isinstance(operand, Register) else constant(bool(operand))


class Objects(Sequences):
    @abstractmethod
    def call(self, callee: Value, arguments: Sequence[Value], named: dict[str, Value]) -> Value: ...

    def truth(self, value: Value) -> Operand:
        """1 or 0, which is a plain number if it is the same for every event."""

        def use(each: Value) -> Value:
            if (each := self.opened(each)).kind == "constant":
                return constant(bool(each.static.value))
            if each.kind == "number":
                return truth_value(self.is_nonzero(each))
            if each.kind in ("tuple", "dict", "set"):
                return constant(bool(each.parts))
            if each.kind in ("list", "range"):
                return truth_value(self.integer("compare !=", self.length(each), 0))
            if each.kind == "collection":
                self.refuse("a collection is neither true nor false: test `len(...) > 0`")
            if each.kind in ("record", "momentum"):
                self.refuse("an object is neither true nor false: test `... is not None`")
            if each.kind == "outside" and self.outside.forms[each.static][0] == "object":
                self.refuse("an object from outside cannot be tested for truth: use `is None`")
            return TRUE

        return as_number(self.split(value, use)).parts[0]

    def has_field(self, record: Value, name: str) -> bool:
        return self.outside.values[self.outside.step(record.static, "has", name)]

    def field(self, record: Value, name: str) -> Value:
        if record.kind == "collection":
            return record._replace(static=(*record.static, name))
        if record.kind == "momentum" and name in record.static:
            return record.parts[record.static.index(name)]
        if record == NONE:
            return NONE
        if record.kind != "record" or not self.has_field(record, name):
            self._lacks(record, name)
        return self.entry(self.outside.step(record.static, "child", name), record.parts[0])

    def _lacks(self, owner: Value, name: str) -> Any:
        if owner == NONE:
            self.fail(AttributeError, f"None has no `{name}`: test for `is None` first")
        known, title = list(_METHODS.get(owner.kind, ())), described(owner)
        if owner.kind == "record":
            column = self.outside.values[owner.static]
            known, title = list(column.fields), column.title
            if name in known:
                self.refuse(f'a method hides the field `{name}` of {title}: write `["{name}"]`')
        dimensions = len(self._coordinates(owner))
        known += [each for each, least in _KINEMATICS.items() if least <= dimensions]
        by_case = {each.lower(): each for each in known}
        nearest = difflib.get_close_matches(name.lower(), by_case, 3, cutoff=0.0)
        close = difflib.get_close_matches(name.lower(), nearest, 3) or nearest[:1]
        hint = f"; the nearest is {', then '.join(f'`{by_case[n]}`' for n in close)}" * bool(close)
        self.refuse(f"{title} has no `{name}` that can be compiled{hint}", NoSuchField)

    def _coordinates(self, value: Value) -> dict[str, str]:
        if value.kind == "momentum":
            return {name: name for name in value.static if name in CARTESIAN}
        return coordinates(lambda name: value.kind == "record" and self.has_field(value, name))

    def attribute(self, owner: Value, name: str) -> Value:
        if owner.kind == "either":
            return self.split(owner, lambda each: self.attribute(each, name))
        if owner.kind == "outside" and self.outside.forms[owner.static][0] != "dict":
            key = self.outside.step(owner.static, "attribute", name)
            if self.outside.forms[key] == ("missing",):
                self.refuse(f"{described(owner)} has no `{name}`", NoSuchField)
            return self.taken(key)
        if owner.kind == "record":
            return self._of_record(owner, name)
        if owner.kind == "momentum":
            return self.field(owner, name) if name == "charge" else self._kinematic(owner, name)
        if owner.kind == "collection":
            return self._of_collection(owner, name)
        if owner.kind == "tuple" and name in (owner.static or ()):
            return owner.parts[owner.static.index(name)]
        if name in _METHODS.get((owner := self.opened(owner)).kind, ()):
            return Value("method", name, (owner,))
        return self._lacks(owner, name)

    def _of_collection(self, owner: Value, name: str) -> Value:
        key = owner.static[0]
        while self.outside.forms[key][0] == "indexed":
            key = self.outside.step(key, "child", 0)
        if len(owner.static) == 1 and self.outside.forms[key][0] == "records":
            if name == "fields":
                return Value("fields", key)
            if self.role(key, name)[0] == "field" or name in self._stored(key):
                return self.field(owner, name)
        self.refuse(
            f"`{name}` cannot be taken of a whole collection: take its items one at a time, as in "
            f"`[each.{name} for each in ...]`",
            NoSuchField,
        )

    def _stored(self, key: int) -> Any:
        return self._coordinates(Value("record", key)).values()

    def role(self, key: int, name: str) -> tuple[str, int]:
        """As in awkward, what a record's class defines comes before its fields."""
        role = thing = self.outside.step(key, "behaviour", name)
        if not isinstance(self.outside.values[role], str):
            role, thing = [self.outside.step(role, "item", index) for index in range(2)]
        return self.outside.values[role], thing

    def _of_record(self, record: Value, name: str) -> Value:
        role, key = self.role(record.static, name)
        match role:
            case "field":
                return self.field(record, name)
            case "fields":
                return Value("fields", record.static)
            case "column":
                return self.entry(key, record.parts[0])
            case "property":
                return self.call(self.taken(key), [record], {})
            case "method":
                return Value("method", None, (record, self.taken(key)))
            case "value":
                return self.taken(key)
        return self._kinematic(record, name)

    def _kinematic(self, owner: Value, given: str) -> Value:
        name, stored = _ALIASES.get(given, given), self._coordinates(owner)
        if _KINEMATICS.get(name, 5) > len(stored):
            self._lacks(owner, given)
        if owner.kind == "record" and not name.startswith("delta"):
            self._note_precision(owner.static, next(iter(stored.values())))
        if name in stored:
            return self.field(owner, stored[name])
        # A loop may come back to an object many times, so its whole collection is converted first.
        if name in CARTESIAN and self.outside.forms[owner.static][2] and self.loops > 1:
            return number(np.float64, self.load(owner.static, name, owner.parts[0], np.float64))
        special = [getattr(momenta, f"{name}_by_{each}", None) for each in stored]
        special += [] if self.lessons.is_precise else [getattr(quick_momenta, name, None)]
        function = self.outside.step(0, "own", next(filter(None, special), getattr(momenta, name)))
        if name.startswith("delta"):
            return Value("method", None, (owner, Value("outside", function)))
        # Like a variable, it is known on every path that has come through here.
        if (owner, name) not in self.state:
            found = self.call(Value("outside", function), [owner], {})
            self.state[owner, name] = found
        return self.state[owner, name]

    def _note_precision(self, records: int, field: str) -> None:
        key = self.outside.step(records, "child", field)
        while self.outside.forms[key][0] == "indexed":
            key = self.outside.step(key, "child", 0)
        if self.outside.forms[key] != ("numbers", np.float32) and not self.lessons.is_precise:
            self.lessons.is_precise = True
            raise Restart

    def _components(self, value: Value) -> dict[str, Value]:
        if not (dimensions := len(self._coordinates(value))):
            self.reject(value, "this needs a momentum, and is given {}")
        names = CARTESIAN[:dimensions]
        return {name: self._one(value, name) for name in names}

    def _one(self, value: Value, name: str) -> Value:
        return self.split(self._kinematic(value, name), lambda each: self.cast(np.float64, each))

    def _on_momenta(self, name: str, left: Value, right: Value) -> Value:
        if name == "mul" and as_number(left).kind == "number":
            left, right = right, left
        if name in ("mul", "truediv"):
            one = self._components(left)
            other = dict.fromkeys(one, self.numeric(right))
        elif name in ("add", "sub"):
            if left == constant(0):
                self.refuse("a sum of momenta needs one to start with: `sum(jets[1:], jets[0])`")
            one, other = self._components(left), self._components(right)
            if len(one) != len(other):
                self.refuse(
                    f"momenta of {len(one)} and {len(other)} dimensions cannot be added: "
                    "add their `px` and `py`"
                )
        else:
            self.refuse("momenta can only be added, subtracted and scaled")
        parts = {each: self.calculate(name, one[each], other[each]) for each in one}
        if name == "add" and all(map(self._has_charge, (left, right))):
            charges = [self.field(each, "charge") for each in (left, right)]
            parts["charge"] = self.split_all(charges, self._total_charge)
        return Value("momentum", tuple(parts), tuple(parts.values()))

    def _total_charge(self, *charges: Value) -> Value:
        """Wraps around as coffea's does, since a test for overflow would be kept even if unused."""
        numbers = [self.numeric(each) for each in charges]
        if (kind := result_type(operator.add, *(each.static for each in numbers))) in FLOATS:
            return self.calculate("add", *numbers)
        total = self.integer("add", *(each.parts[0] for each in numbers))
        return self.cast(kind, number(np.int64, total))

    def _has_charge(self, value: Value) -> bool:
        if value.kind == "momentum":
            return "charge" in value.static
        return self.has_field(value, "charge")

    def operate(self, name: str, left: Value, right: Value) -> Value:
        """A binary operator, by the name of its function in `operator`."""
        if "either" in (left.kind, right.kind):
            return self.split_all((left, right), lambda a, b: self.operate(name, a, b))
        kinds = {left.kind, right.kind}
        if known := self.folded(getattr(operator, name), left, right):
            return known
        if NONE in (left, right):
            self.fail(TypeError, "None is used in arithmetic: test for `is None` first")
        if kinds & {"record", "momentum"}:
            return self._on_momenta(name, left, right)
        if kinds == {"tuple"} and name == "add":
            return tuple_of(*left.parts, *right.parts)
        if kinds <= {"list", "tuple"} and name == "add":
            return self.own(prelude.joined, left, right)
        if left.kind == "tuple" and name == "mul":
            return tuple_of(*left.parts * self.fixed(right, "the number of repeats"))
        if left.kind == "list" and name == "mul":
            return self.own(prelude.repeated, left, right)
        if name == "pow":
            types = self.numeric(left).static, self.numeric(right).static
            if (kind := result_type(operator.pow, *types)) not in FLOATS:
                if right == constant(2):
                    return self.calculate("mul", *[self.cast(kind, left)] * 2)
                return self.own(prelude.power, left, right, constant(kind(1)))
        return self.calculate(name, left, right)

    def compare(self, sign: str, left: Value, right: Value) -> Value:
        if "either" in (left.kind, right.kind):
            return self.split_all((left, right), lambda a, b: self.compare(sign, a, b))
        if known := self.folded(getattr(operator, COMPARISONS[sign]), left, right):
            return known
        if NONE in (left, right):
            if sign not in ("==", "!="):
                self.fail(TypeError, f"None is compared with `{sign}`: test for `is None` first")
            return constant(sign == "!=")
        kinds = {as_number(left).kind, as_number(right).kind}
        if kinds == {"tuple"}:
            return self._compare_items(sign, left.parts, right.parts)
        if sign in ("==", "!=") and "constant" in kinds and kinds <= {"constant", "number"}:
            return constant(sign == "!=")
        if kinds & {"record", "momentum"}:
            self.refuse(
                "objects cannot be compared: compare a field, or their indices, or use `is`"
            )
        return self.compare_numbers(sign, left, right)

    def _compare_items(self, sign: str, left: tuple[Value, ...], right: tuple[Value, ...]) -> Value:
        if not left or not right:
            return self.compare(sign, constant(len(left)), constant(len(right)))

        def rest() -> Value:
            try:
                return self._compare_items(sign, left[1:], right[1:])
            except Refusal as error:
                # Python too gets this far only on a tie, as in `min((dr, jet) for ...)`.
                self.fail(TypeError, f"the first items of two tuples tie, and {error.args[0]}")

        is_tied = self.truth(self.compare("==", left[0], right[0]))
        return self.branch(is_tied, rest, lambda: self.compare(sign, left[0], right[0]))

    def identical(self, left: Value, right: Value) -> Value:
        if "either" in (left.kind, right.kind):
            return self.split_all((left, right), self.identical)
        kinds = {left.kind, right.kind}
        if kinds == {"record"}:
            if not self.lessons.compares_identities:
                self.lessons.compares_identities = True
                self.lessons.items.clear()  # their objects have no stamps
                self.lessons.carried.clear()
                raise Restart
            return truth_value(self.integer("compare ==", left.parts[1], right.parts[1]))
        one, other = as_number(left), as_number(right)
        if one.kind == other.kind == "number" and bool in (one.static, other.static):
            return self.compare("==", left, right) if one.static is other.static else FALSE
        if one.kind != other.kind or one.kind == "constant":
            return constant(left == right)
        self.refuse("`is` can be compiled only for None and for an event's objects: use `==`")

    def contains(self, items: Value, wanted: Value) -> Value:
        if items.kind == "either":
            return self.split(items, lambda each: self.contains(each, wanted))
        if items.kind == "fields":
            return self.split(
                wanted, lambda name: constant(self.has_field(items, self.fixed(name, "a name")))
            )
        if items.kind == "constant":
            return self.split(wanted, lambda each: self._in_text(items, each))
        if items.kind == "set":
            items = tuple_of(*items.parts)
        return self.own(prelude.contains, items, wanted)

    def _in_text(self, text: Value, wanted: Value) -> Value:
        return self.folded(operator.contains, text, wanted) or self.reject(text, "{} has no items")

    def subscript(self, owner: Value, index: Value) -> Value:
        if "either" in (owner.kind, index.kind):
            return self.split_all((owner, index), self.subscript)
        known = index.static.value if index.kind == "constant" else None
        if isinstance(known, str) and owner.kind in ("record", "momentum", "collection"):
            return self.field(owner, known)
        form = self.outside.form_of(owner)
        if form[0] == "dict" and index.static in form[1]:
            return self.taken(self.outside.step(owner.static, "item", known))
        if (owner := self.opened(owner)).kind == "dict":
            tests = (lambda k=k: self.truth(self.compare("==", index, k)) for k in owner.static)
            message = f"the dict has no key {described(index)}" if known else "a key is missing"
            return self.cases(tests, owner.parts.__getitem__, lambda: self.fail(KeyError, message))
        if owner.kind == "tuple" and type(known) is int and known in range(len(owner.parts)):
            return owner.parts[known]
        if owner.kind == "collection" and index.kind == "tuple":
            for each in index.parts:
                owner = self.subscript(owner, each)
            return owner
        return self.item(owner, self.position(owner, index))
