"""Finding the Herwig samples. Light to import, since every `herwig` run checks them."""

from pathlib import Path
from typing import Any

from hcol.engine.fingerprints import stamp_or_none
from hcol.errors import InputError

_HOW = "make them with `python -m hcol_holistic.herwig_samples`"


def herwig_files(settings: Any) -> dict[str, Path]:
    """The HepMC file of each sample of the channel."""
    if settings.herwig.folder is None:
        raise InputError(f"herwig.folder must name the folder of HepMC files: {_HOW}")
    files = {
        name: settings.herwig.folder / f"{name}.hepmc.gz"
        for name, sample in settings.samples.items()
        if sample.channel == settings.scaling.channel
    }
    if missing := [path.name for path in files.values() if not path.is_file()]:
        raise InputError(f"{settings.herwig.folder} lacks {', '.join(missing)}: {_HOW}")
    return files


def given_files(settings: Any) -> Any:
    return {name: stamp_or_none(str(path)) for name, path in herwig_files(settings).items()}
