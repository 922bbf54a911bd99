"""A workspace's channels laid out in flat arrays, for the compiled loops of `rates`.

yield = (nominal + Σ shifts) × Π scale factors × Π bin factors, for each sample and bin. pyhf
evaluates every modifier on every sample and bin. Here a bin meets only those that act on it.
"""

from typing import Any, NamedTuple

import numpy as np

from hcol.stats._histfactory.formulas import rate_terms
from hcol.stats._histfactory.parameters import Parameters

#: The columns of `FlatModel.channels` and `FlatModel.samples`.
BIN, SAMPLE, SCALAR, LAYER, IS_PROFILED, IS_FITTED = range(6)
TEMPLATE, FACTOR, SHIFT = range(3)


class FlatModel(NamedTuple):
    """In `channels` and `samples`, a row says where its parts start. The next row ends them."""

    channels: np.ndarray
    samples: np.ndarray
    #: For each sample, its nominal bins, and then the low and the high side of each `histosys`.
    templates: np.ndarray
    #: For each channel, the parameters that act on whole samples there.
    scalars: np.ndarray
    #: For each scale factor: which of those it belongs to, and its row of `rate_terms`. A factor
    #: that is the parameter itself has the row -1.
    factors: np.ndarray
    rate_terms: np.ndarray
    #: For each `histosys`, which of the channel's scalars it belongs to.
    shifts: np.ndarray
    #: A layer is a modifier with a factor for each bin. This is its parameter for the first bin.
    #: Only a channel's first layer can be profiled.
    layers: np.ndarray
    #: Whether each layer of its channel (columns) scales each sample.
    is_scaled: np.ndarray
    #: `Parameters.table`.
    parameters: np.ndarray
    #: Where each parameter comes in a point's derivatives. Any other goes to a spare, last place.
    places: np.ndarray
    spare: int


def lay_out(
    specs: list[dict[str, Any]], parameters: Parameters, interests: list[int]
) -> tuple[FlatModel, np.ndarray, np.ndarray]:
    """The model, the parameters left to the optimiser, and those of them that interpolate."""
    channels, samples, templates, scalars, factors, sides, shifts, layers, scaled = (
        list[Any]() for _ in range(9)
    )
    first, is_floating, interpolating = parameters.first, ~parameters.fixed, set()
    first_bin = size = 0
    for spec in specs:
        columns, rows_of, first_sample = dict[str, int](), dict[str, list[int]](), len(samples)
        bins = len(spec["samples"][0]["data"])
        for sample in spec["samples"]:
            samples.append((size, len(factors) // 2, len(shifts)))
            templates.append(sample["data"])
            for modifier in sample["modifiers"]:
                name, kind, data = modifier["name"], modifier["type"], modifier["data"]
                if kind == "normsys":
                    factors += columns.setdefault(name, len(columns)), len(sides) // 2
                    sides += data["lo"], data["hi"]
                    interpolating.add(name)
                elif kind == "histosys":
                    shifts.append(columns.setdefault(name, len(columns)))
                    templates += data["lo_data"], data["hi_data"]
                    interpolating.add(name)
                elif kind in ("normfactor", "lumi"):
                    factors += columns.setdefault(name, len(columns)), -1
                else:
                    rows_of.setdefault(name, []).append(len(samples) - 1)
            size += bins * (1 + 2 * (len(shifts) - samples[-1][SHIFT]))

        # Of the constrained factors, those that have the most free parameters are profiled.
        ranked = []
        for number, (name, rows) in enumerate(rows_of.items()):
            at = parameters.of_bins(name, spec["name"], bins)
            is_kept = at.start in interests or parameters.kinds[name] == "shapefactor"
            ranked.append((is_kept, np.count_nonzero(parameters.fixed[at]), number, at, rows))
        ranked.sort()
        if is_profiled := bool(ranked) and not ranked[0][0]:
            is_floating[ranked[0][3]] = False
        channels.append((first_bin, first_sample, len(scalars), len(layers), is_profiled, True))
        for layer, (*_, at, rows) in enumerate(ranked):
            layers.append(at.start)
            scaled += [(row, layer) for row in rows]
        scalars += map(first.__getitem__, columns)
        first_bin += bins
    channels.append((first_bin, len(samples), len(scalars), len(layers), False, False))
    is_scaled = np.zeros((len(samples), max((layer + 1 for _, layer in scaled), default=1)), bool)
    if scaled:
        is_scaled[tuple(zip(*scaled, strict=True))] = True
    samples.append((size, len(factors) // 2, len(shifts)))

    (floating,) = is_floating.nonzero()
    places = np.full(len(is_floating), len(floating))
    places[floating] = np.arange(len(floating))
    model = FlatModel(
        np.array(channels, np.int64),
        np.array(samples, np.int64),
        np.concatenate(templates),
        np.array(scalars, np.int64),
        np.array(factors, np.int64).reshape(-1, 2),
        rate_terms(np.array(sides, np.float64).reshape(-1, 2)),
        np.array(shifts, np.int64),
        np.array(layers, np.int64),
        is_scaled,
        parameters.table,
        places,
        len(floating),
    )
    bending = sorted(first[name] for name in interpolating if is_floating[first[name]])
    return model, floating, np.array(bending, np.int64)
