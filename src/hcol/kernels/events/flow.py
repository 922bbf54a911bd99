"""The translator's first layer: branches, loops and failures, and the variables' types across them.

The state gives each Python variable its `Value`. Where paths meet, a variable that differs between
them gets new registers of a shape that holds them all. A loop is translated again until the shapes
at its head hold what its body leaves. So each path keeps the types that Python would have on it.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, NoReturn

from hcol.errors import InputError
from hcol.kernels.events.outside import Outside
from hcol.kernels.events.program import BasicBlock, Operand, Program, Register
from hcol.kernels.events.sources import SourceFile
from hcol.kernels.events.values import (
    NONE,
    Value,
    alternatives,
    described,
    family,
    fresh,
    moves,
    widened,
    within,
)

_MOST_PASSES = 16


class Line(NamedTuple):
    file: SourceFile
    number: int

    def __str__(self) -> str:
        code = self.file.text.split("\n")[self.number - 1].strip()
        return f'  File "{self.file.name}", line {self.number}\n    {code}'


class Failure(NamedTuple):
    """Why a program stops at an event, where Python would raise."""

    kind: type[Exception]
    message: str
    line: Line | None


class Refusal(InputError):
    """What cannot be compiled."""


class NoSuchField(Refusal):
    """A failure at run time instead, if the object may also be one that has the field."""


class Unreachable(Exception):
    """The path being translated has ended, by a jump or a failure."""


class Restart(Exception):
    """Something was learnt that changes code already translated."""


class Edge(NamedTuple):
    """A path that waits for `merge` to say where it goes on."""

    block: BasicBlock
    state: dict[Hashable, Value]
    value: Value


@dataclass
class Lessons:
    """What a translation keeps when it starts again."""

    #: A number for each place in the code, with helpers written out at each of their calls.
    places: dict[Hashable, int] = field(default_factory=dict)
    #: For each loop, the shapes of the variables that it changes.
    carried: dict[int, dict[Hashable, Value]] = field(default_factory=dict)
    #: For each place that makes a list, the shape of its items.
    items: dict[int, Value] = field(default_factory=dict)
    #: The places whose lists are changed once they are made.
    mutable: set[int] = field(default_factory=set)
    #: Variables that are read where they may not have been assigned.
    maybe_unbound: set[Hashable] = field(default_factory=set)
    compares_identities: bool = False
    #: Whether some momentum is stored more precisely than in float32.
    is_precise: bool = False
    result: Value | None = None


class Flow(Program):
    def __init__(self, outside: Outside, lessons: Lessons) -> None:
        super().__init__()
        self.outside, self.lessons = outside, lessons
        self.state: dict[Hashable, Value] = {}
        self.place = 0
        self.line: Line | None = None
        #: The first free word of the scratch memory, which holds one event's lists.
        self.free = Register()
        self.lists_made: list[int] = []
        self.lists_changed: list[int] = []
        #: How many loops are open, with that over the events.
        self.loops = 0
        self._tags: dict[Hashable, int] = {}

    @contextmanager
    def at(self, step: Hashable) -> Iterator[None]:
        place, line, places = self.place, self.line, self.lessons.places
        self.place = places.setdefault((place, step), len(places) + 1)
        try:
            yield
        finally:
            self.place, self.line = place, line

    def refuse(self, message: str, kind: type[Refusal] = Refusal) -> NoReturn:
        raise kind(message, self.line)

    def reject(self, value: Value, message: str) -> NoReturn:
        """Refuse a value of the wrong type. None may be there for only some events, or for none."""
        message = message.format(described(value))
        if value == NONE:
            self.fail(TypeError, message)
        self.refuse(message)

    def fail(self, kind: type[Exception], message: str) -> NoReturn:
        self.do("stop", Failure(kind, message, self.line))
        raise Unreachable

    def fail_if(self, condition: Operand, kind: type[Exception], message: str) -> None:
        self.stop_if(condition, Failure(kind, message, self.line))

    def stop_if(self, condition: Operand, reason: Any) -> None:
        stop, after = self.new_block(), self.new_block()
        self.do("branch", condition, stop, after)
        self.block = stop
        self.do("stop", reason)
        self.block = after

    def edge(self, value: Value | None = None) -> Edge:
        return Edge(self.block, dict(self.state), value or NONE)

    def leave(self, edges: list[Edge], value: Value | None = None) -> NoReturn:
        edges.append(self.edge(value))
        raise Unreachable

    def leave_if(self, condition: Operand, edges: list[Edge]) -> None:
        self.branch(condition, lambda: self.leave(edges))

    def follow(self, path: Callable[[], Value | None], edges: list[Edge]) -> None:
        with suppress(Unreachable):
            edges.append(self.edge(path()))

    def assign(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        """All at once, since a source may be another pair's target."""
        wanted = dict(move for pair in pairs for move in moves(*pair, self._tags))
        for target, source in [(target, self.copy(each)) for target, each in wanted.items()]:
            self.set(target, "copy", source)

    def merge(self, edges: list[Edge]) -> Value:
        """Go on from all these paths, with the value that each of them brings."""
        edges = [edge for edge in edges if not edge.block.is_discarded]
        if not edges:
            raise Unreachable
        states = [edge.state | {None: edge.value} for edge in edges]
        state, differing = {}, []
        for name, first in states[0].items():
            if all(each.get(name) == first for each in states):
                state[name] = first
            elif all(name in each for each in states):
                shape: Any = reduce(widened, (each[name] for each in states), None)  # type: ignore[arg-type]
                state[name] = fresh(shape)
                differing.append(name)
        after = self.new_block()
        for edge, each in zip(edges, states, strict=True):
            self.block = edge.block
            self.assign((state[name], each[name]) for name in differing)
            self.do("jump", after)
        self.block, self.state = after, state
        return state.pop(None)

    def branch(
        self,
        condition: Operand,
        then: Callable[[], Value | None],
        otherwise: Callable[[], Value | None] = lambda: None,
        *,
        eager: bool = False,
    ) -> Value:
        """A path that a constant rules out is not translated, so it may name absent fields.

        If `eager`, a few cheap steps are done before the branch, so that `a and b` needs only one.
        """
        if not isinstance(condition, Register):
            return (then() if condition else otherwise()) or NONE
        blocks, state, edges = (self.new_block(), self.new_block()), self.state, list[Edge]()
        self.do("branch", condition, *blocks)
        before = self.block
        for block, path in zip(blocks, (then, otherwise), strict=True):
            self.block, self.state = block, dict(state)
            self.follow(path, edges)
            if eager:
                block.start_in(before)
        return self.merge(edges)

    def cases(
        self,
        conditions: Iterable[Callable[[], Operand]],
        path: Callable[[int], Value | None],
        otherwise: Callable[[], Value | None],
    ) -> Value:
        """Take `path(n)` for the first condition that holds."""
        edges: list[Edge] = []
        with suppress(Unreachable):
            for index, condition in enumerate(conditions):
                self.branch(condition(), lambda: self.leave(edges, path(index)))  # noqa: B023
            self.follow(otherwise, edges)
        return self.merge(edges)

    def split(self, value: Value, use: Callable[[Value], Value | None]) -> Value:
        """Translate `use` once for each type that the value may have."""
        if value.kind != "either":
            return use(value) or NONE
        options, lacking = alternatives(value), []

        def path(index: int) -> Value | None:
            try:
                with self.at(family(options[index])):
                    return use(options[index])
            except NoSuchField as error:
                lacking.append(error)
                if len(lacking) >= sum(each != NONE for each in options):
                    raise
                self.fail(AttributeError, error.args[0])

        def test(option: Value) -> Callable[[], Operand]:
            tag = self._tags.setdefault(family(option), len(self._tags))
            return lambda: self.integer("compare ==", value.parts[0], tag)

        return self.cases(map(test, options[:-1]), path, lambda: path(-1))

    def split_all(self, values: Iterable[Value], use: Callable[..., Value | None]) -> Value:
        first, *rest = (*values, None)
        if first is None:
            return use() or NONE
        others: Any = rest[:-1]
        return self.split(first, lambda one: self.split_all(others, lambda *more: use(one, *more)))

    def loop(self, body: Callable[[], object]) -> None:
        """Repeat `body` for ever. It must `leave`, and the caller goes on by a `merge`."""
        self.loops += 1
        try:
            self._repeat(body)
        finally:
            self.loops -= 1

    def _repeat(self, body: Callable[[], object]) -> None:
        shapes = self.lessons.carried.setdefault(self.place, {})
        entry, before = self.block, self.state
        for _ in range(_MOST_PASSES):
            marks = len(self.blocks), len(self.lists_made), len(self.lists_changed)
            start = self.block = self.new_block()
            shapes |= {
                name: widened(shapes[name], before[name]) for name in shapes if name in before
            }
            carried = {name: fresh(shapes[name]) for name in shapes if name in before}
            self.assign((carried[name], before[name]) for name in carried)
            free, head = self.copy(self.free), self.new_block()
            self.do("jump", head)
            self.block, self.state = head, before | carried
            with suppress(Unreachable):
                body()
                if self._widen(shapes, before | carried, carried):
                    for block in self.blocks[marks[0] :]:
                        block.is_discarded = True
                    continue
                self.assign((carried[name], self.state[name]) for name in carried)
                if not self._keeps_a_list(before, carried, *marks[1:]):
                    self.set(self.free, "copy", free)
                self.do("jump", head)
            self.block = entry
            self.do("jump", start)
            return
        self.refuse("a variable gets a new type on each turn of this loop: keep numbers in it")

    def count(self, length: Callable[[], Operand], body: Callable[[Register], object]) -> None:
        """Translate `for index in range(length): body(index)`."""
        counter, exits = self.copy(0), list[Edge]()

        def turn() -> None:
            index = self.copy(counter)
            self.leave_if(self.integer("compare >=", index, length()), exits)
            self.set(counter, "add", index, 1)
            body(index)

        with self.at("count"):
            self.loop(turn)
        self.merge(exits)

    def _widen(self, shapes: dict[Any, Value], head: dict[Any, Value], carried: Any) -> bool:
        is_wider = False
        for name, value in head.items():
            if (after := self.state[name]) != value:
                if any(each.kind in ("function", "generator") for each in within(after)):
                    self.refuse(
                        f"`{name[1]}` carries a function or an iterator from one turn of this loop "
                        "to the next: give the one in the loop a name of its own"
                    )
                shape = widened(shapes.get(name) or widened(None, value), after)
                is_wider |= name not in carried or shape != shapes[name]
                shapes[name] = shape
        return is_wider

    def _keeps_a_list(self, before: Any, carried: Any, made: int, changed: int) -> bool:
        """Whether scratch memory that one turn of a loop took may be needed after that turn."""
        own = set(self.lists_made[made:]) - self._lists_in(before.values())
        return bool(self._lists_in(carried.values()) or set(self.lists_changed[changed:]) - own)

    def _lists_in(self, values: Iterable[Value]) -> set[int]:
        found, waiting = set(), list(values)
        for value in waiting:
            for each in within(value):
                if each.kind == "list" and each.static not in found:
                    found.add(each.static)
                    waiting.append(self.lessons.items.get(each.static, NONE))
        return found
