"""`hcol fit`: fit anyone's pyhf workspace."""

import math
from argparse import Namespace
from collections.abc import Iterable

from hcol.cli.display import print_table
from hcol.stats.fitting import fit as fit_workspace
from hcol.stats.intervals import impacts, interval
from hcol.stats.limits import upper_limit
from hcol.stats.workspaces import load_workspace


def fit(options: Namespace) -> None:
    workspace = load_workspace(options.workspace)
    result = fit_workspace(workspace)
    print(f"mu              {result.mu:.5g} ± {result.mu_error:.5g}")
    print(f"significance    {result.significance:.4f} σ (p = {result.p_value:.3g})")
    said: set[str] = set()

    def print_new(notes: Iterable[str]) -> None:
        for note in notes:
            if note not in said:
                said.add(note)
                print(f"note            {note}")

    print_new(result.notes)
    if options.interval:
        found = interval(workspace)
        print(f"68% interval    {found.low:.5g} to {found.high:.5g}")
        print_new(found.notes)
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


def _limit(mu: float) -> str:
    return f"{mu:.4g}" if math.isfinite(mu) else "none"
