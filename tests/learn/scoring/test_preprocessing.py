"""Published taggers and weaver's own models, from the variables of a preprocess file."""

import json
import pickle

import awkward as ak
import numpy as np
import pytest
import torch
from torch import nn

from bench.peers import padded_taggers, weaver_net
from bench.peers.padded_taggers import (
    describe,
    description_of,
    made_up_variables,
    onnx_scores,
    onnx_session,
    padded_inputs,
)
from hcol import Scorer
from hcol.errors import InputError

SIZES = {"pf": [30, 1, 16, 17, 120, 5, 50, 51, 30], "sv": [0, 0, 1, 7, 2, 0, 5, 0, 0]}
POINTS = {
    "pf_points": ["deta", "dphi"],
    "pf_features": ["a", "b", "c", "d", "e", "f", "g"],
    "pf_mask": ["pf_mask"],
}
TWO_KINDS = {
    f"{kind}_{name}": [f"{kind}_{variable}" for variable in variables]
    for kind in ("pf", "sv")
    for name, variables in [
        ("features", "abc"),
        ("vectors", ["px", "py", "pz", "energy"]),
        ("mask", ["mask"]),
    ]
}


class Echo(nn.Module):
    """Gives back all that it is given, padded to six particles."""

    def forward(self, *inputs):
        padded = (nn.functional.pad(x, (0, 6 - x.shape[2])) if x.ndim > 2 else x for x in inputs)
        return torch.cat([x.flatten(1) for x in padded], dim=1)


@torch.no_grad()
def torch_scores(network, inputs):
    return network(*map(torch.from_numpy, inputs.values())).numpy()


def quietly(scorer, variables):
    return scorer.with_cuts(**variables)[0]


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("hlt_ak4", "^2 of 9 jets .* first 50 entries of pf, and 1 of 9 .* first 5 entries of sv"),
        ("scouting_mass", "^1 of 9 jets were cut to their first 100 entries of pf, as"),
    ],
)
def test_a_published_tagger_gives_what_onnxruntime_gives(onnx, data, name, warning):
    path = data / f"models/{name}.onnx"
    description = description_of(path)
    variables = made_up_variables(description, **SIZES)
    expected = onnx_scores(onnx_session(path), padded_inputs(description, variables), 4)
    scorer = Scorer(path, preprocess=path.with_suffix(".preprocess.json"), outputs="raw")
    with pytest.warns(UserWarning, match=warning):
        scores = scorer(**variables)
    np.testing.assert_allclose(scores, expected, rtol=2e-5, atol=2e-6)
    assert scorer.output_names == tuple(description["output_names"])
    for jet in range(len(expected)):
        alone = quietly(scorer, {name: [own[jet].to_numpy()] for name, own in variables.items()})
        np.testing.assert_allclose(alone[0], expected[jet], rtol=2e-5, atol=2e-6)

    # The same from the graph's own inputs, with no preprocess file.
    inputs = {
        name: ak.from_regular(ak.Array(padded.swapaxes(1, 2)))
        for name, padded in padded_inputs(description, variables).items()
    }
    named = {
        name: own[inputs[f"{name[:2]}_mask"][..., 0] > 0]
        for name, own in inputs.items()
        if "mask" not in name
    }
    np.testing.assert_allclose(Scorer(path, outputs="raw")(**named), expected, rtol=2e-5, atol=2e-6)


def test_small_jets_by_name_get_the_least_length_that_the_graph_takes(onnx, data, capfd):
    path, rng = data / "models/scouting_mass.onnx", np.random.default_rng(0)
    feed = {name: np.zeros((1, n, 17), "f4") for name, n in (("points", 2), ("features", 21))}
    for own in feed.values():
        own[..., :3] = rng.normal(0, 0.3, own[..., :3].shape)
    jet = {f"pf_{name}": [own[0, :, :3].T] for name, own in feed.items()}
    feed["mask"] = (np.arange(17) < 3).astype("f4")[None, None]
    (expected,) = onnx_session(path).run(None, {f"pf_{name}": own for name, own in feed.items()})
    np.testing.assert_allclose(Scorer(path, outputs="raw")(**jet), expected, rtol=1e-4)
    assert "TopK" not in capfd.readouterr().err


