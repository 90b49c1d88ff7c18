"""Builds models with OpenVINO, and judges our runs and conversions by what its runtime computes from the saved file."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import openvino as ov
from openvino.utils.node_factory import NodeFactory

from harness import command
from harness.checks import assert_close
from harness.judges import judge_of

#: By default the runtime computes in `bfloat16` where it can, and rounds caches and some inputs of products to 8 bits.
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0", "KV_CACHE_PRECISION": "f32"}
EXACT["INFERENCE_NUM_THREADS"] = "1"


@dataclass
class Given:
    """An input of the model. Any other operand of a case is a constant."""

    array: np.ndarray


def given(values, dtype=None):
    return Given(np.array(values, dtype))


def weights(*shape, low=-2.0, high=2.0, dtype=np.float32):
    """Seeded by all its arguments, so that `high=2.1` gives other numbers."""
    seed = [*shape, len(shape), int(abs(low) * 1000), int(abs(high) * 1000)]
    return np.asarray(np.random.default_rng(seed).uniform(low, high, shape)).astype(dtype)


def floats(*shape, **bounds):
    return Given(weights(*shape, **bounds))


def ints(*shape, low=-9, high=9, dtype=np.int32):
    return Given(np.floor(weights(*shape, low=low, high=high)).astype(dtype))


def bools(*shape, high=2.0):
    return Given(weights(*shape, high=high) > 0)


@functools.cache
def factory(opset):
    return NodeFactory(f"opset{opset}")


@dataclass
class Net:
    """A model that is being built."""

    parameters: list = field(default_factory=list)
    inputs: dict = field(default_factory=dict)
    sinks: list = field(default_factory=list)

    def value(self, operand):
        if isinstance(operand, Given):
            name = f"x{len(self.inputs)}"
            self.parameters.append(ov.opset13.parameter(operand.array.shape, operand.array.dtype, name=name))
            self.parameters[-1].output(0).set_names({name})
            self.inputs[name] = operand.array
            return self.parameters[-1].output(0)
        if isinstance(operand, ov.Node):
            return operand.output(0)
        if isinstance(operand, ov.Output):
            return operand
        array = np.asarray(operand)
        is_plain_float = array.dtype == np.float64 and not isinstance(operand, np.ndarray)
        return ov.opset13.constant(array.astype(np.float32) if is_plain_float else array).output(0)

    def op(self, spelling, *operands, **attributes):
        """`spelling` is as in the specification: `MaxPool-14` is the op as opset 14 has it."""
        name, _, opset = spelling.partition("-")
        return factory(opset or 1).create(name, [self.value(operand) for operand in operands], attributes)

    def save(self, results, path):
        outputs = results.outputs() if isinstance(results, ov.Node) else [self.value(result) for result in results]
        for index, output in enumerate(outputs):
            output.set_names({f"y{index}"})
        model = ov.Model([ov.opset13.result(output) for output in outputs], self.sinks, self.parameters)
        # `save_model` would simplify it.
        ov.serialize(model, path)
        return path


@functools.cache
def core():
    return ov.Core()


def request_for(path: Path):
    return core().compile_model(str(path), "CPU", EXACT).create_infer_request()


def infer(request, inputs):
    return {port.any_name: array.copy() for port, array in request.infer(inputs).items()}


def check_run(path: Path, inputs, expected, tolerance=1e-4, backend="cpu"):
    assert_close(command.run(path, inputs, backend)[0], expected, tolerance)


def check_conversion(path: Path, target: str, inputs, expected, tolerance=1e-4):
    result = path.with_name(f"result.{target}")
    command.succeed("convert", path, "-o", result)
    assert_close(judge_of(result).run(inputs), expected, tolerance)
    return result
