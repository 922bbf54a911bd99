"""One page that shows the fit of any workspace."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hcol.errors import InputError
from hcol.report import fit_plots
from hcol.report.page import Figure, Listing, Section, Table, write_page
from hcol.report.plots import figure
from hcol.stats.asimov import asimov
from hcol.stats.fitting import FitError, FitResult, fit
from hcol.stats.goodness import goodness_of_fit
from hcol.stats.intervals import impacts, interval, scan
from hcol.stats.limits import cls, cls_scan, upper_limit
from hcol.stats.workspaces import stand_in_for_mu
from hcol.stats.yields import Prediction, yields

__all__ = ["fit_sections", "write_fit_report"]

_Block = str | Table | Figure | Listing
#: What a page has room for.
_MOST_REGIONS, _MOST_ROWS, _MOST_PULLS, _PULLS_PER_PLOT, _MOST_IMPACTS = 24, 200, 240, 40, 20
_MOST_BINS, _REGIONS_PER_TABLE = 100, 6


def write_fit_report(
    workspace: Mapping[str, Any],
    path: str | Path,
    *,
    title: str = "Fit",
    binning: Mapping[str, tuple[ArrayLike, str]] | None = None,
) -> FitResult:
    """Fit a workspace, and write one HTML file that shows the result.

    It has the data against the model before and after the fit, the yields, the goodness of fit,
    pulls, impacts, correlations, the scan of μ and its limit. A workspace without a signal gets
    the parts that need none.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        path: The file to write.
        title: The page's heading.
        binning: The edges and the label of each region, by its name. A workspace that comes
            straight from `hcol.build_workspace` knows its own. Otherwise, bins are numbered.

    Returns:
        The result of `hcol.fit`. Without a signal, another parameter stands in for its μ.

    >>> import pyhf, tempfile
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_fit_report(pyhf.Workspace.build(model, [62.0]), Path(folder, "fit.html"))
    FitResult(significance=1.497, mu=1, mu_error=0.7022)
    """
    report = _Report(workspace, binning)
    counts = len(report.after), report.bins, len(report.result.values)
    subtitle = "Regions: {:,}. Bins: {:,}. Parameters: {:,}.".format(*counts)
    write_page(Path(path), title, subtitle, report.sections())
    return report.result


def fit_sections(
    workspace: Mapping[str, Any], binning: Mapping[str, tuple[ArrayLike, str]] | None = None
) -> list[Section]:
    """The sections of `write_fit_report`, for a page that holds your own too.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        binning: As for `write_fit_report`.

    Returns:
        Sections for `hcol.report.page.write_page`.

    >>> import pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> [each.title for each in fit_sections(pyhf.Workspace.build(model, [62.0]))]
    ['Result', 'Data and model', 'Yields', 'Parameters', 'Scan and limit']
    """
    return _Report(workspace, binning).sections()


class _Report:
    def __init__(self, workspace: Mapping[str, Any], binning: Any) -> None:
        self.workspace, self.stand_in = workspace, stand_in_for_mu(workspace)
        self.result = fit(workspace, self.stand_in)
        found = partial(yields, workspace, binning=binning, most_bins=_MOST_BINS, poi=self.stand_in)
        self.before, self.after = found(fitted=False), found()
        self.bins = sum(len(each["samples"][0]["data"]) for each in workspace["channels"])
        self.notes = list(self.result.notes)
        self.rows = [["Quantity", "Value"]]

    def sections(self) -> list[Section]:
        self._attempt("The goodness of fit", self._goodness)
        parameters, strength = [*self._pulls(), *self._correlations()], []
        if self.stand_in is None:
            name, result = self.workspace["measurements"][0]["config"]["poi"], self.result
            self.rows[1:1] = [
                [f"Signal strength μ ({name})", _with_error(result.mu, result.mu_error)],
                [
                    "Significance",
                    f"{result.significance:.2f}σ"
                    + f" (p = {result.p_value:.2g})" * (result.p_value > 0),
                ],
            ]
            parameters += self._attempt("The impacts", self._impacts)
            strength = self._attempt("The scan", self._scan) + self._attempt(
                "The limit", self._limit
            )
        else:
            self.notes.append("no sample has the parameter of interest, so there is no signal")
        notes = [f"Note: {note}." for note in dict.fromkeys(self.notes)]
        more = [Listing(f"{len(notes) - 8} more notes", "\n".join(notes[8:]))] * (len(notes) > 8)
        sections = [
            Section("Result", [Table(self.rows), *notes[:8], *more]),
            Section("Data and model", list(self._regions())),
            Section("Yields", list(self._tables())),
            Section("Parameters", [*parameters, *self._values()]),
            Section("Scan and limit", strength),
        ]
        return [each for each in sections if each.blocks]

    def _attempt(self, what: str, blocks: Callable[[], list[_Block]]) -> list[_Block]:
        """A page is most needed for a model in trouble, so one failed fit does not withhold it."""
        try:
            return blocks()
        except FitError as error:
            self.notes.append(f"{what.lower()} could not be found: {error}")
            return []

    def _goodness(self) -> list[_Block]:
        p_value, chi2, freedom = found = goodness_of_fit(self.workspace, poi=self.stand_in)
        self.notes += found.notes
        if freedom:
            text = f"p = {p_value:.2g} (χ² / degrees of freedom = {chi2:.1f} / {freedom})"
            self.rows.append(["Goodness of fit", text])
        return []

    def _regions(self) -> Iterator[_Block]:
        regions: list[str | None] = [k for k, each in self.after.items() if len(each.data) > 1]
        yield (
            "The hatched band is the model's uncertainty. It includes the limited size of the "
            "simulation, and after the fit the correlations of all parameters."
        )
        if sum(len(each.data) for each in self.after.values()) < self.bins:
            yield f"Some bins are drawn as one: bad ones, and all in a region of over {_MOST_BINS}."
        if len(regions) > _MOST_REGIONS:
            yield f"The first {_MOST_REGIONS} of {len(regions):,} regions are drawn bin by bin."
        summary: list[str | None] = [None] * (len(self.after) > 1 or not regions)
        for region in summary + regions[:_MOST_REGIONS]:
            name = "Each region as one bin" if region is None else region
            for when, found in (("before", self.before), ("after", self.after)):
                draw = partial(fit_plots.draw_yields, yields=found, region=region)
                yield figure(f"{name}, {when} the fit.", draw, size=(6.4, 5.6))

    def _tables(self) -> Iterator[_Block]:
        regions = list(self.after)[:_MOST_REGIONS]
        for when, found in (("after", self.after), ("before", self.before)):
            for first in range(0, len(regions), _REGIONS_PER_TABLE):
                rows = _yield_rows(found, regions[first : first + _REGIONS_PER_TABLE])
                yield Table(rows, f"Events {when} the fit.")
        if len(regions) < len(self.after):
            yield f"These are the first {len(regions)} of {len(self.after):,} regions."

    def _pulls(self) -> Iterator[_Block]:
        pulls = self.result.pulls
        notable = sorted(pulls, key=lambda name: -abs(pulls[name][0]) - abs(1 - pulls[name][1]))
        names = sorted(notable[:_MOST_PULLS], key=str.casefold)
        if len(names) < len(pulls):
            yield f"Of {len(pulls):,} pulls, the {len(names)} that the fit changed most are drawn."
        for part in np.array_split(np.array(names, object), -(-len(names) // _PULLS_PER_PLOT) or 1):
            if len(part):
                caption = "Pulls and fitted errors, over the bands of 1σ and 2σ before the fit."
                draw = partial(fit_plots.draw_pulls, pulls={name: pulls[name] for name in part})
                yield figure(caption, draw, size=_size(len(part)))

    def _correlations(self) -> Iterator[_Block]:
        if len(self.result.errors) > 1:
            caption = (
                "Correlations in percent, for the free factors and the most correlated others."
            )
            draw = partial(fit_plots.draw_correlations, result=self.result)
            yield figure(caption, draw, size=(6.4, 6.0 if len(self.result.errors) > 6 else 4.0))

    def _impacts(self) -> list[_Block]:
        # More are fitted than shown, since a correlation only estimates an impact.
        largest = partial(impacts, most=4 * _MOST_IMPACTS)
        found = largest(self.workspace)[:_MOST_IMPACTS]
        caption = "The largest impacts on μ (bars), and the pulls (points)."
        if not found:
            return []
        if self.result.mu == 0:
            with suppress(InputError):  # the bounds may not reach 1
                found = largest(asimov(self.workspace, 1.0))[:_MOST_IMPACTS]
                caption += (
                    " They are for Asimov data with μ = 1, since the fitted μ is at its bound."
                )
        draw = partial(fit_plots.draw_impacts, impacts=found)
        return [figure(caption, draw, size=_size(len(found) + 5))]

    def _values(self) -> Iterator[_Block]:
        result = self.result
        free = [name for name in result.errors if name not in result.pulls][:_MOST_ROWS]
        rows = [[name, _with_error(result.values[name], result.errors[name])] for name in free]
        if rows:
            yield Table([["Parameter", "Fitted value"], *rows], "Parameters without a constraint.")
        lines = (f"{n}: {_with_error(result.values[n], e)}" for n, e in result.errors.items())
        yield Listing("Every parameter that has a fitted error", "\n".join(lines))

    def _scan(self) -> list[_Block]:
        ends = interval(self.workspace)
        self.rows.insert(2, ["68% interval of μ", f"{ends.low:.4g} to {ends.high:.4g}"])
        self.notes += ends.notes
        draw = partial(fit_plots.draw_scan, scan=scan(self.workspace))
        return [figure("The profile likelihood, with the lines of 1σ and 2σ.", draw)]

    def _limit(self) -> list[_Block]:
        limit, at_one = upper_limit(self.workspace), cls(self.workspace)
        self.notes += limit.notes
        ends = [limit.observed, *limit.expected]
        observed, *expected = (f"{mu:.4g}" if math.isfinite(mu) else "none" for mu in ends)
        self.rows += [
            ["95% CLs upper limit on μ", observed],
            ["Expected without signal, −2σ to +2σ", ", ".join(expected)],
            ["CLs at μ = 1", f"{at_one.observed:.3g} (expected {at_one.expected[2]:.3g})"],
        ]
        finite = [mu for mu in ends if math.isfinite(mu)] or [
            self.result.mu + 5 * self.result.mu_error
        ]
        # A signal that is seen has its observed limit far from the expected ones.
        reaches = {max(finite), max(finite[1:] or finite)}
        grids = [np.linspace(0, 1.25 * abs(reach), 30) for reach in reaches]
        near_best = self.result.mu + self.result.mu_error * np.linspace(0, 3, 30)
        values = np.unique([*grids, near_best.clip(0, np.max(grids))])
        draw = partial(fit_plots.draw_cls, scan=cls_scan(self.workspace, values))
        return [figure("CLs. Each upper limit is where its curve crosses the red line.", draw)]


def _yield_rows(found: Prediction, names: list[str]) -> list[list[str]]:
    regions = [found[name] for name in names]
    rows = [["Sample", *names]]
    for sample in list(dict.fromkeys(n for each in regions for n in each.samples))[:_MOST_ROWS]:
        cells = (
            _with_error(each.samples[sample].sum(), each.sample_errors[sample])
            if sample in each.samples
            else ""
            for each in regions
        )
        rows.append([sample, *cells])
    rows.append(["Total", *(_with_error(each.total.sum(), each.total_error) for each in regions)])
    data = (f"{each.data.sum():,.2f}".removesuffix(".00") for each in regions)
    return [*rows, ["Data", *data]]


def _with_error(value: float, error: float) -> str:
    """Both, rounded to two digits of the error.

    >>> _with_error(1234.567, 12.34), _with_error(0.96978, 0.1051), _with_error(3.0, 0.0)
    ('1,235 ± 12', '0.97 ± 0.11', '3')
    """
    if not 1e-12 < error < math.inf:
        return f"{value:,.6g}" if abs(value) > 1e-12 else "0"
    digits = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:z,.{digits}f} ± {error:,.{digits}f}"


def _size(rows: int) -> tuple[float, float]:
    return 6.4, max(1.0 + 0.22 * rows, 2.2)
