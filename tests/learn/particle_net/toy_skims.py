"""Skims whose class shows in the particles' mean `x`."""

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hcol.kernels.hashing import mix, uniform


def write_skim(path, label, events, *, particles=9, row_group_size=100):
    """`events` is a range of event numbers. An event's content depends on its number alone."""
    sizes = 1 + (mix(label, events) % np.uint64(2 * particles)).astype(np.int64)
    offsets = np.r_[0, sizes.cumsum()]
    within = np.arange(offsets[-1]) - np.repeat(offsets[:-1], sizes)
    hashes = mix(label, np.repeat(events, sizes), within)
    columns = {
        name: pa.LargeListArray.from_arrays(
            offsets, (2 * uniform(hashes, salt) + shift).astype("f")
        )
        for salt, (name, shift) in enumerate({"eta": -1, "phi": -1, "x": 0.6 * label}.items())
    }
    table = pa.table({**columns, "number": np.asarray(events), "event_hash": mix(events, label)})
    pq.write_table(table, path, row_group_size=row_group_size)
    return path


def make_inputs(batch):
    eta, phi, x = (ak.from_arrow(batch[name])[..., None] for name in ("eta", "phi", "x"))
    event_features = batch["number"].to_numpy()[:, None]
    return ak.concatenate([eta, phi], axis=2), ak.concatenate([eta, phi, x], axis=2), event_features
