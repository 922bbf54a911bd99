"""The networks' classes, and how they are trained. Light to import."""

from typing import Literal

from pydantic import Field

from hcol.learn.cloud_settings import CloudTraining

#: The Higgs decays that are measured. WW and ZZ stand for their decays to four quarks.
MODES = ("bb", "cc", "gg", "WW", "ZZ")


class Training(CloudTraining):
    inputs: Literal["paper", "extended"] = Field(
        default="extended",
        description="The paper's, or relative to jets and with event features in a deeper head",
    )
    test_fraction: float = Field(
        default=0.4, gt=0, lt=1, description="The share of events that give the results"
    )
