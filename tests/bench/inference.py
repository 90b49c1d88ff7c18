"""Times models in one browser, beside ONNX Runtime Web and LiteRT.js.

Name backends, models or runtimes to time only those. With `page`, the benchmark is served for your own browser.
"""

import statistics
import sys
import threading
from pathlib import Path

from playwright.sync_api import sync_playwright

from harness import browser

from .inference_models import MAKERS, prepared

RUNTIMES = ["Tensorlathe", "ONNX Runtime Web", "LiteRT.js"]
#: The first result is the median over this many new browsers.
STARTS = 3


def chosen(names):
    return [name for name in names if name in sys.argv] or list(names)


def measure(playwright, url, model, backend, is_first_only):
    chromium = browser.launch(playwright, webgpu=True)
    page = chromium.new_page()
    page.goto(url)
    page.wait_for_function("Boolean(window.measure)")
    options = {"isFirstOnly": is_first_only, "runtimes": chosen(RUNTIMES)}
    rows = page.evaluate("(all) => measure(...all)", [model, backend, options])
    adapter = page.evaluate("adapterName()") if backend == "webgpu" else "one thread"
    chromium.close()
    return f"{adapter}, Chromium {chromium.version}", rows


def report(playwright, url, model, backend):
    """Prints the timings. Returns the faster peer's time divided by ours, for a run and for the first result."""
    starts = [measure(playwright, url, model, backend, start > 0) for start in range(STARTS)]
    adapter, rows = starts[0]
    figures = []
    print(f"{model}, {backend} ({adapter})")
    for at, row in enumerate(rows):
        if "failure" in row:
            assert row["runtime"] != "Tensorlathe", row["failure"]
            print(f"  {row['runtime']:18}fails: {row['failure']}")
            continue
        first = statistics.median(timings[at]["firstMs"] for _, timings in starts)
        counts = "{dispatches:5} dispatches {bytes:9} bytes moved {earlyReads} early reads".format(**row)
        print(f"  {row['runtime']:18}{row['ms']:9.1f} ms, first {first:6.0f} ms", counts * (backend == "webgpu"))
        figures.append((row["ms"], first))
    return [min(peers, default=ours) / ours for ours, *peers in zip(*figures, strict=True)]


def main():
    folders = {"site": browser.SITE, "models": prepared(), "bench": Path(__file__).parent}
    with browser.serving(folders) as url:
        if "page" in sys.argv:
            print(f"Open {url}/bench/ in your browser. Ctrl+C stops the server.", flush=True)
            threading.Event().wait()
        with sync_playwright() as playwright:
            for backend in chosen(["wasm", "webgpu"]):
                ratios = [report(playwright, f"{url}/bench/", model, backend) for model in chosen(MAKERS)]
                run, first = map(statistics.geometric_mean, zip(*ratios, strict=True))
                print(f"The faster peer over ours, geometric mean: {run:.2f} for a run, {first:.2f} for the first\n")


if __name__ == "__main__":
    main()
