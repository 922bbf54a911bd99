"""The translator's calls and variables. Each function is written out in the place of its call."""

import ast
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from hcol.kernels import elementary
from hcol.kernels.events import momenta, prelude, quick_momenta
from hcol.kernels.events.flow import Edge, Lessons, Restart
from hcol.kernels.events.library import Library
from hcol.kernels.events.outside import Outside
from hcol.kernels.events.sequences import Consumer
from hcol.kernels.events.sources import Definition, SourceFile, definition_of
from hcol.kernels.events.values import (
    FALSE,
    TRUE,
    UNBOUND,
    Value,
    alternatives,
    constant,
    tuple_of,
    within,
)

_DEEPEST = 30
_COMPREHENSIONS = ast.ListComp | ast.GeneratorExp
Scope = Definition | ast.ListComp | ast.GeneratorExp


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a function, less those inside the functions that it defines."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, Definition):
            yield from own_nodes(child)


@dataclass(frozen=True)
class Closure:
    """A function or a comprehension, and where it finds the names that are not its own."""

    node: Scope
    file: SourceFile = field(compare=False)
    #: The key of the Python function that holds it, whose globals it reads.
    home: int
    around: "Frame | None" = None

    @property
    def names(self) -> set[str]:
        return _names(self.node)

    @property
    def is_generator(self) -> bool:
        return _is_generator(self.node)

    @property
    def is_prelude(self) -> bool:
        return self.file.name in _OWN_FILES

    @property
    def is_elementary(self) -> bool:
        return self.file.name == _ELEMENTARY


_ELEMENTARY = elementary.log.__code__.co_filename
_OWN_FILES = {
    _ELEMENTARY,
    *(each.__code__.co_filename for each in (prelude.sum_, momenta.px, quick_momenta.px)),
}


@lru_cache(maxsize=1024)
def _names(scope: Scope) -> set[str]:
    if isinstance(scope, _COMPREHENSIONS):
        return _stored(*(each.target for each in scope.generators))
    found, targets = set(), set()
    for node in own_nodes(scope):
        if isinstance(node, ast.comprehension):
            targets |= set(ast.walk(node.target))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found |= set() if node in targets else {node.id}
        elif isinstance(node, ast.arg | ast.FunctionDef):
            found.add(node.arg if isinstance(node, ast.arg) else node.name)
    shared = (each for each in own_nodes(scope) if isinstance(each, ast.Nonlocal))
    return found.difference(*(each.names for each in shared))


@lru_cache(maxsize=1024)
def _is_generator(scope: Scope) -> bool:
    return isinstance(scope, _COMPREHENSIONS) or any(
        isinstance(each, ast.Yield | ast.YieldFrom) for each in own_nodes(scope)
    )


def _stored(*targets: ast.AST) -> set[str]:
    return {node.id for each in targets for node in ast.walk(each) if isinstance(node, ast.Name)}


@dataclass(frozen=True)
class Frame:
    """One call of a function. Its variables are in the state under (place, name)."""

    closure: Closure
    place: int


@dataclass
class Activation:
    """Where the jumps lead, in the function that is being translated."""

    frame: Frame
    consume: Consumer | None
    depth: int
    returns: list[Edge] = field(default_factory=list)
    breaks: list[Edge] = field(default_factory=list)
    continues: list[Edge] = field(default_factory=list)


