"""Which of a model's outputs a scorer returns, and turning logits into probabilities."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np
import torch

from hcol.errors import InputError

OutputKind = Literal["raw", "logits", "probabilities"]
#: One kind for the whole model, or a kind for each output, by its name or position.
Outputs = OutputKind | Mapping[Any, OutputKind]


def checked_outputs(outputs: Outputs | None) -> Outputs:
    if not outputs:
        raise InputError(
            "say what this model gives: outputs='logits' for scores that still need a softmax "
            "or a sigmoid, outputs='probabilities' for those that have had one, or "
            "outputs='raw' for numbers to return as they are, such as a regression's"
        )
    for kind in outputs.values() if isinstance(outputs, Mapping) else [outputs]:
        if kind not in get_args(OutputKind):
            raise InputError(
                f"outputs must be 'raw', 'logits' or 'probabilities', not {kind!r}; for several "
                "outputs, give a dict with one of these for each"
            )
    return dict(outputs) if isinstance(outputs, Mapping) else outputs


def chosen_outputs(
    outputs: Outputs, floating: Mapping[Any, bool], first_will_do: bool
) -> list[Any]:
    """The keys of the outputs to use. `floating` tells of each whether it is floating-point."""
    keys = list(floating)
    if isinstance(outputs, Mapping):
        known = ({} if 0 in floating else dict(enumerate(keys))) | {key: key for key in keys}
        if unknown := [key for key in outputs if key not in known]:
            raise InputError(f"the model has no output {unknown[0]!r}: its outputs are {keys}")
        return [known[key] for key in outputs]
    # A classifier's first output may be its labels.
    floats = [key for key in keys if floating[key]]
    if not floats:
        raise InputError(
            "the model gives no floating-point tensor: export a classifier without ZipMap, or "
            "name an integer output, as in outputs={'label': 'raw'}"
        )
    if outputs == "raw":
        return floats
    if len(floats) > 1 and not first_will_do:
        raise InputError(
            f"the model has the outputs {floats}: say what each is that you want, as in "
            f"outputs={{{floats[0]!r}: {outputs!r}, {floats[1]!r}: 'raw'}}"
        )
    return floats[:1]


def scores_of(raw: list[np.ndarray], outputs: Outputs, count: int) -> list[np.ndarray]:
    """What a scorer returns for `count` events, from the model's values of the chosen outputs."""
    # In float64, so that scores near 1 stay distinct.
    rows = [rows_for(count, each).astype(np.float64) for each in raw]
    if isinstance(outputs, str):
        return [_converted(rows[0] if len(rows) == 1 else np.hstack(rows), outputs)]
    return list(map(_converted, rows, outputs.values()))


def _converted(raw: np.ndarray, kind: OutputKind) -> np.ndarray:
    if kind == "raw":
        return raw
    if kind == "logits":
        return class_probabilities(torch.from_numpy(raw)).numpy()
    if ((raw < 0) | (raw > 1)).any():
        raise InputError("the model gave values outside [0, 1]: pass outputs='logits' or 'raw'")
    return np.hstack([1 - raw, raw]) if raw.shape[1] == 1 else raw


def class_probabilities(logits: torch.Tensor) -> torch.Tensor:
    """Events x classes, from events x logits. One logit stands for two classes."""
    if logits.shape[1] == 1:
        return torch.cat([-logits, logits], dim=1).sigmoid()
    return logits.softmax(dim=1)


def rows_for(count: int, output: np.ndarray) -> np.ndarray:
    """One output of a model as a matrix, with a row for each of `count` events."""
    if output.ndim == 2 and len(output) == count:
        return output
    if count == 1 and output.ndim < 2:  # after `squeeze()`
        return output.reshape(1, -1)
    if not output.ndim or len(output) != count or any(size != 1 for size in output.shape[2:]):
        raise InputError(
            f"the model must give events x outputs, but gave shape {output.shape} for {count} "
            "events"
        )
    return output.reshape(count, -1)
