"""The compiler behind `hcol.per_event`, from the Python of one event to a loop over columns.

`translation` walks the function's syntax, with its helpers written out in place, and knows the
type of every value. What is left is a `program` of arithmetic on registers, which `lowering` hands
to numba. The program is all that decides the machine code, so its hash names the stored code.
"""
