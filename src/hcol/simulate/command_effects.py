"""What Pythia commands do to a sample, told from their text so that a study file can be checked."""

import re

from hcol.simulate.settings import Generator

_OFF = ("off", "no", "false", "0")
_SHOWER_ELSEWHERE = "shower the file with the program that matches it, and give that as `hepmc`"
#: Pythia accepts these families of settings, but only a plugin acts on them. Each has its way out.
_NEED_A_PLUGIN = {
    "jetmatching": f"unmatched jets would be counted twice, so {_SHOWER_ELSEWHERE}",
    "powheg": f"start the shower at the event's scale with pTmaxMatch = 1, or {_SHOWER_ELSEWHERE}",
    "resonancedecayfilter": "choose the decays with the generator's `require`",
    "setlhedecayproduct": "choose the decays with onMode and onIfMatch",
}
_CHOOSES_CHANNELS = re.compile(
    r"onmode|(on|off)(pos|neg)?if\w+|(one|add)channel|bratio|memode|products|rescalebr"
)
_TAU = 15
_HADRONS = range(100, 1_000_000)


def why_ignored(line: str) -> str | None:
    """Why a command that Pythia accepts would have no effect on hcol's events.

    >>> why_ignored("JetMatching:merge = off") is None
    True
    """
    family, *rest = _words(line) or [""]
    is_off = bool(rest) and rest[-1] in _OFF
    if family in _NEED_A_PLUGIN and not is_off:
        return f"it does nothing without a plugin that hcol does not load: {_NEED_A_PLUGIN[family]}"
    if (family, *rest[:1]) == ("merging", "includeweightinxsection") and is_off:
        return "hcol reads the event's own weight, so the merging would do nothing: leave it on"
    return None


def uncounted_decay(generator: Generator, more: tuple[str, ...] = ()) -> str | None:
    """The first command, its own or of `more`, that forces a decay which its cross section omits.

    Pythia counts branching ratios only for the resonances of its own processes.

    >>> uncounted_decay(Generator(lhe="h.lhe", pythia=("25:m0 = 125", "25:onMode = off")))
    '25:onMode = off'
    """
    for line in () if generator.hepmc else generator.pythia + more:
        code = _forced_particle(line)
        if code is not None and (generator.lhe or code == _TAU or code in _HADRONS):
            return line
    return None


def _forced_particle(line: str) -> int | None:
    code, *rest = _words(line) or [""]
    # A channel's number may stand before the name, as in `25:3:onMode`.
    name, *values = (rest[1:] if rest and rest[0].isdecimal() else rest) or [""]
    opens = name == "onmode" and values[:1] in (["on"], ["yes"], ["true"], ["1"])
    return (
        int(code) if code.isdecimal() and _CHOOSES_CHANNELS.fullmatch(name) and not opens else None
    )


def _words(line: str) -> list[str]:
    """Pythia ignores case, and takes colons, equals signs and spaces alike for separators."""
    return re.findall(r"[^\s:=]+", re.split("[!#]", line)[0].lower())
