"""weaver's preprocess.json: which variables make up each input, and how they are scaled and cut."""

import hashlib
import json
import os
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydantic

from hcol.columns.particles.model import MAX_PARTICLES
from hcol.errors import InputError
from hcol.files import at_hand, parse_users_json
from hcol.learn.nested_lists import NestedLists, same_sizes
from hcol.learn.scoring.named_inputs import ModelInputs
from hcol.learn.scoring.padding import (
    ChannelScaling,
    JaggedInput,
    Lengths,
    PaddedInputs,
    Shape,
    axes_of,
    mask_of,
    mask_values,
)

#: CMS's software takes a value beyond this for an infinity.
_LARGEST = 1e32


class _Variable(pydantic.BaseModel):
    median: pydantic.FiniteFloat
    norm_factor: pydantic.FiniteFloat
    replace_inf_value: pydantic.FiniteFloat = 0
    lower_bound: float
    upper_bound: float
    pad: pydantic.FiniteFloat = 0

    def scaling(self) -> ChannelScaling:
        if not self.lower_bound <= self.upper_bound:
            raise ValueError("a lower_bound lies above its upper_bound")
        lower, upper = np.clip([self.lower_bound, self.upper_bound], -_LARGEST, _LARGEST)
        return ChannelScaling(
            _LARGEST, self.replace_inf_value, self.median, self.norm_factor, lower, upper, self.pad
        )


class _Entry(pydantic.BaseModel):
    var_names: list[str] = pydantic.Field(min_length=1)
    var_infos: dict[str, _Variable]
    var_length: int | None = pydantic.Field(None, ge=1, le=MAX_PARTICLES)
    min_length: int = pydantic.Field(0, ge=0, le=MAX_PARTICLES)
    max_length: int | None = pydantic.Field(None, ge=1)

    def lengths(self) -> Lengths:
        if self.var_length:
            return Lengths(self.var_length, self.var_length)
        if self.min_length > (self.max_length or MAX_PARTICLES):
            raise ValueError("a min_length lies above its max_length")
        return Lengths(self.min_length, self.max_length)


class _Input(NamedTuple):
    variables: list[str]
    scalings: np.ndarray
    lengths: Lengths


