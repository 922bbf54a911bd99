from hcol.learn.discriminators.interface import (
    Discriminator as Discriminator,
    Labelled as Labelled,
    ModelSettings as ModelSettings,
    Routing as Routing,
    load_discriminator as load_discriminator,
    model_files as model_files,
    train_discriminator as train_discriminator,
)
from hcol.learn.discriminators.settings import (
    NetworkSettings as NetworkSettings,
    TreeSettings as TreeSettings,
)
from hcol.learn.discriminators.strength import least_strength as least_strength, measure as measure
