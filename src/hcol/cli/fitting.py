"""`hcol fit`: fit anyone's pyhf workspace."""

from argparse import Namespace

from hcol.stats.fitting import fit as fit_workspace
from hcol.stats.workspaces import load_workspace


def fit(options: Namespace) -> None:
    result = fit_workspace(load_workspace(options.workspace))
    print(f"mu            {result.mu:.4f} ± {result.mu_error:.4f}")
    print(f"significance  {result.significance:.4f} σ (p = {result.p_value:.3g})")
    for note in result.notes:
        print(f"note          {note}")
