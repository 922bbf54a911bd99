"""Running torch modules and ONNX graphs over chunks of events, behind `hcol.Scorer`.

`scorer` is what users hold. It reads their arrays through `named_inputs` or `preprocessing` into
the one form of `padding`. `chunks` shares the events out, as far as `padding_trials` allows, and a
runner calls the model on each chunk: those of `runners` for torch, and that of `onnx_runner`.
"""
