"""Dropping events while Pythia is still making them. Its cross section then reflects the loss."""

from itertools import combinations
from typing import Any

from hcol.errors import InputError, import_extra
from hcol.simulate.settings import Decay, Generator, LeptonFilter

#: So many vetoes in a row mean that nothing can pass.
_MAX_VETOES = 20_000
_RESONANCE = 22


def veto_hook(generator: Generator) -> Any:
    """A Pythia `UserHooks` for `generator.require` and `generator.lepton_filter`."""
    module = import_extra("pythia8mc", "sim")
    in_a_row = {"require": 0, "lepton_filter": 0}

    def veto_unless(passes: bool, setting: str) -> bool:
        in_a_row[setting] = 0 if passes else in_a_row[setting] + 1
        if in_a_row[setting] == _MAX_VETOES:
            raise InputError(
                f"none of {_MAX_VETOES:,} events passes the generator's `{setting}`: "
                f"check it against the process and decays of {list(generator.pythia)}"
            )
        return not passes

    class Vetoes(module.UserHooks):  # type: ignore[name-defined]
        def canVetoProcessLevel(self) -> bool:
            return bool(generator.require)

        def doVetoProcessLevel(self, process: Any) -> bool:
            codes = [process[entry].idAbs() for entry in range(process.size())]
            counts = (_count(decay, process, codes) == decay.count for decay in generator.require)
            return veto_unless(all(counts), "require")

        def canVetoPartonLevel(self) -> bool:
            return generator.lepton_filter is not None

        def doVetoPartonLevel(self, event: Any) -> bool:
            assert generator.lepton_filter is not None
            return veto_unless(_has_leptons(generator.lepton_filter, event), "lepton_filter")

    return Vetoes()


def _count(decay: Decay, process: Any, codes: list[int]) -> int:
    count = 0
    for entry in (entry for entry, code in enumerate(codes) if code == decay.of):
        resonance = process[entry]
        products = resonance.daughterList()
        if products and all(codes[product] in decay.to for product in products):
            mother = resonance.mother1()
            parent = codes[mother] if process[mother].statusAbs() == _RESONANCE else 0
            count += decay.parent in (None, parent)
    return count


def _has_leptons(cuts: LeptonFilter, event: Any) -> bool:
    leptons = [
        lepton.p()
        for lepton in _hard_products(event)
        if lepton.idAbs() == cuts.pdg
        and lepton.pT() > cuts.min_pt
        and abs(lepton.eta()) < cuts.max_eta
    ]
    if len(leptons) < cuts.count or cuts.pair_mass is None:
        return len(leptons) >= cuts.count
    low, high = cuts.pair_mass
    return any(low < (first + second).mCalc() < high for first, second in combinations(leptons, 2))


def _hard_products(event: Any) -> list[Any]:
    """The last copy of each product of the hard process, through any resonances' decays."""
    products = []
    pending = event[3].daughterList()  # Entries 3 and 4 are the colliding partons.
    while pending:
        particle = event[event[pending.pop()].iBotCopyId()]
        if particle.isFinal():
            products.append(particle)
        elif particle.isResonance():
            pending += particle.daughterList()
    return products
