"""Small ONNX models, in the forms that exporters write."""

import re

import numpy as np
import onnx

from harness.judges import judge_of

#: A name such as `w_8_16` stands for seeded weights of that shape.
BODIES = {
    "lstm": """
        steps = Transpose <perm = [1, 0, 2]> (x)
        outputs, last = LSTM <hidden_size = 16> (steps, w_1_64_8, r_1_64_16, b_1_128)
        y = MatMul (last, w_16_4)""",
    "gru": """
        steps = Transpose <perm = [1, 0, 2]> (x)
        outputs = GRU <hidden_size = 16> (steps, w_1_48_8, r_1_48_16, b_1_96)
        y = MatMul (outputs, w_16_4)""",
    "gelu": """
        wide = MatMul (x, w_8_32)
        root = Constant <value_float = 1.4142135> ()
        one = Constant <value_float = 1.0> ()
        half = Constant <value_float = 0.5> ()
        scaled = Div (wide, root)
        error = Erf (scaled)
        gate = Add (error, one)
        gated = Mul (wide, gate)
        active = Mul (gated, half)
        y = MatMul (active, w_32_4)""",
    "attention": """
        heads = Constant <value_ints = [1, 12, 2, 4]> ()
        joined = Constant <value_ints = [1, 12, 8]> ()
        root = Constant <value_float = 2.0> ()
        q = MatMul (x, q_8_8)
        k = MatMul (x, k_8_8)
        v = MatMul (x, v_8_8)
        q_split = Reshape (q, heads)
        k_split = Reshape (k, heads)
        v_split = Reshape (v, heads)
        queries = Transpose <perm = [0, 2, 1, 3]> (q_split)
        keys = Transpose <perm = [0, 2, 3, 1]> (k_split)
        values = Transpose <perm = [0, 2, 1, 3]> (v_split)
        products = MatMul (queries, keys)
        scores = Div (products, root)
        shares = Softmax (scores)
        mixed = MatMul (shares, values)
        by_step = Transpose <perm = [0, 2, 1, 3]> (mixed)
        attended = Reshape (by_step, joined)
        residual = Add (x, attended)
        y = LayerNormalization (residual, scale_8, b_8)""",
    "dilated": """
        first = Conv <dilations = [2], pads = [4, 0]> (x, w_8_12_3, b_8)
        active = Relu (first)
        y = Conv <dilations = [3], pads = [3, 3]> (active, w_4_8_3, b_4)""",
    "upsampling": """
        twice = Constant <value_floats = [1.0, 1.0, 2.0, 2.0]> ()
        first = Conv <pads = [1, 1, 1, 1]> (x, w_4_6_3_3, b_4)
        nearest = Resize <mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
            (first, "", twice)
        second = Conv <pads = [1, 1, 1, 1]> (nearest, w_4_4_3_3)
        linear = Resize <mode = "linear"> (second, "", twice)
        y = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (linear, w_4_2_4_4)""",
}


def write(path, body, samples, spread=0.3):
    """Writes a model from `x` to `y`. Gives the file, and ONNX Runtime's output for each sample."""
    sizes = ", ".join(map(str, (1, *samples.shape[1:])))
    header = '<ir_version: 9, opset_import: ["": 20]>'
    model = onnx.parser.parse_model(f"{header} model (float[{sizes}] x) => (y) {{ {body} }}")
    rng = np.random.default_rng(0)
    for name in dict.fromkeys(re.findall(r"\b[a-z]+(?:_\d+)+\b", body)):
        weights = rng.normal(0, spread, [int(size) for size in name.split("_")[1:]])
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), name))
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(onnx.shape_inference.infer_shapes(model, strict_mode=True), path)
    judge = judge_of(path)
    return path, [list(judge.run({"x": sample[None]}).values()) for sample in samples]
