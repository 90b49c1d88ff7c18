"""Times opening a model in the browser, shapes included: Piper beside symbolic_shape_infer, and graphs of two sizes."""

import logging
import statistics
import tempfile
import time
from pathlib import Path

import onnx
from onnx import helper
from playwright.sync_api import sync_playwright

from harness import browser, corpus

from .shapes import PEERS, bare

ROUNDS = 7
#: The file is fetched beforehand. The time includes starting a worker, reading the file and sending the report.
OPEN = """async (url) => {
    const { open } = await import("/site/tensorlathe.js");
    const file = await (await fetch(url)).blob();
    const start = performance.now();
    const model = await open(file);
    const { values } = await model.inspect();
    const seconds = (performance.now() - start) / 1000;
    model.close();
    return [seconds, values.length];
}"""


def blocks(count):
    """A graph of `count` nodes, in residual blocks that do arithmetic on free sizes."""
    nodes = []
    x = "x"
    for block in range(count // 10):
        conv, relu, shape, leading, flat_shape, flat, softmax, restored, gated, y = (
            f"{letter}{block}" for letter in "crsntfmbgy"
        )
        nodes += [
            helper.make_node("Conv", [x, "k"], [conv], pads=[1, 1, 1, 1]),
            helper.make_node("Relu", [conv], [relu]),
            helper.make_node("Shape", [relu], [shape]),
            helper.make_node("Slice", [shape, "zero", "two"], [leading]),
            helper.make_node("Concat", [leading, "rest"], [flat_shape], axis=0),
            helper.make_node("Reshape", [relu, flat_shape], [flat]),
            helper.make_node("Softmax", [flat], [softmax]),
            helper.make_node("Reshape", [softmax, shape], [restored]),
            helper.make_node("Mul", [restored, conv], [gated]),
            helper.make_node("Add", [gated, x], [y]),
        ]
        x = y
    weights = [helper.make_tensor(name, 7, [1], [n]) for name, n in {"zero": 0, "two": 2, "rest": -1}.items()]
    weights.append(helper.make_tensor("k", 1, [2, 2, 3, 3], [0.1] * 36))
    inputs = [helper.make_tensor_value_info("x", 1, ["n", 2, "h", "w"])]
    return helper.make_model(helper.make_graph(nodes, "blocks", inputs, [onnx.ValueInfoProto(name=x)], weights))


def main():
    logging.disable(logging.WARNING)
    piper = bare(corpus.piper().model)[0]
    models = {"Piper": piper, **{f"{count} nodes": blocks(count) for count in (1000, 10_000, 100_000)}}
    with (
        tempfile.TemporaryDirectory() as folder,
        sync_playwright() as playwright,
        browser.serving({"site": browser.SITE, "models": Path(folder)}) as url,
    ):
        page = browser.launch(playwright, webgpu=False).new_page()
        page.goto(f"{url}/site/")
        for name, model in models.items():
            onnx.save(model, Path(folder, f"{name}.onnx"))
            runs = [page.evaluate(OPEN, f"/models/{name}.onnx") for _ in range(ROUNDS)]
            print(f"{name:14}{statistics.median(seconds for seconds, _ in runs):7.3f} s  {runs[0][1]} values")
    times = []
    for _ in range(3):
        start = time.perf_counter()
        PEERS["ORT symbolic"](piper)
        times.append(time.perf_counter() - start)
    print(f"Piper by symbolic_shape_infer: {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
