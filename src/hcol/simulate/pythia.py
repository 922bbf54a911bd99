"""Events from Pythia 8."""

import os
from collections.abc import Iterable
from typing import Any

import awkward as ak
import numpy as np

from hcol.errors import InputError, import_extra
from hcol.simulate.commands import give_command
from hcol.simulate.settings import Generator
from hcol.simulate.truth import Source, Truth
from hcol.simulate.vetoes import veto_hook

PB_PER_MB = 1e9


def start_pythia(commands: Iterable[str], seed: int) -> Any:
    """A silent Pythia that has its commands and seed, and is yet to be initialised."""
    module = import_extra("pythia8mc", "sim")
    # Another Pythia's data folder would abort this one, which ships its own.
    foreign_data = os.environ.pop("PYTHIA8DATA", None)
    try:
        pythia = module.Pythia("", False)
    finally:
        if foreign_data is not None:
            os.environ["PYTHIA8DATA"] = foreign_data
    pythia.readString("Print:quiet = on")
    for line in commands:
        give_command(pythia, line)
    pythia.readString("Random:setSeed = on")
    pythia.readString(f"Random:seed = {seed}")
    return pythia


class PythiaSource(Source):
    def __init__(self, generator: Generator, seed: int) -> None:
        self._generator = generator
        self._pythia = start_pythia(generator.pythia, seed)
        if generator.require or generator.lepton_filter:
            self._veto = veto_hook(generator)
            self._pythia.setUserHooksPtr(self._veto)
        if not self._pythia.init():
            raise self._failure("cannot start, as when no process or no decay channel is open")

    def take(self, events: int) -> Truth | None:
        batch = self._pythia.nextBatch(events)
        if len(batch) == 0:
            raise self._failure("makes no events")
        return _truth_of(batch)

    def cross_section(self) -> tuple[float, float]:
        info = self._pythia.infoPython()
        return info.sigmaGen() * PB_PER_MB, info.sigmaErr() * PB_PER_MB

    def _failure(self, what: str) -> InputError:
        return InputError(
            f"Pythia {what}, given {list(self._generator.pythia)}; "
            "add 'Print:quiet = off' to see its reason"
        )


def _truth_of(batch: ak.Array) -> Truth:
    records = batch.layout["prt"]
    entries = records.content
    momentum = (entries["p"][name].data for name in ("px", "py", "pz", "e"))
    # A vertex is missing at the origin: its index is -1, which picks the appended 0.
    vertex = entries["vProd"]
    place = (
        np.append(vertex.content[name].data, 0.0)[vertex.index.data] for name in ("px", "py", "pz")
    )
    weights = batch.layout["info"]["weights"]
    return Truth(
        records.offsets.data,
        weights.content.data[weights.starts.data],
        entries["id"].data,
        entries["status"].data > 0,
        *momentum,
        *place,
    )
