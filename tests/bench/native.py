"""Times the command's CPU kernels beside ONNX Runtime, on the same ONNX files and with the same threads.

Name models, groups of them, thread counts or `gradient` to time only those. With `quick` there is one round.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort

from harness import command
from harness.checks import assert_close

from .inference_models import THREADS, check_arguments, chosen, chosen_groups, prepared

ROUNDS = 1 if "quick" in sys.argv else 3
#: The peer is timed for as long as the command times itself.
ROUND_SECONDS = 2


def our_ms(model, threads, *options):
    """The median time and the least."""
    done = command.succeed("bench", model, "--backend", "cpu", "--threads", threads, "--json", *options)
    profile = json.loads(done.stdout)
    return profile["median_ms"], profile["least_ms"]


def peer_ms(session, inputs):
    """The median time and the least."""
    times = []
    deadline = time.perf_counter() + ROUND_SECONDS
    while (start := time.perf_counter()) < deadline:
        session.run(None, inputs)
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times), min(times)


def overall(rounds):
    medians, least_times = zip(*rounds, strict=True)
    return statistics.median(medians), min(least_times)


def report(folder, threads):
    """Prints the timings. Returns our time over the peer's, by the medians and by the least times."""
    model = folder / "model.onnx"
    case = json.loads((folder / "case.json").read_text())
    inputs = {
        tensor["name"]: np.fromfile(folder / f"{tensor['name']}.bin", tensor["dtype"]).reshape(tensor["shape"])
        for tensor in case["inputs"]
    }
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options)
    expected = dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs), strict=True))
    assert_close(command.run(model, inputs, "cpu")[0], expected, case["tolerance"])

    rounds = [(our_ms(model, threads), peer_ms(session, inputs)) for _ in range(ROUNDS)]
    (ours, our_least), (peer, peer_least) = map(overall, zip(*rounds, strict=True))
    times = f"{ours:8.2f} ms (least {our_least:7.2f}), ONNX Runtime {peer:8.2f} ms (least {peer_least:7.2f})"
    print(f"{folder.name:18}{threads} thread(s) {times}: {ours / peer:.2f} times", flush=True)
    return ours / peer, our_least / peer_least


def gradient_cost(folder):
    """Times MobileNetV2 and its gradient in turns."""
    # These imports are late, since TensorFlow takes seconds to load.
    import tensorflow as tf

    from harness import corpus

    source = corpus.mobilenet_frozen().model
    gradient = folder / "gradient.onnx"
    graph = tf.compat.v1.GraphDef.FromString(source.read_bytes())
    logits = next(node.input[0] for node in graph.node if node.op == "Softmax")
    shape = "--shape=image=1,224,224,3"
    command.succeed("grad", source, shape, "--of", logits, "--wrt", "image", "-o", gradient)
    times = [[our_ms(model, 1, shape)[0] for model in (source, gradient)] for _ in range(ROUNDS)]
    forward, both = map(statistics.median, zip(*times, strict=True))
    print(f"MobileNetV2's gradient takes {both:.1f} ms, or {both / forward:.2f} runs of {forward:.1f} ms")


def compare_runs():
    groups = chosen_groups()
    root = prepared(groups)
    for threads in chosen(THREADS):
        for group, models in groups.items():
            ratios = [report(root / model, int(threads)) for model in models]
            run, least = map(statistics.geometric_mean, zip(*ratios, strict=True))
            print(f"Ours over ONNX Runtime, as the geometric mean of {len(models)} {group} model(s):")
            print(f"  {run:.2f} ({least:.2f} by the least times)\n")


def main():
    check_arguments("gradient", "quick")
    picked = set(sys.argv[1:]) - {"quick"}
    if picked != {"gradient"}:
        compare_runs()
    if "gradient" in picked or not picked:
        with tempfile.TemporaryDirectory() as folder:
            gradient_cost(Path(folder))


if __name__ == "__main__":
    main()