def test_the_jets_of_a_real_file_are_scored_within_their_events(onnx, data):
    from coffea.nanoevents import NanoEventsFactory

    events = NanoEventsFactory.from_root({data / "nanoaod/pfnano.root": "Events"}).events()
    links, jets = events.JetPFCands, ak.local_index(events.Jet.pt)
    pairs = ak.cartesian({"jet": jets, "link": links[["jetIdx", "pFCandsIdx"]]}, nested=True)
    chosen = pairs.link.pFCandsIdx[pairs.jet == pairs.link.jetIdx]
    path = data / "models/scouting_mass.onnx"
    description = description_of(path)

    def of_jets(column):
        flat = column[ak.flatten(chosen, axis=2)]
        return ak.unflatten(flat, ak.flatten(ak.num(chosen, axis=2)), axis=1)

    pt, candidates = of_jets(events.PFCands.pt), events.PFCands
    variables = dict.fromkeys(description["pf_features"]["var_names"], ak.zeros_like(pt)) | {
        "pfcand_pt_log_nopuppi": np.log(pt),
        "pfcand_etarel": of_jets(candidates.eta) - events.Jet.eta,
        "pfcand_phirel": of_jets(candidates.phi) - events.Jet.phi,
        "pfcand_charge": of_jets(candidates.charge),
        "pfcand_isMu": abs(of_jets(candidates.pdgId)) == 13,
        "pfcand_dxy": of_jets(candidates.d0),
    }
    scores = Scorer(path, preprocess=description, outputs="raw")(ak.zip(variables))
    assert ak.num(scores).tolist() == ak.num(events.Jet).tolist()
    flat = {name: ak.flatten(own) for name, own in variables.items()}
    expected = onnx_scores(onnx_session(path), padded_inputs(description, flat), 4)
    expected[ak.num(ak.flatten(pt)) == 0] = np.nan
    np.testing.assert_allclose(ak.flatten(scores).to_numpy(), expected, rtol=1e-4)


def test_values_are_replaced_scaled_clipped_cut_and_padded(device):
    description = describe({"pf_features": "ab", "pf_mask": "m"}, pf=(3, 4))
    description["pf_features"]["var_infos"]["a"]["pad"] = -1
    a = [[1, np.nan], [], [-np.inf, 9, -9, 1e33, 1], None, [1, None]]
    b = [[0.1, 1.1], [], [0.1] * 5, None, [0, 0]]
    scorer = Scorer(Echo(), device, preprocess=description, outputs="raw")
    scores, cut = scorer.with_cuts(a=a, b=b, unused="anything")
    first = [[1, 0.25, -1, 0, 0, 0], [0, 1.5, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0]]
    third = [[0.25, 2, -2, 0.25, 0, 0], [0] * 6, [1, 1, 1, 1, 0, 0]]
    np.testing.assert_allclose(scores[[0, 2]].reshape(2, 3, 6), [first, third], atol=1e-6)
    assert np.isnan(scores[[1, 3, 4]]).all()
    assert {name: own.tolist() for name, own in cut.items()} == {"pf": [0, 0, 1, 0, 0]}
    given = scorer(a=[[1, 1]], b=[[1, 1]], m=[[0, 1]])
    assert given[0, 12:].tolist() == [0, 1, 0, 0, 0, 0]
    assert scorer(a=[], b=[]).shape == (0, 18)


@pytest.mark.parametrize("length", [1, (1, 1), None])
def test_an_input_may_hold_one_number_for_each_jet(length):
    description = describe({"pf_points": "a", "pf_mask": "m", "jet_x": "pq"}, pf=2, jet=length)
    scorer = Scorer(Echo(), preprocess=description, outputs="raw")
    particles, jets = ak.Array({"a": [[1], [], [2, 3]]}), {"p": np.arange(3), "q": [7, 8, 9]}
    scores = scorer(particles, jets)
    assert scores[::2, 12:][scores[::2, 12:] != 0].tolist() == [7, 2, 9]
    assert np.isnan(scores[1]).all()
    in_events = {
        name: ak.unflatten(own, [2, 1]) for name, own in (jets | {"a": particles.a}).items()
    }
    nested, cut = scorer.with_cuts(**in_events)
    np.testing.assert_array_equal(ak.flatten(nested).to_numpy(), scores)
    assert cut["pf"].tolist() == [[0, 0], [0]]


