"""Times MobileNetV2 in one browser, beside ONNX Runtime Web and LiteRT.js. Name backends to time only those."""

import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from playwright.sync_api import sync_playwright

from harness import browser, corpus
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

RUNTIMES = ["Tensorlathe", "ONNX Runtime Web", "LiteRT.js"]
#: Runs that are not timed, and runs that are.
ROUNDS = {"wasm": (5, 25), "webgpu": (1, 5)}
SHAPE = [1, 224, 224, 3]


def peer_models():
    """Each peer gets the model from its usual converter, at a fixed size. We run the TFLite file."""
    frozen, folder = corpus.mobilenet_frozen().model, corpus.mobilenet_folder() / "peers"
    if not (folder / "model.tflite").exists():
        folder.mkdir(exist_ok=True)
        ports = ["--inputs", f"image:0{SHAPE}".replace(" ", ""), "--outputs", "Identity:0"]
        tf2onnx = [sys.executable, "-m", "tf2onnx.convert", "--graphdef", frozen, "--output", folder / "model.onnx"]
        subprocess.run([*tf2onnx, *ports], check=True, capture_output=True)
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(
            str(frozen), ["image"], ["Identity"], {"image": SHAPE}
        )
        (folder / "model.tflite").write_bytes(converter.convert())
    inputs = random_inputs({"image": SHAPE})
    inputs["image"].tofile(folder / "input.bin")
    return folder, judge_of(frozen).run(inputs)["Identity"][0]


def medians(chromium, url, backend, expected):
    """The runtimes take turns, so that a busy machine slows them alike. Every output is checked."""
    pages, times = {}, {runtime: [] for runtime in RUNTIMES}
    for runtime in RUNTIMES:
        pages[runtime] = chromium.new_page()
        pages[runtime].goto(url)
        pages[runtime].evaluate("([runtime, backend]) => load(runtime, backend)", [runtime, backend])
    for _ in range(sum(ROUNDS[backend])):
        for runtime, page in pages.items():
            milliseconds, output = page.evaluate("timedRun()")
            assert_close({runtime: np.float32(output)}, {runtime: expected}, tolerance=1e-3)
            times[runtime].append(milliseconds)
    adapter = page.evaluate("adapterName()") if backend == "webgpu" else "one thread"
    for page in pages.values():
        page.close()
    return adapter, {runtime: statistics.median(own[ROUNDS[backend][0] :]) for runtime, own in times.items()}


def main():
    models, expected = peer_models()
    folders = {"site": browser.SITE, "models": models, "bench": Path(__file__).parent}
    with browser.serving(folders) as url, sync_playwright() as playwright:
        chromium = browser.launch(playwright, webgpu=True)
        print(f"MobileNetV2 at {SHAPE}, Chromium {chromium.version}")
        for backend in sys.argv[1:] or ROUNDS:
            adapter, times = medians(chromium, f"{url}/bench/", backend, expected)
            print(f"\n{backend} ({adapter}), median of {ROUNDS[backend][1]}")
            for runtime, milliseconds in times.items():
                print(f"  {runtime:18}{milliseconds:9.1f} ms  {milliseconds / times['Tensorlathe']:5.2f}x")


if __name__ == "__main__":
    main()
