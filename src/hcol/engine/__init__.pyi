from hcol.engine.account import (
    Account as Account,
    DatasetAccount as DatasetAccount,
    FailedFile as FailedFile,
    FileAccount as FileAccount,
)
from hcol.engine.runner import RunResult as RunResult
