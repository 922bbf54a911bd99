"""Filling histograms straight from a study's samples, with no skim, as yields by process."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial, reduce
from typing import Any

import hist

from hcol.columns.nanoevents import branches_of
from hcol.columns.weights import event_weights
from hcol.engine.merging import add_into
from hcol.engine.skims.reading import extent_of_loss
from hcol.engine.skims.writing import _before_cuts
from hcol.errors import InputError
from hcol.study.context import StageContext
from hcol.study.samples import SampleSettings, generated_in
from hcol.study.skimmed import NORMALISATION
from hcol.study.skimming import normalised, sample_fileset


def fill_samples(
    context: StageContext[SampleSettings], function: Callable[[Any], Any], schema: Any = None
) -> Any:
    """Run a function on the events of every sample, and scale its histograms to the luminosity.

    The stage needs the settings `samples` and `luminosity_fb`, and comes after `generate_samples`
    if any sample is generated. Events are not stored, so an event of data that is in two samples
    counts twice, unless `function` keeps it in only one.

    Args:
        context: The stage's own.
        function: From a chunk's NanoEvents to a `hist.Hist`, or to a dict of them, filled with
            generator weights times any factors. `events.metadata` has `dataset` and `is_data`.
        schema: coffea's schema, if it is not the usual one for the files.

    Returns:
        The same histograms in events, each with a first axis `process` of the samples' names.
        `hcol.build_workspace` takes them.

    >>> def met(events):
    ...     histogram = hist.Hist.new.Reg(20, 0, 100, name="met").Weight()
    ...     return histogram.fill(events.MET.pt, weight=events.genWeight)
    >>> def fill(context: StageContext) -> None:
    ...     context.save("histograms.hcol", fill_samples(context, met))
    """
    samples, luminosity = context.settings.samples, context.settings.luminosity_fb
    fileset, generated = sample_fileset(samples, context.out), generated_in(context.out)
    result = context.run(
        partial(_counted, function), fileset, schema=schema, **context.execution.options()
    )
    accounts, described, parts = result.account.to_json()["datasets"], {}, []
    for name, sample in samples.items():
        dataset, output = result.account.datasets[name], (result.output or {}).get(name, {})
        summary = accounts[name] | _before_cuts(name, dataset, output.get("sum_weights", 0.0))
        summary |= {"events_selected": None}
        described[name] = normalised(name, sample, summary, generated.get(name, {}))
        context.skipped += [
            f"{lost['path']}: {lost['reason']}"
            # Counts of data are not shown, since the study may be blinded.
            + ("" if sample.role == "data" else f"; {extent_of_loss(lost, summary)}")
            for lost in summary["failed_files"]
        ]
        if output:
            parts.append(_as_process(output["filled"], name, described[name].scale(luminosity)))
    context.save(NORMALISATION, {"samples": {name: asdict(described[name]) for name in samples}})
    return reduce(add_into, parts, None)


def _counted(function: Callable[[Any], Any], events: Any) -> dict[str, Any]:
    branch, weights = event_weights(branches_of(events))
    if events.metadata["is_data"] != (branch is None):
        raise InputError(
            f"the file has {'a' if branch else 'no'} generator weight, so "
            f"samples.{events.metadata['dataset']}.role must {'not ' * bool(branch)}be data"
        )
    counted = {"sum_weights": weights.sum(dtype=float), "filled": function(events)}
    return {events.metadata["dataset"]: counted}


def _as_process(filled: Any, name: str, scale: float) -> Any:
    if isinstance(filled, Mapping):
        return {key: _as_process(each, name, scale) for key, each in filled.items()}
    if not isinstance(filled, hist.Hist) or filled.storage_type is not hist.storage.Weight:
        raise InputError(
            "fill_samples needs a hist.Hist with Weight storage, or a dict of them, but the "
            f"function gives {filled!r:.80}"
        )
    process = hist.axis.StrCategory([name], name="process", growth=True)
    stacked = hist.Hist(process, *filled.axes, storage=hist.storage.Weight())
    stacked.view(flow=True)[0] = (filled * scale).view(flow=True)
    return stacked
