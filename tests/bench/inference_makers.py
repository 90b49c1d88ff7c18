"""Makes the models that are timed. Each runtime gets its own format, from its usual converter, at a fixed size."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
from ai_edge_litert.interpreter import OpResolverType
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.tools.onnx_model_utils import fix_output_shapes, make_input_shape_fixed

from harness import corpus
from harness.checks import random_inputs
from harness.judges import LiteRtJudge, judge_of

from .converters import onnx2tf, tf2onnx

IMAGE = [1, 224, 224, 3]
TOKENS = [1, 128]
TFLITE = "model.tflite"
ONNX = "model.onnx"
#: An output may be off by this share of the largest right value. Kernels on integers each round in their own way.
FLOAT_TOLERANCE = 1e-3
QUANTIZED_TOLERANCE = 0.1


def described(folder, name, array):
    array.tofile(folder / f"{name}.bin")
    return {"name": name, "dtype": array.dtype.name, "shape": array.shape}


def write_case(folder, our_file, inputs, outputs_by_file, tolerance=FLOAT_TOLERANCE):
    outputs = {
        file: [described(folder, f"{file}.output{at}", array) for at, array in enumerate(arrays)]
        for file, arrays in outputs_by_file.items()
    }
    inputs = [described(folder, name, array) for name, array in inputs.items()]
    case = {"ourFile": our_file, "inputs": inputs, "outputs": outputs, "tolerance": tolerance}
    (folder / "case.json").write_text(json.dumps(case))


def pictures():
    return random_inputs({"batch": [8, *IMAGE[1:]]}, seed=1)["batch"]


def seeded(make, shift=0.0, **options):
    keras.utils.set_random_seed(0)
    model = make(weights=None, **options)
    # With untrained statistics the output would be constant.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(layer.beta + shift)
    model(pictures(), training=True)
    return model


def export(model, folder, **converter_settings):
    with tempfile.TemporaryDirectory() as saved:
        model.export(saved, verbose=False, input_signature=[tf.TensorSpec(IMAGE, name="image")])
        converter = tf.lite.TFLiteConverter.from_saved_model(saved)
        for name, value in converter_settings.items():
            setattr(converter, name, value)
        (folder / TFLITE).write_bytes(converter.convert())
        subprocess.run(tf2onnx(Path(saved), folder / ONNX), check=True, capture_output=True)


def application(make, folder):
    model = seeded(make)
    export(model, folder)
    inputs = random_inputs({"image": IMAGE})
    write_case(folder, TFLITE, inputs, dict.fromkeys([TFLITE, ONNX], [np.asarray(model(inputs["image"]))]))


def mobilenet(folder):
    application(keras.applications.MobileNetV2, folder)


def resnet(folder):
    application(keras.applications.ResNet50, folder)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def int8_mobilenet(folder):
    """Each file comes from its own runtime's quantizer, so each has its own right outputs."""
    samples = [{"image": picture[None]} for picture in pictures()]
    export(
        # In 8 bits, a softmax of an untrained model's 1,000 classes would be all zeros. With the shift, fewer values
        # lie at a ReLU's kink. Without it, a rounding that goes the other way would grow to a fifth of the output.
        seeded(keras.applications.MobileNetV2, shift=1.0, classifier_activation=None),
        folder,
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([sample["image"]] for sample in samples),
    )
    # This folds the batch norms that tf2onnx leaves, each of which would otherwise become two integer ops.
    quantization.quant_pre_process(folder / ONNX, folder / ONNX, skip_symbolic_shape=True)
    activations = quantization.QuantType.QUInt8
    quantization.quantize_static(
        folder / ONNX, folder / ONNX, Samples(samples), per_channel=True, activation_type=activations
    )
    inputs = random_inputs({"image": IMAGE})
    judges = {TFLITE: LiteRtJudge(folder / TFLITE, OpResolverType.BUILTIN_REF), ONNX: judge_of(folder / ONNX)}
    outputs = {file: judge.run(inputs).values() for file, judge in judges.items()}
    write_case(folder, TFLITE, inputs, outputs, QUANTIZED_TOLERANCE)


def face_detection(folder):
    case = corpus.face_detection()
    shutil.copyfile(case.model, folder / TFLITE)
    subprocess.run(tf2onnx(case.model, folder / ONNX), check=True, capture_output=True)
    inputs = case.input_sets[0]
    write_case(folder, TFLITE, inputs, dict.fromkeys([TFLITE, ONNX], judge_of(case.model).run(inputs).values()))


def at_fixed_size(source):
    model = onnx.load(source)
    for name in corpus.tokens(TOKENS):
        make_input_shape_fixed(model.graph, name, TOKENS)
    fix_output_shapes(model)
    return model


def minilm(folder):
    source = corpus.minilm().model
    onnx.save(at_fixed_size(source), folder / ONNX)
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, TFLITE)
        subprocess.run(onnx2tf(folder / ONNX, result), check=True, capture_output=True)
        shutil.copyfile(result, folder / TFLITE)
    inputs = corpus.tokens(TOKENS)
    write_case(folder, ONNX, inputs, dict.fromkeys([TFLITE, ONNX], judge_of(source).run(inputs).values()))


def write_quantized_minilm(model, folder):
    """It has no TFLite file, since LiteRT.js cannot take even the float model's inputs."""
    onnx.save(model, folder / ONNX)
    inputs = corpus.tokens(TOKENS)
    write_case(folder, ONNX, inputs, {ONNX: judge_of(folder / ONNX).run(inputs).values()}, QUANTIZED_TOLERANCE)


def dynamic_minilm(folder):
    write_quantized_minilm(at_fixed_size(corpus.minilm_quantized().model), folder)


def int4_minilm(folder):
    quantizer = MatMulNBitsQuantizer(at_fixed_size(corpus.minilm().model))
    quantizer.process()
    write_quantized_minilm(quantizer.model.model, folder)
