"""Times the page beside Netron, from a file chosen to its graph drawn. Then the page's long tasks and its frames."""

import statistics
import tempfile
import time
from pathlib import Path

import netron
import onnx
import tensorflow as tf
from playwright.sync_api import Error, sync_playwright

from cases.large_graphs import residual_blocks
from harness import browser, corpus

ROUNDS = 3
PATIENCE_MS = 400_000
#: Each page is left alone for about as long as choosing a file takes.
IDLE_MS = 1000
#: The clock starts when the file is chosen, and stops at the end of the first frame for which `DONE` holds.
CLOCK = """() => {
    const holds = () => DONE;
    window.seconds = new Promise((resolve) => addEventListener("change", () => {
        const start = performance.now();
        const stop = () => resolve((performance.now() - start) / 1e3);
        const look = () => (holds() ? setTimeout(stop) : requestAnimationFrame(look));
        look();
    }, { capture: true, once: true }));
}"""
#: A file input's event does not leave a shadow root, so it is sent on.
FORWARD = """() => {
    window.root = document.querySelector("tensor-lathe").shadowRoot;
    root.addEventListener("change", () => dispatchEvent(new Event("change")), { capture: true, once: true });
    window.longest = 0;
    const note = (list) => list.getEntries().forEach((task) => (longest = Math.max(longest, task.duration)));
    new PerformanceObserver(note).observe({ type: "longtask" });
    window.texts = new Set();
    const { fillText } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.fillText = function (...args) {
        texts.add(args[0]);
        fillText.apply(this, args);
    };
}"""
#: "Open all" is pressed as soon as it is there.
ALL_OPEN = """(window.texts.has("Sigmoid") || ([...root.querySelectorAll(".menu button")]
    .findLast((button) => /^(View|Open all)/.test(button.textContent) && !button.pressed && (button.pressed = true))
    ?.click(), false))"""
SHAPES_DRAWN = r"[...texts].some((text) => /^\w+\[|\w×\w/.test(text))"
NETRON_DRAWN = "document.querySelector('#origin .graph-node') && !document.body.classList.contains('spinner')"
#: Each frame pans by the wheel. Reading a pixel makes the browser finish drawing before the clock stops.
FRAMES = """async () => {
    const canvas = root.querySelector(".graph"), frame = () => new Promise(requestAnimationFrame), times = [];
    for (let turn = 0; turn < 200; turn++) {
        await new Promise((next) => setTimeout(next));
        let start;
        requestAnimationFrame(() => (start = performance.now()));
        canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: turn % 40 < 20 ? 5 : -5 }));
        await new Promise((next) => queueMicrotask(() => queueMicrotask(next)));
        await frame();
        canvas.getContext("2d").getImageData(0, 0, 1, 1);
        times.push(performance.now() - start);
    }
    return times.sort((a, b) => a - b)[190];
}"""


def files(folder):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(corpus.mobilenet_saved_model().model))
    (folder / "MobileNetV2.tflite").write_bytes(converter.convert())
    found = {
        "MobileNetV2": folder / "MobileNetV2.tflite",
        "MiniLM": corpus.minilm().model,
        "Piper": corpus.piper().model,
    }
    sizes = {"8,400 nodes": (80, True), "1,000 nodes": (10, False), "100,000 nodes": (953, False)}
    for name, arguments in sizes.items():
        onnx.save(residual_blocks(*arguments), found.setdefault(name, folder / f"{len(found)}.onnx"))
    return found


def ours(page, url, name, path):
    page.goto(f"{url}/site/")
    page.get_by_text("Drop a model here").wait_for()
    page.wait_for_timeout(IDLE_MS)
    page.evaluate(FORWARD)
    page.evaluate(CLOCK.replace("DONE", ALL_OPEN if name == "8,400 nodes" else SHAPES_DRAWN))
    page.get_by_label("Open file").set_input_files(path)
    return page.evaluate("seconds")


def theirs(page, url, path):
    """Times Netron, which is kept from using the network and from asking for consent."""
    page.context.add_cookies([{"name": "consent", "value": "1", "url": url}])
    # Netron disables `eval`, which Playwright needs, so `eval` is made read-only.
    page.add_init_script(
        "const original = eval; Object.defineProperty(window, 'eval', { get: () => original, set() {} })"
    )
    page.route(lambda address: not address.startswith(url), lambda route: route.abort())
    page.goto(f"{url}/netron/")
    page.locator("#open-file-button").wait_for()
    page.wait_for_timeout(IDLE_MS)
    page.evaluate(CLOCK.replace("DONE", NETRON_DRAWN))
    page.locator("#open-file-dialog").set_input_files(path)
    start = time.perf_counter()
    try:
        return page.evaluate("seconds")
    except Error as error:
        print(f"Netron did not finish, so its time below is a lower bound ({error})")
        return time.perf_counter() - start


def smoothness(page):
    frames = [page.evaluate(FRAMES)]
    page.get_by_role("button", name="Fit").click()
    frames.append(page.evaluate(FRAMES))
    page.get_by_role("button", name="Convert and check").click()
    page.get_by_role("link", name="Download").wait_for(timeout=PATIENCE_MS)
    longest = page.evaluate("longest") or "under 50"
    return f"95th-percentile frame {frames[0]:.1f} ms near, {frames[1]:.1f} ms fitted; longest task {longest} ms"


def main():
    folders = {"site": browser.SITE, "netron": Path(netron.__file__).parent}
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright, browser.serving(folders) as url:
        chromium = browser.launch(playwright, webgpu=False)

        def on_a_new_page(act, *arguments):
            with chromium.new_context(viewport={"width": 1400, "height": 900}) as context:
                return act(context.new_page(), url, *arguments)

        def in_use(page, url, name, path):
            ours(page, url, name, path)
            # The Layers view would fold the large graphs into a few boxes.
            page.get_by_role("radio", name="All ops").check()
            page.locator(".workspace[aria-busy=false]").wait_for(timeout=PATIENCE_MS)
            page.get_by_role("button", name="Convert", exact=True).click()
            page.get_by_text("converts to").wait_for(timeout=PATIENCE_MS)
            return smoothness(page)

        for name, path in files(Path(folder)).items():
            our_seconds = statistics.median(on_a_new_page(ours, name, path) for _ in range(ROUNDS))
            line = f"{name:14}{our_seconds:6.2f} s"
            if "000" not in name:
                peer = statistics.median(on_a_new_page(theirs, path) for _ in range(1 if "nodes" in name else ROUNDS))
                line += f", Netron {peer:.2f} s ({peer / our_seconds:.1f} times)"
            print(f"{line}; {on_a_new_page(in_use, name, path)}", flush=True)


if __name__ == "__main__":
    main()
