"""Distance correlation and the test of independence, whose public names are in `hcol` itself.

`correlation` and `independence` are the entry points. `samples` checks the arrays and picks a
kernel, `formula` turns its sums into statistics, and `tensors` joins all that to torch.
"""
