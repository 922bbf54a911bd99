"""All that the author of a study needs: settings, samples, stages, skims, splits and results.

A `Study` lists its `Stage`s. `hcol run` gives each a `StageContext`, and repeats only those whose
settings, inputs or code have changed. docs/writing-a-study.md builds one step by step.
"""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
