"""The RooFit peer: a pyhf workspace as HistFactory builds it. It needs ROOT."""

import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from bench.peers.rdataframe import root_program

_LIBRARIES = ["-lHistFactory", "-lRooStats", "-lRooFit", "-lRooFitCore"]


def words(spec, names):
    """What roofit_fit.cpp reads. Names are replaced, since RooFit's cannot hold a space."""
    config = spec["measurements"][0]["config"]
    settings = defaultdict(dict, {each["name"]: each for each in config["parameters"]})
    observed = {each["name"]: each["data"] for each in spec["observations"]}
    yield names[config["poi"]]
    yield 0 if settings["lumi"].get("fixed") else settings["lumi"].get("sigmas", [0])[0]
    for number, channel in enumerate(spec["channels"]):
        counts = observed[channel["name"]]
        yield from (f"c{number}", len(counts), len(channel["samples"]), *counts)
        for row, sample in enumerate(channel["samples"]):
            yield from (f"s{row}", *sample["data"])
            for modifier in sample["modifiers"]:
                name, kind, data = modifier["name"], modifier["type"], modifier["data"]
                yield from (kind, names[name])
                if kind == "normfactor":
                    yield from settings[name].get("inits", [1])
                    yield from settings[name].get("bounds", [[0, 10]])[0]
                elif kind == "normsys":
                    yield from (data["lo"], data["hi"])
                elif kind == "histosys":
                    yield from (*data["lo_data"], *data["hi_data"])
                elif kind == "staterror":
                    yield from data
                elif kind != "lumi":
                    raise ValueError(f"the RooFit peer has no {kind}")
            yield from ("end", "end")


@contextmanager
def fitter(spec, backend, build_folder, starts):
    """A call gives μ and its error. `starts` has other inits for `normsys` and `histosys`."""
    names = defaultdict(lambda: f"p{len(names)}")
    with tempfile.NamedTemporaryFile("w") as file:
        print(*words(spec, names), file=file, flush=True)
        arguments = [file.name, backend]
        for name, value in starts.items():
            arguments += [f"alpha_{names[name]}", str(value)]
        source = Path(__file__).with_name("roofit_fit.cpp")
        with root_program(source, build_folder, arguments, _LIBRARIES) as program:
            yield program
