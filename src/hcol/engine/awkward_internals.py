"""The only module that relies on how awkward works inside. `coffea_events` builds events with it.

awkward reads a virtual array's buffers on demand, but it makes a node for every field at once, and
again in each slice. Here a field is made, and sliced, only when it is asked for. Whatever asks for
all of a record's fields gets them, as from any other record.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import awkward as ak
from awkward._nplikes.shape import unknown_length
from awkward.contents import Content, RecordArray
from awkward.operations.ak_from_buffers import _reconstitute

_BACKEND = ak.contents.EmptyArray().backend


class Blueprint:
    """A form, given as a dict, whose parts are parsed when first needed and then kept."""

    def __init__(self, description: dict[str, Any]) -> None:
        self._description = description
        self._children: dict[int, Blueprint] = {}
        is_list = description["class"].startswith("ListOffsetArray")
        records = description["content"] if is_list else description
        # Only named fields, of a record or of a list of records, are put off.
        is_named = records["class"] == "RecordArray" and records.get("fields")
        self._records = records if is_named and isinstance(records["contents"], list) else None

    def child(self, index: int) -> "Blueprint":
        if index not in self._children and self._records:
            self._children[index] = Blueprint(self._records["contents"][index])
        return self._children[index]

    @cached_property
    def records_form(self) -> Any:
        return ak.forms.from_dict(self._records)

    @cached_property
    def _shell(self) -> Any:
        """The form, without the fields that are put off."""
        if self._records is None:
            return ak.forms.from_dict(self._description)
        empty: dict[str, Any] = self._records | {"fields": [], "contents": []}
        is_list = self._records is not self._description
        return ak.forms.from_dict(self._description | {"content": empty} if is_list else empty)

    def layout(
        self,
        buffers: Mapping[str, Any],
        buffer_key: Callable[..., str],
        length: int,
        parameters: dict[str, Any],
    ) -> Content:
        """What `ak.from_buffers` would give, with these parameters at its top."""

        def key_of(form: Any, attribute: str) -> str:
            return buffer_key(form_key=form.form_key, attribute=attribute, form=form)

        layout = self._built((buffers, key_of), length, lambda: (length,))
        layout._parameters = parameters
        return layout

    def _built(self, buffers: tuple[Any, Any], length: Any, shape: Callable[[], Any]) -> Content:
        order = ak._util.native_byteorder
        shell = _reconstitute(
            self._shell, length, *buffers, _BACKEND, order, False, shape, lambda *_: True
        )
        if self._records is None:
            return shell
        empty = shell.content if shell.is_list else shell

        def field(index: int) -> Content:
            return self.child(index)._built(buffers, empty._length, lambda: (empty.length,))

        fields, count = list(self._records["fields"]), lambda: empty.length
        records = _LazyRecords(self, fields, field, empty._length, count, empty._parameters)
        return shell.copy(content=records) if shell.is_list else records


class _LazyRecords(RecordArray):
    def __init__(
        self,
        blueprint: Blueprint,
        fields: list[str],
        make: Callable[[int], Content],
        length: Any,
        count: Callable[[], int] | None,
        parameters: dict[str, Any] | None,
    ) -> None:
        self._blueprint, self._fields, self._make = blueprint, fields, make
        self._made: dict[int, Content] = {}
        self._length, self._length_generator = length, count
        self._init(parameters, _BACKEND)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # awkward compares layouts by their classes.
        return RecordArray

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = {"_parameters": self._parameters}
        return RecordArray, (self._contents, self._fields, self.length), state

    def uncut_field(self, index: int) -> Content:
        if index not in self._made:
            self._made[index] = self._make(index)
        return self._made[index]

    @cached_property
    def _contents(self) -> list[Content]:
        return [self.uncut_field(index) for index in range(len(self._fields))]

    @property
    def length(self) -> Any:
        if self._length is unknown_length and self._length_generator:
            self._length = self._length_generator()
        return self._length

    @property
    def is_leaf(self) -> bool:
        return False

    @property
    def minmax_depth(self) -> tuple[int, int]:
        return self._blueprint.records_form.minmax_depth

    @property
    def branch_depth(self) -> tuple[bool, int]:
        return self._blueprint.records_form.branch_depth

    def content(self, index_or_field: Any) -> Content:
        is_name = isinstance(index_or_field, str)
        index = self.field_to_index(index_or_field) if is_name else index_or_field
        field = self.uncut_field(range(len(self._fields))[index])
        return field if field.length == self.length else field[: self.length]

    def _getitem_range(self, start: Any, stop: Any) -> Content:
        start, stop, _ = slice(start, stop).indices(self.length)
        if (length := max(stop - start, 0)) == self.length:
            return self

        def field(index: int) -> Content:
            return self.content(index)._getitem_range(start, start + length)

        return _LazyRecords(self._blueprint, self._fields, field, length, None, self._parameters)
