from hcol.columns.layouts.event_model import (
    Electrons as Electrons,
    Events as Events,
    Jets as Jets,
    Layout as Layout,
    Muons as Muons,
)
from hcol.columns.layouts.recognising import layout_of as layout_of
from hcol.columns.layouts.settings import (
    BranchSettings as BranchSettings,
    WorkingPoints as WorkingPoints,
)
