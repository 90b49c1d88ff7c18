"""The int8 files for devices: their time in XNNPACK beside their float twins', and their share of Vela's NPU beside
that of TFLiteConverter's files. The arguments may pick models by name."""

import sys
import tempfile
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from bench.encodings import least_seconds
from devices import models, runtimes
from harness import command


def runner(path, sample):
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    (port,) = interpreter.get_input_details()
    interpreter.set_tensor(port["index"], runtimes.stored(sample[None], port))
    return interpreter.invoke


def measure(subject, folder):
    """The cells of a model's row. The float twin is also for XNNPACK, and both take and give floats."""
    files = {name: folder / f"{name}.tflite" for name in ("float", "plain", "suited")}
    command.succeed("convert", subject.path, "-o", files["float"], *subject.options, "--for", "xnnpack")
    models.quantize(subject, None, files["plain"])
    models.quantize(subject, "xnnpack", files["suited"])
    files["peer"] = models.peers(subject)
    seconds = least_seconds({name: runner(path, subject.held_out[0]) for name, path in files.items()})
    times = [f"{1e6 * seconds[name]:,.0f}" for name in ("float", "peer", "plain", "suited")]
    partitions, left = runtimes.xnnpack_partitions(files["suited"])
    shares = [runtimes.vela(path)[0] for path in (files["peer"], models.ours(subject, "ethos-u"))]
    return [*times, f"{partitions}, and {len(left)} ops left" if left else partitions, *(f"{x:.0%}" for x in shares)]


if __name__ == "__main__":
    times = ["Float, µs", "TFLiteConverter's int8", "int8", "int8 `--for xnnpack`"]
    print("| Model", *times, "Its partitions", "NPU, TFLiteConverter's", "NPU, `--for ethos-u` |", sep=" | ")
    for name in sys.argv[1:] or [*models.CNNS, *models.SMALL]:
        subject = models.cnn(name) if name in models.CNNS else models.small(name, "keras")
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name}", *measure(subject, Path(folder)), "", sep=" | ", flush=True)
