"""Fits, trainings and plots leave the globals of the program that calls them as they were."""

import ctypes
import os
import random
import subprocess
import sys
import warnings
from pathlib import Path

import pytest


def host_state():
    import matplotlib
    import numpy as np
    import pyhf
    import torch

    return {
        "torch's threads": (torch.get_num_threads(), torch.get_num_interop_threads()),
        "torch's seed": (torch.initial_seed(), torch.get_rng_state().numpy().tobytes()),
        "torch's flags": (
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
            torch.are_deterministic_algorithms_enabled(),
            torch.get_float32_matmul_precision(),
            torch.backends.mkldnn.enabled,
            torch.backends.cudnn.benchmark,
        ),
        "pyhf's back end": tuple(map(id, pyhf.get_backend())),
        "matplotlib": (repr(dict.items(matplotlib.rcParams)), matplotlib.pyplot.get_fignums()),
        "NumPy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tobytes()),
        "Python's seed": random.getstate(),
        "warnings": list(warnings.filters),
        "environment": dict(os.environ),
    }


def use_hcol(folder):
    """Yields after each kind of call."""
    import numpy as np
    import pyhf

    import hcol
    from hcol.learn import discriminators as flat
    from hcol.learn.cloud_settings import CloudTraining
    from hcol.learn.model_files import save_network
    from hcol.report.plots import draw_shapes, draw_stack, figure
    from hcol.stats.combine import write_datacard
    from hcol.stats.limits import upper_limit
    from hcol.stats.toys import inject
    from tests.learn.particle_net.toy_skims import make_inputs, write_skim

    yield "importing"
    model = pyhf.simplemodels.correlated_background([12.0], [50.0], [55.0], [45.0])
    workspace = pyhf.Workspace.build(model, [62.0])
    hcol.fit(workspace), upper_limit(workspace), inject(workspace, 1, toys=3)
    write_datacard(workspace, folder / "card.txt")
    yield "fitting"
    x = np.random.default_rng(0).normal(size=(300, 3)).astype("f")
    hcol.independence_test(x[:, 0], x[:, 1], permutations=3)
    events = flat.Labelled(x, x[:, 1] > 0, np.ones(300), x[:, 2])
    for settings in (flat.TreeSettings(trees=2), flat.NetworkSettings(epochs=1)):
        path = folder / flat.model_files(type(settings).__name__, settings)[0]
        flat.train_discriminator(events, flat.Routing(0, [[1, 2]]), settings).save(path)
        flat.load_discriminator(path).score(x)
        yield f"using {path.name}"
    hcol.export_onnx(path, folder / "dense.onnx")
    hcol.Scorer(folder / "dense.onnx")(x)
    yield "using ONNX"
    labels = {write_skim(folder / f"{n}.parquet", n, np.arange(100)): n for n in (0, 1)}
    trained = hcol.train_particle_net(labels, make_inputs, CloudTraining(epochs=1))
    save_network(trained.network, folder / "cloud.safetensors")
    hcol.Scorer(folder / "cloud.safetensors")([x[:, :2]], [x], [[0.0]])
    yield "using a ParticleNet"
    figure("", lambda axes: draw_stack(axes, np.arange(3), {"a": np.ones(2)}))
    figure("", lambda axes: draw_shapes(axes, np.arange(3), {"a": (np.ones(2),) * 2}))
    yield "plotting"


def be_a_host(folder):
    # What other libraries do to the process as they load is not hcol's doing.
    import awkward, hist, lightgbm, matplotlib.pyplot, mplhep, numba, onnxruntime, pyhf, torch  # noqa: E401, F401, I001
    import pyarrow.parquet, scipy.optimize, scipy.sparse, uproot  # noqa: E401, F401

    layer = torch.nn.Linear(1, 1).eval()
    torch.optim.AdamW(layer.parameters())
    torch.onnx.export(layer, (torch.zeros(2, 1),), dynamo=True, verbose=False)
    pyhf.simplemodels.uncorrelated_background([1.0], [1.0], [1.0])
    torch.set_num_threads(2)

    calls, load = [], ctypes.CDLL
    torch.cuda.manual_seed_all = lambda seed: calls.append("the GPUs' seeds")
    ctypes.CDLL = lambda name, *rest, **options: (
        name or calls.append("the C library"),
        load(name, *rest, **options),
    )[1]
    before = host_state()
    for step in use_hcol(folder):
        changed = calls + [name for name, now in host_state().items() if now != before[name]]
        assert not changed, f"{step} changed {changed}"


def test_no_global_of_the_host_changes(tmp_path):
    pytest.importorskip("onnxscript"), pytest.importorskip("onnxruntime")
    command = [sys.executable, "-m", "tests.learn.test_host_state", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


if __name__ == "__main__":
    be_a_host(Path(sys.argv[1]))
