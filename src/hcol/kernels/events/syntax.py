"""The translator's statements and expressions. Whatever has no case here is refused."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from hcol.kernels.events.calls import Calls, Closure, Scope, own_nodes
from hcol.kernels.events.flow import Edge, Line
from hcol.kernels.events.objects import truth_value
from hcol.kernels.events.program import Operand, Register
from hcol.kernels.events.values import FALSE, NONE, TRUE, Value, as_number, constant, tuple_of

_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}
_WAYS_OUT: dict[type, str] = {
    ast.Try: "`try` cannot be compiled: test for the case with `if`",
    ast.With: "`with` cannot be compiled: put it around the call of this function",
    ast.Global: "a global cannot be assigned: return the value, and add it up outside",
    ast.Import: "`import` cannot be compiled: move it to the top of the file",
    ast.ImportFrom: "`import` cannot be compiled: move it to the top of the file",
    ast.Match: "`match` cannot be compiled: use `if` and `elif`",
    ast.Delete: "`del` cannot be compiled: make a new list without the item",
    ast.SetComp: "a set comprehension cannot be compiled: use a list",
    ast.Attribute: "an attribute cannot be assigned: keep the value in a variable, and return it",
    ast.Starred: "`*` cannot be compiled here: use indices and slices",
    ast.Yield: "the value of `yield` cannot be used: put it on a line of its own",
}


class Syntax(Calls):
    def _unsupported(self, node: ast.AST) -> NoReturn:
        default = "this cannot be compiled: write it with loops, comprehensions and `math`"
        self.refuse(_WAYS_OUT.get(type(node), default))

    def _note_line(self, node: Any) -> None:
        if not (closure := self.now.frame.closure).is_prelude:
            self.line = Line(closure.file, node.lineno)

    def run_body(self, node: Scope) -> Value | None:
        self._note_line(node)
        if isinstance(node, ast.Lambda):
            return self.evaluate(node.body)
        if isinstance(node, ast.FunctionDef):
            self._execute(node.body)
        else:
            self._comprehend(node, 0, self.state[self.now.frame.place, "<items>"])
        return None

    def _comprehend(self, node: Any, level: int, items: Value) -> None:
        clause, consume = node.generators[level], self._yield

        def keep() -> None:
            if level + 1 == len(node.generators):
                consume(self.evaluate(node.elt))
            else:
                self._comprehend(node, level + 1, self.evaluate(node.generators[level + 1].iter))

        def turn(item: Value) -> None:
            self._store(clause.target, item)
            self.branch(self._chain(clause.ifs, is_and=True) if clause.ifs else 1, keep)

        with self.at(clause):
            self.iterate(items, turn)

    def _yield(self, value: Value) -> None:
        assert self.now.consume
        self.now.consume(value)

    def _execute(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            with self.at(node):
                self._note_line(node)
                self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Yield(value)):
                self._yield(self.evaluate(value) if value else NONE)
            case ast.Expr(ast.YieldFrom(value)):
                self.iterate(self.evaluate(value), self._yield)
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self._store(target, result)
            case ast.AnnAssign(target, _, value):
                if value:
                    self._store(target, self.evaluate(value))
            case ast.AugAssign():
                self._update(node)
            case ast.Return(value):
                self.leave(self.now.returns, self.evaluate(value) if value else NONE)
            case ast.If(test, body, orelse):
                condition = self._test(test)
                self.branch(condition, lambda: self._execute(body), lambda: self._execute(orelse))
            case ast.For() | ast.While():
                self._loop(node)
            case ast.Break():
                self.leave(self.now.breaks)
            case ast.Continue():
                self.leave(self.now.continues)
            case ast.FunctionDef(name, decorator_list=[]):
                self._store(ast.Name(name), self._function(node))
            case ast.Assert(test):
                message = "an assertion fails"
                self.branch(
                    self._test(test), lambda: None, lambda: self.fail(AssertionError, message)
                )
            case ast.Raise(exc) if exc:
                self._raise(exc)
            case ast.Pass() | ast.Nonlocal():
                pass
            case _:
                self._unsupported(node)

    def _raise(self, node: ast.expr) -> None:
        function, texts = (node.func, node.args) if isinstance(node, ast.Call) else (node, [])
        value = self.evaluate(function)
        form = self.outside.form_of(value)
        if form[0] != "library" or not isinstance(form[2], type):
            self.refuse("only Python's own exceptions can be raised, such as `ValueError`")
        words = (
            each.value if isinstance(each, ast.Constant) else ast.unparse(each) for each in texts
        )
        self.fail(form[2], " ".join(map(str, words)) or form[2].__name__)

    def _loop(self, node: ast.For | ast.While) -> None:
        breaks, ends = list[Edge](), list[Edge]()

        def body(item: Value = NONE) -> None:
            if isinstance(node, ast.For):
                self._store(node.target, item)
            with self.during(inner := replace(self.now, breaks=breaks, continues=[])):
                self.follow(lambda: self._execute(node.body), inner.continues)
            self.merge(inner.continues)

        def run() -> None:
            if isinstance(node, ast.For):
                self.iterate(self.evaluate(node.iter), body)
            else:
                test = node.test
                self.loop(lambda: self.branch(self._test(test), body, lambda: self.leave(ends)))
                self.merge(ends)
            self._execute(node.orelse)

        self.follow(run, breaks)
        self.merge(breaks)

    def _update(self, node: ast.AugAssign) -> None:
        name, target = self._operator(node.op), node.target
        if isinstance(target, ast.Subscript):
            owner, index = self.evaluate(target.value), self.evaluate(target.slice)
            old = self.subscript(owner, index)
        else:
            old = (
                self.read(target.id) if isinstance(target, ast.Name) else self._unsupported(target)
            )
        operand = self.evaluate(node.value)

        def use(each: Value) -> Value:
            if each.kind != "list":
                return self.operate(name, each, operand)
            if name != "add":
                self._unsupported(node)
            self.call_method("extend", each, [operand], {})
            return each

        result = self.split(old, use)
        if isinstance(target, ast.Subscript):
            self._store_item(target, owner, index, result)
        else:
            self._store(target, result)

    def _store(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.state[self.variable(name) or self._unsupported(ast.Global([name]))] = value
            case ast.Tuple(targets) | ast.List(targets):
                for each in targets:
                    if isinstance(each, ast.Starred):
                        self._unsupported(each)
                with self.at(target):
                    items = self.split(
                        value, lambda each: tuple_of(*self.unpacked(each, len(targets)).parts)
                    )
                for each, item in zip(targets, items.parts, strict=True):
                    self._store(each, item)
            case ast.Subscript(owner, index):
                self._store_item(target, self.evaluate(owner), self.evaluate(index), value)
            case _:
                self._unsupported(target)

    def _store_item(self, target: ast.Subscript, owner: Value, index: Value, value: Value) -> None:
        def use(each: Value, at: Value) -> None:
            if each.kind == "list":
                if not self.now.frame.closure.is_prelude:
                    self.will_change(each)
                self.put(each, self.position(each, at), value)
            elif each.kind == "dict" and self._has_one_name(target.value):
                self.fixed(at, "a dict's key")
                self._store(target.value, _dict([*zip(each.static, each.parts), (at, value)]))  # noqa: B905
            else:
                self.reject(
                    each,
                    "an item of {} cannot be assigned. That can be done to a list that the "
                    "function makes, and to a dict that it only makes, indexes and returns",
                )

        self.split_all((owner, index), use)

    def _has_one_name(self, node: ast.expr) -> bool:
        """Whether a dict can be reached by this variable alone, so that a changed copy will do."""
        scope, harmless = self.now.frame.closure.node, set[ast.AST]()
        for each in ast.walk(scope):
            match each:
                case ast.Subscript(value) | ast.Compare(comparators=[value]) if value:
                    harmless.add(value)
                case ast.Assign([target], ast.Dict() | ast.Call(ast.Name("dict"))):
                    harmless.add(target)
                case ast.AnnAssign(target, _, ast.Dict()):
                    harmless.add(target)
        harmless |= {r.value for r in own_nodes(scope) if isinstance(r, ast.Return) and r.value}
        return (
            isinstance(node, ast.Name)
            and node.id in self.now.frame.closure.names
            and all(
                each in harmless
                for each in ast.walk(scope)
                if node.id in (getattr(each, "id", None), getattr(each, "arg", None))
                and not isinstance(each, ast.keyword)
            )
        )

    def _test(self, node: ast.expr) -> Operand:
        if isinstance(node, ast.BoolOp):
            return self._chain(node.values, isinstance(node.op, ast.And))
        return self.truth(self.evaluate(node))

    def _chain(self, nodes: Sequence[ast.expr], is_and: bool) -> Operand:
        first = self._test(nodes[0])
        if len(nodes) == 1:
            return first
        paths = (
            (lambda: truth_value(self._chain(nodes[1:], is_and))),
            lambda: FALSE if is_and else TRUE,
        )
        return as_number(self.branch(first, *(paths if is_and else paths[::-1]), eager=True)).parts[
            0
        ]

    def _not(self, operand: Operand) -> Value:
        is_variable = isinstance(operand, Register)
        return truth_value(self.integer("xor", operand, 1) if is_variable else not operand)

    def _operator(self, node: ast.AST) -> str:
        return _OPERATORS.get(type(node)) or self._unsupported(node)

    def evaluate(self, node: ast.expr) -> Value:
        with self.at(node):
            self._note_line(node)
            return self._expression(node)

    def _expression(self, node: ast.expr) -> Value:
        evaluate = self.evaluate
        match node:
            case ast.Constant(value) if value is None or isinstance(value, int | float | str):
                return constant(value)
            case ast.Name(name):
                return self.read(name)
            case ast.Attribute(owner, name):
                return self.attribute(evaluate(owner), name)
            case ast.Subscript(owner, ast.Slice(lower, upper, step)):
                items = evaluate(owner)
                bounds = [evaluate(each) if each else NONE for each in (lower, upper, step)]
                return self.split(items, lambda each: self.sliced(each, *bounds))
            case ast.Subscript(owner, index):
                return self.subscript(evaluate(owner), evaluate(index))
            case ast.BinOp(ast.BinOp(a, ast.Mult(), b), ast.Add(), c) if (
                self.now.frame.closure.is_elementary  # A user's own sums round as Python's do.
            ):
                return self.split_all(map(evaluate, (a, b, c)), self.multiply_add)
            case ast.BinOp(left, sign, right):
                return self.operate(self._operator(sign), evaluate(left), evaluate(right))
            case ast.UnaryOp(ast.Not(), operand):
                return self._not(self._test(operand))
            case ast.UnaryOp(sign, operand):
                return self.split(evaluate(operand), lambda x: self.unary(self._operator(sign), x))
            case ast.BoolOp(sign, values):
                return self._either_or(values, isinstance(sign, ast.And))
            case ast.Compare(left, signs, others):
                return self._comparisons(evaluate(left), signs, others)
            case ast.IfExp(test, body, orelse):
                condition = self._test(test)
                return self.branch(condition, lambda: evaluate(body), lambda: evaluate(orelse))
            case ast.NamedExpr(target, value):
                self._store(target, result := evaluate(value))
                return result
            case ast.Call(function, arguments, keywords):
                callee, given = evaluate(function), self._items(arguments)
                named = self._pairs([(each.arg, each.value) for each in keywords])
                return self.call(callee, given, {key.static.value: value for key, value in named})
            case ast.Lambda():
                return self._function(node)
        return self._display(node)

    def _display(self, node: ast.expr) -> Value:
        match node:
            case ast.Tuple(items):
                return tuple_of(*self._items(items))
            case ast.Set(items):
                return Value("set", None, tuple(self._items(items)))
            case ast.Dict(keys, values):
                return _dict(self._pairs(list(zip(keys, values, strict=True))))
            case ast.List(items):
                made = self.new_list()
                for each in items:
                    more = each.value if isinstance(each, ast.Starred) else None
                    added = self.evaluate(more) if more else tuple_of(self.evaluate(each))
                    with self.at(each):
                        self.iterate(added, lambda item: self.append(made, item))
                return made
            case ast.ListComp(_, clauses) | ast.GeneratorExp(_, clauses):
                made = self.enter(self._closure(node), {"<items>": self.evaluate(clauses[0].iter)})
                return self.as_list(made) if isinstance(node, ast.ListComp) else made
            case ast.DictComp():
                return self._dict_of(node)
            case ast.JoinedStr(parts):
                return self._text(parts, "")
        self._unsupported(node)

    def _dict_of(self, node: ast.DictComp) -> Value:
        """A comprehension whose keys are the same for every event."""
        (clause, *others), pairs = node.generators, []
        items = self.opened(self.evaluate(clause.iter))
        if others or clause.ifs or items.kind not in ("tuple", "dict"):
            self.refuse(
                "a dict comprehension is compiled only over one tuple or dict, and with no `if`: "
                "write the keys out"
            )
        if not hasattr(node, "pairs"):  # Kept, since a node names a place in the code.
            pair = ast.copy_location(ast.Tuple([node.key, node.value], ast.Load()), node)
            vars(node)["pairs"] = ast.copy_location(ast.GeneratorExp(pair, [clause]), node)

        def note(pair: Value) -> None:
            pairs.append((constant(self.fixed(pair.parts[0], "a dict's key")), pair.parts[1]))

        self.resume(self.enter(self._closure(vars(node)["pairs"]), {"<items>": items}), note)
        return _dict(pairs)

    def _text(self, parts: Sequence[ast.expr], start: str) -> Value:
        """An f-string of constants, which may name a field or a key."""
        if not parts:
            return constant(start)
        match part := parts[0]:
            case ast.FormattedValue(value, conversion=-1, format_spec=None):
                part = value
        return self.split(
            self.evaluate(part),
            lambda each: self._text(parts[1:], f"{start}{self.fixed(each, 'a part of a string')}"),
        )

    def _items(self, nodes: Sequence[ast.expr]) -> list[Value]:
        found: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                found.append(self.evaluate(node))
            elif (items := self.evaluate(node.value)).kind == "tuple":
                found += items.parts
            else:
                self.reject(items, "`*` needs a tuple here, and is given {}: index its items")
        return found

    def _pairs(self, nodes: Sequence[tuple[Any, ast.expr]]) -> list[tuple[Value, Value]]:
        found: list[tuple[Value, Value]] = []
        for key, node in nodes:
            if isinstance(key, str):
                found.append((constant(key), self.evaluate(node)))
            elif key:
                name = constant(self.fixed(self.evaluate(key), "a dict's key"))
                found.append((name, self.evaluate(node)))
            elif (more := self.opened(self.evaluate(node))).kind == "dict":
                found += zip(more.static, more.parts, strict=True)
            else:
                self.reject(more, "`**` needs a dict whose keys never vary, and is given {}")
        return found

    def _either_or(self, nodes: Sequence[ast.expr], is_and: bool) -> Value:
        first = self.evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        paths = (lambda: self._either_or(nodes[1:], is_and)), lambda: first
        return self.branch(self.truth(first), *(paths if is_and else paths[::-1]), eager=True)

    def _comparisons(self, left: Value, signs: Sequence[Any], nodes: Sequence[ast.expr]) -> Value:
        sign, right = signs[0], self.evaluate(nodes[0])
        with self.at(("compare", nodes[0])):
            if isinstance(sign, ast.Is | ast.IsNot):
                result = self.identical(left, right)
            elif isinstance(sign, ast.In | ast.NotIn):
                result = self.contains(right, left)
            else:
                result = self.compare(self._operator(sign), left, right)
        if isinstance(sign, ast.IsNot | ast.NotIn):
            result = self._not(self.truth(result))
        if len(nodes) == 1:
            return result
        return self.branch(
            self.truth(result),
            lambda: self._comparisons(right, signs[1:], nodes[1:]),
            lambda: result,
            eager=True,
        )

    def _closure(self, node: Scope) -> Closure:
        frame = self.now.frame
        return Closure(node, frame.closure.file, frame.closure.home, frame)

    def _function(self, node: ast.FunctionDef | ast.Lambda) -> Value:
        spec = node.args
        positional = spec.posonlyargs + spec.args
        names = positional[len(positional) - len(spec.defaults) :] + spec.kwonlyargs
        pairs = zip(names, spec.defaults + spec.kw_defaults, strict=True)
        defaults = {name.arg: self.evaluate(value) for name, value in pairs if value}
        return Value("function", (self._closure(node), tuple(defaults)), tuple(defaults.values()))


def _dict(pairs: Sequence[tuple[Value, Value]]) -> Value:
    keys = {key.static.value: key for key, _ in reversed(pairs)}
    items = {keys[key.static.value]: value for key, value in pairs}
    return Value("dict", tuple(items), tuple(items.values()))
