"""Times a run from Python, beside the same run in a loop within Rust. Both use one thread."""

import os
import statistics
import time

os.environ["RAYON_NUM_THREADS"] = "1"

import numpy as np

import tensorlathe
from cases.onnx_cases import Graph
from harness import ROOT, corpus

ROUNDS = 5
SECONDS = 1


def models():
    yield "Relu of 4 numbers", tensorlathe.open(Graph("float[4] x", "y = Relu(x)").model())
    yield "Attention, 32 tokens", tensorlathe.open(ROOT / "static/samples/attention.onnx", shapes={"tokens": [1, 32]})
    yield "Mean of a 224 × 224 picture", tensorlathe.open(Graph("float[1,224,224,3] x", "y = ReduceMean(x)").model())
    yield "Relu of a 224 × 224 picture", tensorlathe.open(Graph("float[1,224,224,3] x", "y = Relu(x)").model())
    yield "Face detection", tensorlathe.open(corpus.face_detection().model)


def python_ms(model, inputs):
    times = []
    deadline = time.perf_counter() + SECONDS
    while len(times) < 1000 and (start := time.perf_counter()) < deadline:
        model.run(inputs, backend="cpu")
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def main():
    print("| Model | Rust | Python | More |\n| --- | --- | --- | --- |")
    for name, model in models():
        rng = np.random.default_rng(0)
        inputs = {port["name"]: rng.random(port["shape"]).astype(port["dtype"]) for port in model.inputs}
        rounds = [(model.bench(backend="cpu")["median_ms"], python_ms(model, inputs)) for _ in range(ROUNDS)]
        rust, python = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {rust:.3f} ms | {python:.3f} ms | {python - rust:.3f} ms |")


if __name__ == "__main__":
    main()
