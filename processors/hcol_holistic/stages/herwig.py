"""The scaling series' networks, trained on Pythia and tested on Herwig."""

from hcol.simulate.settings import Generator
from hcol.study import SkimmedSamples, skim_samples
from hcol_holistic.processor import HolisticProcessor
from hcol_holistic.report.curve_pages import publish
from hcol_holistic.settings import Context
from hcol_holistic.stages.curves import fit_curve, measure_points, open_channel
from hcol_holistic.stages.scaling import scaling_files
from hcol_holistic.stages.score import score_events
from hcol_holistic.stages.scored import Scored
from hcol_holistic.stages.simulate import generate, resized
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.study import herwig_files

_FOLDER = "herwig"
_WHOLE_FILE = 10**9


def herwig(context: Context) -> None:
    settings, out, channel = context.settings, context.out, context.settings.scaling.channel
    pythia, normalised = open_channel(context, channel), SkimmedSamples(out).samples
    samples = {
        name: resized(context, settings.samples[name], _WHOLE_FILE).model_copy(
            update={
                "files": (),
                "generator": Generator(hepmc=path),
                "cross_section_pb": normalised[name].cross_section_pb,
            }
        )
        for name, path in herwig_files(settings).items()
    }
    generate(context, samples, settings.selection, _FOLDER)
    skim_samples(context, HolisticProcessor(settings.selection), samples, within=_FOLDER)
    other, series = Skimmed.open(out / _FOLDER, samples, channel), scaling_files(out)
    tests = {
        "Pythia": (series["scores"], pythia),
        "Herwig": (score_events(context, series["models"], other, _FOLDER, 1.0), other),
    }
    # A smaller sample gives a worse precision by itself, so both are cut down to the smaller.
    sizes = [Scored.load(out / s[-1], events, settings).test_events for s, events in tests.values()]
    common = {name: min(size[name] for size in sizes) for name in samples}
    curves = {
        label: fit_curve(measure_points(context, *test, at_most=common), settings.scaling.fit_from)
        for label, test in tests.items()
    }
    publish(
        context,
        _FOLDER,
        "Trained on Pythia, tested on Herwig",
        channel,
        "Both have the same cross sections, detector and number of test events, and the cuts are "
        "chosen anew on each. The paper finds that the two converge for bb, cc and gg, and drift "
        "apart for WW and ZZ.",
        curves,
    )
