"""Large ONNX graphs, for the viewer."""

import onnx
from onnx import helper


def residual_blocks(blocks, scoped=True):
    """Blocks of 105 ops, in five parts with a skip over each. One mask feeds every part."""
    nodes = []
    x = "x"

    def add(op, inputs, scope):
        name = f"{scope}/{op}_{len(nodes)}" if scoped else f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name=name))
        return name

    for block in range(blocks):
        for part in range(5):
            scope = f"block{block}/part{part}"
            y = x
            for _ in range(3):
                product = add("MatMul", [y, "weights"], scope)
                gate = add("Sigmoid", [add("Add", [product, "bias"], scope)], scope)
                y = add("Tanh", [add("Mul", [add("Relu", [product], scope), gate], scope)], scope)
            x = add("Add", [x, add("Softmax", [add("Mul", [y, "mask"], scope)], scope)], scope)
    weights = [helper.make_tensor("weights", 1, [8, 8], [0.1] * 64), helper.make_tensor("bias", 1, [8], [0.1] * 8)]
    inputs = [helper.make_tensor_value_info(name, 1, ["n", 8]) for name in ("x", "mask")]
    graph = helper.make_graph(nodes, "blocks", inputs, [onnx.ValueInfoProto(name=x)], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
