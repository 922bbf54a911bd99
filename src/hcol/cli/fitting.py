"""`hcol fit`: fit anyone's pyhf workspace, or a grid of signal patches."""

import math
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from hcol.cli.display import print_table, stage_bars
from hcol.errors import InputError
from hcol.files import write_json
from hcol.stats.asimov import asimov
from hcol.stats.fitting import fit as fit_workspace
from hcol.stats.goodness import goodness_of_fit
from hcol.stats.intervals import impacts, interval
from hcol.stats.limits import cls, upper_limit
from hcol.stats.patches import Patch, PatchFit, read_patches
from hcol.stats.workspaces import load_workspace, stand_in_for_mu

#: Fitting this many takes about as long as a worker's start.
_PATCHES_PER_WORKER = 50


def fit(options: Namespace) -> None:
    for out in filter(None, (options.report, options.json, options.datacard)):
        if out.exists() and any(
            out.samefile(each) for each in (options.workspace, *options.patches) if each.exists()
        ):
            raise InputError(f"{out} is an input, which would be overwritten: choose another name")
    if options.fit_to and options.asimov is None:
        raise InputError("--fit-to says how Asimov data are made: add --asimov")
    if not options.patches and (options.only or options.json):
        raise InputError("--only and --json apply to patches: add --patches")
    workspace, title = load_workspace(options.workspace), options.workspace.stem
    if options.patches:
        patches = read_patches(workspace, options.patches)
        if options.only:
            if options.only not in patches:
                raise InputError(
                    f"no patch is named {options.only!r}; the first is {next(iter(patches))!r}"
                )
            patches = {options.only: patches[options.only]}
        if len(patches) > 1 or options.json:
            return _fit_grid(workspace, patches, options)
        ((name, patch),) = patches.items()
        workspace, title = patch.apply(workspace), f"{title} with {name}"
    if options.asimov is not None:
        workspace = asimov(workspace, options.asimov, fit_to=options.fit_to)
        title += ", on Asimov data"
    _fit_one(workspace, title, options)


def _fit_one(workspace: dict[str, Any], title: str, options: Namespace) -> None:
    said: set[str] = set()

    def print_new(notes: Iterable[str]) -> None:
        for note in notes:
            if note not in said:
                said.add(note)
                print(f"note            {note}")

    # A workspace of the background alone still has a report and a goodness of fit.
    stand_in = stand_in_for_mu(workspace) if options.report or options.goodness else None
    if stand_in is None:
        result = fit_workspace(workspace)
        print(f"mu              {result.mu:.5g} ± {result.mu_error:.5g}")
        print(f"significance    {result.significance:.4f} σ (p = {result.p_value:.3g})")
        print_new(result.notes)
    else:
        print_new(["no sample has the parameter of interest, so there is no signal"])
    if options.goodness:
        p_value, chi2, freedom = goodness = goodness_of_fit(workspace, poi=stand_in)
        print(
            f"goodness of fit p = {p_value:.3g} (χ² / degrees of freedom = {chi2:.4g} / {freedom})"
        )
        print_new(goodness.notes)
    if options.interval:
        found = interval(workspace)
        print(f"68% interval    {found.low:.5g} to {found.high:.5g}")
        print_new(found.notes)
    if options.cls is not None:
        tested = cls(workspace, options.cls)
        print(f"{f'CLs at mu = {options.cls:g}':<15} {tested.observed:.5g}")
        print(f"expected ±2σ    {', '.join(f'{each:.4g}' for each in tested.expected)}")
        print_new(tested.notes)
    if options.limit:
        limit = upper_limit(workspace)
        print(f"95% CLs limit   {_limit(limit.observed)}")
        print(f"expected ±2σ    {', '.join(map(_limit, limit.expected))}")
        print_new(limit.notes)
    if options.impacts:
        rows = [[name, *(f"{value:+.3f}" for value in rest)] for name, *rest in impacts(workspace)]
        if rows:
            print_table([["Nuisance", "Pull", "Constraint", "Δμ up", "Δμ down"], *rows])
        else:
            print("impacts         none: the workspace has no Gaussian nuisance to show")
    if options.datacard:
        from hcol.stats.combine import write_datacard

        print_new(write_datacard(workspace, options.datacard))
    if options.report:
        from hcol.report.fits import write_fit_report

        write_fit_report(workspace, options.report, title=title)
        print(f"report          {options.report}")


def _fit_grid(workspace: dict[str, Any], patches: dict[str, Patch], options: Namespace) -> None:
    from dask.system import CPU_COUNT

    from hcol.engine.cluster.connecting import connect
    from hcol.engine.signal_grid import fit_patches

    for name in ("interval", "impacts", "goodness", "datacard", "report"):
        if getattr(options, name):
            raise InputError(f"--{name} needs one patch, and no --json: choose it with --only NAME")
    mu, useful = 1.0 if options.cls is None else options.cls, len(patches) // _PATCHES_PER_WORKER
    workers = min(useful * (useful > 1), CPU_COUNT) if options.workers is None else options.workers
    with stage_bars() as bars, connect(workers, options.scheduler) as client:
        fits = fit_patches(
            workspace,
            patches,
            mu=mu,
            limit=options.limit,
            asimov=options.asimov,
            fit_to=options.fit_to,
            client=client,
            progress=bars.start("patches"),
        )
    if options.json:
        write_json(options.json, {name: _record(each, mu) for name, each in fits.items()})
    rows = [["Patch", f"CLs at μ = {mu:g}", "Expected", *["Limit", "Expected"] * options.limit]]
    for name, (_, tested, limit, _) in fits.items():
        if tested:
            rows.append([name, f"{tested.observed:.4g}", f"{tested.expected[2]:.4g}"])
            rows[-1] += map(_limit, [limit.observed, limit.expected[2]] if limit else [])
    if len(rows) == 1:
        raise InputError(f"no patch could be fitted: {next(iter(fits.values())).error}")
    print_table(rows)
    for name, each in fits.items():
        for note in [f"no result: {each.error}"] if each.error else _notes(each):
            print(f"{name}: {note}")


def _notes(found: PatchFit) -> list[str]:
    return list(dict.fromkeys(n for each in (found.cls, found.limit) if each for n in each.notes))


def _record(found: PatchFit, mu: float) -> dict[str, Any]:
    """A limit that does not exist is null."""
    record: dict[str, Any] = {"values": found.values, "mu": mu, "cls": None, "limit": None}
    for key, result in (("cls", found.cls), ("limit", found.limit)):
        if result:
            values = (result.observed, *result.expected)
            observed, *expected = (each if math.isfinite(each) else None for each in values)
            record[key] = {"observed": observed, "expected": expected}
    return record | {"notes": _notes(found), "error": found.error}


def _limit(mu: float) -> str:
    return f"{mu:.4g}" if math.isfinite(mu) else "none"
