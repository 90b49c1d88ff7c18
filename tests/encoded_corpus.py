"""The published models whose weights are quantized or have 16 bits, and MiniLM as ONNX Runtime's tools shrink it."""

import logging

import onnx
from onnxruntime.quantization import QuantFormat
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from harness import cache, corpus
from harness.checks import Case

logging.getLogger("onnxruntime.quantization.matmul_nbits_quantizer").setLevel(logging.WARNING)

#: The growth that a conversion may have.
MOST_GROWTH = 1.05


def shrunk_minilm(shrink, *key):
    source = corpus.minilm().model

    def write(folder):
        onnx.save(shrink(onnx.load(source)), folder / "model.onnx")
        return folder / "model.onnx"

    return Case(cache.generated(write, "shrunk MiniLM", source, *key), [corpus.tokens([1, 128])])


def minilm_in_blocks(**options):
    def shrink(model):
        # For 4-bit types the quantizer claims a later opset, and leaves the ops as they are.
        quantizer = MatMulNBitsQuantizer(onnx.version_converter.convert_version(model, 21), **options)
        quantizer.process()
        return quantizer.model.model

    return shrunk_minilm(shrink, "opset 21", repr(options))


def minilm_int4():
    """The quantizer's default: blocks of 128 with zero points, and tables that stay floats."""
    return minilm_in_blocks()


def minilm_int4_hybrid():
    """Symmetric blocks of 32, for the tables too, and products that may round their inputs."""
    options = {"block_size": 32, "is_symmetric": True, "accuracy_level": 4}
    return minilm_in_blocks(op_types_to_quantize=("MatMul", "Gather"), **options)


def minilm_int4_qdq():
    return minilm_in_blocks(block_size=32, is_symmetric=True, quant_format=QuantFormat.QDQ)


def minilm_float16():
    return shrunk_minilm(lambda model: convert_float_to_float16(model, keep_io_types=True), "float16")


def minilm_dynamic():
    return Case(corpus.minilm_quantized().model, [corpus.tokens([1, 128])])


MODELS = [corpus.face_detection, corpus.sparse_face, corpus.hand_landmarks, corpus.palm_detection, corpus.okay_nabu]
MODELS += [corpus.micro_speech, corpus.resnet8_int8] if corpus.LOCAL else []
MODELS += [minilm_dynamic, minilm_float16, minilm_int4, minilm_int4_hybrid, minilm_int4_qdq]