@pytest.mark.filterwarnings("ignore:ignores_padding=True is not true")
@pytest.mark.parametrize(
    ("options", "said", "least"),
    [({}, False, 100), ({}, True, 32), ({"use_counts": False}, True, 100)],
)
def test_a_fixed_length_is_shortened_only_if_the_model_ignores_padding(
    weaver, onnx, options, said, least, tmp_path
):
    description = describe(POINTS, pf=100)
    variables = made_up_variables(description, **SIZES)
    inputs = padded_inputs(description, variables)
    network = weaver_net.weaver_network("Lite", for_inference=True, **options)
    expected, lengths = torch_scores(network, inputs), []
    network.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[2]))
    for model in (padded_taggers.export(network, inputs, tmp_path / "net.onnx"), network):
        scorer = Scorer(
            model, preprocess=description, outputs="probabilities", ignores_padding=said
        )
        np.testing.assert_allclose(quietly(scorer, variables), expected, atol=2e-6)
    lengths.clear()
    quietly(scorer, variables)
    assert min(lengths) == least


def test_weavers_trimmer_does_not_starve_small_jets_and_hcols_copy_agrees(weaver, tmp_path):
    description = describe(POINTS, pf=(8, 50))
    variables = made_up_variables(description, **SIZES)
    network = weaver_net.weaver_network("Lite")
    expected = torch_scores(network, padded_inputs(description, variables))
    for model in (network, weaver_net.converted(network, tmp_path)):
        scorer = Scorer(model, preprocess=description, outputs="raw", memory_budget=1)
        for _ in range(2):
            np.testing.assert_allclose(quietly(scorer, variables), expected, atol=1e-5)
    assert network.trimmer.enabled


def test_a_particle_transformer_on_particles_and_vertices(weaver, onnx, tmp_path):
    description = describe(TWO_KINDS, pf=64, sv=5)
    variables = made_up_variables(description, **SIZES)
    inputs = padded_inputs(description, variables)
    kind = "ParticleTransformerTagger"
    network = padded_taggers.transformer(kind, 3, 3, small=True)
    expected = torch.tensor(torch_scores(network, inputs)).softmax(1)
    for_export = padded_taggers.transformer(kind, 3, 3, small=True, for_inference=True)
    for_export.load_state_dict(network.state_dict())
    path = padded_taggers.export(for_export, inputs, tmp_path / "part.onnx")
    for model, outputs in ((network, "logits"), (path, "probabilities")):
        for said in (False, True):
            scorer = Scorer(model, preprocess=description, outputs=outputs, ignores_padding=said)
            np.testing.assert_allclose(quietly(scorer, variables), expected, atol=2e-6)


def test_a_particle_transformer_by_the_names_of_its_inputs(weaver, device):
    description = describe({n: TWO_KINDS[n] for n in ("pf_vectors", "pf_mask")}, pf=120)
    variables = made_up_variables(description, **SIZES)
    vectors, mask = padded_inputs(description, variables).values()
    network = padded_taggers.transformer("ParticleTransformer", 2, small=True)
    expected = torch_scores(network, {"x": vectors[:, 1:3], "v": vectors, "mask": mask})
    v = ak.zip(tuple(variables.values()))
    found = Scorer(network, device, outputs="raw")(x=v[["1", "2"]], v=v)
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_the_inputs_are_those_that_weaver_trains_on(weaver, tmp_path):
    from weaver.utils.data.config import DataConfig
    from weaver.utils.dataset import _finalize_inputs

    inputs = {
        "pf_features": {
            "length": 6,
            "vars": [["a", 0.2, 3], ["b", -1, 2, 0, 1.5, -7], ["c", None]],
        },
        "pf_mask": {"length": 6, "vars": [["pf_mask", None]]},
    }
    labels = {"type": "custom", "value": {"target": "y"}}
    config = DataConfig(False, preprocess={"method": "manual"}, inputs=inputs, labels=labels)
    config.export_json(tmp_path / "preprocess.json")
    variables = made_up_variables(describe({"pf_x": "abc"}, pf=1), **SIZES)
    table = variables | {"pf_mask": ak.ones_like(variables["a"]), "target": np.zeros(9)}
    theirs = _finalize_inputs(ak.Array(table), config)
    expected = np.hstack([theirs[f"_{name}"].reshape(9, -1) for name in inputs])
    scorer = Scorer(Echo(), preprocess=tmp_path / "preprocess.json", outputs="raw")
    np.testing.assert_allclose(quietly(scorer, variables), expected, atol=1e-6)
    assert scorer.output_names == ("target",)


