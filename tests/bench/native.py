"""Times the command's CPU kernels beside ONNX Runtime, on the same ONNX files and with the same threads."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import onnxruntime as ort

from harness import command, corpus
from harness.checks import assert_close, random_inputs

ROUNDS, RUNS = 3, 20
RELEASE = command.ROOT / "target" / "release" / "tensorlathe"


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
    times = []
    for _ in range(ROUNDS):
        own = command.succeed("bench", model, "--backend", "cpu", "--threads", threads, "--json")
        times.append((json.loads(own.stdout)["median_ms"], peer_ms(session, inputs)))
    return map(statistics.median, zip(*times, strict=True))


def main():
    subprocess.run(["cargo", "build", "--locked", "--release", "--package", "tensorlathe"], check=True)
    command.BINARY = RELEASE
    with tempfile.TemporaryDirectory() as folder:
        for name, (source, specs) in sources(Path(folder)).items():
            inputs, model = random_inputs(specs), Path(folder, "model.onnx")
            shapes = [f"--shape={key}={','.join(map(str, own.shape))}" for key, own in inputs.items()]
            command.succeed("convert", source, "-o", model, *shapes)
            for threads in (1, 2):
                own, peer = compare(model, inputs, threads)
                print(
                    f"{name:16}{threads} thread(s) {own:8.2f} ms, ONNX Runtime {peer:8.2f} ms ({own / peer:.2f} times)"
                )


if __name__ == "__main__":
    main()
