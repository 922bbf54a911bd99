import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st

from hcol.columns.corrections.lumi_mask import LumiMask
from hcol.errors import InputError

PATH = Path("golden.json")
spans = st.lists(st.integers(0, 12), min_size=2, max_size=2).map(sorted)


@given(st.dictionaries(st.integers(1, 5), st.lists(spans, min_size=1, max_size=4), min_size=1))
def test_ranges_are_inclusive_and_may_overlap_in_any_order(runs):
    run, section = np.indices((7, 14), np.uint32).reshape(2, -1)
    expected = [
        any(first <= s <= last for first, last in runs.get(r, []))
        for r, s in zip(run, section, strict=True)
    ]
    assert LumiMask(PATH, json.dumps(runs).encode()).contains(run, section).tolist() == expected


def test_byte_order_mark_crlf_and_a_repeated_run():
    mask = LumiMask(PATH, '{"7": [[1, 1]],\r\n "7": [[3, 3]]}'.encode("utf-8-sig"))
    assert mask.contains(np.full(3, 7), np.arange(1, 4)).tolist() == [True, False, True]


@pytest.mark.parametrize(
    "text", [b"", b"{}", b"[1]", b'{"7": [1, 2]}', b'{"7": [[2, 1]]}', b'{"x": [[1, 2]]}', b"\xff"]
)
def test_other_files_are_refused(text):
    with pytest.raises(InputError, match=r"golden\.json is not a luminosity mask"):
        LumiMask(PATH, text)
