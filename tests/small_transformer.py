"""A seeded encoder that is small enough for every run of the tests, and has outliers as trained ones do."""

import numpy as np
import onnx

from cases.onnx_cases import Graph, floats, ints

WIDTH = 64
VOCABULARY = 300
LAYER = """
    q@ = MatMul(x@, query@) k@ = MatMul(x@, key@) v@ = MatMul(x@, value@)
    qs@ = Reshape(q@, by_head) ks@ = Reshape(k@, by_head) vs@ = Reshape(v@, by_head)
    qt@ = Transpose<perm = [0,2,1,3]>(qs@) kt@ = Transpose<perm = [0,2,3,1]>(ks@) vt@ = Transpose<perm = [0,2,1,3]>(vs@)
    products@ = MatMul(qt@, kt@) scores@ = Mul(products@, quarter) shares@ = Softmax(scores@)
    heads@ = MatMul(shares@, vt@) moved@ = Transpose<perm = [0,2,1,3]>(heads@) joined@ = Reshape(moved@, whole)
    attended@ = MatMul(joined@, out@) sum@ = Add(x@, attended@) normal@ = LayerNormalization(sum@, gain@)
    wide@ = MatMul(normal@, up@) biased@ = Add(wide@, bias@) active@ = Relu(biased@) narrow@ = MatMul(active@, down@)
    total@ = Add(sum@, narrow@) x# = LayerNormalization(total@, last_gain@)
"""


def layer_weights(rng, is_last):
    def matrix(rows, columns):
        return rng.normal(0, rows**-0.5, [rows, columns])

    # Two channels are 40 times the others, and the weights that read them are that much smaller.
    gain = np.ones(WIDTH)
    gain[[5, 41]] = 40
    weights = {name: matrix(WIDTH, WIDTH) for name in ("query", "key", "value", "out")}
    weights |= {"up": matrix(WIDTH, 2 * WIDTH) / gain[:, None], "down": matrix(2 * WIDTH, WIDTH)}
    weights |= {"gain": gain, "bias": rng.normal(0, 0.1, 2 * WIDTH)}
    return weights | {"last_gain": np.ones(WIDTH) if is_last else rng.uniform(0.5, 1.5, WIDTH)}


def encoder(path, layer_count=2):
    """Saves a model that takes `ids`. Its table has rank 12, so a layer's inputs are correlated."""
    rng = np.random.default_rng(0)
    weights = {"table": rng.normal(0, 12**-0.5, [VOCABULARY, 12]) @ rng.normal(0, 1, [12, WIDTH])}
    body = ints("by_head", 0, 0, 4, 16) + ints("whole", 0, 0, WIDTH) + floats("quarter", 0.25)
    body += "x0 = Gather(table, ids)"
    for layer in range(layer_count):
        body += LAYER.replace("@", str(layer)).replace("#", str(layer + 1))
        weights |= {f"{name}{layer}": array for name, array in layer_weights(rng, layer == layer_count - 1).items()}
    return saved(path, "int64[n,length] ids", body, weights)


def saved(path, inputs, body, weights):
    model = Graph(inputs, body).model()
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(array), name) for name, array in weights.items()
    )
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def sentences(seed, count=24):
    return {"ids": np.random.default_rng(seed).integers(0, VOCABULARY, [count, 16])}
