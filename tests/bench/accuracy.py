"""The error of quantized models on held-out inputs, beside TFLiteConverter's and onnxruntime.quantization's.

Run as a script, it prints the figures, or with the argument `minilm` only the sizes and cosines of MiniLM in each mode.
The slow tests assert on them.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization as peer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from harness import command, corpus, real_inputs
from harness.judges import judge_of
from harness.quantizing import one_by_one, quantize, snr

COUNT = 112
BEST = ["--equalise"]
#: Ours is the first by default, and ONNX Runtime's the second.
BLOCK_SIZES = [32, 128]
MINILM_WAYS = {
    "int8": "--quantize=int8",
    "int8-weights": "--quantize=int8-weights",
    "int4, no samples": "--quantize=int4",
    **{f"int4, blocks of {size}": f"--quantize=int4 --block-size={size}" for size in BLOCK_SIZES},
    "20 MB": "--max-size=20MB",
}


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
    # TensorFlow takes long to import, and MiniLM's rows do without it.
    import tensorflow as tf
    from tensorflow.lite.python import convert
    from tensorflow.lite.python.optimize import calibrator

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


class Reader(peer.CalibrationDataReader):
    def __init__(self, data):
        self.samples = iter(one_by_one(data))

    def get_next(self):
        return next(self.samples, None)


def by_onnx_runtime(case, plain, data, result):
    """Quantizes our float file in ONNX Runtime, with its defaults and with the settings it advises for accuracy."""
    unsigned = peer.QuantType.QUInt8
    for options in [
        {},
        {"per_channel": True},
        {"per_channel": True, "activation_type": unsigned, "weight_type": unsigned},
    ]:
        yield peer.quantize_static(plain, result, Reader(data), **options)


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
            # The peers quantize every op here, in a transformer too.
            quantize(case.model, result, "int8", calibration, "--whole-integer", *shapes, *options)
            found[target].append(ratio(result))
    return found


def minilm_by_onnx_runtime(source, calibration, result):
    """Writes `result` with each of ONNX Runtime's quantizers in turn, and yields what it did."""
    peer.quantize_dynamic(source, result, per_channel=True)
    yield "dynamic"
    unsigned = {"activation_type": peer.QuantType.QUInt8, "weight_type": peer.QuantType.QUInt8}
    products = {"op_types_to_quantize": ["MatMul", "Gather"], "per_channel": True}
    float_results = {"OpTypesToExcludeOutputQuantization": ["MatMul"]}
    # A scale for each channel takes a later opset than the source has.
    upgraded = onnx.version_converter.convert_version(onnx.load(source), 13)
    peer.quantize_static(upgraded, result, Reader(calibration), extra_options=float_results, **products, **unsigned)
    yield "int8"
    for block_size in BLOCK_SIZES:
        quantizer = MatMulNBitsQuantizer(str(source), block_size=block_size)
        quantizer.process()
        quantizer.model.save_model_to_file(str(result))
        yield f"int4, blocks of {block_size}"


def measure_minilm(folder):
    """Yields who quantized MiniLM and how, the file's size, and its embeddings' mean cosine with the float ones."""
    source = corpus.minilm().model
    calibration, held_out = halves(real_inputs.sentences())
    np.savez(data := folder / "calibration.npz", **calibration)

    def embeddings(model):
        judge = judge_of(model)
        # A dynamic model's ranges depend on all of a batch, so each sentence runs alone.
        states = np.concatenate([judge.run(sample)["last_hidden_state"] for sample in one_by_one(held_out)])
        sums = np.sum(states * held_out["attention_mask"][..., None], axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    expected = embeddings(source)

    def figures(result):
        return result.stat().st_size, float(np.mean(np.sum(embeddings(result) * expected, axis=1)))

    theirs = folder / "theirs.onnx"
    for way in minilm_by_onnx_runtime(source, calibration, theirs):
        yield "ONNX Runtime", way, *figures(theirs)
    for target in ("onnx", "tflite"):
        result = folder / f"ours.{target}"
        for way, options in MINILM_WAYS.items():
            samples = [] if way.endswith("no samples") else ["--calibration", data]
            command.succeed("convert", source, "-o", result, *options.split(), *samples)
            yield target, way, *figures(result)


def main():
    logging.disable(logging.WARNING)
    if sys.argv[1:] not in ([], ["minilm"]):
        sys.exit("the only argument is minilm")
    with tempfile.TemporaryDirectory() as folder:
        for maker, way, size, cosine in measure_minilm(Path(folder)):
            print(f"MiniLM      {maker:14}{way:24}{size / 1e6:6.2f} MB, mean cosine {cosine:.5f}", flush=True)
    if sys.argv[1:]:
        return
    for name, make, data in models():
        with tempfile.TemporaryDirectory() as folder:
            for target, (theirs, ours, best) in measure(make, *data, Path(folder)).items():
                print(f"{name:12}{target:7} peer {theirs:5.1f} dB, ours {ours:5.1f} dB, with {BEST[0]} {best:5.1f} dB")


if __name__ == "__main__":
    main()
