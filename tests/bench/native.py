"""Times the command's CPU kernels beside ONNX Runtime, on the same ONNX files and with the same threads."""

import json
import statistics
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import onnxruntime as ort
import tensorflow as tf

from harness import command, corpus
from harness.checks import assert_close, random_inputs

ROUNDS = 3
RUNS = 20


def sources(folder):
    keras.applications.ResNet50(weights=None, classifier_activation=None).save(folder / "resnet.keras")
    tokens = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], ([1, 128], np.int64, 1, 2))
    image = [1, 224, 224, 3]
    return {
        "MobileNetV2": (corpus.mobilenet_frozen().model, {"image": image}),
        "ResNet-50": (folder / "resnet.keras", {"input_layer": image}),
        "Face detection": (corpus.face_detection().model, {"input": [1, 128, 128, 3]}),
        "MiniLM": (corpus.minilm().model, tokens),
    }


def our_ms(model, threads, *options):
    done = command.succeed("bench", model, "--backend", "cpu", "--threads", threads, "--json", *options)
    return json.loads(done.stdout)["median_ms"]


def peer_ms(session, inputs):
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


def compare(model, inputs, threads):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options)
    expected = dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs), strict=True))
    assert_close(command.run(model, inputs, "cpu")[0], expected, tolerance=1e-3)
    times = [(our_ms(model, threads), peer_ms(session, inputs)) for _ in range(ROUNDS)]
    return map(statistics.median, zip(*times, strict=True))


def report(name, model, inputs):
    for threads in (1, 2):
        ours, peer = compare(model, inputs, threads)
        print(f"{name:16}{threads} thread(s) {ours:8.2f} ms, ONNX Runtime {peer:8.2f} ms ({ours / peer:.2f} times)")


def gradient_cost(folder):
    """Times MobileNetV2 and its gradient in turns."""
    source = corpus.mobilenet_frozen().model
    gradient = folder / "gradient.onnx"
    graph = tf.compat.v1.GraphDef.FromString(source.read_bytes())
    logits = next(node.input[0] for node in graph.node if node.op == "Softmax")
    shape = "--shape=image=1,224,224,3"
    command.succeed("grad", source, shape, "--of", logits, "--wrt", "image", "-o", gradient)
    times = [[our_ms(model, 1, shape) for model in (source, gradient)] for _ in range(ROUNDS)]
    forward, both = map(statistics.median, zip(*times, strict=True))
    print(f"MobileNetV2's gradient takes {both:.1f} ms, or {both / forward:.2f} runs of {forward:.1f} ms")


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name, (source, specs) in sources(Path(folder)).items():
            inputs = random_inputs(specs)
            model = Path(folder, "model.onnx")
            shapes = [f"--shape={key}={','.join(map(str, array.shape))}" for key, array in inputs.items()]
            command.succeed("convert", source, "-o", model, *shapes)
            report(name, model, inputs)
        gradient_cost(Path(folder))


if __name__ == "__main__":
    main()
