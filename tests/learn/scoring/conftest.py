import pytest


@pytest.fixture
def weaver():
    pytest.importorskip(
        "weaver", reason="weaver is not installed: pip install --no-deps weaver-core"
    )


@pytest.fixture
def onnx():
    pytest.importorskip("onnxruntime")
    return pytest.importorskip("onnx")


@pytest.fixture
def graph(onnx, tmp_path):
    """Writes a graph from its text, and gives the path."""

    def write(text):
        path = tmp_path / f"graph{len(list(tmp_path.iterdir()))}.onnx"
        onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), path)
        return path

    return write
