"""Taggers as they run without hcol: scaled and padded with NumPy, as their preprocess file says."""

import json
import logging
import warnings

import awkward as ak
import numpy as np
import torch


def description_of(path):
    return json.loads(path.with_suffix(".preprocess.json").read_text())


def describe(inputs, **lengths):
    """A preprocess file's content: `inputs` maps names to variables, and `pf=(16, 50)` lengths."""
    description = {"input_names": list(inputs), "output_names": []}
    for name, variables in inputs.items():
        is_scaled = name.endswith("features")
        bound = 2 if is_scaled else 1e32
        infos = {
            variable: {
                "median": 0.1 * index * is_scaled,
                "norm_factor": 1 + 0.5 * index * is_scaled,
                "replace_inf_value": 0.25 * is_scaled,
                "lower_bound": -bound,
                "upper_bound": bound,
                "pad": 0,
            }
            for index, variable in enumerate(variables)
        }
        length = lengths[name.partition("_")[0]]
        keys = ("min_length", "max_length") if isinstance(length, tuple) else ("var_length",)
        limits = dict(zip(keys, np.atleast_1d(length).tolist(), strict=True))
        description[name] = {"var_names": list(variables), "var_infos": infos, **limits}
    return description


def made_up_variables(description, seed=0, **sizes):
    """Jagged values that scale to about ±1, with `sizes` such as `pf=[30, 2]`, and no masks."""
    rng, variables = np.random.default_rng(seed), {}
    for name in description["input_names"]:
        counts = np.asarray(sizes[name.partition("_")[0]], np.int64)
        for variable, info in description[name]["var_infos"].items():
            values = info["median"] + rng.normal(0, 0.5, counts.sum()) / info["norm_factor"]
            if name.endswith("vectors"):
                # Particles of about 10 GeV along x, with an energy above their momentum.
                values = values + {"px": 10, "energy": 14}.get(variable.partition("_")[2], 0)
            if not name.endswith("mask"):
                variables.setdefault(variable, ak.unflatten(values.astype(np.float32), counts))
    return variables


def padded_inputs(description, variables, longest=True):
    """Each input as jets x variables x particles, at the longest allowed or at the least needed."""
    inputs = {}
    for name in description["input_names"]:
        entry, channels = description[name], []
        most = entry.get("var_length") or entry["max_length"]
        kin = next(n for n in description["input_names"] if n[:2] == name[:2])
        ones = ak.ones_like(variables[description[kin]["var_names"][0]])
        needed = np.clip(ak.max(ak.num(ones)), entry.get("min_length", most), most)
        for variable in entry["var_names"]:
            info = entry["var_infos"][variable]
            values = ak.pad_none(
                variables.get(variable, ones), most if longest else int(needed), clip=True
            )
            values = ak.to_numpy(values).astype(np.float32)
            finite = np.where(np.isfinite(values.data), values.data, info["replace_inf_value"])
            scaled = (finite - info["median"]) * info["norm_factor"]
            scaled = scaled.clip(info["lower_bound"], info["upper_bound"])
            channels.append(np.where(np.ma.getmaskarray(values), info["pad"], scaled))
        inputs[name] = np.stack(channels, axis=1).astype(np.float32)
    return inputs


def onnx_session(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def onnx_scores(session, inputs, batch_size):
    names = [node.name for node in session.get_inputs()]
    starts = range(0, len(inputs[names[0]]), batch_size)
    feeds = ({name: inputs[name][at : at + batch_size] for name in names} for at in starts)
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])


def transformer(kind="ParticleTransformer", *dims, small=False, **options):
    """One of weaver's Particle Transformers with 10 classes, seeded and untrained."""
    from weaver.nn.model import ParticleTransformer

    logging.getLogger("weaver").setLevel(logging.WARNING)
    torch.manual_seed(0)
    if small:
        sizes = {"embed_dims": (16, 16), "pair_embed_dims": (8,), "num_heads": 2}
        options = sizes | {"num_layers": 2, "num_cls_layers": 1} | options
    return getattr(ParticleTransformer, kind)(*dims, num_classes=10, **options).eval()


def export(network, inputs, path):
    """As weaver's own export does it, from an example of each input."""
    axes = {name: {0: "N", 2: f"n_{name.partition('_')[0]}"} for name in inputs}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            tuple(map(torch.from_numpy, inputs.values())),
            path,
            input_names=list(inputs),
            output_names=["softmax"],
            dynamic_axes=axes | {"softmax": {0: "N"}},
            opset_version=15,
            dynamo=False,
        )
    return path
