"""Quantized and 16-bit models, converted: each result's size and run time beside its source's.

Each model runs in its format's own runtime, on one thread. A source and its results take turns, and the least CPU time
of each counts. The arguments may pick models by name, and targets among `onnx`, `tflite` and `pb`.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import OpResolverType

from encoded_corpus import MODELS, MOST_GROWTH
from harness import command
from harness.checks import renamed
from harness.judges import judge_of

TARGETS = ["onnx", "tflite", "pb"]
MOST_SLOWDOWN = 1.25
ROUNDS = 15
#: A model is run for at least this many seconds in each round.
LEAST_SECONDS = 0.01


def runner(model, inputs):
    """Gives a function that runs a model once. A state that has become an input starts as zeros."""
    judge = judge_of(model)
    ports = command.inspect(model)["inputs"]
    states = {port["name"]: np.zeros(port["shape"], port["dtype"]) for port in ports if port["name"] not in inputs}
    feeds = inputs | states
    if model.suffix == ".tflite":
        return judge.invoke(feeds, experimental_op_resolver_type=OpResolverType.AUTO, num_threads=1).invoke
    if model.suffix == ".onnx":
        return lambda: judge.session.run(None, feeds)
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    session = tf.compat.v1.Session(graph=judge.graph, config=config)
    tensors = {f"{name}:0": value for name, value in feeds.items()}
    return lambda: session.run([name if ":" in name else f"{name}:0" for name in judge.outputs], tensors)


def least_seconds(runs):
    least = dict.fromkeys(runs, float("inf"))
    for _ in range(ROUNDS):
        for name, run in runs.items():
            start = time.process_time()
            count = 0
            while (seconds := time.process_time() - start) < LEAST_SECONDS:
                run()
                count += 1
            least[name] = min(least[name], seconds / count)
    return least


def ratio(value, of_source, bound):
    return f"{value / of_source:5.2f}{'!' if value > bound * of_source else ' '}"


def measure(make, targets, folder):
    case = make()
    inputs = case.input_sets[0]
    size = case.model.stat().st_size
    runs = {"source": runner(case.model, inputs)}
    sizes = {}
    for target in targets:
        result = folder / f"result.{target}"
        command.succeed("convert", case.model, "-o", result, *case.options)
        sizes[target] = result.stat().st_size
        runs[target] = runner(result, renamed(result, inputs))
    times = least_seconds(runs)
    line = f"{make.__name__:20} {size / 1e6:6.2f} MB {times['source'] * 1e3:7.3f} ms"
    for target in targets:
        growth = ratio(sizes[target], size, MOST_GROWTH)
        line += f" | {target} size {growth} time {ratio(times[target], times['source'], MOST_SLOWDOWN)}"
    print(line, flush=True)


def main():
    names = [make.__name__ for make in MODELS]
    if unknown := [word for word in sys.argv[1:] if word not in names + TARGETS]:
        sys.exit(f"{unknown[0]!r} is none of {', '.join(names + TARGETS)}")
    targets = [target for target in TARGETS if target in sys.argv] or TARGETS
    print(f"A ! marks a size over {MOST_GROWTH} times the source's, or a time over {MOST_SLOWDOWN} times.")
    for make in [make for make in MODELS if make.__name__ in sys.argv] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            measure(make, targets, Path(folder))


if __name__ == "__main__":
    main()
