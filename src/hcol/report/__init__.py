"""A study's report.

`plots` draws figures, `page` lays them out as HTML with text and tables,
and `record` gives the parts that say what was run.
"""
