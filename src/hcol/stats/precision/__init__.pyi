from hcol.stats.precision.counting import (
    Estimate as Estimate,
    ScoredEvents as ScoredEvents,
    combine_precisions as combine_precisions,
    counting_precision as counting_precision,
    migration as migration,
)
from hcol.stats.precision.strengths import (
    CategoryYields as CategoryYields,
    fit_strengths as fit_strengths,
    score_categories as score_categories,
    strength_workspace as strength_workspace,
)
