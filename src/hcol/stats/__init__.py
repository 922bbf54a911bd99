"""Statistics on arrays and on pyhf workspaces. Each public module is imported by its own name.

`fitting`, `intervals`, `limits`, `toys` and `combine` take a workspace, which `workspaces` reads
and `peak_search` builds; the likelihood behind them is private, in `_histfactory`. `roc`,
`categories`, `precision`, `precision_cuts` and `scaling` judge a classifier, and `dependence`
holds the distance correlation.
"""
