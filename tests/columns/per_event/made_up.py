"""Seeded events and functions, and the comparison of a function with its uncompiled self."""

import inspect
import random
import runpy
import warnings

import awkward as ak
import numpy as np
import pytest
from coffea.nanoevents.methods import candidate

import hcol


def made_up_events(jets=(0, 1, 2, 3, 5, 4), seed=0):
    rng = np.random.default_rng(seed)

    def collection(counts):
        size = sum(counts)
        floats = {
            "pt": rng.integers(50, 900, size) / 10,
            "eta": rng.uniform(-3, 3, size),
            "phi": rng.uniform(-np.pi, np.pi, size),
            "mass": rng.uniform(5, 20, size),
        }
        fields = {name: values.astype(np.float32) for name, values in floats.items()}
        fields |= {"charge": rng.choice(np.int32([-1, 1]), size)}
        fields |= {"bits": rng.integers(0, 8, size, np.uint8), "good": rng.random(size) < 0.5}
        return ak.unflatten(ak.zip(fields, with_name="PtEtaPhiMCandidate"), counts)

    columns = {"Jet": collection(jets), "Muon": collection(rng.integers(0, 4, len(jets)))}
    columns |= {"met": rng.uniform(0, 99, len(jets)), "event": np.arange(len(jets), dtype="u8") + 7}
    return ak.zip(columns, depth_limit=1, behavior=candidate.behavior)


def agrees(function, events, *arguments, tolerance=0, device="cpu"):
    def plain(event):
        with warnings.catch_warnings(action="ignore"):
            result = None if event is None else function(event, *arguments)
            return list(result) if inspect.isgenerator(result) else result

    expected = [plain(event) for event in events]
    found = hcol.per_event(function)(events, *arguments, device=device)
    # A GPU rounds a product and the sum that it enters only once.
    _same(found.tolist(), expected, tolerance if device == "cpu" else max(tolerance, 1e-12))


def _same(found, expected, tolerance):
    if isinstance(expected, dict):
        assert expected.keys() <= found.keys()
        found, expected = list(found.values()), [expected.get(key) for key in found]
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            _same(*pair, tolerance)
    elif expected is None:
        assert found is None
    else:
        assert found == pytest.approx(float(expected), rel=tolerance, abs=tolerance, nan_ok=True)


def made_up_function(seed, folder):
    """It uses stored fields only, so it must agree to the last bit."""
    choose = random.Random(seed).choice

    def items(names):
        cut = f"[k for k in event.Jet if k.pt > {number(names, 0)}]"
        options = ["event.Jet", "event.Muon", "event.Jet[1:3]", "event.Jet[::-2]", "kept[:4]", cut]
        return choose([*options, "[*event.Muon, *event.Jet[:1]]", "sorted(event.Jet, key=rank)"])

    def number(names, depth):
        fields = [f"{name}.{field}" for name in names for field in ("pt", "eta", "charge")]
        if not depth:
            return choose(["x", "y", "3", "30.1", "-0.7", "event.met", "len(kept)", *fields * 2])
        a, b = number(names, depth - 1), number(names, choose(range(depth)))
        each = f"{number([*names, 'm'], 0)} for m in {items(names)}"
        return choose(
            [
                f"({a} {choose('+-')} {b})",
                f"({a} * 0.3)",
                f"({a} {choose(['/', '%', '//'])} (abs({b}) + 1))",
                f"{choose(['min', 'max'])}({a}, {b})",
                f"({a} if {test(names, depth - 1)} else {b})",
                f"sum({each})",
                f"max(({each}), default={b})",
                f"helper({a}, {b})",
            ]
        )

    def test(names, depth):
        sign = choose(["<", "<=", ">", ">=", "==", "!="])
        plain = f"{number(names, depth)} {sign} {number(names, 0)}"
        flags = [f"{name}.{flag}" for name in names for flag in ("good", "bits & 2")]
        other = f"{choose(['any', 'all'])}(n.pt > {number(names, 0)} for n in {items(names)})"
        both = f"({plain} {choose(['and', 'or'])} not {choose([other, *flags])})"
        return choose([plain, plain, both, *flags])

    def statement(names, depth):
        simple = [f"{choose('xy')} {choose(['=', '+='])} {number(names, 2)}", "x, y = y, x"]
        simple += [f"yield {{'a': {number(names, 1)}, 'b': y}}"]
        if names:
            simple += [f"kept.append({names[-1]})"]
            simple += [f"if {test(names, 0)}: {choose(['break', 'continue', 'return'])}"]
        if not depth:
            return [choose(simple)]
        one = f"j{depth}"
        head, new = choose(
            [
                (f"if {test(names, 1)}:", []),
                (f"for {one} in {items(names)}:", [one]),
                (f"for _, {one} in enumerate({items(names)}):", [one]),
                (f"for {one}, {one}b in combinations({items(names)}, 2):", [one, f"{one}b"]),
            ]
        )
        lines = [head, *block(names + new, depth - 1)]
        return lines + choose([[], [], ["else:", *block(names, 0)]])

    def block(names, depth):
        levels = [depth, choose(range(depth + 1))]
        return [f"    {line}" for level in levels for line in statement(names, level)]

    text = [
        "from itertools import combinations",
        "def rank(k): return k.good, -k.eta",
        "def helper(a, b):\n    if a > b:\n        return a - b\n    return 1",
        "def function(event):\n    x, y, kept = 0, 0.1, []",
        *block([], 2),
        "    yield {'a': x, 'b': y}\n",
    ]
    (path := folder / f"function_{seed}.py").write_text("\n".join(text))
    return runpy.run_path(path)["function"]
