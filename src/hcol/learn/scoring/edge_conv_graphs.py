"""The EdgeConv blocks of an exported ParticleNet, rewritten to the same sums with less work.

weaver's export copies each particle x_i and its neighbour x_j to every edge, and convolves
(x_i, x_j - x_i). That layer is linear, A x_i + B (x_j - x_i) = (A - B) x_i + B x_j, so it can run
once for each particle. The later layers become plain matrix products over rows of edges.

A block is rewritten only if each of its nodes, shapes included, is exactly as expected here. Any
other graph runs as it is.
"""

from itertools import count
from typing import Any, NamedTuple

import numpy as np

from hcol.errors import import_extra

#: From this version on, ONNX broadcasts as NumPy does and takes shapes as inputs.
_LEAST_OPSET = 11


class _Unexpected(Exception):
    pass


class _Block(NamedTuple):
    #: The name of the particles' features, events x channels x particles.
    features: str
    #: The name of the flat row of each edge's neighbour.
    neighbours: str
    k: int
    #: Each layer's weights, outputs x inputs, and its bias. A ReLU follows each.
    layers: list[tuple[np.ndarray, np.ndarray]]


def rewrite_edge_convs(model: Any) -> int:
    """Change an `onnx.ModelProto` in place, and return the number of blocks that were rewritten."""
    graph = model.graph
    opset = max((each.version for each in model.opset_import if not each.domain), default=0)
    if opset < _LEAST_OPSET or model.ir_version < 4:
        return 0
    # A subgraph can use any name of the graph around it.
    if any(each.HasField("g") or each.graphs for node in graph.node for each in node.attribute):
        return 0
    reader, nodes, rewritten = _Reader(graph), [], 0
    for node in graph.node:
        try:
            block = reader.block(node)
        except _Unexpected:
            nodes.append(node)
        else:
            nodes += _written(block, node.output[0], graph, reader.names)
            rewritten += 1
    if rewritten:
        _keep_only_needed(graph, nodes)
    return rewritten


def _expect(condition: object) -> None:
    if not condition:
        raise _Unexpected


class _Reader:
    """Follows a graph backwards from the mean that ends a block."""

    def __init__(self, graph: Any) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self.makers = {name: node for node in graph.node for name in node.output}
        inputs = {each.name for each in graph.input}
        self.weights = {each.name: each for each in graph.initializer if each.name not in inputs}
        self.names = {*self.makers, *self.weights, *inputs}

    def block(self, mean: Any) -> _Block:
        _expect(mean.op_type == "ReduceMean" and not mean.domain)
        _expect(self.axes(mean) in ([-1], [3]) and self.attribute(mean, "keepdims", 1) == 0)
        name = mean.input[0]
        layers: list[tuple[np.ndarray, np.ndarray]] = []
        while self.makers.get(name, mean).op_type == "Relu":
            convolution = self.node(self.node(name, "Relu").input[0], "Conv")
            layers.insert(0, self.layer(convolution))
            name = convolution.input[0]
        pair = self.node(name, "Concat", axis=1).input
        _expect(layers and len(pair) == 2)
        other, centre = self.node(pair[1], "Sub").input
        _expect(centre == pair[0])
        features, k = self.centres(centre)
        return _Block(features, self.neighbours(other, features, k), k, layers)

    def layer(self, convolution: Any) -> tuple[np.ndarray, np.ndarray]:
        weights, *bias = (self.constant(name) for name in convolution.input[1:])
        _expect(weights.shape[2:] == (1, 1) and weights.dtype == np.float32)
        _expect(self.attribute(convolution, "group", 1) == 1)
        _expect(set(self.attribute(convolution, "strides", [1])) == {1})
        _expect(set(self.attribute(convolution, "pads", [0])) == {0})
        return weights[:, :, 0, 0], bias[0] if bias else np.zeros(len(weights), np.float32)

    def centres(self, name: str) -> tuple[str, int]:
        """Match `x.view(events, channels, particles, 1).repeat(1, 1, 1, k)`, and give x and k."""
        name, repeats = self.node(name, "Tile").input
        *ones, k = self.constant(repeats).tolist()
        _expect(ones == [1, 1, 1])
        name, shape = self.node(name, "Expand").input
        filled = self.node(shape, "ConstantOfShape")
        _expect(self.constant(filled.input[0]).tolist() == [4])
        _expect((value := self.attribute(filled, "value", None)) is not None)
        _expect(self.onnx.numpy_helper.to_array(value).tolist() == [1])
        features, shape = self.node(name, "Reshape").input
        _expect(self.shape(shape, features) == ["e", "c", "p", 1])
        return features, k

    def neighbours(self, name: str, features: str, k: int) -> str:
        """Match either of weaver's two ways to gather x_j, and give the indices."""
        transpose = self.node(name, "Transpose")
        name, edges = self.node(transpose.input[0], "Reshape").input
        gather = self.node(name, "Gather")
        name, rows = self.node(gather.input[0], "Reshape").input
        first = self.node(name, "Transpose")
        _expect(first.input[0] == features)
        found = (
            self.attribute(first, "perm", None),
            self.shape(rows, features),
            self.attribute(gather, "axis", 0),
            self.shape(edges, features),
            self.attribute(transpose, "perm", None),
        )
        by_channel = ([1, 0, 2], ["c", -1], 1, ["c", "e", "p", k], [1, 0, 2, 3])
        by_particle = ([0, 2, 1], [-1, "c"], 0, ["e", "p", k, "c"], [0, 3, 1, 2])
        _expect(found in (by_channel, by_particle))
        return gather.input[1]

    def shape(self, name: str, features: str) -> list[str | int]:
        """A shape's sizes: numbers, or "e", "c" and "p" for the axes of `features`."""
        sizes: list[str | int] = []
        for part in self.node(name, "Concat", axis=0).input:
            maker = self.makers.get(part)
            if maker is None or maker.op_type != "Unsqueeze":
                sizes += self.constant(part).tolist()
                continue
            size = self.node(part, "Unsqueeze").input[0]
            if size not in self.makers or self.makers[size].op_type != "Gather":
                sizes.append(self.constant(size).tolist())
                continue
            shape, axis = self.node(size, "Gather").input
            whole = self.node(shape, "Shape")
            _expect(whole.input[0] == features and not whole.attribute)
            _expect((index := self.constant(axis).tolist()) in (0, 1, 2))
            sizes.append("ecp"[index])
        return sizes

    def axes(self, node: Any) -> Any:
        if len(node.input) > 1:
            return self.constant(node.input[1]).tolist()
        return self.attribute(node, "axes", None)

    def node(self, name: str, kind: str, **attributes: Any) -> Any:
        node: Any = self.makers.get(name)
        _expect(node is not None and node.op_type == kind and not node.domain)
        _expect(all(self.attribute(node, key, None) == own for key, own in attributes.items()))
        return node

    def attribute(self, node: Any, name: str, default: Any) -> Any:
        own = next((each for each in node.attribute if each.name == name), None)
        return default if own is None else self.onnx.helper.get_attribute_value(own)

    def constant(self, name: str) -> np.ndarray:
        # An export stores equal weights once, and hands them on through Identity.
        while name in self.makers and self.makers[name].op_type == "Identity":
            name = self.makers[name].input[0]
        tensor = self.weights.get(name) or self.attribute(
            self.node(name, "Constant"), "value", None
        )
        _expect(tensor is not None and not tensor.external_data)
        return self.onnx.numpy_helper.to_array(tensor)


