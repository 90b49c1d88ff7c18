"""A small ONNX decoder in each form that exporters give one. Its logits depend on the cache, the mask and positions."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

VOCABULARY = 512
WIDTH = 16
POSITIONS = 256
#: Each form's options
FORMS = {
    "optimum": dict(has_positions=True),
    "merged": dict(has_branch=True),
    "float16": dict(cache_type=TensorProto.FLOAT16),
    "int32": dict(has_positions=True, token_type=TensorProto.INT32),
    "free_width": dict(cache_width="kv_cache_dim"),
    "no_cache": dict(has_cache=False),
    "fixed_length": dict(has_cache=False, length=100),
}


def constants():
    random = np.random.default_rng(0)
    # Eighths are the same in a cache of float16.
    tables = {
        name: random.integers(-8, 9, (rows, WIDTH)) / 8 for name, rows in [("rows", VOCABULARY), ("places", POSITIONS)]
    }
    floats = tables | dict(head=random.normal(size=(WIDTH, VOCABULARY)))
    integers = dict(one=1, first=[1], second=[2], end=[2**40])
    return [numpy_helper.from_array(array.astype(np.float32), name) for name, array in floats.items()] + [
        numpy_helper.from_array(np.array(value, np.int64), name) for name, value in integers.items()
    ]


def toy_decoder(
    has_cache=True,
    has_positions=False,
    has_branch=False,
    cache_type=TensorProto.FLOAT,
    token_type=TensorProto.INT64,
    cache_width=WIDTH,
    length="length",
):
    """Each token's logits come from the sum of the features of all tokens up to it."""
    port = helper.make_tensor_value_info
    inputs = [port("input_ids", token_type, ["batch", length])]
    inputs.append(port("attention_mask", token_type, ["batch", "total" if has_cache else length]))
    outputs = [port("logits", TensorProto.FLOAT, ["batch", length, VOCABULARY])]
    nodes = []

    def node(op, *operands, result=None, **attributes):
        nodes.append(helper.make_node(op, operands, [result or f"value_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    new_count = node("Neg", node("Shape", "input_ids", start=1))
    mask = node("Cast", "attention_mask", to=TensorProto.INT64)
    if has_positions:
        inputs.append(port("position_ids", token_type, ["batch", length]))
        positions = "position_ids"
    else:
        positions = node("Slice", node("CumSum", mask, "one", exclusive=1), new_count, "end", "first")
    features = node("Add", node("Gather", "rows", "input_ids"), node("Gather", "places", positions))
    if has_cache:
        past = "past_key_values.0.key"
        inputs.append(port(past, cache_type, ["batch", 1, "past", cache_width]))
        outputs.append(port("present.0.key", cache_type, ["batch", 1, "total", cache_width]))
        new = node("Cast", node("Unsqueeze", features, "first"), to=cache_type)
        if has_branch:
            inputs.append(port("use_cache_branch", TensorProto.BOOL, [1]))

            def branch(name, *parts):
                return helper.make_graph(
                    [helper.make_node("Concat", parts, [name], axis=2)], name, [], [port(name, cache_type, None)]
                )

            node(
                "If",
                "use_cache_branch",
                result="present.0.key",
                then_branch=branch("longer", past, new),
                else_branch=branch("fresh", new),
            )
        else:
            node("Concat", past, new, result="present.0.key", axis=2)
        features = node("Squeeze", node("Cast", "present.0.key", to=TensorProto.FLOAT), "first")
    masked = node("Mul", features, node("Unsqueeze", node("Cast", mask, to=TensorProto.FLOAT), "second"))
    sums = node("Slice", node("CumSum", masked, "one"), new_count, "end", "first")
    node("MatMul", node("Sin", sums), "head", result="logits")
    graph = helper.make_graph(nodes, "toy", inputs, outputs, constants())
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model)
    return model.SerializeToString()


def greedy_in_onnx_runtime(prompt, count):
    session = onnxruntime.InferenceSession(toy_decoder(has_cache=False))
    tokens = list(prompt)
    for _ in range(count):
        (logits,) = session.run(
            None, dict(input_ids=np.array([tokens]), attention_mask=np.ones((1, len(tokens)), np.int64))
        )
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]
