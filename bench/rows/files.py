"""From a ROOT file to the dimuon mass histogram, opening and checking included."""

import time

import numpy as np
import uproot

import hcol
from bench.event_files import EVENTS, FOLDER, event_file
from bench.peers import awkward_selection, rdataframe, vector_selection
from bench.peers.coffea_runner import run_coffea
from bench.timing import Comparison, Figure, compare, seconds_per_call
from hcol.columns.branches import Origin
from hcol_hmumu import HmumuProcessor

ROUNDS = 3
COFFEA_DEFAULT = 100_000


def ours(path):
    return hcol.run(HmumuProcessor(), path).output["input"]


def same_bins(summary, bins):
    np.testing.assert_allclose(summary["mass"]["nominal", :].values(), bins, atol=1e-6)


def against_coffea(work, path, chunk_size, target, note="", peer=awkward_selection):
    def agree(summary, theirs):
        same_bins(summary, theirs["mass"].values())
        for cut, counts in theirs["cutflow"].items():
            assert summary["cutflow"][cut]["events"] == counts["events"], cut

    return compare(
        work,
        lambda: ours(path),
        f"coffea in chunks of {chunk_size:,}",
        lambda: run_coffea(path, chunk_size, peer.select),
        agree=agree,
        target=target,
        rounds=ROUNDS,
        note=note,
    )


def coffea_rows(work, path, default_target, best_target):
    yield against_coffea(work, path, COFFEA_DEFAULT, default_target, "its default")
    sizes = [max(EVENTS // parts, 1) for parts in (1, 2, 4)]
    best = min(
        sizes,
        key=lambda n: seconds_per_call(
            lambda: run_coffea(path, n, awkward_selection.select), time.process_time
        ),
    )
    yield against_coffea(work, path, best, best_target, "its best")


def against_rdataframe(work, path, target=None):
    if (program := rdataframe.build(FOLDER)) is None:
        return Figure(f"{work}, against RDataFrame", rdataframe.ABSENT)
    our_times, peer_times = [], []
    for _ in range(ROUNDS):
        seconds, bins = rdataframe.run(program, path)
        same_bins(ours(path), bins)
        our_times.append(seconds_per_call(lambda: ours(path), time.process_time))
        peer_times.append(seconds)
    note = "the peer uses ROOT's inflater, and computes no features"
    return Comparison(work, "compiled RDataFrame", our_times, peer_times, target, note)


def against_decompression(work, path):
    """The peer only decompresses the baskets that the selection needs, already in memory."""
    with uproot.open(path) as file:
        tree = file["Events"]
        names = HmumuProcessor().columns(tree.keys(), Origin("input", str(path), ""))
        baskets = [
            (tree[name].basket_chunk_cursor(index)[0], tree[name].basket_key(index))
            for name in names
            for index in range(tree[name].num_baskets)
        ]

    def decompress():
        for chunk, key in baskets:
            if key.is_compressed:
                sizes = key.data_compressed_bytes, key.data_uncompressed_bytes
                uproot.compression.decompress(
                    chunk, uproot.Cursor(chunk.start + key.fKeylen), {}, *sizes
                )

    peer = "decompression alone"
    return compare(
        work, lambda: ours(path), peer, decompress, agree=lambda *_: None, target=1 / 1.2
    )


def rows():
    wide = f"File to histograms, ZLIB, 1,500 branches, {EVENTS:,} events"
    yield from coffea_rows(wide, event_file(wide=True), 8, 2.5)
    narrow = f"File to histograms, ZLIB, 30 branches, {EVENTS:,} events"
    yield from coffea_rows(narrow, event_file(), 3, None)
    usual = "its default, with the selection in awkward and vector, not hand-tuned NumPy"
    yield against_coffea(narrow, event_file(), COFFEA_DEFAULT, 3, usual, vector_selection)
    yield against_rdataframe(narrow, event_file(), 2)
    lzma = f"File to histograms, LZMA, 30 branches, {EVENTS // 4:,} events"
    yield against_decompression(lzma, event_file(EVENTS // 4, compression="lzma"))
    yield against_rdataframe(lzma, event_file(EVENTS // 4, compression="lzma"))
