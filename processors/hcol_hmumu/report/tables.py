"""The report's tables."""

import numpy as np

from hcol.report.page import Table
from hcol.stats.categories import counting_significance
from hcol_hmumu.report import paper
from hcol_hmumu.report.view import TITLES, Row, View, category_names, efficiency_edges, label, title

_ABSENT = "–"


def _unless_null(row: Row, form: str) -> str:
    return _ABSENT if row["significance"] is None else form.format(**row)


def significance(view: View) -> Table:
    header = [
        "Discriminator",
        "AUC",
        "Paper",
        "Z, background known",
        "Paper",
        "Z, background floating",
    ]
    rows = [
        [
            title(row),
            f"{row['auc']:.3f} ± {row['auc_error']:.3f}",
            str(paper.AUC.get(label(row), _ABSENT)),
            _unless_null(row, "{significance:.2f} ± {significance_error:.2f}σ"),
            f"{paper.SIGNIFICANCE[label(row)]}σ" if label(row) in paper.SIGNIFICANCE else _ABSENT,
            _unless_null(row, "{significance_floating:.2f}σ"),
            "{signal:+.1f} ± {noise:.1f}σ".format(**row["spurious_signal"]),
        ]
        for row in view.rows
    ]
    caption = "Expected (Asimov) significance. Every event is scored by a model that never saw it."
    return Table([[*header, "Spurious signal"], *rows], caption)


def gains(view: View) -> Table:
    rows = []
    for gain in view.results["gain_from_substructure"]:
        plain, full = (paper.SIGNIFICANCE.get(f"{gain['name']}_{features}") for features in "SJ")
        rows.append(
            [
                TITLES[gain["name"]],
                "{auc:+.4f} ± {auc_error:.4f}".format(**gain),
                _unless_null(gain, "{significance:+.1%} ± {significance_error:.1%}"),
                f"{full / plain - 1:+.1%}" if plain and full else _ABSENT,
            ]
        )
    return Table([["Discriminator", "AUC", "Z", "Paper"], *rows], "The gain from S to J.")


def strength(inference: Row) -> Table:
    found, limit = inference["interval"], inference["upper_limit"]
    observed, *bands = (
        "none" if mu is None else f"{mu:.2f}" for mu in (limit["observed"], *limit["expected"])
    )
    rows = [
        ["μ, 68% interval", "{mu:.2f}, from {low:.2f} to {high:.2f}".format(**found)],
        ["95% CLs upper limit", observed],
        ["Without signal: -2, -1, 0, +1, +2σ", ", ".join(bands)],
    ]
    return Table([["Quantity", "Value"], *rows])


def impacts(inference: Row) -> Table:
    rows = [
        [each["name"], *(f"{each[key]:+.3f}" for key in ("pull", "constraint", "up", "down"))]
        for each in inference["impacts"]
    ]
    header = ["Nuisance", "Pull", "Error after / before", "Δμ, up", "Δμ, down"]
    return Table([header, *rows], "Pulls and impacts.")


def injections(inference: Row) -> Table:
    rows = [
        [
            f"{each['injected']:g}",
            f"{each['toys']:,}",
            "{bias:+.3f} ± {bias_error:.3f}".format(**each),
            f"{each['pull_mean']:+.2f} ± {each['pull_width'] / np.sqrt(each['toys']):.2f}",
            f"{each['pull_width']:.2f} ± {each['pull_width'] / np.sqrt(2 * each['toys'] - 2):.2f}",
        ]
        for each in inference["injections"]
    ]
    header = ["Injected μ", "Toys", "Bias", "Mean pull", "Width of the pulls"]
    return Table([header, *rows], "Toys with a known signal.")


def observed(view: View) -> Table:
    rows = [
        [
            title(row),
            "{mu:.2f} ± {mu_error:.2f}".format(**fitted),
            _unless_null(fitted, "{significance:.2f}σ"),
        ]
        for row in view.rows
        if (fitted := row["observed"])
    ]
    return Table([["Discriminator", "μ", "Z"], *rows], "Observed, with the background floating.")


def cutflow(view: View, quantity: str, caption: str) -> Table:
    samples = view.results["samples"]
    flows = sorted((list(sample["cutflow"]) for sample in samples.values()), key=len, reverse=True)
    rows = [
        [
            cut.replace("_", " "),
            *(
                _events(sample["cutflow"][cut][quantity]) if cut in sample["cutflow"] else _ABSENT
                for sample in samples.values()
            ),
        ]
        for cut in _in_order(flows)
    ]
    return Table([["Cut", *samples], *rows], caption)


def _in_order(flows: list[list[str]]) -> list[str]:
    """The cuts of several cutflows, each placed after the one that it follows in its own."""
    cuts: list[str] = []
    for flow in flows:
        for index, cut in enumerate(flow):
            if cut not in cuts:
                cuts.insert(cuts.index(flow[index - 1]) + 1 if index else 0, cut)
    return cuts


def _events(count: float | None) -> str:
    if count is None:
        return "blinded"
    return f"{count:,.0f}" if isinstance(count, int) or abs(count) >= 1000 else f"{count:.1f}"


def dependence(view: View) -> Table:
    rows = []
    for row in view.rows:
        cells = [title(row)]
        for role, test in row["dependence"].items():
            quoted = paper.DCOR.get(label(row), {}).get(role)
            forms = ("{dcor:.4f} ± {dcor_error:.4f}", "{noise_floor:.4f}", "{p_value:.3g}")
            cells += [form.format(**test) for form in forms]
            cells.append("{:g} to {:g}".format(*quoted) if quoted else _ABSENT)
        rows.append(cells)
    each = ["Floor", "p", "Paper"]
    sizes = view.rows[0]["dependence"]
    caption = (
        f"Distance correlation of score and mass, on {sizes['signal']['events']:,} signal and "
        f"{sizes['background']['events']:,} background events. The floor is what independent "
        "variables would give, and p comes from permutations. The paper's values are per jet count."
    )
    return Table([["Discriminator", "R, signal", *each, "R, background", *each], *rows], caption)


def categories(view: View, row: Row) -> Table:
    signal = view.total(row, "signal")
    shares = {
        name: 100 * events / np.where(signal > 0, signal, np.inf)
        for name, events in view.yields(row, "signal").items()
    }
    return _categories(title(row), signal, shares, view.total(row, "background"))


def paper_categories(row: Row) -> Table:
    signal, vbf, background = np.transpose(paper.CATEGORIES[label(row)])
    shares = {"ggH": 100 - vbf, "VBF": vbf}
    return _categories(
        f"The paper's {title(row).lower()[:-1]}{row['features']}", signal, shares, background
    )


def _categories(
    name: str, signal: np.ndarray, shares: dict[str, np.ndarray], background: np.ndarray
) -> Table:
    header = ["Signal efficiency", "Signal", *(f"{sample} (%)" for sample in shares), "Background"]
    rows = [
        [
            category,
            f"{s:.1f}",
            *(f"{share:.1f}" for share in percents),
            f"{b:,.0f}",
            *([f"{100 * s / (s + b):.2f}", f"{s / np.sqrt(b):.2f}"] if b > 0 else [_ABSENT] * 2),
        ]
        for category, s, b, *percents in zip(
            category_names(efficiency_edges(signal)),
            signal,
            background,
            *shares.values(),
            strict=True,
        )
    ]
    caption = f"{name}: combined S/√B = {counting_significance(signal, background):.2f}."
    return Table([[*header, "S/(S+B) (%)", "S/√B"], *rows], caption)
