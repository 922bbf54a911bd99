from hcol.kernels.compiler import compiled as compiled
from hcol.kernels.cutflows import cutflow as cutflow
from hcol.kernels.device import (
    Buffer as Buffer,
    array_module as array_module,
    require_device as require_device,
)
from hcol.kernels.offsets import offsets_of as offsets_of
