from functools import partial

from coffea.nanoevents import NanoAODSchema

import hcol
from hcol.files import write_json
from hcol.report.fits import write_fit_report
from hcol.study import StageContext, common_results, fill_samples
from ttbar.selection import fill_masses


class QuietSchema(NanoAODSchema):
    warn_missing_crossrefs = False


def fill(context: StageContext) -> None:
    settings = context.settings
    corrections = hcol.Corrections(settings.corrections)
    masses = partial(fill_masses, cuts=settings.cuts, corrections=corrections, bins=settings.bins)
    context.save("masses.hcol", fill_samples(context, masses, QuietSchema))


def workspace_of(context: StageContext):
    samples = context.settings.samples
    signal, background, data = (
        [name for name in samples if samples[name].role == role]
        for role in ("signal", "background", "data")
    )
    rates = {f"{name}_cross_section": {name: 0.2} for name in background}
    return hcol.build_workspace(
        context.load("masses.hcol"), signal=signal, data=data, luminosity=0.016, rates=rates
    )


def save_workspace(context: StageContext) -> None:
    write_json(context.output("workspace.json"), workspace_of(context))


def fit(context: StageContext) -> None:
    page, title = context.output("report.html"), "Top quark pairs with one lepton"
    result = write_fit_report(workspace_of(context), page, title=title)
    measured = {"mu": result.mu, "error": result.mu_error}
    context.save("results.json", {**measured, **common_results(context)})
