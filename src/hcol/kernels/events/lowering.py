"""From a program's listing to machine code, by way of a numba intrinsic that suits both devices."""

import hashlib
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from hcol.kernels.events.program import Assembly
from hcol.kernels.numba_internals import (
    NO_RUNTIME,
    always_compiled,
    cache_on_disk,
    call_llvm,
    intrinsic,
)
from hcol.kernels.rows import formula

#: What a program returns when it has done all its events. Otherwise it returns one of its stops.
FINISHED = -1
#: The threads of a GPU that run in step.
WARP = 32
_INTEGER, _REAL = ir.IntType(64), ir.DoubleType()
_THIS_FILE = Path(__file__).read_bytes()
_kernels: dict[str, Any] = {}
_LOCK = threading.Lock()


def kernel_of(listing: Assembly) -> Callable[[int], int]:
    """The program for the CPU, which takes the address of the table of its inputs.

    Functions that translate to the same program share its code.
    """
    digest = _digest(listing.blocks)
    with _LOCK:
        if digest not in _kernels:
            body = _body(listing, (), on_gpu=False)

            def per_event(table: int) -> int:
                return body(table, ())

            per_event.__qualname__ = "per_event"
            # Python cannot run the body, so this is compiled under NUMBA_DISABLE_JIT too.
            options = {"nopython": True, "nogil": True, "error_model": "numpy", **NO_RUNTIME}
            kernel = always_compiled(per_event, options)
            cache_on_disk(kernel, lambda kernel: digest)
            _kernels[digest] = kernel
        return _kernels[digest]


def gpu_kernel_of(listing: Assembly) -> Any:
    """The program as a row kernel, in which each thread takes one event at a time."""
    from hcol.kernels.cuda import row_kernel

    own = [(name,) for name in ("first", "last", "written", "scratch", "progress")]
    digest = _digest(listing.blocks, [each in own and each for each in listing.inputs])
    with _LOCK:
        if digest not in _kernels:
            body = _body(listing, own, on_gpu=True)

            def per_event(thread: int, inputs: Any, outputs: Any) -> None:
                table, events, written, threads, scratch, words, progress = inputs
                # A warp's threads have their words side by side, so that one access serves all.
                lane = thread % WARP
                scratch += 8 * ((thread - lane) * words + lane)
                for place in range(thread, len(events), threads):
                    event = events[place]
                    first = written[event] if len(written) else 0
                    mine = event, event + 1, first, scratch, progress + 8 * thread
                    outputs[0][place] = body(table, mine)

            _kernels[digest] = row_kernel(formula(per_event), digest)
        return _kernels[digest]


def _digest(*program: Any) -> str:
    return hashlib.sha256(_THIS_FILE + repr(program).encode()).hexdigest()


