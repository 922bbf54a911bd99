"""From histograms, by region, process and variation, to a pyhf workspace."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from hcol.errors import InputError
from hcol.stats._histfactory.bad_bins import repair_bins
from hcol.stats.printing import Noted, short_repr
from hcol.stats.regions import NOMINAL, Binning, Region, pair_variations, read_regions
from hcol.stats.workspaces import plain

__all__ = ["Binning", "BuiltWorkspace"]

Names = str | Collection[str]
#: Taken for a background, a process of one of these names would give a wrong fit.
_NAME_OF_DATA = re.compile(r"(?i)observed|(pseudo_?)?data(_obs|[_ -]?(run)?\d.*)?")
#: No fluctuation leaves a region without data if its background has this many events.
_SURELY_SEEN = 50


class BuiltWorkspace(Noted, dict[str, Any]):
    """A pyhf workspace: a dict of plain lists and numbers, which `json.dump` can write.

    The attributes are not among its items, since pyhf's format has no place for them.

    Attributes:
        notes: Each rule that was applied while building it. The result of a fit repeats them.
        binning: Each region's edges and label, which the plots of a fit use.
    """

    def __init__(self, content: Mapping[str, Any]) -> None:
        super().__init__(content)
        self.binning: dict[str, Binning] = {}

    def __repr__(self) -> str:
        samples = [sample for channel in self["channels"] for sample in channel["samples"]]
        return short_repr(
            self,
            regions=len(self["channels"]),
            bins=sum(len(each["data"]) for each in self["observations"]),
            processes=len({each["name"] for each in samples}),
            modifiers=len({each["name"] for sample in samples for each in sample["modifiers"]}),
        )


def build_workspace(
    histograms: Any,
    *,
    signal: Names,
    data: Names | None = "data",
    flow: bool = False,
    rebin: Any = None,
    luminosity: float = 0.0,
    rates: Mapping[str, Mapping[str, float | Sequence[float]]] | None = None,
    free: Names | Mapping[str, Names] = (),
    two_point: Mapping[str, Mapping[str, str]] | None = None,
    unmirrored: Names = (),
    rate_only: Names = (),
    shape_only: Names = (),
    statistics: bool = True,
    blind: bool | Names = False,
    poi: str = "mu",
    mu_bounds: Sequence[float] | None = None,
) -> BuiltWorkspace:
    """Make a pyhf workspace of histograms that are normalised to the luminosity.

    A variation becomes one nuisance parameter, shared by all regions and processes. It scales a
    process by the change of its sum (`normsys`), and moves its bins by the rest (`histosys`). A
    variation with only one side is mirrored. The model is HistFactory (CERN-OPEN-2012-016).

    Args:
        histograms: A `hist.Hist` for each region, by the region's name, or one with an axis named
            `region`. The other axes are `process`, `variation` (`nominal`, `NAME_up`, `NAME_down`)
            and one observable. A variation does not apply to a process that did not fill it.
        signal: The process, or the processes, that μ scales.
        data: The process that holds the data, or several to add up. A region without them gets
            Asimov data: the nominal signal and background. None gives those to every region.
        flow: Whether underflow and overflow join the first and the last bin.
        rebin: How many neighbouring bins to join, or the edges to keep; or a dict of either, by
            region. Bins outside the edges count as underflow and overflow.
        luminosity: The relative uncertainty on all simulated processes, such as 0.016.
        rates: Uncertainties on normalisations, by name and then by process. 0.2 means ±20%, and
            (-0.1, 0.3) gives the change down and the change up.
        free: Processes whose normalisation floats, each with a factor `PROCESS_norm`; or a dict
            of the processes that each named factor scales.
        two_point: Variations that were filled as processes of their own. An example is
            `{"shower": {"ttbar": "ttbar_herwig"}}`.
        unmirrored: Variations whose missing side is the nominal histogram, and no mirror image.
        rate_only: Variations whose change of shape is dropped.
        shape_only: Variations whose change of a process's sum in each region is dropped.
        statistics: Whether each bin gets a factor (`staterror`) for the size of the simulation.
        blind: True replaces the data of every region by Asimov data, and a list those it names.
        poi: The name of μ in the workspace.
        mu_bounds: The lowest and the highest μ. The default is from 0 to more than the data allow.

    Returns:
        The workspace, as a dict with `notes`.

    >>> import hcol
    >>> from hist import Hist
    >>> histogram = (
    ...     Hist.new.StrCat([], name="process", growth=True)
    ...     .StrCat([], name="variation", growth=True)
    ...     .Reg(2, 100, 200, name="mass")
    ...     .Weight()
    ... )
    >>> _ = histogram.fill("ttbar", "nominal", [120] * 100 + [170] * 400, weight=0.1)
    >>> _ = histogram.fill("ttbar", "jes_up", [120] * 90 + [170] * 430, weight=0.1)
    >>> _ = histogram.fill("ttbar", "jes_down", [120] * 110 + [170] * 370, weight=0.1)
    >>> _ = histogram.fill("wjets", "nominal", [120] * 300 + [170] * 100, weight=0.1)
    >>> _ = histogram.fill("data", "nominal", [120] * 42 + [170] * 57)
    >>> workspace = hcol.build_workspace({"4j2b": histogram}, signal="ttbar", luminosity=0.02)
    >>> workspace
    BuiltWorkspace(regions=1, bins=2, processes=2, modifiers=4)
    >>> round(hcol.fit(workspace).mu, 2)
    1.18
    """
    regions = read_regions(histograms, rebin, flow)
    processes = list(dict.fromkeys(name for each in regions.values() for name in each.processes))
    measured = _data_processes(data, processes)
    _require_nominal(measured, regions)
    two_point = two_point or {}
    for name, pairs in two_point.items():
        _known([*pairs, *pairs.values()], processes, f"two_point[{name!r}]", "process")
    apart = {*measured, *(other for pairs in two_point.values() for other in pairs.values())}
    simulated = [name for name in processes if name not in apart]
    signals = _known(signal, simulated, "signal", "simulated process")
    if isinstance(blind, bool) or data is None:
        blind = list(regions) if blind or data is None else []
    blinded = _known(blind, regions, "blind", "region")

    sides = _sides(regions, simulated, two_point)
    variations = {name for of_process in sides.values() for name in of_process}
    choices = {"unmirrored": unmirrored, "rate_only": rate_only, "shape_only": shape_only}
    chosen = {key: _known(names, variations, key, "variation") for key, names in choices.items()}
    rates = dict(rates or {})
    if luminosity:
        if "luminosity" in rates:
            raise InputError("luminosity is given twice: leave it out of rates")
        rates["luminosity"] = dict.fromkeys(simulated, luminosity)
    factors = _free_factors(free, simulated, poi, signals, taken={*variations, *rates})
    builder = _Builder(sides, _rate_modifiers(rates, sides), factors, statistics, [], **chosen)

    for process in simulated:
        if not any((process, NOMINAL) in each.values for each in regions.values()):
            advice = "; if it is a variation of another, see two_point" * bool(sides.pop(process))
            builder.notes.append(f"{process!r} has no nominal events, so it is left out{advice}")

    channels, observations, asimov = list[Any](), list[Any](), []
    for name, region in regions.items():
        samples = list(builder.samples(name, region))
        is_measured = name not in blinded and any(each in region.processes for each in measured)
        counts = np.zeros(len(region.binning.edges) - 1)
        for process in measured * is_measured:
            counts += region.values.get((process, NOMINAL), 0)
        if not samples:
            if counts.any():
                raise InputError(f"region {name!r} has data but no simulated events: leave it out")
            builder.notes.append(f"region {name!r} is empty, so it is left out")
            continue
        background = sum(each["data"].sum() for each in samples if each["name"] not in signals)
        if is_measured and not counts.any() and background > _SURELY_SEEN:
            raise InputError(
                f"region {name!r} has no data, but {background:,.0f} events of background: if its "
                "data were left out on purpose, list it in blind"
            )
        channels.append({"name": name, "samples": samples})
        observations.append({"name": name, "data": counts if is_measured else _asimov(samples)})
        asimov += [] if is_measured else [name]
    if not _scaled_events(channels, signals):
        raise InputError(f"the signal {signals} has no events in any region's bins")

    repairs = repair_bins({"channels": channels, "observations": observations}, {}, poi)
    for channel, observation in zip(channels, observations, strict=True):
        if channel["name"] in asimov:
            observation["data"] = _asimov(channel["samples"])
        elif observation["data"].min() < 0:
            raise InputError(f"region {channel['name']!r}: the data have a negative bin")
    if asimov:
        builder.notes.append(f"the data of {asimov} are Asimov data, for {poi} = 1")
    events = sum(each["data"].sum() for each in observations)
    parameters = list(_factor_settings(factors, channels, events, poi, mu_bounds))
    measurement = {"name": "measurement", "config": {"poi": poi, "parameters": parameters}}
    content = {"channels": channels, "observations": observations, "measurements": [measurement]}
    workspace = BuiltWorkspace(plain(content) | {"version": "1.0.0"})
    workspace.binning = {each["name"]: regions[each["name"]].binning for each in channels}
    for name, starts in repairs.starts.items():
        edges, label = workspace.binning[name]
        workspace.binning[name] = Binning(edges[[*starts, -1]], label)
    return workspace.noting(builder.notes + repairs.notes)


#: Where the down and the up side of a variation are, as (process, variation), if anywhere.
_Sides = list[tuple[str, str] | None]


@dataclass(frozen=True)
class _Builder:
    #: By simulated process, and then by variation.
    sides: dict[str, dict[str, _Sides]]
    rates: dict[str, list[dict[str, Any]]]
    #: The processes that each free factor scales.
    factors: dict[str, list[str]]
    statistics: bool
    notes: list[str]
    unmirrored: list[str]
    rate_only: list[str]
    shape_only: list[str]

    def samples(self, name: str, region: Region) -> Iterator[dict[str, Any]]:
        empty = np.zeros(len(region.binning.edges) - 1)
        for process, variations in self.sides.items():
            if process not in region.processes:
                continue
            nominal, modifiers = region.values.get((process, NOMINAL), empty), list[Any]()
            for source, places in variations.items():
                if not any(place in region.values for place in places):
                    continue
                # The process fills this side somewhere, so here it has moved all events away.
                sides = [place and region.values.get(place, empty) for place in places]
                where = f"region {name!r}, {process!r}"
                modifiers += self._variation(source, nominal, sides, where)
            if not nominal.any() and not modifiers:
                continue
            modifiers += self.rates[process]
            for factor, scaled in self.factors.items():
                modifiers += [_modifier(factor, "normfactor", None)] * (process in scaled)
            if self.statistics:
                if region.variances is None:
                    raise InputError(
                        f"region {name!r}: the histogram has not kept the squares of its weights: "
                        "fill one with hist.storage.Weight(), or pass statistics=False"
                    )
                errors = np.sqrt(region.variances[process])
                # pyhf cuts this modifier's name at a slash.
                escaped = name.replace("%", "%25").replace("/", "%2F")
                modifiers.append(_modifier(f"staterror_{escaped}", "staterror", errors))
            yield {"name": process, "data": nominal.copy(), "modifiers": modifiers}

    def _variation(
        self, source: str, nominal: np.ndarray, sides: list[Any], where: str
    ) -> Iterator[dict[str, Any]]:
        if source in self.unmirrored:
            sides = [nominal if side is None else side for side in sides]
        if all(side is None or (side == nominal).all() for side in sides):
            return

        def completed(pair: list[Any], centre: Any) -> list[Any]:
            return [2 * centre - pair[1 - k] if pair[k] is None else pair[k] for k in (0, 1)]

        with np.errstate(all="ignore"):
            ratios = [None if side is None else side.sum() / nominal.sum() for side in sides]
            low, high = completed(ratios, 1.0)
        if not (0 < low < np.inf and 0 < high < np.inf):
            self.notes.append(
                f"{where}: {source!r} is kept whole, as one histosys, since no positive factor "
                "gives its change of rate"
            )
        else:
            if source not in self.shape_only:
                yield _modifier(source, "normsys", {"lo": low, "hi": high})
            if source in self.rate_only or len(nominal) == 1:
                return
            sides = [ratio and side / ratio for side, ratio in zip(sides, ratios, strict=True)]
        low, high = completed(sides, nominal)
        yield _modifier(source, "histosys", {"lo_data": low.copy(), "hi_data": high.copy()})


def _data_processes(data: Names | None, processes: list[str]) -> list[str]:
    if data is None or data == "data":
        measured = ["data"] * ("data" in processes)
    else:
        measured = _known(data, processes, "data", "process")
    for name in processes:
        if name not in measured and _NAME_OF_DATA.fullmatch(name):
            raise InputError(
                f"the process {name!r} would count as a background. If it holds data, list it in "
                "data, with blind=True if it is not to be fitted. Otherwise rename or remove it"
            )
    return measured


def _require_nominal(measured: list[str], regions: dict[str, Region]) -> None:
    """Data under another label would be taken for no events at all."""
    filled = {place for each in regions.values() for place in each.values}
    for process, label in sorted(filled):
        if process in measured and (process, NOMINAL) not in filled:
            raise InputError(
                f"{process!r} is filled under the variation {label!r}, and never under "
                f"{NOMINAL!r}, which is where the data are read"
            )


def _sides(
    regions: dict[str, Region], simulated: list[str], two_point: Mapping[str, Mapping[str, str]]
) -> dict[str, dict[str, _Sides]]:
    """The variations of each process: those that it has filled in any region."""
    labels = dict.fromkeys(label for each in regions.values() for label in each.variations)
    filled = {place for each in regions.values() for place in each.values}
    sides: dict[str, dict[str, _Sides]] = {process: {} for process in simulated}
    for name, pair in pair_variations(labels).items():
        for process in simulated:
            places = [(process, each) if (process, each) in filled else None for each in pair]
            if any(places):
                sides[process][name] = places  # type: ignore[assignment]
    for name, pairs in two_point.items():
        for process in _known(pairs, simulated, f"two_point[{name!r}]", "simulated process"):
            if name in sides[process]:
                raise InputError(f"{process!r} already has a variation {name!r}: rename one")
            sides[process][name] = [None, (pairs[process], NOMINAL)]
    return sides


def _rate_modifiers(
    rates: Mapping[str, Mapping[str, Any]], sides: dict[str, dict[str, _Sides]]
) -> dict[str, list[dict[str, Any]]]:
    modifiers: dict[str, list[dict[str, Any]]] = {process: [] for process in sides}
    for name, sizes in rates.items():
        if not isinstance(sizes, Mapping):
            raise InputError(f'rates[{name!r}] gives a size for each process, as in {{"top": 0.2}}')
        for process in _known(sizes, sides, f"rates[{name!r}]", "simulated process"):
            if name in sides[process]:
                raise InputError(f"{process!r} already has a variation {name!r}: rename one")
            size = np.asarray(sizes[process])
            is_valid = size.dtype.kind in "iuf" and size.shape in ((), (2,))
            factors = 1.0 + size * (1 if size.ndim else np.array([-1, 1])) if is_valid else size
            if not (is_valid and np.isfinite(factors).all() and factors.min() > 0):
                raise InputError(
                    f"the uncertainty {name!r} is {sizes[process]!r}: give a fraction below 1, or "
                    "the changes down and up, as in (-0.5, 1.0)"
                )
            if size.ndim and size.min() > 0.5:
                raise InputError(
                    f"the uncertainty {name!r} is {sizes[process]!r}, which look like factors: "
                    "give the changes down and up, as in (-0.1, 0.1) for 0.9 and 1.1"
                )
            data = {"lo": factors[0], "hi": factors[1]}
            modifiers[process].append(_modifier(name, "normsys", data))
    return modifiers


def _free_factors(
    free: Any, simulated: list[str], poi: str, signals: list[str], taken: set[str]
) -> dict[str, list[str]]:
    if not isinstance(free, Mapping):
        free = {f"{each}_norm": each for each in _known(free, simulated, "free", "process")}
    for name in [poi, *free]:
        if name in taken or (name == poi and poi in free):
            raise InputError(f"{name!r} names both a free factor and another parameter: rename one")
    factors = {name: _known(free[name], simulated, "free", "simulated process") for name in free}
    return {poi: signals} | factors


def _factor_settings(
    factors: dict[str, list[str]],
    channels: list[dict[str, Any]],
    events: float,
    poi: str,
    mu_bounds: Sequence[float] | None,
) -> Iterator[dict[str, Any]]:
    for name, processes in factors.items():
        if not (scaled := _scaled_events(channels, processes)):
            continue
        # pyhf's own bound of 10 would cut short the fit of a weak signal.
        low, high = 0.0, float(max(10, math.ceil(3 * (events + 10) / scaled)))
        if name == poi and mu_bounds is not None:
            bounds = np.asarray(mu_bounds, float)
            if bounds.shape != (2,) or not -np.inf < bounds[0] < bounds[1] < np.inf:
                raise InputError(f"mu_bounds are two finite numbers, lower first, not {mu_bounds}")
            low, high = bounds.tolist()
        yield {"name": name, "inits": [min(max(1.0, low), high)], "bounds": [[low, high]]}


def _scaled_events(channels: list[dict[str, Any]], processes: list[str]) -> float:
    samples = (sample for channel in channels for sample in channel["samples"])
    return sum(np.abs(each["data"]).sum() for each in samples if each["name"] in processes)


def _asimov(samples: list[dict[str, Any]]) -> np.ndarray:
    return np.maximum(np.sum([each["data"] for each in samples], axis=0), 0)


def _known(names: str | Iterable[str], known: Collection[str], option: str, kind: str) -> list[str]:
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    names = list(dict.fromkeys([names] if is_one else names))  # type: ignore[list-item]
    for name in names:
        if name not in known:
            nearest = get_close_matches(str(name), list(known), n=3, cutoff=0)
            raise InputError(f"{option}: there is no {kind} {name!r}; the nearest are {nearest}")
    return names


def _modifier(name: str, kind: str, data: Any) -> dict[str, Any]:
    return {"name": name, "type": kind, "data": data}