class Calls(Library):
    def __init__(self, outside: Outside, lessons: Lessons) -> None:
        super().__init__(outside, lessons)
        self.now: Activation = None  # type: ignore[assignment]

    @abstractmethod
    def run_body(self, node: Scope) -> Value | None: ...

    @contextmanager
    def during(self, activation: Activation) -> Iterator[None]:
        before, self.now = self.now, activation
        try:
            yield
        finally:
            self.now = before

    def variable(self, name: str) -> tuple[int, str] | None:
        frame: Frame | None = self.now.frame
        while frame and name not in frame.closure.names:
            frame = frame.closure.around
        return (frame.place, name) if frame else None

    def read(self, name: str) -> Value:
        if not (variable := self.variable(name)):
            key = self.outside.step(self.now.frame.closure.home, "global", name)
            if self.outside.forms[key] == ("missing",):
                self.refuse(f"the name `{name}` is not defined")
            return self.taken(key)
        if variable not in self.state:
            if variable in self.lessons.maybe_unbound:
                self.refuse(
                    f"`{name}` belongs to a function that has ended: pass it as an argument"
                )
            self.lessons.maybe_unbound.add(variable)
            raise Restart
        value = self.state[variable]
        if UNBOUND not in alternatives(value):
            return value
        message = f"`{name}` is read before it is assigned"
        return self.split(
            value, lambda each: self.fail(UnboundLocalError, message) if each == UNBOUND else each
        )

    def own(self, function: Callable[..., Any], /, *arguments: Value, **named: Value) -> Value:
        return self.call(Value("outside", self.outside.step(0, "own", function)), arguments, named)

    def call(self, callee: Value, arguments: Sequence[Value], named: dict[str, Value]) -> Value:
        if callee.kind == "either":
            return self.split(callee, lambda each: self.call(each, arguments, named))
        if callee.kind == "method":
            if callee.static:
                return self.call_method(callee.static, callee.parts[0], arguments, named)
            return self.call(callee.parts[1], [callee.parts[0], *arguments], named)
        if callee.kind == "function":
            closure, names = callee.static
            defaults = dict(zip(names, callee.parts, strict=True))
            return self.enter(closure, self._bound(closure, arguments, named, defaults.get))
        if callee.kind != "outside":
            self.reject(callee, "{} cannot be called")
        return self._call_outside(callee, arguments, named)

    def _call_outside(self, callee: Value, arguments: Sequence[Value], named: Any) -> Value:
        key = callee.static
        match self.outside.forms[key]:
            case ("library", "builtins.range", _) if self.now.frame.closure.is_elementary:
                # A polynomial's terms are written out.
                return tuple_of(*map(constant, range(*(each.static.value for each in arguments))))
            case ("library", title, function):
                return self.call_library(title, function, arguments, dict(named))
            case ("method",):
                function, owner = (self.attribute(callee, n) for n in ("__func__", "__self__"))
                return self.call(function, [owner, *arguments], named)
            case ("partial",):
                function, first, given = (
                    self.opened(self.attribute(callee, n)) for n in ("func", "args", "keywords")
                )
                names = (each.static.value for each in given.static)
                named = dict(zip(names, given.parts, strict=True)) | named
                return self.call(function, [*first.parts, *arguments], named)
            case ("named tuple", names):
                given = dict(zip(names, arguments, strict=False)) | named
                if len(arguments) + len(named) != len(names) or given.keys() != set(names):
                    self.refuse(f"give each of the fields {', '.join(names)} once")
                return Value("tuple", names, tuple(given[name] for name in names))
            case ("function", code, _):
                if code is prelude.without_nothing.__code__:
                    return self._without(constant(prelude.NOTHING), *arguments)

                def default(name: str) -> Value | None:
                    found = self.outside.step(key, "default", name)
                    return None if self.outside.forms[found] == ("missing",) else self.taken(found)

                closure = self.closure_of(key)
                return self.enter(closure, self._bound(closure, arguments, named, default))
        self.refuse(
            "only plain Python functions can be called here: call this one on whole arrays, and "
            'add its result as a field, as in `events["Jet", "factor"] = ...`'
        )

    def _without(self, absent: Value, value: Value) -> Value:
        rest = [each for each in alternatives(value) if each != absent]
        if not rest:
            self.fail(ValueError, "there are no items")
        return rest[0] if len(rest) == 1 else value._replace(parts=(value.parts[0], *rest))

    def closure_of(self, key: int) -> Closure:
        function = self.outside.values[key]
        if function.__module__.partition(".")[0] in ("awkward", "vector", "numpy", "correctionlib"):
            self.refuse(
                f"`{function.__name__}` of {function.__module__.partition('.')[0]} works on whole "
                "arrays: call it outside this function, or use a loop or a comprehension"
            )
        if not (found := definition_of(function)):
            self.refuse(
                f"the source of `{function.__name__}` cannot be found as it was loaded from "
                f"{function.__code__.co_filename}: define it in a script, a module or a notebook, "
                "and if its file has been edited since, load it again"
            )
        return Closure(*found, home=key)

    def _bound(
        self, closure: Any, arguments: Sequence[Value], named: dict[str, Value], default: Any
    ) -> dict[str, Value]:
        spec, title = closure.node.args, getattr(closure.node, "name", "lambda").rstrip("_")
        positional = [each.arg for each in spec.posonlyargs + spec.args]
        by_name = [each.arg for each in spec.args + spec.kwonlyargs]
        bound = dict(zip(positional, arguments, strict=False))
        extra = {name: value for name, value in named.items() if name not in by_name}
        if len(arguments) > len(positional) and not spec.vararg:
            self.refuse(f"`{title}` is given too many arguments")
        for name in named:
            if (name in bound and name in by_name) or (name in extra and not spec.kwarg):
                self.refuse(f"`{title}` cannot take the argument `{name}` here")
        bound |= {name: value for name, value in named.items() if name in by_name}
        for name in positional + by_name:
            bound[name] = (
                bound.get(name)
                or default(name)
                or self.refuse(f"`{title}` needs the argument `{name}`")
            )
        if spec.vararg:
            bound[spec.vararg.arg] = tuple_of(*arguments[len(positional) :])
        if spec.kwarg:
            bound[spec.kwarg.arg] = self._builtin_dict(**extra)
        return bound

    def enter(self, closure: Closure, arguments: dict[str, Value]) -> Value:
        """Run a function, or make the generator that will run it in the loop that takes it."""
        with self.at(closure.node):
            frame = Frame(closure, self.place)
            if not closure.is_generator:
                return self._run(frame, arguments, None)
        self.state[frame.place, "<is used>"] = FALSE
        return Value("generator", (frame, tuple(arguments)), tuple(arguments.values()))

    def resume(self, generator: Value, consume: Consumer) -> None:
        frame, names = generator.static
        if self.state.get((frame.place, "<is used>")) != FALSE:
            self.refuse(
                "this iterator may have been used already, and would then be empty: "
                "make a list of it, with `list(...)` or square brackets"
            )
        self.state[frame.place, "<is used>"] = TRUE
        consumer, line = self.now, self.line

        def hand_over(item: Value) -> None:
            with self.during(consumer), self.at("yield"):
                self.line = line
                consume(item)

        with self.at(frame):
            self._run(frame, dict(zip(names, generator.parts, strict=True)), hand_over)

    def _run(self, frame: Frame, arguments: dict[str, Value], consume: Consumer | None) -> Value:
        depth = self.now.depth + 1 if self.now else 0
        if depth > _DEEPEST:
            self.refuse("a function that calls itself cannot be compiled: use a loop")
        for name in sorted(frame.closure.names):
            if (frame.place, name) in self.lessons.maybe_unbound:
                self.state[frame.place, name] = UNBOUND
        self.state |= {(frame.place, name): value for name, value in arguments.items()}
        with self.during(activation := Activation(frame, consume, depth)):
            self.follow(lambda: self.run_body(frame.closure.node), activation.returns)
        for edge in activation.returns:
            if not any(each.kind in ("function", "generator") for each in within(edge.value)):
                for name in frame.closure.names | arguments.keys():
                    edge.state.pop((frame.place, name), None)
        return self.merge(activation.returns)