def test_an_input_that_the_export_dropped_needs_no_variables(graph):
    path = graph(
        "g (float[N, 1, n] pf_mask, float[N, 1, n] pf_x) => (float[N, n] y) {y = Flatten(pf_x)}"
    )
    description = describe({"pf_points": "p", "pf_x": "x", "pf_mask": "m"}, pf=2)
    scores = Scorer(path, preprocess=description, outputs="raw")(x=[[1], [2, 3]])
    assert scores.tolist() == [[1, 0], [2, 3]]
    with pytest.raises(InputError, match=r"not this model's.*but not pf_mask, pf_x"):
        Scorer(path, preprocess=describe({"pf_y": "x"}, pf=2), outputs="raw")(x=[[1]])


def test_the_files_content_travels_and_is_in_the_fingerprint(tmp_path):
    path, description = tmp_path / "preprocess.json", describe({"pf_features": "ab"}, pf=(1, 6))
    path.write_text(json.dumps(description))
    scorer = Scorer(Echo(), preprocess=path, outputs="raw")
    path.unlink()
    assert pickle.loads(pickle.dumps(scorer))(a=[[1]], b=[[1.1]])[0, ::6].tolist() == [1, 1.5]

    def fingerprint(**change):
        changed = description | {"pf_features": description["pf_features"] | change}
        return Scorer(Echo(), preprocess=changed, outputs="raw").fingerprint()

    infos = description["pf_features"]["var_infos"]
    changes = [
        {"max_length": 5},
        {"var_names": ["b", "a"]},
        {"var_infos": infos | {"a": infos["b"]}},
    ]
    assert fingerprint() == scorer.fingerprint() != Scorer(Echo(), outputs="raw").fingerprint()
    assert len({fingerprint(**change) for change in [{}, *changes]}) == 4


def test_mistakes_are_named(tmp_path):
    description = describe({"pf_x": ["eta", "phi"], "pf_y": ["pt"], "pf_mask": "m"}, pf=(1, 6))
    scorer, one, two = Scorer(Echo(), preprocess=description, outputs="raw"), [[1]], [[1, 2]]
    for mistake, message in [
        (lambda: scorer(etaa=one, phi=one), r"also needs eta, pt \(you gave etaa\)"),
        (lambda: scorer(eta=one, phi=two, pt=one), "eta and phi both belong to the input pf_x"),
        (lambda: scorer(eta=one, phi=one, pt=two), "pf_x and pf_y share the mask"),
        (lambda: scorer(eta=one, phi=[1], pt=one), "phi must be jets x particles"),
        (lambda: scorer(eta=one, phi=one, pt=one * 2), "pf_y has 2 events"),
        (lambda: scorer(eta=[1], phi=[1], pt=[1]), "eta must be jets x particles"),
        (lambda: scorer(one, one), "by its name"),
        (lambda: scorer({"pt": one}, pt=one), "pt was given twice"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()

    def changed(**change):
        return json.dumps(description | {"pf_y": description["pf_y"] | change})

    path, info = tmp_path / "preprocess.json", description["pf_y"]["var_infos"]["pt"]
    with pytest.raises(InputError, match=r"cannot read .*preprocess\.json"):
        Scorer(Echo(), preprocess=path, outputs="raw")
    for content, message in [
        ("inputs:\n  pf_x: 1", "not UTF-8 JSON"),
        ("[]", "no input_names"),
        ('{"input_names": ["pf_z"]}', "'pf_z' is not described"),
        (changed(var_names=["mass"]), "in pf_y, 'mass' is not described"),
        (changed(min_length=7), "min_length lies above"),
        (changed(var_length=10**9), "in pf_y, var_length"),
        (changed(var_infos={"pt": info | {"median": "auto"}}), r"var_infos\.pt\.median"),
    ]:
        path.write_text(content)
        with pytest.raises(InputError, match=message):
            Scorer(Echo(), preprocess=path, outputs="raw")
