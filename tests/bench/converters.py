"""Whole conversions beside the peers': time, peak memory, ops in the result, and how fast the result runs."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnxruntime as ort
from ai_edge_litert.interpreter import OpResolverType

from harness import CACHE, ROOT, command, corpus
from harness.checks import assert_close
from harness.judges import LiteRtJudge, judge_of

OURS = ROOT / "target" / "release" / "tensorlathe"
ONNX2TF = CACHE / "onnx2tf"
LITE = """import sys, tensorflow as tf
open(sys.argv[2], "wb").write(tf.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert())"""


def tf2onnx(model, result):
    kind = "--tflite" if model.suffix == ".tflite" else "--saved-model"
    return [sys.executable, "-m", "tf2onnx.convert", kind, model, "--opset", "17", "--output", result]


def onnx2tf(model, result):
    if not ONNX2TF.exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", os.environ["TENSORLATHE_PYTHON_3_12"], ONNX2TF], check=True)
        subprocess.run([*uv, "pip", "install", "--python", ONNX2TF, "onnx2tf==2.6.9"], check=True)
    # This peer gets a copy, since it rewrites its input. It also chooses the result's name.
    (copy := result.with_name("copy.onnx")).write_bytes(model.read_bytes())
    result.symlink_to("copy_float32.tflite")
    return [ONNX2TF / "bin" / "onnx2tf", "-i", copy, "-o", result.parent, "-kat", *judge_of(model).inputs]


PEERS = {
    "TFLiteConverter": ("tflite", lambda model, result: [sys.executable, "-c", LITE, model, result]),
    "tf2onnx": ("onnx", tf2onnx),
    "onnx2tf": ("tflite", onnx2tf),
    "onnxslim": ("onnx", lambda model, result: [sys.executable, "-m", "onnxslim", model, result]),
}
JOBS = [(corpus.mobilenet_saved_model, "TFLiteConverter")]
JOBS += [(make, "tf2onnx") for make in (corpus.mobilenet_saved_model, corpus.face_detection)]
JOBS += [(make, peer) for peer in ("onnx2tf", "onnxslim") for make in (corpus.ppocr_cls, corpus.minilm)]


def runner(result, inputs):
    """Returns a function that runs a result on one thread. Peers rename inputs, so names are matched in part."""
    judge = judge_of(result)
    given = {
        peer_name: next(value for name, value in inputs.items() if name in peer_name) for peer_name in judge.inputs
    }
    if isinstance(judge, LiteRtJudge):
        return judge.run(given), judge.invoke(given, experimental_op_resolver_type=OpResolverType.AUTO).invoke
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(result, options)
    return judge.run(given), lambda: session.run(None, given)


def measure(arguments, result, case):
    """Gives a description, the conversion's time, and a function that runs the result if it is right."""
    reply = subprocess.check_output([sys.executable, "-S", "-c", command.MEASURE, *arguments], text=True)
    status, seconds, megabytes = map(float, reply.split())
    cost = f"{seconds:6.2f} s {megabytes:5.0f} MB"
    if status != 0 or not result.exists():
        return f"{cost}  fails", seconds, None
    ops = {op.lower(): count for op, count in command.inspect(result)["ops"].items()}
    cost += f" {sum(ops.values()):4} ops {ops.get('transpose', 0):3} transposes"
    try:
        for inputs in reversed(case.input_sets):
            actual, run = runner(result, inputs)
            expected = judge_of(case.model).run(inputs)
            assert_close(dict(enumerate(actual.values())), dict(enumerate(expected.values())), tolerance=1e-3)
    except (AssertionError, RuntimeError, ValueError):
        return f"{cost}  not right at every size", seconds, None
    return cost, seconds, run


def run_times(runs):
    times = [[] for _ in runs]
    for _ in range(200):
        for run, run_times in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            run_times.append(time.perf_counter() - start)
    return map(statistics.median, times)


def main():
    ratios = []
    for make, peer in JOBS:
        case = make()
        target, arguments = PEERS[peer]
        size = sum(path.stat().st_size for path in [case.model, *case.model.rglob("*")] if path.is_file())
        with tempfile.TemporaryDirectory() as folder:
            ours = Path(folder, f"ours.{target}")
            theirs = Path(folder, f"theirs.{target}")
            both = {
                "Tensorlathe": measure([OURS, "convert", case.model, "-o", ours], ours, case),
                peer: measure(arguments(case.model, theirs), theirs, case),
            }
            print(f"{make.__name__} ({size / 1e6:.1f} MB) to {target}")
            runs = {name: run for name, (_, _, run) in both.items() if run}
            times = dict(zip(runs, run_times(runs.values()), strict=True))
        for name, (cost, _, _) in both.items():
            print(f"  {name:16}{cost}" + (f"  runs in {times[name] * 1e3:.2f} ms" if name in times else ""), flush=True)
        ratios.append(both[peer][1] / both["Tensorlathe"][1])
    print(f"Geometric mean of the peers' times over ours: {statistics.geometric_mean(ratios):.0f}")


if __name__ == "__main__":
    main()
