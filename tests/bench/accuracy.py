"""The error of int8 models on held-out inputs, beside TFLiteConverter's and onnxruntime.quantization's.

Run as a script, it prints the figures. The slow tests assert on them.
"""

import logging
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from onnxruntime import quantization as peer
from tensorflow.lite.python import convert
from tensorflow.lite.python.optimize import calibrator

from harness import command, corpus, real_inputs
from harness.judges import judge_of
from harness.quantizing import one_by_one, quantize, snr

COUNT = 112
BEST = ["--equalise"]


def pictures(name, size, change, mode="RGB"):
    return [{name: change(real_inputs.crops(COUNT, *size, seed, mode).astype(np.float32))} for seed in (0, 1)]


def halves(arrays):
    return [{name: array[first::2] for name, array in arrays.items()} for first in (0, 1)]


def models():
    """The models to measure, each with its name, its calibration inputs and its held-out inputs."""
    yield "ResNet8", corpus.resnet8, pictures("input_1", (32, 32), lambda x: x)
    yield "FER", corpus.emotions, pictures("input_1", (64, 64), lambda x: x / 127.5 - 1, "L")
    yield "FSRCNN", corpus.fsrcnn, pictures("IteratorGetNext", (48, 48), lambda x: x / 255, "L")
    yield "PP-OCR cls", corpus.ppocr_cls, pictures("x", (48, 192), lambda x: x.transpose(0, 3, 1, 2) / 127.5 - 1)
    yield "MiniLM", corpus.minilm, halves(real_inputs.sentences())


def by_tflite_converter(case, plain, data, result):
    """A model that TensorFlow cannot read goes through the converter's two quantizing steps, as a float TFLite file."""
    samples = [list(sample.values()) for sample in one_by_one(data)]
    if case.model.suffix == ".onnx":
        calibrated = calibrator.Calibrator(calibrator.add_intermediate_tensors(plain.read_bytes()))
        yield result.write_bytes(convert.mlir_quantize(calibrated.calibrate(lambda: samples)))
        return
    if case.model.suffix == ".pb":
        judge = judge_of(case.model)
        shapes = {name: [1, *array.shape[1:]] for name, array in data.items()}
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(
            str(case.model), list(data), judge.outputs, shapes
        )
    else:
        converter = tf.lite.TFLiteConverter.from_keras_model(judge_of(case.model).model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: samples
    yield result.write_bytes(converter.convert())


def by_onnx_runtime(case, plain, data, result):
    """Quantizes our float file in ONNX Runtime, with its defaults and with the settings it advises for accuracy."""

    class Reader(peer.CalibrationDataReader):
        def __init__(self):
            self.samples = iter(one_by_one(data))

        def get_next(self):
            return next(self.samples, None)

    unsigned = peer.QuantType.QUInt8
    for options in [
        {},
        {"per_channel": True},
        {"per_channel": True, "activation_type": unsigned, "weight_type": unsigned},
    ]:
        yield peer.quantize_static(plain, result, Reader(), **options)


def measure(make, calibration, held_out, folder):
    """Returns three signal-to-noise ratios for each target: the peer's, ours by default, and ours at best."""
    case = make()
    samples = one_by_one(held_out)
    found = {}
    source = judge_of(case.model)
    expected = [source.run(sample) for sample in samples]
    shapes = [f"--shape={name}=1,{','.join(map(str, array.shape[1:]))}" for name, array in calibration.items()]

    def ratio(result):
        judge = judge_of(result)
        runs = [judge.run(dict(zip(judge.inputs, sample.values(), strict=True))) for sample in samples]
        return snr(expected, [dict(zip(source.outputs, outputs.values(), strict=True)) for outputs in runs])

    for target, by_peer in (("tflite", by_tflite_converter), ("onnx", by_onnx_runtime)):
        plain = folder / f"plain.{target}"
        result = folder / f"result.{target}"
        command.succeed("convert", case.model, "-o", plain, *shapes)
        found[target] = [max(ratio(result) for _ in by_peer(case, plain, calibration, result))]
        for options in ([], BEST):
            quantize(case.model, result, "int8", calibration, *shapes, *options)
            found[target].append(ratio(result))
    return found


def main():
    logging.disable(logging.WARNING)
    for name, make, data in models():
        with tempfile.TemporaryDirectory() as folder:
            for target, (theirs, ours, best) in measure(make, *data, Path(folder)).items():
                print(f"{name:12}{target:7} peer {theirs:5.1f} dB, ours {ours:5.1f} dB, with {BEST[0]} {best:5.1f} dB")


if __name__ == "__main__":
    main()
