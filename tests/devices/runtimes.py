"""What TFLite Micro, LiteRT, XNNPACK and Vela make of a TFLite file that has one input."""

import re
import subprocess
import sys
import tempfile

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime

ARENA_BYTES = 32 << 20


def stored(floats, details):
    """The floats in the type of the tensor that `details` tells of."""
    parameters = details["quantization_parameters"]
    if details["dtype"] == np.float32:
        return floats
    limits = np.iinfo(details["dtype"])
    integers = np.round(floats / parameters["scales"][0]) + parameters["zero_points"][0]
    return np.clip(integers, limits.min, limits.max).astype(details["dtype"])


def as_floats(array, details):
    parameters = details["quantization_parameters"]
    if details["dtype"] == np.float32:
        return array
    return (array.astype(np.float32) - parameters["zero_points"][0]) * parameters["scales"][0]


def in_litert(path, samples, resolver=OpResolverType.BUILTIN_REF):
    """Each sample's outputs, as floats. One interpreter runs them all, and is never reset."""
    interpreter = Interpreter(str(path), experimental_op_resolver_type=resolver, num_threads=1)
    interpreter.allocate_tensors()
    (port,) = interpreter.get_input_details()
    runs = []
    for sample in samples:
        interpreter.set_tensor(port["index"], stored(sample[None], port))
        interpreter.invoke()
        runs.append([as_floats(interpreter.get_tensor(out["index"]), out) for out in interpreter.get_output_details()])
    return runs


def in_micro(path, samples):
    """The same in TFLite Micro."""
    ports = Interpreter(str(path))
    (port,) = ports.get_input_details()
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=ARENA_BYTES)
    runs = []
    for sample in samples:
        interpreter.set_input(stored(sample[None], port), 0)
        interpreter.invoke()
        runs.append([as_floats(interpreter.get_output(at), out) for at, out in enumerate(ports.get_output_details())])
    return runs


def output_steps(path):
    """The scale of each output's integers."""
    return [port["quantization"][0] for port in Interpreter(str(path)).get_output_details()]


def vela(path, accelerator="ethos-u55-128"):
    """The share of the operators that Vela puts on the NPU, and the kinds of those that it warns of."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--output-dir", folder, "--accelerator-config", accelerator]
        log = subprocess.run([sys.executable, "-m", "ethosu.vela", path, *options], capture_output=True, text=True)
    assert log.returncode == 0, log.stdout + log.stderr
    on_cpu, on_npu = (int(re.search(rf"{unit} operators = (\d+)", log.stdout)[1]) for unit in ("CPU", "NPU"))
    return on_npu / (on_cpu + on_npu), re.findall(r"\(supported operators\) operator: (\w+)", log.stdout)


def xnnpack_partitions(path):
    """How many partitions XNNPACK runs, and the ops that are left to LiteRT's builtin kernels."""
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    ops = interpreter._get_ops_details()
    partitions = [op for op in ops if op["op_name"] == "DELEGATE"]
    # The list keeps the ops that a partition has replaced. Those that still run are found from the outputs back.
    producers = {tensor: op for op in ops for tensor in op["outputs"]}
    pending = [port["index"] for port in interpreter.get_output_details()]
    running = {}
    while pending:
        op = producers.get(pending.pop())
        if op and op["index"] not in running:
            running[op["index"]] = op["op_name"]
            pending.extend(op["inputs"])
    return len(partitions), [name for name in running.values() if name != "DELEGATE"]


def decibels(expected, actual):
    """The signal-to-noise ratio of the worst output. Both arguments have a list of outputs for each sample."""

    def of(position):
        exact, rough = (np.array([np.ravel(run[position]) for run in runs], float) for runs in (expected, actual))
        return 10 * np.log10(np.sum(exact**2) / max(np.sum((exact - rough) ** 2), 1e-30))

    return min(map(of, range(len(expected[0]))))
