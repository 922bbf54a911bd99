"""Arrays that are given for a model's own inputs, by name or by position."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hcol.errors import InputError
from hcol.kernels.offsets import offsets_of
from hcol.learn.inputs import Clouds, non_finite_rows
from hcol.learn.nested_lists import NestedLists, lists_holding
from hcol.learn.scoring.padding import (
    LEAST_PARTICLES,
    JaggedInput,
    Lengths,
    PaddedInputs,
    Shape,
    axes_of,
    mask_of,
    mask_values,
    unscaled,
)


class ModelInputs(NamedTuple):
    """What a model says of its inputs.

    Attributes:
        shapes: Each input's shape, by its name and in the model's order.
        required: The inputs that have no default.
        is_graph: Whether these are all the inputs there are. A module's `*args` hide some.
        takes_any_name: Whether a module has `**kwargs`.
    """

    shapes: dict[str, Shape]
    required: tuple[str, ...]
    is_graph: bool
    takes_any_name: bool = False


def from_rows(features: np.ndarray, model: ModelInputs) -> PaddedInputs:
    """A single input, events x features."""
    (name,) = _first_names(model, ["features"])
    return PaddedInputs.of(
        {name: features}, {}, {}, [non_finite_rows(features)], by_name=model.is_graph
    )


def from_clouds(clouds: Clouds, model: ModelInputs, particle_axis: int | None) -> PaddedInputs:
    """Points, features and mask as weaver has them, and then any features of the event."""
    sizes, has_rows = clouds.sizes, clouds.event_features.shape[1] > 0
    names = _first_names(model, ["points", "features", "mask", *["event_features"] * has_rows])
    shapes = {name: model.shapes[name] if model.is_graph else None for name in names}
    lengths, axis = Lengths(step=LEAST_PARTICLES), particle_axis or 2
    inputs: dict[str, JaggedInput | np.ndarray] = {
        name: _jagged(name, sizes, values, lengths, shapes[name], axis)
        for name, values in zip(names, (clouds.points.T, clouds.features.T), strict=False)
    }
    inputs[names[2]] = _mask(names[2], sizes, lengths, shapes[names[2]], axis)
    if has_rows:
        inputs[names[3]] = clouds.event_features
    masks = dict.fromkeys(names[:3], names[2])
    return PaddedInputs.of(inputs, masks, shapes, [~clouds.usable()], by_name=model.is_graph)


def from_names(
    arrays: Mapping[str, NestedLists], model: ModelInputs, particle_axis: int | None
) -> PaddedInputs:
    """Jagged arrays are padded, and others go as they are. A mask that is not given is made."""
    if (unknown := [n for n in arrays if n not in model.shapes]) and not model.takes_any_name:
        raise InputError(
            f"the model has no input {unknown[0]}: {_listed(model)}. For the variables of a "
            "weaver model, make the Scorer with preprocess='preprocess.json'"
        )
    shapes = model.shapes | dict.fromkeys(unknown)
    inputs: dict[str, JaggedInput | np.ndarray] = {}
    masks, flaws, names = {}, [], tuple(shapes)
    for name, lists in arrays.items():
        inputs[name], *flawed = _read(name, lists, shapes[name], particle_axis, names)
        flaws += flawed
    for name, given in list(inputs.items()):
        mask = mask_of(name, names)
        if mask and isinstance(given, JaggedInput):
            masks[name] = masks[mask] = mask
            if mask not in inputs:
                inputs[mask] = _mask(mask, given.sizes, Lengths(), shapes[mask], particle_axis)
            elif isinstance(inputs[mask], np.ndarray):
                raise InputError(f"{name} is jagged, so leave out {mask}, or make it jagged too")
    if any(list(masks.values()).count(mask) == 1 for mask in masks.values()):
        masks = {}  # A mask of unknown meaning, such as `padding_mask`, cannot be padded.
    if absent := [name for name in model.required if name not in inputs]:
        raise InputError(f"the model also needs {', '.join(absent)}: {_listed(model)}")
    ordered = {name: inputs[name] for name in names if name in inputs}
    return PaddedInputs.of(ordered, masks, shapes, flaws, by_name=True)


def _listed(model: ModelInputs) -> str:
    return f"its inputs are {', '.join(model.shapes)}" if model.shapes else "it names no inputs"


def _first_names(model: ModelInputs, ours: Sequence[str]) -> Sequence[str]:
    if not model.is_graph:
        return ours
    if len(model.shapes) != len(ours):
        raise InputError(
            f"the model was given ({', '.join(ours)}), but {_listed(model)}: pass them by name"
        )
    return list(model.shapes)


def _read(
    name: str, lists: NestedLists, shape: Shape, particle_axis: int | None, names: tuple[str, ...]
) -> tuple[JaggedInput | np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The input, the events in which it lacks a value, and those in which one is not finite."""
    has_fixed_rows = shape is not None and len(shape) == 2 and shape[1] is not None
    if not lists.sizes or (has_fixed_rows and mask_of(name, names) != name):
        ndim = 2 if lists.sizes else lists.ndim
        lists = lists.shaped(0, ndim, name, "events x numbers")
        values = _typed(lists)
        if shape is not None and values.ndim == 1:
            values = values.reshape(len(values), *[1] * (len(shape) - 1))
        return values, lists.incomplete(), non_finite_rows(values)
    has_channels = lists.ndim > 2 or (lists.is_void and shape is not None)
    lists = lists.shaped(1, 2 + has_channels, name, "events x particles x numbers")
    (sizes,), values = lists.sizes, _typed(lists)
    bad = non_finite_rows(values)
    values = values.T if has_channels else values[None]
    if mask_of(name, names) == name and len(values) <= 1:
        given = _mask(name, sizes, Lengths(), shape, particle_axis)
        given = given._replace(values=values.reshape(1, -1))
    elif has_channels or shape is not None:
        given = _jagged(name, sizes, values, Lengths(), shape, particle_axis)
    else:
        given = JaggedInput(sizes, values, unscaled(1), Lengths(), "ep")
    return given, lists.incomplete(), None if bad is None else lists_holding(sizes, bad)


