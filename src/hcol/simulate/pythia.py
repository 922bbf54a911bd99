"""Events from Pythia 8, as the `Truth` that `shards` passes through the detector.

Its commands are checked as they are given. Events that fail `require` or `lepton_filter` are
dropped while Pythia is still making them, so that its cross section reflects the loss.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from hcol.errors import InputError, import_extra
from hcol.files import at_hand
from hcol.simulate.command_effects import uncounted_decay, why_ignored
from hcol.simulate.event_files import LHE, check_all_read, count_events, open_events
from hcol.simulate.settings import Decay, Generator, LeptonFilter
from hcol.simulate.truth import Truth

PB_PER_MB = 1e9
_MAX_FAILURES = 200


def start_pythia(commands: Iterable[str], seed: int) -> Any:
    """A silent Pythia that has its commands and seed, and is yet to be initialised."""
    module = import_extra("pythia8mc", "sim")
    # Another Pythia's data folder would abort this one, which ships its own. No argument overrides
    # that variable, so it is hidden from the constructor alone; `os.environ` keeps it throughout.
    if (foreign_data := os.environ.get("PYTHIA8DATA")) is not None:
        os.unsetenv("PYTHIA8DATA")
    try:
        pythia = module.Pythia("", False)
    finally:
        if foreign_data is not None:
            os.putenv("PYTHIA8DATA", foreign_data)
    pythia.readString("Print:quiet = on")
    for line in commands:
        give_command(pythia, line)
    pythia.readString("Random:setSeed = on")
    pythia.readString(f"Random:seed = {seed}")
    return pythia


class PythiaSource:
    def __init__(self, generator: Generator, seed: int, cleanup: ExitStack) -> None:
        self._generator = generator
        self._pythia = start_pythia(generator.pythia, seed)
        if generator.lhe:
            self._lhe_events = count_events(generator.lhe, LHE)
            self._pythia.readString("Beams:frameType = 4")
            self._pythia.settings.word("Beams:LHEF", str(_unpacked(generator.lhe, cleanup)))
        if generator.require or generator.lepton_filter:
            self._veto = veto_hook(generator)
            self._pythia.setUserHooksPtr(self._veto)
        if not self._pythia.init():
            raise self._failure("cannot start, as when no process or no decay channel is open")

    def take(self, events: int) -> Truth | None:
        """The next events, at most so many; None once a file has ended."""
        # A batch leaves out the events on which Pythia failed.
        for _ in range(0, _MAX_FAILURES, min(events, _MAX_FAILURES)):
            if self._generator.lhe and (info := self._pythia.infoPython()).atEndOfFile():
                check_all_read(self._generator.lhe, info.nTried(), self._lhe_events)
                return None
            if len(batch := self._pythia.nextBatch(events)):
                return _truth_of(batch)
        raise self._failure("makes no events")

    def cross_section(self) -> tuple[float, float] | None:
        """The cross section and its error in pb, as known so far; None if it cannot be known."""
        if uncounted_decay(self._generator):
            return None
        info = self._pythia.infoPython()
        return info.sigmaGen() * PB_PER_MB, info.sigmaErr() * PB_PER_MB

    def _failure(self, what: str) -> InputError:
        given = self._generator.model_dump(mode="json", exclude_defaults=True)
        return InputError(
            f"Pythia {what}, given {given}; add 'Print:quiet = off' to see its reason"
        )


def _unpacked(path: Path, cleanup: ExitStack) -> Path:
    """Pythia's wheel reads no gzip."""
    if path.suffix != ".gz":
        return at_hand(path)
    copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "events.lhe")
    with open_events(path) as packed, copy.open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return copy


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


_COMMAND = re.compile(r"\s*(?P<name>\w[\w:+\-()]*)\s*[=\s]\s*(?P<value>[^!#\n]*?)\s*([!#].*)?\s*")
_SWITCH = r"on|off|yes|no|true|false|1|0"
_INTEGER = r"[+-]?\d+"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"
_RESERVED = {
    "random:seed": "each shard has its own seed",
    "random:setseed": "each shard has its own seed",
    "beams:lhef": "name the file in `lhe`",
    "include": "list that file's commands in `pythia`",
    "init:plugins": "a study may not load code",
}


def give_command(pythia: Any, line: str) -> None:
    """Apply one line of a Pythia command file, or say what is wrong with it."""
    if not line.strip() or line.lstrip().startswith(("!", "#")):
        return
    if problem := _problem(pythia, line):
        raise InputError(f"cannot use the Pythia command {line!r}: {problem}")


def _problem(pythia: Any, line: str) -> str | None:
    command = _COMMAND.fullmatch(line)
    if not command:
        return "write one `name = value` in each"
    name, value = command["name"].lower(), command["value"]
    # Pythia reads `::` as `:`, and `name+= value` adds to a list.
    if reason := _RESERVED.get(re.sub(":+", ":", name).rstrip("+")):
        return reason
    pattern, expected = _form_of_value(pythia.settings, name)
    if not re.fullmatch(pattern, value, re.IGNORECASE):
        return f"its value must be {expected}"
    if not pythia.readString(f"{command['name']} = {value}", False):
        return "Pythia does not know the name, or the value is out of its range"
    return why_ignored(line)


def _form_of_value(settings: Any, name: str) -> tuple[str, str]:
    if settings.isFlag(name) or name.endswith(":maydecay"):
        return _SWITCH, "on or off"
    if name.endswith(":onmode"):
        return f"{_SWITCH}|2|3", "on, off, 2 or 3"
    if settings.isMode(name):
        return _INTEGER, "an integer"
    if settings.isParm(name) or re.search(r":(m0|mwidth|mmin|mmax|tau0|bratio)$", name):
        return _NUMBER, "a number"
    if re.search(r":(on|off)(pos|neg)?if", name):
        return rf"{_INTEGER}(\s+{_INTEGER})*", "PDG codes with spaces between them"
    return ".+", "given"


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
