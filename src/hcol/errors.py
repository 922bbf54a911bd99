"""Errors that a user can put right. The command line prints them without a traceback."""

from importlib import import_module
from types import ModuleType

__all__ = ["HcolError", "InputError", "UnavailableError", "import_extra"]


class HcolError(Exception):
    """A failure whose message names the cause and the way out."""


class InputError(HcolError, ValueError):
    """A file, branch, array or setting that cannot be used."""


class UnavailableError(HcolError, RuntimeError):
    """An optional dependency or a device that this machine lacks."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which of hcol's extras provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UnavailableError(
            f"{module} is not installed: install hcol's `{extra}` extra (hcol[{extra}])"
        ) from error