class Preprocessing:
    """The content of a preprocess file, so that workers do not need the file."""

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        label, place = "preprocess" if isinstance(source, Mapping) else source, ""
        try:
            content = source if isinstance(source, Mapping) else _load(Path(source))
            if not isinstance(content, Mapping) or not content.get("input_names"):
                raise ValueError("it has no input_names")
            self.inputs: dict[str, _Input] = {}
            for name in content["input_names"]:
                entry, place = content[name], f"in {name}, "
                entry = _Entry.model_validate(entry)
                scalings = [entry.var_infos[variable].scaling() for variable in entry.var_names]
                self.inputs[name] = _Input(
                    entry.var_names, np.array(scalings, np.float32), entry.lengths()
                )
                place = ""
            self.output_names = tuple(map(str, content.get("output_names") or ()))
        except OSError as error:
            raise InputError(f"cannot read {label}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{label} is not a preprocess file of weaver's: {place}{_reason(error)}"
            ) from error
        #: The mask of each input that has one. A mask serves only inputs of its own lengths.
        self.masks: dict[str, str] = {}
        for name, own in self.inputs.items():
            alike = (n for n, other in self.inputs.items() if other.lengths == own.lengths)
            candidates = tuple(n for n in alike if len(self.inputs[n].variables) == 1)
            if mask := mask_of(name, candidates):
                self.masks[name] = mask
        self._listed = {
            variable
            for own in self.inputs.values()
            for variable in own.variables
            if (own.lengths.most or 0) > 1
        }

    def fingerprint(self) -> str:
        content = [(n, o.variables, o.scalings.tolist(), o.lengths) for n, o in self.inputs.items()]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def _shapes_in(self, model: ModelInputs) -> dict[str, Shape]:
        """The inputs that `model` takes. An export drops those that the model never uses."""
        if not model.is_graph:
            return dict.fromkeys(self.inputs)
        if lacking := [name for name in model.shapes if name not in self.inputs]:
            raise InputError(
                f"the preprocess file is not this model's: it describes {', '.join(self.inputs)}, "
                f"but not {', '.join(lacking)}"
            )
        return model.shapes

    def read(
        self, given: Mapping[str, Any], model: ModelInputs
    ) -> tuple[dict[str, NestedLists], int]:
        """The variables that `model` needs, and how many of their axes lie around the jets."""
        shapes, variables, absent = self._shapes_in(model), {}, []
        for name in shapes:
            for variable in self.inputs[name].variables:
                if variable in given:
                    if variable not in variables:
                        variables[variable] = NestedLists.of(given[variable], variable)
                elif not self._can_be_made(name, shapes):
                    absent.append(variable)
        if absent:
            unused = [name for name in given if name not in variables]
            near = get_close_matches(absent[0], unused, n=1)
            hint = f" (you gave {near[0]})" if near else ""
            raise InputError(f"the model also needs {', '.join(dict.fromkeys(absent))}{hint}")
        listed = [lists.ndim for name, lists in variables.items() if name in self._listed]
        if listed:
            return variables, max(max(listed) - 2, 0)
        return variables, min(lists.ndim for lists in variables.values()) - 1

    def padded(
        self,
        variables: Mapping[str, NestedLists],
        model: ModelInputs,
        particle_axis: int | None,
    ) -> PaddedInputs:
        """From a list, or one number, for each jet in each variable."""
        shapes = self._shapes_in(model)
        found: dict[str, tuple[np.ndarray, np.ndarray, bool]] = {}
        flaws = [lists.incomplete() for lists in variables.values()]
        for name in shapes:
            own = self.inputs[name].variables
            if own[0] in variables:
                found[name] = _stacked(name, own, variables, own[0] in self._listed)
        inputs: dict[str, JaggedInput | np.ndarray] = {}
        for name, shape in shapes.items():
            if name in found:
                sizes, values, is_listed = found[name]
            else:
                sizes = next(found[n][0] for n in found if self.masks.get(n) == name)
                values, is_listed = mask_values(sizes), True
            _, scalings, lengths = self.inputs[name]
            if not is_listed and lengths.most is None:
                axes, lengths = "ec" if shape is None or len(shape) == 2 else "ecp", Lengths(1, 1)
            elif lengths.most == 1 and shape is not None and len(shape) == 2:
                axes = "ec"
            else:
                axes = axes_of(name, shape, len(values), particle_axis or 2)
            inputs[name] = JaggedInput(sizes, values, scalings, lengths, axes)
        masks = {name: mask for name, mask in self.masks.items() if mask in shapes}
        return PaddedInputs.of(inputs, masks, shapes, flaws, by_name=model.is_graph)

    def _can_be_made(self, name: str, shapes: Mapping[str, Shape]) -> bool:
        return any(mask == name != other and other in shapes for other, mask in self.masks.items())


def _load(path: Path) -> Any:
    with at_hand(path).open("rb") as file:
        return parse_users_json(file)


def _reason(error: Exception) -> str:
    if isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}"
    return f"{error} is not described" if isinstance(error, KeyError) else str(error)


def _stacked(
    name: str, own: list[str], variables: Mapping[str, NestedLists], needs_lists: bool
) -> tuple[np.ndarray, np.ndarray, bool]:
    """An input's sizes, its channels x particles, and whether its variables were lists."""
    first = variables[own[0]]
    is_listed = needs_lists or first.ndim > 1 or not first.length
    shape = "jets x particles" if is_listed else f"one number for each jet, as {own[0]} is"
    first, columns = first.shaped(+is_listed, 1 + is_listed, own[0], shape), []
    for variable in own:
        column = variables[variable].shaped(+is_listed, 1 + is_listed, variable, shape)
        if len(column.values) != len(first.values) or (
            is_listed and not same_sizes(column.sizes[0], first.sizes[0])
        ):
            raise InputError(
                f"{own[0]} and {variable} both belong to the input {name}, so they must have the "
                "same jets, and the same particles in each"
            )
        columns.append(column.values)
    with np.errstate(over="ignore"):
        values = np.array(columns, np.float32)
    return first.sizes[0] if is_listed else np.ones(first.length, np.int64), values, is_listed
