"""A workspace's parameters as pyhf defines them, laid out in flat arrays.

This is the one file that uses pyhf's undocumented `required_parset` and the form of its result.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import pyhf
from pyhf.parameters import reduce_paramsets_requirements

from hcol.errors import InputError


class Parameters:
    """Names, starting values, bounds and constraints, with one entry for each parameter.

    A Gaussian constraint has a `precision` 1/σ², and a Poisson one expects `factor` times the
    parameter. Both measured `auxiliary`. Each is zero where it does not apply.
    """

    def __init__(self, channels: list[dict[str, Any]], configured: dict[str, Any]) -> None:
        required, self._offsets = _requirements(channels)
        try:
            sets = reduce_paramsets_requirements(required, configured)
        except (pyhf.exceptions.InvalidNameReuse, pyhf.exceptions.InvalidModel) as error:
            raise InputError(f"the measurement's parameters: {error}") from error

        self.names: list[str] = []
        #: The index of each set's first parameter, by the name of its modifier.
        self.first: dict[str, int] = {}
        columns = []
        for name, each in sets.items():
            size = each["n_parameters"]
            self.first[name] = len(self.names)
            self.names += [name] if each["is_scalar"] else [f"{name}[{i}]" for i in range(size)]
            columns.append(_columns(name, each))
        table = np.concatenate(columns, axis=1) if columns else np.empty((7, 0))
        self.start, self.lower, self.upper, self.auxiliary, self.precision, self.factor = table[:6]
        self.fixed = table[6] > 0

    def of_bins(self, name: str, channel: str, bins: int) -> np.ndarray:
        """The indices of a modifier's parameters for the bins of one channel."""
        return self.first[name] + self._offsets.get((name, channel), 0) + np.arange(bins)


def _requirements(
    channels: list[dict[str, Any]],
) -> tuple[dict[str, list[dict[str, Any]]], dict[tuple[str, str], int]]:
    """What pyhf asks of each modifier, and where each channel starts in a shared `staterror`."""
    required = defaultdict(list)
    relative_errors: dict[str, list[float]] = defaultdict(list)
    offsets, asked = {}, set()
    for channel in channels:
        totals: dict[str, Any] = defaultdict(float)
        for sample in channel["samples"]:
            for modifier in sample["modifiers"]:
                name, kind, data = modifier["name"], modifier["type"], modifier["data"]
                if kind == "staterror":
                    totals[name] += np.array([sample["data"], data**2])
                elif kind == "shapesys" and name in required:
                    raise InputError(f"shapesys {name!r} cannot be shared: give each its own name")
                elif (form := (name, kind, len(sample["data"]))) not in asked:
                    asked.add(form)
                    needs = getattr(pyhf.modifiers, kind).required_parset(sample["data"], data)
                    required[name].append(needs)
        for name, (total, variance) in totals.items():
            offsets[name, channel["name"]] = len(relative_errors[name])
            relative_errors[name] += (
                np.sqrt(variance) / np.where(total > 0, total, np.inf)
            ).tolist()
    for name, errors in relative_errors.items():
        sigmas, fixed = [error or 1.0 for error in errors], [not error for error in errors]
        required[name].append(pyhf.modifiers.staterror.required_parset(sigmas, fixed))
    return required, offsets


def _columns(name: str, paramset: dict[str, Any]) -> np.ndarray:
    size = paramset["n_parameters"]
    # pyhf leaves an empty set under each key that does not apply.
    paramset = {key: value for key, value in paramset.items() if not isinstance(value, set)}

    def column(key: str, default: float, shape: tuple[int, ...] = (size,)) -> np.ndarray:
        value = paramset.get(key, default)
        try:
            return np.broadcast_to(np.array([] if value is None else value, np.float64), shape)
        except ValueError as error:
            raise InputError(f"parameter {name!r} needs {size} {key} in the measurement") from error

    lower, upper = column("bounds", 0, (size, 2)).T
    start, fixed, factor = column("inits", 0), column("fixed", 0), column("factors", 0)
    is_gaussian = paramset["paramset_type"] == "constrained_by_normal"
    sigma = column("sigmas", 1 if is_gaussian else np.inf)
    if not ((lower <= start) & (start <= upper)).all():
        raise InputError(f"parameter {name!r}: inits must lie within bounds, lower bound first")
    if (sigma <= 0).any() or (factor < 0).any():
        raise InputError(f"parameter {name!r}: sigmas and factors must be positive")
    fixed = np.maximum(fixed, lower == upper)
    return np.array([start, lower, upper, column("auxdata", 0), sigma**-2, factor, fixed])
