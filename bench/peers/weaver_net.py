"""weaver's ParticleNet, and jets with the inputs that its published kinematic model takes."""

import logging
import warnings
from functools import partial

import awkward as ak
import numpy as np
import torch

from hcol import ParticleNet

ABSENT = "weaver is not installed: pip install --no-deps weaver-core"
SIZES = {
    "full": {"conv_params": [(16, (n,) * 3) for n in (64, 128, 256)], "fc_params": [(256, 0.0)]},
    "Lite": {"conv_params": [(7, (n,) * 3) for n in (32, 64)], "fc_params": [(128, 0.0)]},
}


def weaver_network(size, **options):
    """Seeded and untrained, with norms that have seen data: 7 features, 10 classes."""
    from weaver.nn.model.ParticleNet import ParticleNet as WeaverNet

    logging.getLogger("weaver").setLevel(logging.WARNING)
    torch.manual_seed(0)
    network = WeaverNet(7, 10, **(SIZES[size] | {"use_fusion": False} | options))
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.weight.data.uniform_(0.5, 1.5)
            module.bias.data.normal_(std=0.2)
            module.momentum = 1.0
    with torch.no_grad():
        network(*padded(*jets([40] * 4), 40))
    return network.eval()


def norms_skip_padding(network, mask):
    """Make training use the statistics of the real particles in `mask` alone, as hcol's does."""
    real = mask[:, 0].bool()

    def forward(norm, values):
        result = torch.zeros_like(values.transpose(1, 2))
        result[real] = torch.nn.functional.batch_norm(
            values.transpose(1, 2)[real], None, None, norm.weight, norm.bias, True, eps=norm.eps
        )
        return result.transpose(1, 2).contiguous()

    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.forward = partial(forward, module)


def load_published(network, data):
    """Give a full network the weights of the published kinematic model."""
    state = torch.load(data / "models/ParticleNet_kin.pt", map_location="cpu")
    network.load_state_dict({name.removeprefix("mod."): value for name, value in state.items()})
    return network


def converted(network, folder):
    """hcol's copy of a weaver network, by way of a file."""
    torch.save(network.state_dict(), folder / "weaver.pt")
    ours = ParticleNet.from_weaver(folder / "weaver.pt", k=network.edge_convs[0].k)
    for module in ours.head:
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return ours


def jets(sizes, seed=0):
    """Jagged points and features: log pT, log E, their fractions, ΔR, Δη and Δφ, rescaled."""
    rng = np.random.default_rng(seed)
    count = int(np.sum(sizes))
    points = rng.laplace(scale=0.12, size=(count, 2))
    log_pt = rng.normal(1.2, 1.3, count)
    log_e = log_pt + np.repeat(rng.uniform(0, 1, len(sizes)), sizes)
    scaled = [log_pt - 1.7, log_e - 2.0, log_pt - 1.7, log_pt - 1.7 + 0.1 * points[:, 0]]
    features = np.column_stack([*(0.7 * np.array(scaled)), 4 * (np.hypot(*points.T) - 0.2), points])
    return tuple(ak.unflatten(values.astype(np.float32), sizes) for values in (points, features))


def padded(points, features, length):
    """weaver's points, features and mask: events x channels x `length`."""
    real = np.arange(length) < ak.to_numpy(ak.num(points))[:, None]
    arrays = []
    for jagged in (points, features):
        flat = ak.to_numpy(ak.flatten(jagged))
        dense = np.zeros((*real.shape, flat.shape[1]), np.float32)
        dense[real] = flat
        arrays.append(dense.transpose(0, 2, 1))
    return [torch.tensor(array).float().contiguous() for array in (*arrays, real[:, None])]


@torch.no_grad()
def weaver_scores(network, tensors, batch_size):
    batches = zip(*(tensor.split(batch_size) for tensor in tensors), strict=True)
    outputs = torch.cat([network(*batch) for batch in batches]).float()
    return (outputs if network.for_inference else outputs.softmax(dim=1)).cpu().numpy()


def export_weaver(network, path, *, length=None):
    """As weaver's own export does it. Without `length`, any number of particles fits."""
    names = ["pf_points", "pf_features", "pf_mask"]
    axes = {0: "events"} if length else {0: "events", 2: "particles"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            tuple(padded(*jets([20, 20]), length or 32)),
            path,
            input_names=names,
            output_names=["softmax"],
            dynamic_axes=dict.fromkeys(names, axes) | {"softmax": {0: "events"}},
            dynamo=False,
        )
    return path
