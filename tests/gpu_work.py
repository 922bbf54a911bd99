"""Counts what is asked of a GPU: by torch's profiler on a card, or by the emulator's own books."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def gpu_work():
    """A dict that afterwards holds the `launches`, and the bytes `uploaded` and `downloaded`."""
    done = {}
    if emulator := sys.modules.get("mockgpu"):
        before = emulator.COUNT.copy()
        yield done
        count = emulator.COUNT - before
        done["launches"] = count["cupy_launch"] + count["numba_launch"] + count["memset"]
        done["uploaded"], done["downloaded"] = count["h2d_bytes"], count["d2h_bytes"]
        return

    import torch

    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        yield done
        torch.cuda.synchronize()
    with TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    done["launches"] = sum(event.get("cat") in ("kernel", "gpu_memset") for event in events)
    copies = [event for event in events if event.get("cat") == "gpu_memcpy"]
    for name, direction in [("uploaded", "HtoD"), ("downloaded", "DtoH")]:
        done[name] = sum(copy["args"]["bytes"] for copy in copies if direction in copy["name"])
