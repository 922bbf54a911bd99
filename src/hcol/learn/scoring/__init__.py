"""Running torch modules and ONNX graphs over chunks of events, behind `hcol.Scorer`.

`scorer` is what users hold, and `runners` knows how each kind of model is called.
"""
