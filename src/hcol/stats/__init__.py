"""Statistics on arrays and on pyhf workspaces. Each public module is imported by its own name.

`fitting`, `intervals`, `limits`, `yields`, `goodness`, `toys` and `combine` take a workspace, which
`workspaces` reads, `building` and `peak_search` build, and `asimov` and `patches` change. The
likelihood behind them is private, in `_histfactory`. `roc`, `categories`, `precision`,
`precision_cuts` and `scaling` judge a classifier, and `dependence` holds the distance correlation.
"""
