"""The likelihood of a workspace, and how it is minimised. The fits in `hcol.stats` use it."""
