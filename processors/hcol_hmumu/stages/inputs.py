"""What is checked of the samples before any work."""

from typing import Any

from hcol.errors import InputError
from hcol.study.skimming import given_files


def checked_inputs(settings: Any) -> Any:
    """Refuse a selection that reaches past a generator's filter, where events would be missing."""
    cuts = settings.selection
    low, high = cuts.mass_window
    for name, sample in settings.samples.items():
        if not (sample.is_generated and (kept := sample.generator.lepton_filter)):
            continue
        least, most = kept.pair_mass or (low, high)
        if kept.min_pt > cuts.muon_pt or kept.max_eta < cuts.muon_eta or least > low or most < high:
            raise InputError(
                f"the selection is looser than samples.{name}.generator.lepton_filter, so events "
                "would be missing: widen that filter, and the generator's PhaseSpace:mHat range"
            )
    return given_files(settings)