def _body(listing: Assembly, own: Sequence[Any], on_gpu: bool) -> Any:
    """`body(table, values)`, where `values` stand in for the table's inputs that `own` names."""

    @intrinsic
    def body(typing_context: Any, table: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            given = {
                index: builder.extract_value(arguments[1], own.index(meaning))
                for index, meaning in enumerate(listing.inputs)
                if meaning in own
            }
            return _Lowering(context, builder, arguments[0], given, on_gpu).run(listing)

        return numba.int64(numba.int64, values), generate

    return body


class _Lowering:
    def __init__(
        self, context: Any, builder: Any, table: Any, given: dict[int, Any], on_gpu: bool
    ) -> None:
        self._context, self._builder, self._table = context, builder, table
        self._given, self._on_gpu = given, on_gpu
        self._variables: dict[str, Any] = {}
        #: By the register that holds the address of what they write, or else under "inputs".
        self._accesses: dict[str, list[Any]] = defaultdict(list)

    def run(self, listing: Assembly) -> Any:
        builder = self._builder
        blocks = [builder.append_basic_block() for _ in listing.blocks]
        end = builder.append_basic_block()
        builder.branch(blocks[0])
        for block, instructions in zip(blocks, listing.blocks, strict=True):
            builder.position_at_end(block)
            for target, operation, arguments in instructions:
                if operation == "jump":
                    builder.branch(blocks[arguments[0]])
                elif operation == "branch":
                    condition = self._truth(self._value(arguments[0]))
                    branch = builder.cbranch(condition, blocks[arguments[1]], blocks[arguments[2]])
                    if not self._on_gpu:  # Or LLVM splits joined tests into a branch for each.
                        branch.set_metadata("unpredictable", builder.module.add_metadata([]))
                elif operation in ("stop", "finish"):
                    builder.store(_INTEGER(*arguments or [FINISHED]), self._variable("i_status"))
                    builder.branch(end)
                else:
                    kind = _REAL if target and target[0] == "f" else _INTEGER
                    name, _, detail = operation.partition(" ")
                    result = self._result(name, detail, kind, *map(self._value, arguments))
                    if name in ("store", "peek", "poke"):
                        self._accesses[arguments[0]].append(result)
                    if target:
                        builder.store(result, self._variable(target))
        if not self._on_gpu:
            self._declare_apart()
        builder.position_at_end(end)
        return self._value("i_status")

    def _declare_apart(self) -> None:
        """Tell LLVM that no two of the memories overlap, without which it uses no SIMD."""
        note = self._builder.module.add_metadata
        scopes = {memory: note([memory, note(["per_event"])]) for memory in self._accesses}
        for memory, accesses in self._accesses.items():
            others = note([scope for other, scope in scopes.items() if other != memory])
            for access in accesses:
                access.set_metadata("alias.scope", note([scopes[memory]]))
                access.set_metadata("noalias", others)

    def _variable(self, name: str) -> Any:
        if name not in self._variables:
            with self._builder.goto_entry_block():
                self._variables[name] = self._builder.alloca(_REAL if name[0] == "f" else _INTEGER)
        return self._variables[name]

    def _value(self, operand: Any) -> Any:
        if isinstance(operand, str):
            return self._builder.load(self._variable(operand))
        return _REAL(operand) if isinstance(operand, float) else _INTEGER(int(operand))

    def _truth(self, value: Any) -> Any:
        return self._builder.icmp_signed("!=", value, _INTEGER(0))

    def _place(self, kind: Any, address: Any, index: Any) -> Any:
        return self._builder.gep(self._builder.inttoptr(address, kind.as_pointer()), [index])

    def _scratch(self, kind: Any, address: Any, index: Any) -> Any:
        spacing = _INTEGER(WARP if self._on_gpu else 1)
        return self._place(kind, address, self._builder.mul(index, spacing))

    def _unchanging(self, kind: Any, address: Any, index: Any) -> Any:
        value = self._builder.load(self._place(kind, address, index))
        value.set_metadata("invariant.load", self._builder.module.add_metadata([]))
        self._accesses["inputs"].append(value)
        return value

    def _result(self, name: str, detail: str, kind: Any, *values: Any) -> Any:
        builder, first = self._builder, values[0]
        match name:
            case "copy":
                return first
            case "input" if first.constant in self._given:
                return self._given[first.constant]
            case "input":
                return self._unchanging(kind, self._table, first)
            case "load":
                value = self._unchanging(_stored(detail), *values)
                if value.type == kind:
                    return value
                widen = {"f": builder.fpext, "i": builder.sext}.get(detail[0], builder.zext)
                return widen(value, kind)
            case "store":
                value, stored = values[2], _stored(detail)
                if value.type != stored:
                    value = (builder.fptrunc if detail[0] == "f" else builder.trunc)(value, stored)
                return builder.store(value, self._place(stored, *values[:2]))
            case "prefetch":
                if not self._on_gpu:
                    place = builder.bitcast(
                        self._place(_stored(detail), *values), ir.IntType(8).as_pointer()
                    )
                    options = map(ir.IntType(32), (0, 3, 1))  # to read, into every cache, as data
                    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [place, *options])
                return None
            case "peek":
                return builder.load(self._scratch(kind, *values))
            case "poke":
                return builder.store(values[2], self._scratch(values[2].type, *values[:2]))
            case "select":
                return builder.select(self._truth(first), *values[1:])
            case "compare" | "unsigned":
                compare = builder.icmp_signed if name == "compare" else builder.icmp_unsigned
                if first.type == _REAL:
                    compare = builder.fcmp_unordered if detail == "!=" else builder.fcmp_ordered
                return builder.zext(compare(detail, *values), _INTEGER)
            case "overflows":
                outcome = getattr(builder, f"s{detail}_with_overflow")(*values)
                return builder.zext(builder.extract_value(outcome, 1), _INTEGER)
            case "single":
                return builder.fpext(builder.fptrunc(first, ir.FloatType()), _REAL)
            case "sitofp" | "uitofp" | "fptosi" | "fptoui" | "bitcast":
                return getattr(builder, name)(first, kind)
            case "math" if detail == "sqrt" and not self._on_gpu:  # The C library's bars SIMD.
                return call_llvm(builder, "llvm.sqrt.f64", _REAL, values)
            case "fmuladd" if self._on_gpu:  # NVIDIA's compiler fuses these by itself.
                return builder.fadd(builder.fmul(*values[:2]), values[2])
            case "fmuladd":
                return call_llvm(builder, "llvm.fmuladd.f64", _REAL, values)
            # NVIDIA's compiler lacks the next three of LLVM's operations.
            case "fneg":
                return builder.fsub(_REAL(-0.0), first)
            case "frem" if self._on_gpu:
                return call_llvm(builder, "__nv_fmod", _REAL, values)
            case "math" if detail in ("floor", "ceil", "trunc", "rint"):
                function = f"__nv_{detail}" if self._on_gpu else f"llvm.{detail}.f64"
                return call_llvm(builder, function, _REAL, values)
            case "math":
                signature = numba.float64(*[numba.float64] * len(values))
                return self._context.get_function(getattr(math, detail), signature)(builder, values)
        return getattr(builder, name)(*values)


def _stored(dtype: str) -> Any:
    if dtype[0] == "f":
        return ir.FloatType() if dtype == "float32" else _REAL
    return ir.IntType(8 * np.dtype(dtype).itemsize)