def _typed(lists: NestedLists) -> np.ndarray:
    """Integers stay integers, as an embedding needs them."""
    kind = lists.values.dtype.kind
    return lists.floats() if kind == "f" else lists.values.astype(bool if kind == "b" else np.int64)


def _jagged(
    name: str,
    sizes: np.ndarray,
    values: np.ndarray,
    lengths: Lengths,
    shape: Shape,
    particle_axis: int | None,
) -> JaggedInput:
    axes = axes_of(name, shape, len(values), particle_axis)
    if not values.size and shape is not None and len(shape) == len(axes):
        channels = shape[axes.index("c")] if "c" in axes else 1
        values = np.empty((channels or len(values), 0), np.float32)
    return JaggedInput(sizes, values, unscaled(len(values)), lengths, axes)


def _mask(
    name: str, sizes: np.ndarray, lengths: Lengths, shape: Shape, particle_axis: int | None
) -> JaggedInput:
    is_flat = shape is None and particle_axis == 1
    axes = "ep" if is_flat else axes_of(name, shape, 1, particle_axis)
    return JaggedInput(sizes, mask_values(sizes), unscaled(1), lengths, axes)


def as_clouds(inputs: PaddedInputs) -> Clouds:
    """For hcol's ParticleNet: a preprocess file's first two inputs, scaled and cut, not padded."""
    names = list(inputs.inputs)[:2]
    if len(inputs.collections) != 1 or len(inputs.inputs) < 3:
        raise InputError(
            "a ParticleNet takes one collection: its preprocess file must describe points, then "
            "features, and their mask"
        )
    sizes = np.where(inputs.usable, inputs.collections[0].sizes, 0)
    points, features = (inputs.unpadded(name, sizes) for name in names)
    return Clouds(points, features, offsets_of(sizes), np.empty((len(sizes), 0), np.float32))
