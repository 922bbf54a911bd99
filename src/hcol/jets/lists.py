"""From awkward lists of constituents to flat buffers on a device, and from results back."""

from collections.abc import Callable, Mapping
from typing import Any

import awkward as ak
import numpy as np
from awkward import contents
from awkward.contents import Content

from hcol.columns.buffers import flat_buffer, packed_lists, to_gpu, to_host
from hcol.errors import InputError
from hcol.kernels.device import Buffer, Device, array_module, require_device
from hcol.kernels.offsets import offsets_of

Move = Callable[[Buffer], Buffer]


def mover(device: Device | None) -> Move:
    """What brings a buffer to `device`. With None, each stays where it is."""
    if device is None:
        return lambda buffer: buffer
    require_device(device)
    return to_gpu if device == "cuda" else to_host


def lists_of(offsets: Buffer, items: Content) -> Content:
    return contents.ListOffsetArray(ak.index.Index64(offsets), items)


def picked(items: Content, positions: Buffer) -> Content:
    """`items[positions]`, which reads and copies no field until that field is used."""
    return contents.IndexedArray.simplified(ak.index.Index64(positions), items)


def records_of(columns: Mapping[str, Any], name: str | None = None) -> Content:
    """Records from buffers or layouts of one length."""
    fields = [
        column if isinstance(column, Content) else contents.NumpyArray(column)
        for column in columns.values()
    ]
    parameters = {"__record__": name} if name else None
    return contents.RecordArray(fields, list(columns), parameters=parameters)


def only(offsets: Buffer, wanted: Buffer) -> tuple[Buffer, Buffer]:
    """The offsets of lists that keep the items `wanted`, and the positions of those items."""
    (positions,) = array_module(wanted).nonzero(wanted)
    return array_module(wanted).searchsorted(positions, offsets), positions


def map_present(layout: Content, convert: Callable[[Content], Content]) -> Content:
    """Convert the items that are not missing, and leave the others missing."""
    if not layout.is_option:
        return convert(layout)
    layout = layout.to_IndexedOptionArray64()
    index = flat_buffer(contents.NumpyArray(layout.index.data), "the mask")
    present = index >= 0
    places = array_module(index).where(present, offsets_of(present)[:-1], np.int64(-1))
    converted = convert(picked(layout.content, index[present]))
    return contents.IndexedOptionArray.simplified(ak.index.Index64(places), converted)


def map_jets(layout: Content, measure: Callable[[Buffer, Content], Content]) -> Content:
    """Replace the innermost lists by `measure(offsets, items)`, and keep the shape around them.

    Only the lists that are in view are measured, whatever a slice or a mask left behind.
    """
    if layout.is_option:
        return map_present(layout, lambda present: map_jets(present, measure))
    offsets, items = packed_lists(layout, "constituents")
    if layout.purelist_depth <= 2:
        return measure(offsets, items)
    inner = map_jets(items, measure)
    if layout.is_regular:
        return contents.RegularArray(inner, layout.size, zeros_length=len(layout))
    return lists_of(offsets, inner)


def without_missing(offsets: Buffer, items: Content) -> tuple[Buffer, Content]:
    """The same lists, less the missing items that padding and coffea's cross-references leave."""
    if not items.is_option:
        return offsets, items
    items = items.to_IndexedOptionArray64()
    index = flat_buffer(contents.NumpyArray(items.index.data), "constituents")
    offsets, positions = only(offsets, index >= 0)
    return offsets, picked(items.content, index[positions])


def as_array(value: Any, what: str) -> ak.Array:
    if isinstance(value, ak.Array):
        return value
    if not isinstance(value, list | tuple | dict | np.ndarray | Content):
        raise InputError(f"{what} must be an awkward array, not this {type(value).__name__}")
    return ak.Array(value)
