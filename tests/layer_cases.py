"""One small transformer as several exporters write it, and small graphs that are nearly layers."""

import jax
import jax.numpy as jnp
import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

BLOCKS = 3
WIDTH = 16


def keras_transformer(framework, approximates):
    layers = framework.layers
    x = features = framework.Input([6, WIDTH], batch_size=None if approximates else 2)
    for _ in range(BLOCKS):
        x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 8)(x, x)]))
        wide = layers.Activation(lambda h: framework.activations.gelu(h, approximates))(layers.Dense(32)(x))
        x = layers.LayerNormalization()(layers.Add()([x, layers.Dense(WIDTH)(wide)]))
    model = framework.Model(features, x)
    # Exporters leave out biases of 0 and scales of 1.
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(size=weight.shape) for weight in model.get_weights()])
    return model


def without_names(model):
    """Leaves an ONNX model nothing to be recognised by but its structure."""
    for position, node in enumerate(model.graph.node):
        node.name = f"n{position}"
    return model


def export_from_tensorflow(folder):
    for name, framework, approximates in (("keras3", keras, False), ("keras2", tf_keras, True)):
        model = keras_transformer(framework, approximates)
        signature = [tf.TensorSpec(model.input.shape, name="x")]
        function = tf.function(lambda x, model=model: model(x), input_signature=signature)
        frozen = convert_variables_to_constants_v2(function.get_concrete_function())
        (folder / f"{name}.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
        (folder / f"{name}.tflite").write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())
        if approximates:
            # tf2onnx lacks the `Erfc` of the exact GELU.
            onnx.save(without_names(tf2onnx.convert.from_function(function, signature)[0]), folder / f"{name}.onnx")
        else:
            model.export(folder / name, verbose=False)


def jax_transformer(x, approximates):
    """It normalizes before each half of a block, with the variance spelled in two ways."""
    rng = np.random.default_rng(0)

    def weights(*shape):
        return rng.normal(size=shape).astype(np.float32)

    def dense(x, width):
        return x @ weights(x.shape[-1], width) + weights(width)

    def norm(x):
        mean = x.mean(-1, keepdims=True)
        fast_variance = jnp.maximum(0, jnp.square(x).mean(-1, keepdims=True) - jnp.square(mean))
        variance = fast_variance if approximates else x.var(-1, keepdims=True)
        return (x - mean) * jax.lax.rsqrt(variance + 1e-6) * weights(WIDTH) + weights(WIDTH)

    for _ in range(BLOCKS):
        heads = dense(norm(x), 3 * WIDTH).reshape(*x.shape[:2], 6, 8)
        query, key, value = jnp.split(heads, 3, axis=2)
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) / np.sqrt(8)
        scores = jnp.where(jnp.tril(jnp.ones(scores.shape[-2:], bool)), scores, -1e9)
        x += dense(jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), value).reshape(x.shape), WIDTH)
        x += dense(jax.nn.gelu(dense(norm(x), 32), approximates), WIDTH)
    return norm(x)


def export_from_jax(folder):
    for name, shape, approximates in (("jax.mlirbc", "2,6,16", False), ("jax_free.mlirbc", "b,n,16", True)):
        function = jax.jit(lambda x, approximates=approximates: jax_transformer(x, approximates))
        exported = jax.export.export(function)(jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32))
        (folder / name).write_bytes(exported.mlir_module_serialized)


def parsed(body, outputs="float[2,4,8] y"):
    """An ONNX graph of one input, `x`, with some constants at hand."""
    constants = {"half": 0.5, "one": 1, "two": 2, "root": 2**0.5, "tiny": 1e-5, "quick": 1.702}
    listed = ", ".join(f"float {name} = {{{value}}}" for name, value in constants.items())
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} g (float[2,4,8] x) => ({outputs}) <{listed}> {{ {body} }}")
    for name, shape in {"w": [8, 8], "v": [8]}.items():
        values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model
