"""From a ROOT file to the dimuon mass histogram, opening and checking included."""

from functools import partial
from itertools import chain

import awkward as ak
import numpy as np
import uproot

import hcol
from bench.event_files import EVENTS, FOLDER, event_file
from bench.peers import awkward_selection, rdataframe, vector_selection
from bench.peers.coffea_runner import (
    DEFAULT_CHUNK_SIZE,
    AwkwardProcessor,
    run_coffea,
    same_bins,
    same_summary,
)
from bench.timing import Row, compare, seconds_per_call
from hcol.columns.branches import Origin
from hcol_hmumu import HmumuProcessor


def ours(path):
    return hcol.run(HmumuProcessor(), path).output["input"]


def against_coffea(work, path, name, chunk_size, target, selection=awkward_selection):
    peer = partial(run_coffea, path, chunk_size, selection.select)
    note = f"coffea's chunks hold {chunk_size:,} events"
    return compare(
        work, partial(ours, path), name, peer, agree=same_summary, target=target, note=note
    )


def coffea_rows(work, path, default_target, best_target):
    def seconds(chunk_size):
        return seconds_per_call(partial(run_coffea, path, chunk_size, awkward_selection.select))

    def best():
        sizes = [max(EVENTS // parts, 1) for parts in (4, 2, 1)]
        return against_coffea(work, path, name, min(sizes, key=seconds), best_target).run()

    yield against_coffea(work, path, "coffea by default", DEFAULT_CHUNK_SIZE, default_target)
    name = "coffea at its best chunk size"
    yield Row(f"{work}, against {name}", best)


def against_rdataframe(work, path, target=None):
    name, note = "compiled RDataFrame", "the peer uses ROOT's inflater, and computes no features"

    def run():
        with rdataframe.program(path, FOLDER) as peer:
            options = {"agree": same_bins, "target": target, "note": note}
            return compare(work, partial(ours, path), name, peer, **options).run()

    return Row(f"{work}, against {name}", run)


def against_decompression(work, path):
    """The peer only decompresses the baskets that the selection needs, already in memory."""
    with uproot.open(path) as file:
        tree = file["Events"]
        names = HmumuProcessor().columns(tree.keys(), Origin("input", str(path), ""))
        baskets = {
            name: [
                (tree[name].basket_chunk_cursor(index)[0], tree[name].basket_key(index))
                for index in range(tree[name].num_baskets)
            ]
            for name in names
        }

    def inflated(chunk, key):
        if not key.is_compressed:
            return chunk.raw_data[key.fKeylen :]
        sizes = key.data_compressed_bytes, key.data_uncompressed_bytes
        cursor = uproot.Cursor(chunk.start + key.fKeylen)
        return uproot.compression.decompress(chunk, cursor, {}, *sizes).raw_data

    def decompress():
        for basket in chain(*baskets.values()):
            inflated(*basket)

    def column(branch):
        numbers = getattr(branch.interpretation, "content", branch.interpretation)
        # In a branch of lists, each basket's values are followed by its offsets.
        counts = None if branch.count_branch is None else branch.count_branch.array(library="np")
        pieces = []
        for index, basket in enumerate(baskets[branch.name]):
            start, stop = branch.basket_entry_start_stop(index)
            size = stop - start if counts is None else counts[start:stop].sum()
            pieces.append(np.frombuffer(inflated(*basket), numbers.from_dtype, size))
        values = np.concatenate(pieces, dtype=numbers.to_dtype)
        return values if counts is None else ak.unflatten(values, counts)

    def agree(summary, _):
        """Selecting from the peer's own bytes must give hcol's histogram."""
        with uproot.open({path: "Events"}) as tree:
            events = {"genWeight": column(tree["genWeight"])}
            for name, fields in awkward_selection.FIELDS.items():
                events[name] = ak.zip({field: column(tree[f"{name}_{field}"]) for field in fields})
        same_summary(summary, AwkwardProcessor(awkward_selection.select).process(ak.Array(events)))

    name = "decompression alone"
    return compare(work, partial(ours, path), name, decompress, agree=agree, at_most=1.2)


def rows():
    wide = f"File to histograms, ZLIB, 1,500 branches, {EVENTS:,} events"
    yield from coffea_rows(wide, event_file(wide=True), 8, 2.5)
    narrow = f"File to histograms, ZLIB, 30 branches, {EVENTS:,} events"
    yield from coffea_rows(narrow, event_file(), 3, None)
    usual = "coffea by default, selecting with vector, not hand-tuned NumPy"
    yield against_coffea(narrow, event_file(), usual, DEFAULT_CHUNK_SIZE, 3, vector_selection)
    yield against_rdataframe(narrow, event_file(), 2)
    lzma = f"File to histograms, LZMA, 30 branches, {EVENTS // 4:,} events"
    yield against_decompression(lzma, event_file(EVENTS // 4, compression="lzma"))
    yield against_rdataframe(lzma, event_file(EVENTS // 4, compression="lzma"))
