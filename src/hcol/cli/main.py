"""The command line's grammar. It imports nothing heavy, so that `--help` is instant."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import hcol
from hcol.allocator import tune_process
from hcol.errors import HcolError

_STUDY_HELP = "an installed study, such as hmumu, or a YAML study file"


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        # The process is ours, and a collection at its exit is wasted time.
        tune_process()
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal can show μ
    options = _parser().parse_args(arguments)
    try:
        resolve_name(f"hcol.cli.{options.command}")(options)
    except (HcolError, OSError) as error:
        print(f"hcol: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("hcol: interrupted; the same command resumes", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hcol", description="A high-performance columnar engine for collider physics."
    )
    parser.add_argument("--version", action="version", version=f"hcol {hcol.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(command=function)
        return subparser

    run = command("run", "studies:run", "Run a study, repeating only what has changed")
    _add_study_options(run)
    _add_reading_options(run)
    run.add_argument("--until", metavar="STAGE", help="run this stage and those that it needs")

    skim = command("skim", "studies:skim", "Select events from files and write them as Parquet")
    _add_study_options(skim)
    _add_reading_options(skim)
    skim.add_argument("files", nargs="+", metavar="FILE", help="path, glob, folder, URL or fileset")

    simulate = command("simulate", "studies:simulate", "Generate a study's samples")
    _add_study_options(simulate)
    simulate.set_defaults(chunk_size=None, skip_bad_files=False, cache=None, cache_gb=None)

    init = command("init", "studies:init", "Print a commented study file to edit")
    init.add_argument("study", metavar="STUDY", help="an installed study, such as hmumu")

    settings = command("settings", "settings:show", "List every setting, its value and meaning")
    _add_setting_options(settings)

    inspect = command(
        "inspect", "inspection:inspect", "Show what a file holds and what it can feed"
    )
    inspect.add_argument("file", metavar="FILE")

    fit = command("fit", "fitting:fit", "Fit a pyhf workspace")
    fit.add_argument("workspace", type=Path, metavar="WORKSPACE.json")
    fit.add_argument("--interval", action="store_true", help="give μ's 68%% likelihood interval")
    fit.add_argument("--limit", action="store_true", help="give the 95%% CLs upper limits")
    fit.add_argument("--impacts", action="store_true", help="give each nuisance's pull and impact")
    fit.add_argument("--goodness", action="store_true", help="test it against the saturated model")
    at_mu: dict[str, Any] = {"type": float, "nargs": "?", "const": 1.0, "metavar": "MU"}
    fit.add_argument("--cls", **at_mu, help="give CLs at this μ (default: 1)")
    fit.add_argument(
        "--report",
        type=Path,
        nargs="?",
        const=Path("fit_report.html"),
        metavar="PAGE.html",
        help="write a page of plots (default: fit_report.html)",
    )
    fit.add_argument("--datacard", type=Path, metavar="CARD.txt", help="also export it to Combine")
    fit.add_argument(
        "--asimov", **at_mu, help="stay blind: fit what the model expects at this μ (default: 1)"
    )
    fit.add_argument(
        "--fit-to",
        nargs="+",
        default=[],
        metavar="REGION",
        help="make the Asimov data after a fit to the real data of these regions",
    )
    fit.add_argument(
        "--patches",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="signals to put in, as JSON Patches or a pyhf patchset; several give a table of CLs",
    )
    fit.add_argument("--only", metavar="NAME", help="fit only the patch of this name")
    fit.add_argument("--json", type=Path, metavar="OUT.json", help="write the patches' results")
    _add_cluster_options(fit, "a few patches")
    return parser


def _add_setting_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help=_STUDY_HELP)
    parser.add_argument(
        "--preset",
        default="quick",
        metavar="NAME",
        help="smoke, quick (the default) or full; hmumu also has large",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="overrides",
        metavar="KEY=VALUE",
        help="change a setting, as in selection.mass_window=[50,200]; may be repeated",
    )


def _add_study_options(parser: argparse.ArgumentParser) -> None:
    _add_setting_options(parser)
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="default: out/STUDY, or out/STUDY-PRESET; a skim's may be a URL",
    )
    _add_cluster_options(parser, "a small skim").add_argument(
        "--cluster",
        action="append",
        type="cluster.system={}".format,
        dest="overrides",
        metavar="SYSTEM",
        help="submit workers to slurm or htcondor; size them as in --set cluster.jobs=50",
    )
    parser.add_argument(
        "--device",
        choices=["cpu", "cuda"],
        default="cpu",
        help="where to train and score networks (default: cpu)",
    )


def _add_cluster_options(parser: argparse.ArgumentParser, little: str) -> Any:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--workers",
        type=lambda text: _count(text, least=0),
        metavar="N",
        help=f"local Dask workers (default: one per core, or fewer for {little}); "
        "0 runs in this process",
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask cluster")
    return where


def _add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--chunk-size",
        type=lambda text: _count(text, least=1),
        metavar="N",
        help="the most events in a chunk (default: 100,000, or fewer if they are very large)",
    )
    parser.add_argument(
        "--skip-bad-files", action="store_true", help="list unreadable files as lost, and go on"
    )
    parser.add_argument(
        "--cache",
        metavar="DIR",
        help="keep decompressed columns in this folder, on each worker's disk, for later runs",
    )
    parser.add_argument(
        "--cache-gb", type=float, metavar="GB", help="the most that the cache holds (default: 20)"
    )


def _count(text: str, least: int) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)