def _written(block: _Block, output: str, graph: Any, taken: set[str]) -> list[Any]:
    """The nodes that compute `output`. Their weights are added to `graph`."""
    onnx, nodes = import_extra("onnx", "onnx"), []
    names = (name for index in count() if (name := f"{output}/hcol_{index}") not in taken)

    def named(value: Any) -> str:
        if isinstance(value, str):
            return value
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), next(names)))
        return graph.initializer[-1].name

    def add(kind: str, *inputs: Any, **attributes: Any) -> str:
        nodes.append(onnx.helper.make_node(kind, map(named, inputs), [next(names)], **attributes))
        return nodes[-1].output[0]

    (first, bias), *later = block.layers
    on_centre, on_difference = np.split(first, 2, axis=1)
    width, channels = on_centre.shape
    particles = add("Transpose", block.features, perm=[0, 2, 1])
    rows = add("Reshape", particles, [-1, channels])
    centres = add("Gemm", rows, on_centre - on_difference, bias, transB=1)
    others = add("MatMul", rows, on_difference.T)
    # With k as the first axis, the sum and the mean run over long stretches of memory.
    neighbours = add("Transpose", add("Reshape", block.neighbours, [-1, block.k]))
    edges = add("Relu", add("Add", add("Gather", others, neighbours), centres))
    edges = add("Reshape", edges, [-1, width])
    for weights, bias in later:
        edges, width = add("Relu", add("Gemm", edges, weights, bias, transB=1)), len(weights)
    shares = np.full((1, block.k), 1 / block.k, np.float32)
    means = add("MatMul", shares, add("Reshape", edges, [block.k, -1]))
    shape = add("Concat", add("Gather", add("Shape", particles), [0, 1]), [width], axis=0)
    add("Transpose", add("Reshape", means, shape), perm=[0, 2, 1])
    nodes[-1].output[0] = output
    return nodes


def _keep_only_needed(graph: Any, nodes: list[Any]) -> None:
    """onnxruntime would compute what no output needs, and warn of unused weights."""
    needed, kept = {each.name for each in (*graph.output, *graph.input)}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    weights = [each for each in graph.initializer if each.name in needed]
    graph.CopyFrom(
        import_extra("onnx", "onnx").helper.make_graph(
            kept[::-1],
            graph.name,
            graph.input,
            graph.output,
            weights,
            sparse_initializer=graph.sparse_initializer,
        )
    )
