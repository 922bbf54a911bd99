"""Export of a pyhf workspace to a datacard for CMS Combine, with its shapes in a ROOT file."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import hist
import numpy as np
import uproot

from hcol.errors import InputError
from hcol.files import atomic_path, sha256_of
from hcol.stats._histfactory.likelihood import Likelihood

__all__ = ["write_datacard"]

#: A channel's name, and one of its samples.
ChannelSample = tuple[str, dict[str, Any]]
#: A card's first line, with the checksums of the rest of it and of its shapes.
_FIRST_LINE = "# Written by hcol. SHA-256 of the lines below: {}, and of the shapes: {}\n"
#: The share of the nominal template that stands in for a variation without events.
_EMPTY_SHARE = 1e-3
#: The events in each bin of the process that stands in for a channel's missing background.
_NO_BACKGROUND = 1e-9


def write_datacard(workspace: Mapping[str, Any], path: str | Path) -> list[str]:
    """Write a workspace as a datacard for CMS Combine, with its histograms in a ROOT file.

    The parameter of interest becomes Combine's `r`; `normsys` and `lumi` become lnN, `histosys`
    shape, `normfactor` rateParam, and `staterror` autoMCStats. Combine has nothing that matches
    `shapesys` or `shapefactor`, so those are refused. Only an earlier export is overwritten,
    and only if neither of its files has been changed since.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        path: The datacard. Its histograms are written beside it, under the suffix `.root`.

    Returns:
        The notes on what was merged, left out or replaced, which are also in the card.

    >>> import pyhf, tempfile
    >>> model = pyhf.simplemodels.correlated_background([12.0], [50.0], [55.0], [45.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     notes = write_datacard(pyhf.Workspace.build(model, [62.0]), f"{folder}/card.txt")
    ...     print(sorted(path.name for path in Path(folder).iterdir()), notes)
    ['card.root', 'card.txt'] []
    """
    path, likelihood = Path(path), Likelihood(workspace)
    shapes_path = path.with_name(_word(path.stem) + ".root")
    if path.suffix == ".root":
        raise InputError(f"{path}: name the datacard, such as {path.stem}.txt, not its shapes")
    _refuse_overwriting(path, shapes_path)
    notes = list(likelihood.notes)
    counts = {
        each.spec["name"]: likelihood.observed.counts[each.bins] for each in likelihood.channels
    }
    poi = likelihood.parameters.names[likelihood.poi]
    samples = [pair for each in likelihood.channels for pair in _samples(each.spec, poi, notes)]
    kinds: dict[str, set[str]] = {}
    for modifier in (each for _, sample in samples for each in sample["modifiers"]):
        if modifier["type"] in ("shapesys", "shapefactor"):
            raise InputError(
                f"Combine has no match for the {modifier['type']} {modifier['name']!r}"
            )
        kinds.setdefault(modifier["name"], set()).add(modifier["type"])
    if poi not in kinds:
        raise InputError(f"Combine needs a signal, but {poi!r} scales no sample that has events")
    if kinds.pop(poi) != {"normfactor"}:
        raise InputError(f"Combine needs the parameter of interest {poi!r} to be a normfactor")
    processes = _processes(samples, poi)
    for names in (kinds, counts, processes):
        _refuse_collisions(names)

    histograms = {
        f"{_word(channel)}/data_obs": _histogram(events, events)
        for channel, events in counts.items()
    }
    for channel, sample in samples:
        histograms |= _histograms(channel, sample, kinds, notes)
    lines = [
        *(f"# Note: {note}" for note in notes),
        f"imax {len(counts)}\njmax *\nkmax *",
        f"shapes * * {shapes_path.name} $CHANNEL/$PROCESS $CHANNEL/$PROCESS__$SYSTEMATIC",
        _row("bin", map(_word, counts)),
        _row("observation", [-1] * len(counts)),
        _row("bin", (_word(channel) for channel, _ in samples)),
        _row("process", (_word(sample["name"]) for _, sample in samples)),
        _row("process", (processes[sample["name"]] for _, sample in samples)),
        _row("rate", [-1] * len(samples)),
    ]
    details = (_parameter(name, kinds[name], samples, likelihood) for name in kinds)
    lines += dict.fromkeys(line for each in details for line in each)
    with atomic_path(shapes_path) as partial, partial.open("w+b") as handle:
        uproot.recreate(handle).update(histograms)
    body = ("\n".join(lines) + "\n").encode(errors="backslashreplace")
    with atomic_path(path) as partial:
        partial.write_bytes(_first_line(body, sha256_of(shapes_path)) + body)
    return notes


def _first_line(body: bytes, shapes_checksum: str) -> bytes:
    return _FIRST_LINE.format(hashlib.sha256(body).hexdigest(), shapes_checksum).encode()


def _refuse_overwriting(card: Path, shapes: Path) -> None:
    """Each file must be absent, or byte for byte what an export wrote."""
    is_ours = dict.fromkeys((card, shapes), False)
    if card.is_file():
        with card.open("rb") as stream:
            first = stream.readline(1000)
            claimed = first[-65:-1].decode("ascii", "replace")
            if first.startswith(b"# Written by hcol"):
                is_ours[card] = first == _first_line(stream.read(), claimed)
        is_ours[shapes] = is_ours[card] and shapes.is_file() and sha256_of(shapes) == claimed
    for path in (card, shapes):
        if path.is_symlink() or (path.exists() and not is_ours[path]):
            raise InputError(
                f"{path} would be overwritten, and is not as an earlier export left it: move it, "
                "or name the card otherwise"
            )


def _samples(channel: dict[str, Any], poi: str, notes: list[str]) -> list[ChannelSample]:
    """Combine takes no process without events, and no channel without a background."""
    kept, name = [], channel["name"]
    for sample in channel["samples"]:
        where = f"channel {name!r}, sample {sample['name']!r}"
        if sample["data"].sum() > 0:
            kept.append(sample)
            if sample["data"].min() < 0:
                notes.append(f"{where}: Combine will raise its negative bins to zero")
        elif sample["data"].any():
            raise InputError(
                f"{where} sums to {sample['data'].sum():g} events, and Combine needs a positive "
                "sum: add it to another sample"
            )
        else:
            notes.append(f"{where}: left out with its variations, since it is empty")
    if all(_data(sample, poi) for sample in kept):
        events = np.full(len(channel["samples"][0]["data"]), _NO_BACKGROUND)
        kept.append({"name": "no_background", "data": events, "modifiers": []})
        notes.append(f"channel {name!r}: given a background of {_NO_BACKGROUND:g} in each bin")
    return [(name, sample) for sample in kept]


def _processes(samples: list[ChannelSample], poi: str) -> dict[str, int]:
    """Combine's number for each process: up to zero for signals, and positive for the rest."""
    roles = sorted({(each["name"], bool(_data(each, poi))) for _, each in samples})
    if len(dict(roles)) < len(roles):
        raise InputError(f"Combine needs {poi!r} to scale a sample in all its channels or in none")
    return {name: -k if is_signal else k + 1 for k, (name, is_signal) in enumerate(roles)}


def _histograms(
    channel: str, sample: dict[str, Any], kinds: Mapping[str, set[str]], notes: list[str]
) -> dict[str, hist.Hist]:
    nominal, key = sample["data"], f"{_word(channel)}/{_word(sample['name'])}"
    errors = [each["data"] for each in sample["modifiers"] if each["type"] == "staterror"]
    histograms = {key: _histogram(nominal, sum(error**2 for error in errors))}
    for name in kinds:
        if "histosys" in kinds[name] and (data := _data(sample, name)):
            for side, suffix in [("lo", "Down"), ("hi", "Up")]:
                shape = data.get("histosys", {}).get(f"{side}_data", nominal)
                scale = data.get("normsys", {}).get(side, 1.0)
                if shape.sum() <= 0:
                    shape = nominal * _EMPTY_SHARE
                    notes.append(
                        f"channel {channel!r}, sample {sample['name']!r}: {name!r} {suffix} has no "
                        f"positive sum, and became {_EMPTY_SHARE:g} of the nominal"
                    )
                histograms[f"{key}__{_word(name)}{suffix}"] = _histogram(shape * scale, 0.0)
    return histograms


def _parameter(
    name: str, kinds: set[str], samples: list[ChannelSample], likelihood: Likelihood
) -> list[str]:
    """The datacard's lines for one of the workspace's modifiers."""
    parameters, word = likelihood.parameters, _word(name)
    index, data = parameters.first[name], [_data(sample, name) for _, sample in samples]
    users = [pair for pair, each in zip(samples, data, strict=True) if each]
    if "staterror" in kinds:
        return [
            f"{_word(channel)} autoMCStats 0 1"
            for channel, sample in users
            if not parameters.fixed[parameters.of_bins(name, channel, len(sample["data"]))].all()
        ]
    if "normfactor" in kinds:
        start, low, high = (
            each[index] for each in (parameters.start, parameters.lower, parameters.upper)
        )
        # RooFit's number for no bound.
        low, high = max(low, -1e30), min(high, 1e30)
        lines = [
            f"{word} rateParam {_word(channel)} {_word(sample['name'])} {start} [{low},{high}]"
            for channel, sample in users
        ]
    else:
        centre = 1.0 if "lumi" in kinds else 0.0
        held = parameters.start[index] if parameters.fixed[index] else centre
        if not parameters.auxiliary[index] == held == centre:
            raise InputError(f"Combine needs {name!r} to be measured, or fixed, at {centre:g}")
        entry = 1 + parameters.precision[index] ** -0.5 if "lumi" in kinds else 1
        if kinds == {"normsys"}:
            entries = ["{lo}/{hi}".format(**each["normsys"]) if each else "-" for each in data]
        else:
            entries = [str(entry) if each else "-" for each in data]
        lines = [_row(f"{word} {'shape' if 'histosys' in kinds else 'lnN'}", entries)]
    return lines + [f"nuisance edit freeze {word}"] * bool(parameters.fixed[index])


def _data(sample: dict[str, Any], name: str) -> dict[str, Any]:
    """The data of the sample's modifiers of this name, by their type."""
    return {each["type"]: each["data"] for each in sample["modifiers"] if each["name"] == name}


def _histogram(values: np.ndarray, variances: Any) -> hist.Hist:
    histogram = hist.Hist.new.Reg(len(values), 0, len(values), name="bin").Weight()
    histogram.view().value, histogram.view().variance = values, variances
    return histogram


def _row(label: str, entries: Iterable[Any]) -> str:
    return " ".join([label, *map(str, entries)])


def _word(name: str) -> str:
    """The name in the characters that both a datacard and RooFit accept."""
    word = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return word if word[:1].isalpha() and word not in ("r", "data_obs") else f"x_{word}"


def _refuse_collisions(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if seen.setdefault(_word(name), name) != name:
            raise InputError(
                f"{seen[_word(name)]!r} and {name!r} are one name to Combine: rename one"
            )
