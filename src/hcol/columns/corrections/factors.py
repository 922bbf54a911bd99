"""The factors on an event's weight, each with its variations. `applying` multiplies them."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hcol.columns.buffers import to_host
from hcol.columns.corrections.inputs import EventValues
from hcol.columns.corrections.lookups import BoundLookup
from hcol.columns.corrections.settings import (
    DIRECTIONS,
    Lookup,
    ScaleFactor,
    WeightVariation,
    WeightVector,
)

#: After its members, a PDF set may have two more that vary αs.
_OF_ALPHA_S = 2


class Factor(NamedTuple):
    """Each value is a number, or has one for each event."""

    nominal: Any
    #: `NAME_up` and `NAME_down`, with what replaces `nominal` there. Worked out only if asked for.
    varied: Iterator[tuple[str, Any]]


class LookedUp:
    def __init__(self, name: str, settings: ScaleFactor, stored: Mapping[Path, bytes]) -> None:
        self.collection = None if settings.per == "event" else settings.per
        self._settings, self._variations = settings, settings.all_variations(name)
        changes = [getattr(each, side) for each in self._variations.values() for side in DIRECTIONS]
        self._lookup = BoundLookup(settings, stored[settings.file], changes)
        self.variables = [*self._lookup.variables, *settings.where]
        self.variables += [name for each in self._variations.values() for name in each.where]
        self._efficiency: Any = settings.efficiency
        if isinstance(settings.efficiency, Lookup):
            self._efficiency = BoundLookup(settings.efficiency, stored[settings.efficiency.file])
            self.variables += self._efficiency.variables

    def __call__(self, read: EventValues) -> Factor:
        at = np.flatnonzero(read.within(self._settings.where))
        owners = read.owners[at]
        if self._settings.combine == "leading":
            order = np.lexsort((-read("pt")[at], owners))
            owners, first = np.unique(owners[order], return_index=True)
            at = at[order[first]]
        combined = product = partial(_product, owners, len(read.branches))
        if (efficiency := self._efficiency) is not None:
            if isinstance(efficiency, BoundLookup):
                efficiency = efficiency.evaluate(read, at)
            combined = partial(_for_any, product, efficiency)
        nominal = self._lookup.evaluate(read, at)

        def varied() -> Iterator[tuple[str, Any]]:
            for name, variation in self._variations.items():
                covered = np.flatnonzero(read.within(variation.where)[at])
                for side in DIRECTIONS:
                    values, changes = nominal.copy(), getattr(variation, side)
                    values[covered] = self._lookup.varied(
                        read, at[covered], changes, values[covered]
                    )
                    yield f"{name}_{side}", combined(values)

        return Factor(combined(nominal), varied())


def _product(owners: np.ndarray, events: int, values: Any) -> np.ndarray:
    product = np.ones(events)
    np.multiply.at(product, owners, np.asarray(values, float))
    return product


def _for_any(product: Any, efficiency: Any, factors: np.ndarray) -> np.ndarray:
    """The chance that some object passes in data, over that in simulation."""
    data, simulated = 1 - product(1 - factors * efficiency), 1 - product(1 - efficiency)
    return np.divide(data, simulated, out=np.ones(len(data)), where=simulated != 0)


class Stated:
    def __init__(self, name: str, settings: WeightVariation) -> None:
        self.collection = None if settings.per == "event" else settings.per
        self._name, self._settings = name, settings
        sources = (settings.nominal, settings.up, settings.down)
        self.variables = [*(each for each in sources if isinstance(each, str)), *settings.where]

    def __call__(self, read: EventValues) -> Factor:
        at = cache(lambda: np.flatnonzero(read.within(self._settings.where)))

        def value(side: str) -> Any:
            if (source := getattr(self._settings, side)) == 1:
                return 1.0
            values = read(source)[at()] if isinstance(source, str) else source
            if not np.isfinite(values).all():
                raise read.error(f"{source} is not finite for some objects")
            return _product(read.owners[at()], len(read.branches), values)

        varied = ((f"{self._name}_{side}", value(side)) for side in DIRECTIONS)
        return Factor(value("nominal"), varied)


class Members:
    """Each member of a PDF set is a variation, and they add in quadrature to its uncertainty."""

    collection = None

    def __init__(self, name: str, settings: WeightVector) -> None:
        self._names, self._settings = settings.names(name), settings
        self.variables = [f"{settings.branch}[0]"]

    def __call__(self, read: EventValues) -> Factor:
        return Factor(1.0, self._varied(read))

    def _varied(self, read: EventValues) -> Iterator[tuple[str, Any]]:
        branch, count = self._settings.branch, len(self._names)
        offsets, values = map(to_host, read.branches.jagged(branch))
        lengths, is_hessian = np.diff(offsets), self._settings.kind == "hessian"
        # Replicas need no central entry, and some files have none.
        centrals = [1] if is_hessian else [0, 1]
        if (odd := ~np.isin(lengths - count, [*centrals, *np.add(centrals, _OF_ALPHA_S)])).any():
            raise read.error(
                f"{branch} has {lengths[odd][0]} entries in some events, which are not a central "
                f"one, {count} members and perhaps two for αs: correct `members`. Its title is "
                f"{read.branches.title(branch).strip()!r}"
            )
        first = offsets[:-1] + (lengths - count) % _OF_ALPHA_S
        members = values[first + np.arange(count)[:, None]].astype(float)
        if is_hessian:
            steps = members - values[first - 1]
        else:
            steps = (members - members.mean(axis=0)) / np.sqrt(count - 1)
        if not np.isfinite(steps).all():
            raise read.error(f"{branch} is not finite in some events, so their weights cannot be")
        for name, step in zip(self._names, steps, strict=True):
            yield f"{name}_up", 1 + step
            yield f"{name}_down", 1 - step


def of_vector(name: str, settings: WeightVector) -> list[Stated | Members]:
    if settings.kind != "scale":
        return [Members(name, settings)]
    branch = settings.branch
    return [
        Stated(f"{name}_{mu}", WeightVariation(up=f"{branch}[{mu}=2]", down=f"{branch}[{mu}=0.5]"))
        for mu in ("muR", "muF")
    ]
