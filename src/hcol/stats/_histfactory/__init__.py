"""The likelihood of a workspace, and how it is minimised. The fits in `hcol.stats` use it.

From the bottom up: `parameters` and `rates` lay the model out, `likelihood` evaluates it,
`minimizer` finds the nearest minimum, `minima` the lowest, and `profiles` follows that along μ.
"""
