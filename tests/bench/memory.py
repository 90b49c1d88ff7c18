"""Measures the memory in which the command runs a 4-bit model of about 1 GB, beside ONNX Runtime.

Name `cpu` or `gpu` to measure only that backend. With a software adapter, the GPU's buffers are in the process's
memory, and so are counted. With a hardware one they are not.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness import command
from harness.checks import assert_close, random_inputs

BACKENDS = ["cpu", "gpu"]
WIDTH = 4096
BLOCK_SIZE = 32
WORDS = 32000
#: With the table, this many layers take about 1 GB.
LAYERS = 90
TOKENS = 8
PEER = """import sys, numpy, onnxruntime
outputs = onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
numpy.savez(sys.argv[3], y=outputs[0])"""


def write_model(path, width, words, layers):
    """A table of embeddings and residual layers, all of 4 bits and all in the one file."""
    rng = np.random.default_rng(0)
    blocks = width // BLOCK_SIZE
    weights = []

    def add_weights(name, shape, size):
        codes = rng.integers(0, 256, shape, np.uint8)
        # Scales of both signs keep the codes' mean, which is not their zero, from adding up.
        scales = rng.uniform(-size, size, [shape[0], blocks]).astype(np.float32)
        weights.extend(map(numpy_helper.from_array, [codes, scales], [name, f"{name}_scales"]))
        return name, f"{name}_scales"

    shared = {"domain": "com.microsoft", "bits": 4, "block_size": BLOCK_SIZE}
    codes, scales = add_weights("table", [words, width // 2], 0.3)
    nodes = [helper.make_node("GatherBlockQuantized", [codes, "tokens", scales], ["x0"], **shared)]
    for layer in range(layers):
        matrix = add_weights(f"w{layer}", [width, blocks, BLOCK_SIZE // 2], 0.05 / width**0.5)
        nodes += [
            helper.make_node("MatMulNBits", [f"x{layer}", *matrix], [f"m{layer}"], K=width, N=width, **shared),
            helper.make_node("Tanh", [f"m{layer}"], [f"t{layer}"]),
            helper.make_node("Add", [f"x{layer}", f"t{layer}"], [f"x{layer + 1}" if layer + 1 < layers else "y"]),
        ]
    inputs = [helper.make_tensor_value_info("tokens", onnx.TensorProto.INT64, [1, "length"])]
    outputs = [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, "length", width])]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "layers", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def measured(*args):
    """The seconds and the peak resident megabytes of a process. Those include the pages of mapped files."""
    done = subprocess.run([sys.executable, "-c", command.MEASURE, *args], capture_output=True, text=True, check=True)
    status, seconds, megabytes = map(float, done.stdout.split())
    assert status == 0, args
    # The system counts in units of 1,024 bytes.
    return seconds, megabytes * 1.024


def report(name, arguments_for, idle_model, model):
    """The idle process is the same command on a tiny model, so it has loaded its code and opened its device."""
    _, idle = measured(*arguments_for(idle_model))
    seconds, peak = measured(*arguments_for(model))
    ratio = (peak - idle) / (model.stat().st_size / 1e6)
    print(
        f"{name:18}{seconds:7.1f} s, peak {peak:6.0f} MB, idle {idle:4.0f} MB: {ratio:.2f} times the file", flush=True
    )


def main():
    assert set(sys.argv[1:]) <= set(BACKENDS), f"the backends are {BACKENDS}"
    with tempfile.TemporaryDirectory() as folder:
        idle_model, model, given, ours, peers = (
            Path(folder, name) for name in ["idle.onnx", "model.onnx", "in.npz", "ours.npz", "peer.npz"]
        )
        write_model(idle_model, 64, 64, 1)
        write_model(model, WIDTH, WORDS, LAYERS)
        np.savez(given, **random_inputs({"tokens": ([1, TOKENS], np.int64, 0, 64)}))
        print(f"The file has {model.stat().st_size / 1e6:.0f} MB")
        report("ONNX Runtime", lambda path: [sys.executable, "-c", PEER, path, given, peers], idle_model, model)
        for backend in sys.argv[1:] or BACKENDS:
            run = [command.BINARY, "run", "--backend", backend, "--input", given, "-o", ours]
            report(f"Tensorlathe, {backend}", lambda path, run=run: [*run, path], idle_model, model)
            assert_close(dict(np.load(ours)), dict(np.load(peers)))


if __name__ == "__main__":
    main()
