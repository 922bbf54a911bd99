"""The report of a study or of a fit.

`plots` draws figures, `page` lays them out as HTML with text and tables,
and `record` gives the parts that say what was run. `fit_plots` draws the plots of any fit, and
`fits` makes a page of them.
"""
