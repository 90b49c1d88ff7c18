"""Edits of real exporters' models, many random sequences, and files of 1.5 GB."""

import os
import struct
import subprocess
import sys

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import tensorlathe
from edit import judges, nets, sequences
from harness import command
from harness.cache import generated
from pytorch import families

FAMILIES = [
    "lenet",
    "resnet",
    "mobilenet_v3",
    "efficientnet",
    "shufflenet",
    "convnext",
    "unet",
    "yolo",
    "vit",
    "swin",
    "bert",
    "llama",
]
COLUMNS = 1 << 14
ROWS = 23_000
WEIGHT_BYTES = 4 * ROWS * COLUMNS


@pytest.mark.parametrize("suffix", nets.FORMATS)
def test_random_sequences(suffix, tmp_path):
    for seed in range(100, 400):
        sequences.try_sequence(seed, suffix, tmp_path, length=10)


@pytest.mark.parametrize("name", FAMILIES)
def test_pytorchs_exports_take_a_batch(name, tmp_path):
    folder = families.converted(families.FOLDER / "family_onnx.py", name, FAMILIES)
    command.succeed("edit", folder / "model.onnx", "-o", saved := tmp_path / "saved.onnx", "--batch", "batch")
    first, second = families.runs(folder)
    inputs, expected = (
        [np.concatenate(parts) for parts in zip(*runs, strict=True)] for runs in zip(first, second, first, strict=True)
    )
    names = [port.name for port in onnx.load(saved).graph.input]
    judges.assert_close(judges.run(saved, dict(zip(names, inputs, strict=True))), expected, 1e-3)


def keras_exports(folder):
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    layers = keras.layers

    def excited(x):
        gate = layers.Dense(8, "sigmoid")(layers.GlobalAveragePooling2D()(x))
        return x * layers.Reshape((1, 1, 8))(gate)

    def shuffled(x):
        return layers.Reshape((8, 8, 8))(layers.Permute((1, 2, 4, 3))(layers.Reshape((8, 8, 2, 4))(x)))

    def attended(x):
        x = layers.Reshape((64, 8))(x)
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
        return layers.Dense(8)(layers.Dense(16, "gelu")(x))[:, 0]

    middles = {
        "pooled": layers.MaxPooling2D(),
        "excited": excited,
        "shuffled": shuffled,
        "upsampled": lambda x: layers.UpSampling2D()(layers.Conv2DTranspose(4, 3, 2, "same")(x)),
        "cropped": lambda x: layers.DepthwiseConv2D(3, dilation_rate=2)(layers.Cropping2D(1)(x)),
        "attended": attended,
    }
    keras.utils.set_random_seed(0)
    for name, middle in middles.items():
        image = keras.Input((8, 8, 3), batch_size=1)
        features = middle(layers.Conv2D(8, 3, padding="same", activation="relu")(image))
        model = keras.Model(image, layers.Dense(5)(layers.Flatten()(features)))
        function = tf.function(model).get_concrete_function(tf.TensorSpec((1, 8, 8, 3), name="image"))
        frozen = convert_variables_to_constants_v2(function)
        (folder / f"{name}.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
        (folder / f"{name}.tflite").write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())
    return folder


@pytest.mark.parametrize("suffix", ["tflite", "pb"])
@pytest.mark.parametrize("name", ["pooled", "excited", "shuffled", "upsampled", "cropped", "attended"])
def test_tensorflows_exports_take_a_batch(name, suffix, tmp_path):
    source = generated(keras_exports) / f"{name}.{suffix}"
    command.succeed("edit", source, "-o", saved := tmp_path / source.name, "--batch", "batch")
    samples = [{"image": judges.drawn(str(seed), (1, 8, 8, 3))} for seed in range(3)]
    judges.assert_runs_each_sample(source, tensorlathe.open(source), saved, samples)


def one_matmul():
    weights = {"w": np.zeros((1, 1), np.float32)}
    return nets.Net({"x": (1, ROWS)}, weights, [nets.Node("y", "matmul", ["x", "w"])], ["y"])


def large_onnx():
    """The bytes before the weight, which comes last."""

    def head(field, rest):
        number = bytearray()
        length = len(rest) + WEIGHT_BYTES
        while length:
            number.append(length & 0x7F | (0x80 if length >> 7 else 0))
            length >>= 7
        return bytes([field << 3 | 2]) + number + rest

    model = onnx.load_from_string(nets.as_onnx(one_matmul()))
    del model.graph.initializer[:]
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    weight = onnx.TensorProto(name="w", dims=[ROWS, COLUMNS], data_type=onnx.TensorProto.FLOAT).SerializeToString()
    return model.SerializeToString() + head(7, graph + head(5, weight + head(9, b"")))


class LastBuffer(schema.BufferT):
    def Pack(self, builder):
        schema.BufferStart(builder)
        schema.BufferAddData(builder, self.vector)
        return schema.BufferEnd(builder)


def large_tflite():
    """The same. A builder works from the back, so the vector that it makes first comes last."""
    model = nets.tflite_model(one_matmul())
    for tensor, shape in zip(model.subgraphs[0].tensors[1:], [[ROWS, COLUMNS], [1, COLUMNS]], strict=True):
        tensor.shape = shape
    builder = flatbuffers.Builder(1024)
    model.buffers[1] = LastBuffer()
    model.buffers[1].vector = builder.CreateByteVector(b"")
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())[:-4] + struct.pack("<I", WEIGHT_BYTES)


@pytest.mark.parametrize(("suffix", "head"), [("onnx", large_onnx), ("tflite", large_tflite)])
def test_a_rename_streams_the_weights(suffix, head, tmp_path):
    source = tmp_path / f"source.{suffix}"
    saved = tmp_path / f"saved.{suffix}"
    with source.open("wb") as file:
        file.write(head() + b"first")
        file.seek(WEIGHT_BYTES - len(b"firstlast"), os.SEEK_CUR)
        file.write(b"last")
    words = [command.BINARY, "edit", source, "-o", saved, "--rename", "y=scores"]
    status, seconds, megabytes = subprocess.check_output([sys.executable, "-c", command.MEASURE, *words]).split()
    print(f"{suffix}: {source.stat().st_size} bytes, {float(megabytes):.0f} MB, {float(seconds):.1f} s")
    assert (int(status), command.inspect(saved)["outputs"][0]["name"]) == (0, "scores")
    assert float(megabytes) < 200
    with saved.open("rb") as file:
        start = file.read(1 << 12).index(b"first")
        file.seek(start + WEIGHT_BYTES - len(b"last"))
        assert file.read(4) == b"last"
    saved.unlink()
