"""Making awkward records and replacing their fields, without broadcasting or copying any."""

from collections.abc import Mapping
from typing import Any

import awkward as ak
from awkward import contents

from hcol.kernels.device import Buffer


def _layout(field: Any) -> Any:
    if isinstance(field, ak.Array):
        return field.layout
    return field if isinstance(field, contents.Content) else contents.NumpyArray(field)


def records_of(fields: Mapping[str, Any], **parameters: Any) -> Any:
    """Records with these fields, which are buffers, layouts or arrays of one length."""
    layouts = list(map(_layout, fields.values()))
    return contents.RecordArray(layouts, list(fields), parameters=parameters or None)


def lists_of(offsets: Buffer, items: Any) -> Any:
    return contents.ListOffsetArray(ak.index.Index64(offsets), _layout(items))


def with_fields(records: Any, changes: Mapping[str, Any]) -> Any:
    """A layout of records, masked or not, with some fields added or replaced."""
    length, indices = records.length, []
    while not records.is_record:
        indices += [records.index] if records.is_indexed else []
        records = records.content
    fields = dict(zip(records.fields, records.contents, strict=True))
    for index in reversed(indices):
        fields = {name: contents.IndexedArray.simplified(index, fields[name]) for name in fields}
    fields |= {name: _layout(field) for name, field in changes.items()}
    return contents.RecordArray(
        list(fields.values()), list(fields), length, parameters=records.parameters or None
    )
