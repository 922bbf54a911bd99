"""Events from Pythia 8."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import awkward as ak
import numpy as np

from hcol.errors import InputError, import_extra
from hcol.simulate.commands import give_command
from hcol.simulate.settings import Decay, Generator
from hcol.simulate.truth import Source, Truth

PB_PER_MB = 1e9
#: So many hard processes in a row without the required decays mean that they cannot occur.
_MAX_VETOES = 100_000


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
        if generator.require:
            self._veto = _decay_veto(generator.require)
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


def _decay_veto(required: Sequence[Decay]) -> Any:
    """A hook that drops a hard process before it is showered, which Pythia's σ then reflects."""
    module = import_extra("pythia8mc", "sim")

    class DecayVeto(module.UserHooks):  # type: ignore[name-defined]
        vetoes = 0

        def canVetoProcessLevel(self) -> bool:
            return True

        def doVetoProcessLevel(self, process: Any) -> bool:
            codes = [process[entry].idAbs() for entry in range(process.size())]
            veto = any(_count(decay, process, codes) != decay.count for decay in required)
            self.vetoes = self.vetoes + 1 if veto else 0
            if self.vetoes == _MAX_VETOES:
                raise InputError(
                    f"none of {_MAX_VETOES:,} events has the decays in `require`: "
                    "check it against the channels that the Pythia commands open"
                )
            return veto

    return DecayVeto()


def _count(decay: Decay, process: Any, codes: list[int]) -> int:
    count = 0
    for entry in (entry for entry, code in enumerate(codes) if code == decay.of):
        resonance = process[entry]
        products = resonance.daughterList()
        if products and all(codes[product] in decay.to for product in products):
            mother = resonance.mother1()
            parent = codes[mother] if process[mother].statusAbs() == 22 else 0
            count += decay.parent in (None, parent)
    return count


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
