"""From awkward layouts to flat buffers, and between devices."""

from contextlib import AbstractContextManager
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from hcol.columns.branches import Jagged
from hcol.errors import InputError, import_extra
from hcol.kernels.device import Buffer, array_module, on_device_of, on_gpu


def flat_buffer(layout: Content, name: str) -> Buffer:
    """The numbers of a one-dimensional layout. `name` is what an error calls it."""
    layout = _without_options(layout, name)
    if layout.purelist_depth != 1 or layout.fields:
        raise InputError(f"{name} should hold plain numbers, but holds {layout.form.type}")
    return layout.to_backend_array(allow_missing=False)


def packed_lists(layout: Content, name: str) -> tuple[Buffer, Content]:
    """A layout of lists as offsets that start at 0, and the items that they cover."""
    layout = _without_options(layout, name)
    if layout.purelist_depth < 2:
        if len(layout) == 0:
            return layout.backend.nplike.zeros(1, dtype=np.int64), layout
        raise InputError(f"{name} should hold lists, but holds {layout.form.type}")
    if layout.is_numpy:
        layout = layout.to_RegularArray()
    lists = layout.to_ListOffsetArray64(True)
    offsets = flat_buffer(ak.contents.NumpyArray(lists.offsets.data), name)
    return offsets, lists.content[: int(offsets[-1])]


def jagged_buffers(layout: Content, name: str) -> Jagged:
    """The offsets and numbers of a layout of lists."""
    offsets, items = packed_lists(layout, name)
    return Jagged(offsets, flat_buffer(items, name))


def _without_options(layout: Content, name: str) -> Content:
    if not (layout.is_option or layout.is_indexed):
        return layout
    present = layout.project()
    if len(present) < len(layout):
        raise InputError(f"{name} has missing values: drop them, or fill them with ak.fill_none")
    return present


def as_floats(*buffers: Buffer) -> list[Buffer]:
    """Contiguous buffers that are all float32 or all float64, so that kernels need two forms."""
    dtype = np.float32 if all(buffer.dtype == np.float32 for buffer in buffers) else np.float64
    return [array_module(buffer).ascontiguousarray(buffer, dtype) for buffer in buffers]


def to_host(buffer: Buffer) -> np.ndarray:
    """Bring an array to the CPU.

    Args:
        buffer: A NumPy or CuPy array.

    Returns:
        A NumPy array, which is `buffer` itself if that was one.

    >>> to_host(np.arange(3))
    array([0, 1, 2])
    """
    return buffer.get() if on_gpu(buffer) else buffer


def to_gpu(buffer: Buffer) -> Buffer:
    """Bring an array to the GPU. This needs the `cuda` extra.

    Args:
        buffer: A NumPy or CuPy array.

    Returns:
        A CuPy array, which is `buffer` itself if that was one.
    """
    return import_extra("cupy", "cuda").asarray(buffer)


def on_device_holding(*arrays: ak.Array) -> AbstractContextManager:
    """`on_device_of` for awkward arrays."""
    held = [array.layout for array in arrays if array.layout.backend.name == "cuda"]
    return on_device_of(*map(_any_buffer, held))


def _any_buffer(layout: Any) -> Buffer | None:
    if layout.is_numpy:
        return layout.data
    inner = (
        layout.contents
        if layout.is_record or layout.is_union
        else [getattr(layout, "content", None)]
    )
    buffers = (_any_buffer(each) for each in inner if each is not None)
    return next(filter(on_gpu, buffers), None)


def beside(other: Buffer, buffer: Buffer) -> Buffer:
    """Bring an array to the device that holds another.

    Args:
        other: The NumPy or CuPy array that says which device is wanted.
        buffer: The array to bring there.

    Returns:
        `buffer`, or its copy on that device.

    >>> beside(np.zeros(1), np.arange(3))
    array([0, 1, 2])
    """
    return to_gpu(buffer) if on_gpu(other) else to_host(buffer)
