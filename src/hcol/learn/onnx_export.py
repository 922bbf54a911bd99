"""Dense networks as ONNX files, for an experiment's own software."""

import copy
import os
from pathlib import Path

import torch

from hcol.errors import InputError, import_extra
from hcol.files import atomic_path
from hcol.learn.model_files import load_network
from hcol.learn.particle_net.network import ParticleNet
from hcol.learn.scoring.onnx_runner import EXPORT_NOTE
from hcol.learn.scoring.outputs import class_probabilities


class _WithProbabilities(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        logits = self.network(features)
        return class_probabilities(logits[:, None] if logits.ndim == 1 else logits)


def export_onnx(
    model: torch.nn.Module | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    n_features: int | None = None,
) -> None:
    """Write a dense network as one ONNX file, for an experiment's own software.

    The graph takes `features`, float32 events × features, and gives `probabilities`, events ×
    classes, as `Scorer` does.

    Args:
        model: A torch module that gives logits, or the path of an hcol model.
        path: The ONNX file to write.
        n_features: The number of columns that the network takes. hcol's own networks know it.

    >>> import hcol, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export_onnx(torch.nn.Linear(3, 2), f"{folder}/dense.onnx", n_features=3)
    ...     hcol.Scorer(f"{folder}/dense.onnx")([[1.0, 2.0, 3.0]]).shape
    (1, 2)
    """
    import_extra("onnxscript", "onnx")
    network = model if isinstance(model, torch.nn.Module) else load_network(model)
    if isinstance(network, ParticleNet):
        raise InputError("only dense networks export to ONNX: keep a ParticleNet with save_network")
    n_features = n_features or getattr(network, "config", {}).get("n_columns")
    if not n_features:
        raise InputError("pass n_features, the number of columns that the network takes")
    program = torch.onnx.export(
        _WithProbabilities(copy.deepcopy(network)).cpu().float().eval(),
        (torch.zeros(8, n_features),),
        input_names=["features"],
        output_names=["probabilities"],
        dynamic_shapes=[{0: torch.export.Dim("events")}],
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    graph = program.model_proto
    graph.metadata_props.add(key=EXPORT_NOTE[0], value=EXPORT_NOTE[1])
    with atomic_path(Path(path)) as partial:
        partial.write_bytes(graph.SerializeToString())
