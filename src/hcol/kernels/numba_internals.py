"""The only module that relies on how numba works inside. The other kernels reach it through this.

It changes only hcol's own compiled functions, and leaves numba as it was for everyone else's.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba.extending
from llvmlite import ir
from numba.core import cgutils, entrypoints
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import builtin_registry

#: Options for a function that allocates nothing, and so need not count references to its arrays.
NO_RUNTIME: dict[str, Any] = {"_nrt": False}
# Its type hints count the typing context as an argument of each call.
intrinsic: Any = numba.extending.intrinsic
# No name in a kernel leads to `Unaliased`, and yet it shapes the compiled code.
_THIS_FILE = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


def cache_on_disk(
    kernel: Any, digest_of: Callable[[Any], str | None], files: type = FunctionCache
) -> None:
    """Keep a kernel's code under `digest_of(kernel)`, or not at all where that gives None.

    `files` is the class with which the kernel's compiler stores its code.
    """
    kernel._compilation_chain_init_hook = lambda: None  # it would load the extensions
    kernel._cache = _Cache(kernel, digest_of, files)


def always_compiled(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """What `numba.jit` gives unless NUMBA_DISABLE_JIT is set."""
    return CPUDispatcher(function, targetoptions=options)


class _Cache(NullCache):
    """Gives each version and signature of a function its own files, named when it is first called.

    numba's own cache misses changes to callees and to globals. Its files are also numbered in an
    index, so two processes that compile different things at once can take the same number.
    """

    def __init__(self, kernel: Any, digest_of: Callable[[Any], str | None], files: type) -> None:
        self._digest_of, self._new_files = digest_of, _by_signature(files)
        self._kernel, self._name = kernel, kernel.py_func.__qualname__
        self._files: dict[Any, Any] = {}

    @property
    def cache_path(self) -> str | None:
        return next((files.cache_path for files in self._files.values()), None)

    def load_overload(self, signature: Any, context: Any) -> Any:
        digest, function = self._digest_of(self._kernel), self._kernel.py_func
        if digest is None:
            return None
        version = f"{_THIS_FILE} {digest} {signature} {context.codegen().magic_tuple()}"
        function.__qualname__ = f"{self._name}_{hashlib.sha256(version.encode()).hexdigest()[:16]}"
        with suppress(RuntimeError):  # no folder is writable, or the function is in no file
            self._files[signature] = self._new_files(function)
        if signature not in self._files:
            return None
        # Kernels take plain arrays, and loading awkward's and vector's numba extensions costs most
        # of a second. So they stay unloaded until something is really compiled. numba holds
        # its compiler's lock meanwhile, so nothing else is compiled before the flag is put back.
        loaded, entrypoints._already_initialized = entrypoints._already_initialized, True
        try:
            return self._files[signature].load_overload(signature, context)
        finally:
            entrypoints._already_initialized = loaded

    def save_overload(self, signature: Any, result: Any) -> None:
        if signature in self._files:
            self._files[signature].save_overload(signature, result)


@cache
def _by_signature(files: type) -> type:
    """numba's key holds a pickle of the closure, which differs from one process to the next."""
    return type("Files", (files,), {"_index_key": lambda self, signature, codegen: signature})


class Unaliased(Compiler):
    """Tells LLVM that outputs overlap no other array, without which it gathers no rows for SIMD."""

    def compile_extra(self, function: Callable[..., None]) -> Any:
        self.state.flags.noalias = True
        return super().compile_extra(function)


def overloads_of(function: FunctionType) -> list[Callable[..., Any]]:
    """What `numba.extending.overload` compiles in a function's place."""
    templates = (each for each in builtin_registry.functions if each.key is function)
    found = (getattr(template, "_overload_func", None) for template in templates)
    return [each for each in found if each and not each.__module__.startswith("numba.")]


def address_of(context: Any, builder: Any, kind: Any, array: Any, indices: Sequence[Any]) -> Any:
    """Within an intrinsic, a pointer to `array[indices]`, where `kind` is the array's type."""
    parts = context.make_array(kind)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, kind, parts, indices)


def call_llvm(builder: Any, name: str, result: ir.Type, arguments: Sequence[Any]) -> Any:
    """Within an intrinsic, a call to one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
