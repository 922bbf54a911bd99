"""What a function of one event is translated to: blocks of instructions on registers."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import takewhile
from typing import Any, NamedTuple

_CHEAP = (
    *("load", "compare", "add", "sub", "and_", "or_", "xor"),
    *("single", "sitofp", "math fabs", "fneg", "fadd", "fsub", "fmul"),
)
_MOST_EARLY_STEPS = 24


class Register:
    """A variable that holds a float64 or an int64. Narrower types are widened to those."""

    __slots__ = ("is_float",)

    def __init__(self, is_float: bool = False) -> None:
        self.is_float = is_float


Operand = Register | int | float


class Instruction(NamedTuple):
    #: None for one that is there for its effect: a store, or the jump that ends a block.
    target: Register | None
    operation: str
    arguments: tuple[Any, ...]


class BasicBlock:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.is_discarded = False

    def start_in(self, before: "BasicBlock") -> None:
        """Move its first steps ahead of the branch that ends `before`, if few and cheap."""
        steps = list(takewhile(_is_cheap, self.instructions))
        if len(steps) <= _MOST_EARLY_STEPS:
            before.instructions[-1:-1] = steps
            del self.instructions[: len(steps)]


def _is_cheap(step: Instruction) -> bool:
    """And harmless: an index that could be out of range is tested in a block before its load."""
    return step.operation.startswith(_CHEAP) and step.target not in step.arguments


class Assembly(NamedTuple):
    """A finished program, in which registers, blocks, inputs and reasons to stop are numbered."""

    #: Each instruction is (target, operation, arguments), and "f3" or "i3" names a register.
    blocks: list[list[tuple[str | None, str, list[Any]]]]
    #: What each word of the table that the program is given must hold.
    inputs: list[Any]
    #: What each status that it can stop with stands for.
    stops: list[Any]


def is_float(operand: Operand) -> bool:
    return operand.is_float if isinstance(operand, Register) else isinstance(operand, float)


class Program:
    """Builds the blocks. The first only loads inputs, and the others start with the second."""

    def __init__(self) -> None:
        self.blocks = [BasicBlock(), BasicBlock()]
        self.block = self.blocks[1]
        self.inputs: dict[Any, Register] = {}

    def new_block(self) -> BasicBlock:
        self.blocks.append(BasicBlock())
        return self.blocks[-1]

    def input(self, meaning: Hashable, is_float: bool = False) -> Register:
        """A number or an address that is given afresh to each call."""
        if meaning not in self.inputs:
            self.inputs[meaning] = target = Register(is_float)
            self.blocks[0].instructions.append(Instruction(target, "input", (meaning,)))
        return self.inputs[meaning]

    def integer(self, operation: str, *arguments: Any) -> Register:
        return self.set(Register(), operation, *arguments)

    def real(self, operation: str, *arguments: Any) -> Register:
        return self.set(Register(is_float=True), operation, *arguments)

    def copy(self, operand: Operand) -> Register:
        return self.set(Register(is_float(operand)), "copy", operand)

    def select(self, condition: Operand, one: Operand, other: Operand) -> Register:
        return self.set(Register(is_float(one)), "select", condition, one, other)

    def set(self, target: Register, operation: str, *arguments: Any) -> Register:
        self.block.instructions.append(Instruction(target, operation, arguments))
        return target

    def do(self, operation: str, *arguments: Any) -> None:
        self.block.instructions.append(Instruction(None, operation, arguments))

    def listing(self) -> Assembly:
        """Leaves out what has no effect, so that a column counts as used only if it matters."""
        self.blocks[0].instructions.append(Instruction(None, "jump", (self.blocks[1],)))
        order, numbers = [self.blocks[0]], {self.blocks[0]: 0}
        for block in order:
            for after in block.instructions[-1].arguments:
                if isinstance(after, BasicBlock) and after not in numbers:
                    numbers[after] = len(order)
                    order.append(after)
        every = [each for block in order for each in block.instructions]
        # A hint is no reason to read a column.
        needed = _needed([each for each in every if not each.operation.startswith("prefetch")])
        for block in order:
            block.instructions = [
                each
                for each in block.instructions
                if not each.operation.startswith("prefetch") or each.arguments[0] in needed
            ]
        needed = _needed([each for block in order for each in block.instructions])
        listing, names = Assembly([], [], []), dict[Register, str]()

        def named(item: Any) -> Any:
            if isinstance(item, Register):
                return names.setdefault(item, f"{'if'[item.is_float]}{len(names)}")
            return numbers[item] if isinstance(item, BasicBlock) else item

        for block in order:
            listing.blocks.append([])
            for target, operation, arguments in block.instructions:
                if target in needed:
                    if operation in ("input", "stop"):
                        meanings = listing.inputs if operation == "input" else listing.stops
                        meanings.append(arguments[0])
                        arguments = (len(meanings) - 1,)
                    listing.blocks[-1].append((named(target), operation, [*map(named, arguments)]))
        return listing


def _needed(instructions: list[Instruction]) -> set[Register | None]:
    sources: dict[Register | None, list[Register]] = defaultdict(list)
    for target, _, arguments in instructions:
        sources[target] += [each for each in arguments if isinstance(each, Register)]
    needed: set[Register | None] = set()
    waiting: list[Register | None] = [None]
    while waiting:
        if (register := waiting.pop()) not in needed:
            needed.add(register)
            waiting += sources[register]
    return needed
