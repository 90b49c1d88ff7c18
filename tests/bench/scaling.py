"""Times models at one length and at ten times that length: in our run, and in the runtime of each result."""

import json
import tempfile
import time
from pathlib import Path

import onnx

from cases import long_cases
from cases.onnx_cases import Graph
from harness import command
from harness.checks import random_inputs
from harness.judges import judge_of
from harness.tensorflow_judges import tensor_name

RUNS = 5
TURNS = (500, 5000)
SAMPLES = (1600, 16_000)
INPUTS = (100, 1000)
TARGETS = {"onnx": "ONNX Runtime", "tflite": "LiteRT", "pb": "TensorFlow"}


def fastest_ms(work):
    times = []
    for _ in range(1 + RUNS):
        start = time.perf_counter()
        work()
        times.append(1e3 * (time.perf_counter() - start))
    return min(times[1:])


def runtime_ms(model, inputs):
    """Times a run in the model's runtime, without one-time work such as loading and planning."""
    judge = judge_of(model)
    if model.suffix == ".tflite":
        interpreter = judge.invoke(inputs)
        return fastest_ms(interpreter.invoke)
    if model.suffix == ".pb":
        with judge.session() as session:
            feeds = {tensor_name(name): value for name, value in inputs.items()}
            return fastest_ms(lambda: session.run(list(map(tensor_name, judge.outputs)), feeds))
    return fastest_ms(lambda: judge.run(inputs))


def our_ms(model, inputs):
    shapes = [
        word for name, value in inputs.items() for word in ("--shape", f"{name}={','.join(map(str, value.shape))}")
    ]
    done = command.succeed("bench", model, "--backend", "cpu", "--threads", 1, "--json", *shapes)
    return json.loads(done.stdout)["median_ms"]


def times(model, inputs):
    found = {"Source's runtime": runtime_ms(model, inputs), "Tensorlathe": our_ms(model, inputs)}
    for target, runtime in TARGETS.items():
        result = model.with_name(f"result.{target}")
        command.succeed("convert", model, "-o", result)
        found[runtime] = runtime_ms(result, inputs)
    found["Converting to ONNX"] = fastest_ms(
        lambda: command.succeed("convert", model, "-o", model.with_name("timed.onnx"))
    )
    return found


def concatenation(folder, count):
    names = [f"x{number}" for number in range(count)]
    graph = Graph(", ".join(f"float[n{name},4] {name}" for name in names), f"y = Concat<axis = 0>({', '.join(names)})")
    onnx.save(graph.model(), folder / "model.onnx")
    return folder / "model.onnx", random_inputs(dict.fromkeys(names, [3, 4]))


def rows():
    """The table's rows: a name, two lengths, and a function from a folder and a length to a model and its inputs."""
    makers = [(name, TURNS, make) for name, make in long_cases.LOOPS.items()] + [("DFT", SAMPLES, long_cases.transform)]
    for name, lengths, make in makers:
        yield f"{name}, fixed", lengths, lambda folder, n, make=make: (make(folder, n), long_cases.inputs_at(n))
        yield f"{name}, free", lengths, lambda folder, n, make=make: (make(folder, None), long_cases.inputs_at(n))
    yield "Concat of free sizes", INPUTS, concatenation


def main():
    print("Each cell is the time at the greater length, and how many times that at a tenth of the length it is.")
    for number, (name, lengths, make) in enumerate(rows()):
        with tempfile.TemporaryDirectory() as folder:
            short, long = (times(*make(Path(folder), length)) for length in lengths)
        if number == 0:
            print(f"| Model | {' | '.join(long)} |\n|{' --- |' * (1 + len(long))}")
        print(f"| {name} | {' | '.join(f'{long[key]:.1f} ms, {long[key] / short[key]:.1f}' for key in long)} |")


if __name__ == "__main__":
    main()
