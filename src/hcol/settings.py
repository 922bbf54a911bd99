"""The base of every block of settings in a study file."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from hcol.errors import InputError

__all__ = ["Location", "OneOrMore", "Settings"]

_PROBLEMS_SHOWN = 20


class RelativeLocation(str):
    """Marks a path, glob or URL, so that a study file's loader can anchor it to that file."""


#: A path, glob, folder, URL or fileset, which a study file gives relative to itself.
Location = Annotated[str, AfterValidator(RelativeLocation)]
#: Lets a list of text be given as its one item.
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


def _without_nulls(entries: Any) -> Any:
    if not isinstance(entries, Mapping):
        return entries
    return {name: entry for name, entry in entries.items() if entry is not None}


#: Marks a mapping from which a study file or `--set` removes an entry by setting it to null.
WithoutNulls = BeforeValidator(_without_nulls)


def overlay(base: Any, layer: Any) -> Any:
    """Mappings merge key by key; any other value replaces what was there."""
    if not (isinstance(base, dict) and isinstance(layer, dict)):
        return layer
    return base | {key: overlay(base.get(key), value) for key, value in layer.items()}


class Settings(BaseModel):
    """Immutable, finite values under known keys; an unknown key is told its nearest valid one.

    >>> class Cuts(Settings):
    ...     muon_pt: float = 20.0
    >>> Cuts.checked({"muon_tp": 25}, "cuts")
    Traceback (most recent call last):
    hcol.errors.InputError: cuts: unknown key 'muon_tp'; the nearest valid key is 'muon_pt'
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True
    )

    @classmethod
    def checked(cls, values: Any, source: str) -> Self:
        """The settings, or one line that names `source` and each key at fault."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = [_describe(problem) for problem in error.errors()[:_PROBLEMS_SHOWN]]
            if (more := error.error_count() - _PROBLEMS_SHOWN) > 0:
                problems.append(f"and {more:,} more")
            raise InputError(f"{source}: {'; '.join(problems)}") from None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for key, value in values.items() if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                (nearest,) = get_close_matches(str(key), cls.model_fields, n=1, cutoff=0)
                raise ValueError(f"unknown key {key!r}; the nearest valid key is {nearest!r}")
            # pydantic would take true for the number 1.
            if isinstance(value, bool) and not _admits_bool(cls.model_fields[key].annotation):
                raise ValueError(f"{key} cannot be {str(value).lower()}")
        return values


def _describe(problem: Any) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if not isinstance(problem["input"], dict):
        message += f" (got {problem['input']!r:.60})"
    return ": ".join(filter(None, [".".join(map(str, problem["loc"])), message]))


def _admits_bool(annotation: Any) -> bool:
    return annotation is bool or any(map(_admits_bool, get_args(annotation)))
