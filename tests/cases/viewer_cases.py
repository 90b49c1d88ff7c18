"""A small model with everything that the viewer draws: scopes, repeated blocks, shape arithmetic and a loop."""

import onnx

from .onnx_cases import Graph, ints

BLOCK = "c@ = Conv<pads = [1,1,1,1]>(#, k@, v) r@ = Relu(c@) b@ = Add(r@, #) "
LOOP = "<body = b (int64 i, bool c, float[n,3] held) => (bool d, float[n,3] out) { d = Identity(c) out = Sin(held) }>"


def network(stride=1, extra=False):
    body = "".join(BLOCK.replace("@", str(at)).replace("#", x) for at, x in enumerate(["x", "b0"]))
    body += f"""p = MaxPool<kernel_shape = [2,2], strides = [{stride},1]>(b1) g = GlobalAveragePool(p)
        s = Shape<end = 1>(x) {ints("rest", -1)} t = Concat<axis = 0>(s, rest) f = Reshape(g, t) m = MatMul(f, dense)
        turns = Constant<value_int = 2>() l = Loop(turns, , m) {LOOP} """
    body += "e = Elu(l) y = Softmax(e)" if extra else "y = Softmax(l)"
    graph = Graph("float[n,4,8,8] x", body, {"k0": [4, 4, 3, 3], "k1": [4, 4, 3, 3], "v": [4], "dense": [4, 3]})
    model = graph.model()
    for node in model.graph.node:
        first = node.output[0]
        node.name = f"/block{first[1]}/{node.op_type}" if first[1:].isdigit() else f"{node.op_type}_{first}"
    onnx.helper.set_model_props(model, {"trained on": "<b>noise</b>"})
    return model


def weight(model, name):
    return onnx.numpy_helper.to_array(next(tensor for tensor in model.graph.initializer if tensor.name == name))


def sibling():
    """Every node is renamed, one weight and one attribute differ, and one node is added."""
    model = network(stride=2, extra=True)
    for at, node in enumerate(model.graph.node):
        node.name = f"node{at}"
    changed = weight(model, "k1").copy()
    changed[0, 0, 0, :2] += 0.25
    next(tensor for tensor in model.graph.initializer if tensor.name == "k1").raw_data = changed.tobytes()
    return model


def saved(model, path):
    onnx.save(model, path)
    return path
