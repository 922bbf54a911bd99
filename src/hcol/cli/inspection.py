"""`hcol inspect`: what one file holds, and which studies it can feed."""

from argparse import Namespace
from pkgutil import resolve_name

from hcol.engine.inputs.inspection import FileFacts, inspect_file, problems_with
from hcol.study.definition import find_study, study_names
from hcol.study.study_file import load_study


def inspect(options: Namespace) -> None:
    facts = inspect_file(options.file)
    lines = {
        "File": facts.path,
        "Format": facts.format + (f" {facts.tree}" if facts.tree else ""),
        "Events": f"{facts.events:,}",
        "Branches": f"{len(facts.branches):,}",
        "Sum of weights": _weights(facts),
    }
    if facts.runs_sum_weights is not None:
        count = (
            "an unknown number of"
            if facts.runs_event_count is None
            else f"{facts.runs_event_count:,}"
        )
        lines["Runs tree"] = f"{facts.runs_sum_weights:,.8g} for {count} events"
    for name in study_names():
        study = find_study(name)
        if study.processor is None:
            continue
        for variant, overrides in study.variants:
            _, settings = load_study(name, overrides=overrides)
            problems = problems_with(resolve_name(study.processor)(settings, "cpu"), options.file)
            reasons = "; ".join(problem.removeprefix(f"{facts.path}: ") for problem in problems)
            lines[f"{name} {variant}".strip()] = f"no: {reasons}" if problems else "yes"
    width = max(map(len, lines))
    for title, text in lines.items():
        print(f"{title:<{width}}  {text}")


def _weights(facts: FileFacts) -> str:
    if facts.weight_branch:
        return f"{facts.sum_weights:,.8g} ({facts.weight_branch})"
    # Only in NanoAOD does the lack of one branch say that the events are data.
    if {"run", "luminosityBlock"} <= set(facts.branches) and facts.runs_sum_weights is None:
        return "none: no generator weight, as in data"
    return "unknown: no branch has a name that hcol knows for a generator weight"
