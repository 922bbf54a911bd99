"""What hcol takes from inside uproot. A failure here means that a new uproot works differently."""

import awkward as ak
import numpy as np
import pytest
import uproot

from hcol.columns.io import uproot_internals
from hcol.columns.io.locations import ReadError
from hcol.columns.io.sources import as_awkward, open_source

FAST = pytest.mark.parametrize("compression", [uproot.ZLIB(1), uproot.LZMA(1)], ids=str)
FORMATS = pytest.mark.parametrize("kind", ["TTree", "RNTuple"])
LISTS = ak.unflatten(np.arange(3000, dtype=np.float32) % 7, np.tile([0, 1, 5], 500))


def written(path, kind, compression, values=LISTS):
    with uproot.recreate(path, compression=compression) as file:
        if kind == "TTree":
            file.mktree("Events", {"x": values.type.content}).extend({"x": values})
        else:
            file.mkrntuple("Events", ak.Array({"x": values}))
    return str(path)


def read(path):
    with open_source(path) as source:
        return as_awkward(source.read("x", 0, source.num_entries))


@FORMATS
@pytest.mark.parametrize(
    "compression", [None, uproot.ZLIB(1), uproot.LZMA(1), uproot.LZ4(1), uproot.ZSTD(1)], ids=str
)
def test_every_codec_reads_what_was_written(tmp_path, kind, compression):
    assert ak.array_equal(read(written(tmp_path / "a.root", kind, compression)), LISTS)


@FAST
def test_a_basket_of_several_blocks_is_read(tmp_path, compression):
    values = ak.Array(np.arange(2**21 + 1000) // 2**18)
    assert ak.array_equal(read(written(tmp_path / "a.root", "TTree", compression, values)), values)


@FAST
@FORMATS
def test_uproot_inflates_no_events(tmp_path, monkeypatch, kind, compression):
    with open_source(written(tmp_path / "a.root", kind, compression)) as source:
        source.edges("x")
        for codec in (uproot.compression._decompress_ZLIB, uproot.compression._decompress_LZMA):
            monkeypatch.setitem(vars(codec), "decompress", None)
        assert ak.array_equal(as_awkward(source.read("x", 0, len(LISTS))), LISTS)


@FAST
def test_a_flipped_bit_in_a_page_is_never_read_as_another_number(tmp_path, compression):
    values = ak.Array(np.arange(300, dtype=np.float32) % 17)
    path = tmp_path / "a.root"
    with uproot.open(written(path, "RNTuple", compression, values)) as file:
        place = file["Events"].page_link_list[0][0].pages[0].locator
    content, refused = path.read_bytes(), 0
    positions = range(place.offset, place.offset + place.num_bytes, 3)
    for position in positions:
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            assert ak.array_equal(read(str(path)), values)
        except ReadError:
            refused += 1
    assert refused > 0.8 * len(positions)


@pytest.mark.parametrize("name", ["nanoaod/nano_dy.root", "delphes/cms_ggH_mumu.root"])
def test_uproot_inflates_no_header_of_a_tree(data, monkeypatch, name):
    with uproot.open(data / name) as file:
        tree = "Delphes" if "Delphes" in file else "Events"
        assert file.key(tree).is_compressed and file.file.streamers
        monkeypatch.setattr(uproot.compression, "decompress", None)
        assert len(uproot_internals.branches_by_name(file, tree)[1]) > 100


def test_only_the_branches_that_are_used_are_parsed(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("Events", dict.fromkeys("abc", "f4"))
    with uproot.open(tmp_path / "a.root") as file:
        tree, branches = uproot_internals.branches_by_name(file, "Events")
        uproot_internals.structure_of(tree, branches)
        assert branches["b"].typename == "float"
        parsed = [isinstance(branch, uproot.TBranch) for branch in tree.member("fBranches")]
        assert parsed == [False, True, False]


def test_a_file_remembers_its_classes_until_uproot_removes_one(tmp_path):
    with uproot.open(written(tmp_path / "a.root", "TTree", None)) as directory:
        uproot_internals.branches_by_name(directory, "Events")
        file = directory.file
        assert file.class_named.cache_info().currsize > 0
        file.remove_class_definition("TH1F")
        assert file.class_named.cache_info().currsize == 0
