"""A workspace's parameters, with the defaults that pyhf gives them, laid out in flat arrays."""

from functools import cached_property
from typing import Any

import numpy as np

from hcol.errors import InputError

#: The rows of `Parameters.table`.
START, LOWER, UPPER, AUXILIARY, PRECISION, COUNT, FIXED = range(7)
#: For each kind of parameter, its column of that table, and what else a measurement may set.
_KINDS = {
    "normsys": ((0, -5, 5, 0, 1, 0, 0), {"auxdata"}),
    "normfactor": ((1, 0, 10, 0, 0, 0, 0), set()),
    "lumi": ((1, 0, 10, 1, 1, 0, 0), {"auxdata", "sigmas"}),
    "shapefactor": ((1, 0, 10, 0, 0, 0, 0), set()),
    "staterror": ((1, 1e-10, 10, 1, 1, 0, 0), {"auxdata", "sigmas"}),
    "shapesys": ((1, 1e-10, 10, 1, 0, 1, 0), {"auxdata", "factors"}),
}
_ROWS = {"inits": START, "auxdata": AUXILIARY, "sigmas": PRECISION, "factors": COUNT}
_OF_BINS = ("shapefactor", "staterror", "shapesys")


class Parameters:
    """Names, starting values, bounds and constraints, with one entry for each parameter.

    A Gaussian constraint has a `precision` 1/σ², and a Poisson one expects `factor` times the
    parameter. Both measured `auxiliary`. Each is zero where it does not apply.
    """

    def __init__(self, channels: list[dict[str, Any]], configured: dict[str, Any]) -> None:
        #: By the name of a modifier: its kind, where a `histosys` counts as a `normsys`, its
        #: number of parameters, and the index of the first of them.
        self.kinds: dict[str, str] = {}
        self.sizes: dict[str, int] = {}
        self.first: dict[str, int] = {}
        #: Where each channel starts in a `staterror` that several share.
        self._offsets: dict[tuple[str, str], int] = {}
        errors = self._survey(channels)
        size = 0
        for name, count in self.sizes.items():
            self.first[name], size = size, size + count
        defaults = [_KINDS[self.kinds[name]][0] for name in self.sizes]
        columns = np.array(defaults, np.float64).reshape(-1, 7).T
        self.table = table = np.ascontiguousarray(columns.repeat(list(self.sizes.values()), axis=1))
        for name, by_channel in errors.items():
            own = table[:, self.first[name] :][:, : self.sizes[name]]
            totals, variances = map(np.concatenate, by_channel)
            own[FIXED] = is_fixed = (totals <= 0) | (variances <= 0)
            row = PRECISION if self.kinds[name] == "staterror" else COUNT
            np.divide(totals * totals, variances, out=own[row], where=~is_fixed)
            if row == COUNT:
                own[AUXILIARY] = own[COUNT]
        if self.kinds.get("lumi") == "lumi":
            for key in ("bounds", "inits", "auxdata", "sigmas"):
                if key not in configured.get("lumi", ()):
                    raise InputError(f"parameter 'lumi' needs 1 {key} in the measurement")
        for name, settings in configured.items():
            if name in self.first:
                self._configure(name, settings)
        self.start, self.lower, self.upper, self.auxiliary, self.precision, self.factor, _ = table
        self.fixed = table[FIXED] > 0

    @cached_property
    def names(self) -> list[str]:
        """pyhf's name for each parameter."""
        names = []
        for name, size in self.sizes.items():
            is_listed = self.kinds[name] in _OF_BINS
            names += [f"{name}[{index}]" for index in range(size)] if is_listed else [name]
        return names

    def of_bins(self, name: str, channel: str, bins: int) -> slice:
        """A modifier's parameters for the bins of one channel."""
        first = self.first[name] + self._offsets.get((name, channel), 0)
        return slice(first, first + bins)

    def _survey(self, channels: list[dict[str, Any]]) -> dict[str, tuple[list[Any], list[Any]]]:
        """Find the kinds and sizes. Return, by channel, what each constrained bin factor scales
        and the variance of that."""
        kinds, sizes, errors = self.kinds, self.sizes, dict[str, tuple[list[Any], list[Any]]]()
        shared: dict[str, int] = {}
        for channel in channels:
            for sample in channel["samples"]:
                nominal = sample["data"]
                for modifier in sample["modifiers"]:
                    name, kind = modifier["name"], modifier["type"]
                    kind = "normsys" if kind == "histosys" else kind
                    if kinds.setdefault(name, kind) != kind:
                        raise InputError(
                            f"{name!r} names both a {kinds[name]} and a {modifier['type']}, which "
                            "cannot share a parameter: rename one"
                        )
                    if kind not in _OF_BINS:
                        sizes[name] = 1
                    elif kind == "staterror":
                        totals, variances = errors.setdefault(name, ([], []))
                        if (name, channel["name"]) in self._offsets:
                            totals[-1] = totals[-1] + nominal
                            variances[-1] += modifier["data"] ** 2
                        else:
                            self._offsets[name, channel["name"]] = shared.get(name, 0)
                            shared[name] = shared.get(name, 0) + len(nominal)
                            totals.append(nominal)
                            variances.append(modifier["data"] ** 2)
                    elif name in errors:
                        raise InputError(
                            f"shapesys {name!r} cannot be shared: give each its own name"
                        )
                    elif sizes.setdefault(name, len(nominal)) != len(nominal):
                        raise InputError(
                            f"the channels of shapefactor {name!r} differ in their bins"
                        )
                    elif kind == "shapesys":
                        errors[name] = [nominal], [np.maximum(modifier["data"], 0) ** 2]
        sizes |= shared
        return errors

    def _configure(self, name: str, settings: dict[str, Any]) -> None:
        size = self.sizes[name]
        own = self.table[:, self.first[name] : self.first[name] + size]
        for key, values in settings.items():
            if key == "fixed":
                own[FIXED] = values
            elif key == "name":
                continue
            elif key not in ("inits", "bounds", *_KINDS[self.kinds[name]][1]):
                raise InputError(f"parameter {name!r} is a {self.kinds[name]}, which has no {key}")
            elif len(values) != size or (key == "bounds" and {*map(len, values)} != {2}):
                raise InputError(f"parameter {name!r} needs {size} {key} in the measurement")
            elif key == "bounds":
                own.T[:, LOWER : UPPER + 1] = values
            elif key in ("sigmas", "factors") and min(values) <= 0:
                raise InputError(f"parameter {name!r}: sigmas and factors must be positive")
            else:
                own[_ROWS[key]] = np.array(values, np.float64) ** -2 if key == "sigmas" else values
        for index, (start, lower, upper) in enumerate(own[: UPPER + 1].T.tolist()):
            if not lower <= start <= upper:
                raise InputError(
                    f"parameter {name!r}: inits must lie within bounds, lower bound first"
                )
            if lower == upper:
                own[FIXED, index] = 1
