"""The translator's lists, tuples, dicts and ranges, and the items that it reads from columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from hcol.kernels.events import prelude
from hcol.kernels.events.arithmetic import Arithmetic
from hcol.kernels.events.flow import Lessons, Restart
from hcol.kernels.events.outside import Outside
from hcol.kernels.events.program import Operand, Register
from hcol.kernels.events.values import (
    FLOATS,
    NONE,
    Value,
    as_number,
    constant,
    fresh,
    number,
    registers,
    tuple_of,
    widened,
    within,
)

#: The reason to stop that is no failure: the event is done again with more scratch memory.
NEEDS_SCRATCH = "scratch"
# A list's header in scratch memory: where its items start, their number, and its room in words.
_START, _LENGTH, _ROOM, _HEADER = range(4)
_FIRST_ROOM = 32
Consumer = Callable[[Value], object]


class Sequences(Arithmetic, ABC):
    def __init__(self, outside: Outside, lessons: Lessons) -> None:
        super().__init__(outside, lessons)
        #: Counts the objects taken from columns, each of which is a new one to Python's `is`.
        self.stamp = Register()
        self._relied_on: set[int] = set()
        self._taken_as_fixed: set[int] = set()

    @abstractmethod
    def own(self, function: Callable[..., Any], /, *arguments: Value, **named: Value) -> Value:
        """Call a function of the prelude."""

    @abstractmethod
    def resume(self, generator: Value, consume: Consumer) -> None: ...

    @abstractmethod
    def field(self, record: Value, name: str) -> Value: ...

    def taken(self, key: int) -> Value:
        """What the function sees of a value from outside."""
        step = self.outside.step
        match self.outside.forms[key]:
            case ("constant", literal):
                return Value("constant", literal)
            case ("variable", kind):
                return number(kind, self.input(("number", key), kind in FLOATS))
            case ("tuple", length, names, _):
                items = (self.taken(step(key, "item", index)) for index in range(length))
                return Value("tuple", names, tuple(items))
            case ("set", length):
                items = (self.taken(step(key, "member", index)) for index in range(length))
                return Value("set", None, tuple(items))
            case ("range", *numbers):
                return Value("range", None, tuple(numbers))
            case ("table",):
                return self.entry(step(key, "table"), 0)
            case ("wrapper",):
                return self.taken(step(key, "attribute", "__wrapped__"))
        return Value("outside", key)

    def opened(self, value: Value) -> Value:
        """A dict from outside with all its values, which are otherwise read only when asked for."""
        if value.kind != "outside" or (form := self.outside.forms[value.static])[0] != "dict":
            return value
        items = (self.taken(self.outside.step(value.static, "item", key.value)) for key in form[1])
        return Value("dict", tuple(Value("constant", key) for key in form[1]), tuple(items))

    def fixed(self, value: Value, what: str) -> Any:
        """The Python value of something that the shape of the code depends on."""
        if value.kind == "constant":
            return value.static.value
        for meaning, register in self.inputs.items():
            if value.parts == (register,) and meaning[0] == "number":
                self.outside.pin(meaning[1])
                raise Restart
        self.refuse(f"{what} must be a constant, or an argument of the function")

    def load(self, key: int, buffer: str, index: Operand, dtype: Any = np.int64) -> Register:
        dtype, address = np.dtype(dtype), self.input(("buffer", key, buffer))
        return self.set(Register(dtype.kind == "f"), f"load {dtype}", address, index)

    def entry(self, key: int, index: Operand) -> Value:
        """What a column holds at an index."""

        def child(name: int, at: Operand) -> Value:
            return self.entry(self.outside.step(key, "child", name), at)

        match self.outside.forms[key]:
            case ("numbers", kind):
                return number(kind, self.load(key, "values", index, kind))
            case ("lists",):
                start = self.load(key, "starts", index)
                length = self.integer("sub", self.load(key, "stops", index), start)
                return Value("collection", (self.outside.step(key, "child", 0),), (start, length))
            case ("indexed", may_be_missing):
                at = self.load(key, "index", index)
                is_there = self.integer("compare >=", at, 0) if may_be_missing else 1
                return self.branch(is_there, lambda: child(0, at))
            case ("union", count):
                tag, at = self.load(key, "tags", index, np.int8), self.load(key, "index", index)
                tests = (lambda n=n: self.integer("compare ==", tag, n) for n in range(count - 1))
                return self.cases(tests, lambda n: child(n, at), lambda: child(count - 1, at))
            case ("records", *_):
                key = self.outside.forms.index(self.outside.forms[key])  # one key for one column
                if not self.lessons.compares_identities:
                    return Value("record", key, (index,))
                stamp = self.copy(self.set(self.stamp, "add", self.stamp, 1))
                return Value("record", key, (index, stamp))
        self.refuse(f"this holds {self.outside.forms[key][1]}, and only numbers can be read")

    def _peek(self, place: Operand, offset: int, target: Register | None = None) -> Register:
        place = self.integer("add", place, offset)
        return self.set(target or Register(), "peek", self.input(("scratch",)), place)

    def _poke(self, place: Operand, offset: int, operand: Operand) -> None:
        self.do("poke", self.input(("scratch",)), self.integer("add", place, offset), operand)

    def _reserve(self, words: Operand) -> Register:
        start = self.copy(self.free)
        self.set(self.free, "add", start, words)
        self.stop_if(self.integer("compare >", self.free, self.input(("words",))), NEEDS_SCRATCH)
        return start

    def new_list(self) -> Value:
        header = self._reserve(_HEADER + _FIRST_ROOM)
        self._poke(header, _START, self.integer("add", header, _HEADER))
        self._poke(header, _LENGTH, 0)
        self._poke(header, _ROOM, _FIRST_ROOM)
        self.lists_made.append(self.place)
        return Value("list", self.place, (header,))

    def as_list(self, items: Value) -> Value:
        made = self.new_list()
        self.iterate(items, lambda item: self.append(made, item))
        return made

    def will_change(self, items: Value) -> None:
        if items.static not in self.lessons.mutable:
            self.lessons.mutable.add(items.static)
            if items.static in self._taken_as_fixed:
                raise Restart

    def pool(self, items: Value) -> Value:
        """The items as they are now, in something that can be indexed."""
        if items.kind == "list" and items.static not in self.lessons.mutable:
            self._taken_as_fixed.add(items.static)
            return items
        return items if items.kind in ("collection", "range", "tuple") else self.as_list(items)

    def _words(self, items: Value, item: Value) -> list[Register]:
        """An item as the list stores it."""
        if any(each.kind in ("function", "generator") for each in within(item)):
            self.refuse("a list cannot hold functions or iterators: use a tuple")
        site, known = items.static, self.lessons.items.get(items.static)
        self.lessons.items[site] = shape = widened(known, as_number(item))
        if shape != known and site in self._relied_on:
            raise Restart
        self._relied_on.add(site)
        self.lists_changed.append(site)
        self.assign([(stored := fresh(shape), item)])
        return registers(stored)

    def _place(self, items: Value, index: Operand, width: int) -> Register:
        start = self._peek(items.parts[0], _START)
        return self.integer("add", start, self.integer("mul", index, width))

    def put(self, items: Value, index: Operand, item: Value) -> None:
        words = self._words(items, item)
        place = self._place(items, index, len(words))
        for offset, word in enumerate(words):
            self._poke(place, offset, word)

    def append(self, items: Value, item: Value) -> None:
        header, width = items.parts[0], len(self._words(items, item))
        length, room = self._peek(header, _LENGTH), self._peek(header, _ROOM)
        used = self.integer("mul", length, width)
        needed = self.integer("add", used, width)

        def move() -> None:
            larger = self.integer("mul", needed, 2)
            old, new = self._peek(header, _START), self._reserve(larger)
            self.count(
                lambda: used,
                lambda word: self._poke(
                    self.integer("add", new, word), 0, self._peek(self.integer("add", old, word), 0)
                ),
            )
            self._poke(header, _START, new)
            self._poke(header, _ROOM, larger)

        self.branch(self.integer("compare >", needed, room), move)
        self.put(items, length, item)
        self._poke(header, _LENGTH, self.integer("add", length, 1))

    def pop(self, items: Value, position: Value) -> Value:
        index = self.position(items, position)
        item, last = self.item(items, index), self.integer("sub", self.length(items), 1)

        def shift(count: Register) -> None:
            to = self.integer("add", index, count)
            self.put(items, to, self.item(items, self.integer("add", to, 1)))

        self.count(lambda: self.integer("sub", last, index), shift)
        self._poke(items.parts[0], _LENGTH, last)
        return item

    def length(self, items: Value) -> Operand:
        items = self.opened(items)
        if items.kind in ("tuple", "dict"):
            return len(items.parts)
        if items.kind == "list":
            return self._peek(items.parts[0], _LENGTH)
        if items.kind not in ("collection", "range"):
            self.reject(items, "this needs a list or a collection, and is given {}")
        return items.parts[-1]

    def item(self, items: Value, index: Operand) -> Value:
        """The index must be within bounds."""
        if items.kind == "range":
            start, step, _ = items.parts
            return number(int, self.integer("add", start, self.integer("mul", index, step)))
        if items.kind == "collection":
            key, *names = items.static
            found = self.entry(key, self.integer("add", items.parts[0], index))
            for name in names:
                found = self.split(found, lambda each: self.field(each, name))  # noqa: B023
            return found
        if items.kind == "tuple":
            places = range(len(items.parts))
            tests = (lambda n=n: self.integer("compare ==", index, n) for n in places)
            return self.cases(tests, items.parts.__getitem__, self._no_item)
        self._relied_on.add(items.static)
        found = fresh(self.lessons.items.get(items.static) or self._no_item())
        words = registers(found)
        place = self._place(items, index, len(words))
        for offset, word in enumerate(words):
            self._peek(place, offset, word)
        return found

    def _no_item(self) -> Value:
        self.fail(IndexError, "an index is out of range")

    def position(self, items: Value, index: Value) -> Operand:
        """An index that may count from the end, checked."""
        length, given = self.length(items), self.whole(index)
        is_back = self.integer("compare <", given, 0)
        at = self.select(is_back, self.integer("add", given, length), given)
        which = f"index {given}" if isinstance(given, int) else "an index"
        message = f"{which} is out of range: test `len(...)` first"
        self.fail_if(self.integer("unsigned >=", at, length), IndexError, message)
        return at

    def iterate(self, items: Value, consume: Consumer) -> None:
        def use(each: Value) -> None:
            each = self.opened(each)
            if each.kind == "generator":
                self.resume(each, consume)
            elif each.kind in ("tuple", "dict"):
                for index, item in enumerate(each.parts if each.kind == "tuple" else each.static):
                    with self.at(index):
                        consume(item)
            elif each.kind in ("list", "collection", "range"):
                self.count(lambda: self.length(each), lambda at: consume(self.item(each, at)))
            else:
                self.reject(each, "a loop cannot run over {}")

        options = items.parts[1:] if items.kind == "either" else ()
        if options and all(each.kind in ("list", "collection") for each in options):
            # One loop for them all, so that its body is translated once.
            self.count(
                lambda: self.split(items, lambda each: number(int, self.length(each))).parts[0],
                lambda at: consume(self.split(items, lambda each: self.item(each, at))),
            )
        else:
            self.split(items, use)

    def unpacked(self, items: Value, count: int) -> Value:
        if (items := self.opened(items)).kind in ("generator", "dict"):
            items = self.as_list(items)
        message = f"there are not exactly {count} items to unpack"
        if items.kind == "tuple":
            return items if len(items.parts) == count else self.fail(ValueError, message)
        self.fail_if(self.integer("compare !=", self.length(items), count), ValueError, message)
        return tuple_of(*(self.item(items, index) for index in range(count)))

    def range_of(self, start: Operand, stop: Operand, step: Operand) -> Value:
        span = self.integer("sub", stop, start)
        if step != 1:
            self.fail_if(self.integer("compare ==", step, 0), ValueError, "a step must not be zero")
            back = number(int, self.integer("sub", 0, span))
            span = self.integer(
                "sub", 0, self.calculate("floordiv", back, number(int, step)).parts[0]
            )
        length = self.select(self.integer("compare <", span, 0), 0, span)
        return Value("range", None, (start, step, length))

    def sliced(self, items: Value, *bounds: Value) -> Value:
        if items.kind == "tuple" and all(each.kind == "constant" for each in bounds):
            return tuple_of(*items.parts[slice(*(each.static.value for each in bounds))])
        step = 1 if bounds[2] == NONE else self.fixed(bounds[2], "the step of a slice")
        length = self.length(items)
        low, high = (0, length) if step > 0 else (-1, self.integer("sub", length, 1))

        def clipped(bound: Value, default: Operand) -> Value:
            if bound == NONE:
                return number(int, default)
            at = self.whole(bound)
            at = self.select(self.integer("compare <", at, 0), self.integer("add", at, length), at)
            at = self.select(self.integer("compare <", at, low), low, at)
            return number(int, self.select(self.integer("compare >", at, high), high, at))

        first, last = (low, high) if step > 0 else (high, low)
        start = self.split(bounds[0], lambda each: clipped(each, first))
        stop = self.split(bounds[1], lambda each: clipped(each, last))
        if items.kind != "collection" or step != 1:
            return self.own(prelude.sliced, items, start, stop, constant(step))
        offset, _, count = self.range_of(start.parts[0], stop.parts[0], 1).parts
        return items._replace(parts=(self.integer("add", items.parts[0], offset), count))
