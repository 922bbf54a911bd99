"""Errors that a user can put right. The command line prints them without a traceback."""

import re
from importlib import import_module
from types import ModuleType

__all__ = ["HcolError", "InputError", "UnavailableError", "import_extra"]

_URL = re.compile(r'://(?:[^/\s"\\]*@)?([^\s"\\<?]*)(?:\?[^\s"\\<]*)?')


def without_url_secrets(text: str) -> str:
    """Each URL in a text loses its user and its query, since those may hold tokens."""
    return _URL.sub(r"://\1", text)


class HcolError(Exception):
    """A failure whose message names the cause and the way out.

    >>> issubclass(InputError, HcolError) and issubclass(UnavailableError, HcolError)
    True
    """

    def __str__(self) -> str:
        return without_url_secrets(super().__str__())


class InputError(HcolError, ValueError):
    """A file, branch, array or setting that cannot be used."""


class UnavailableError(HcolError, RuntimeError):
    """An optional dependency or a device that this machine lacks."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module, or say which of hcol's extras provides it.

    Args:
        module: Its name.
        extra: The extra that installs it, such as "sim".

    Returns:
        The module.
    """
    try:
        return import_module(module)
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == module.partition(".")[0]
        state = "is not installed" if absent else f"cannot be loaded ({error})"
        other = ", or hcol[cuda12] for a CUDA 12 driver" * (extra == "cuda")
        raise UnavailableError(
            f"{module} {state}: install hcol's `{extra}` extra (hcol[{extra}]{other})"
        ) from error
