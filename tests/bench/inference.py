"""Times models in one browser, beside ONNX Runtime Web and LiteRT.js.

Name backends, models, groups of them, runtimes or thread counts to time only those. With `quick`, one browser times
each for a shorter while. With `page`, the benchmark is served for your own browser.
"""

import statistics
import sys
import threading
from pathlib import Path

from playwright.sync_api import sync_playwright

from harness import browser

from .inference_models import THREADS, check_arguments, chosen, chosen_groups, prepared

RUNTIMES = ["Tensorlathe", "ONNX Runtime Web", "LiteRT.js"]
BACKENDS = ["wasm", "webgpu"]
#: How long each new browser times further runs. The first result is the median over the browsers.
PATIENCE_MS = [12_000, 0, 0]
QUICK_PATIENCE_MS = [5_000]


def measure(playwright, url, model, setting, patience_ms):
    chromium = browser.launch(playwright, webgpu=True)
    page = chromium.new_page()
    page.goto(url)
    page.wait_for_function("Boolean(window.measure)")
    options = {"patienceMs": patience_ms, "runtimes": chosen(RUNTIMES)}
    rows = page.evaluate("(all) => measure(...all)", [model, setting, options])
    adapter = page.evaluate("adapterName()") if setting["backend"] == "webgpu" else f"{setting['threads']} thread(s)"
    chromium.close()
    return f"{adapter}, Chromium {chromium.version}", rows


def report(playwright, url, model, setting):
    """Prints the timings. Returns the faster peer's time over ours: for the median run, the least, and the first."""
    patience = QUICK_PATIENCE_MS if "quick" in sys.argv else PATIENCE_MS
    starts = [measure(playwright, url, model, setting, patience_ms) for patience_ms in patience]
    adapter, rows = starts[0]
    figures = {}
    print(f"{model}, {setting['backend']} ({adapter})")
    for at, row in enumerate(rows):
        if "failure" in row:
            assert row["runtime"] != "Tensorlathe", row["failure"]
            print(f"  {row['runtime']:18}fails: {row['failure']}")
            continue
        first = statistics.median(timings[at]["firstMs"] for _, timings in starts)
        times = f"{row['ms']:9.1f} ms, least {row['leastMs']:7.1f} ms, first {first:6.0f} ms"
        counts = "{dispatches:5} dispatches {bytes:9} bytes moved {earlyReads} early reads".format(**row)
        print(f"  {row['runtime']:18}{times}", counts * (setting["backend"] == "webgpu"), flush=True)
        figures[row["runtime"]] = (row["ms"], row["leastMs"], first)
    if "Tensorlathe" not in figures or len(figures) == 1:
        return None
    return [min(peers) / ours for ours, *peers in zip(*figures.values(), strict=True)]


def report_group(playwright, url, group, models, setting):
    all_ratios = {model: report(playwright, url, model, setting) for model in models}
    if compared := {model: ratios for model, ratios in all_ratios.items() if ratios}:
        run, least, first = map(statistics.geometric_mean, zip(*compared.values(), strict=True))
        print(f"The faster peer over ours, as the geometric mean of {len(compared)} {group} model(s):")
        print(f"  {run:.2f} for a run ({least:.2f} by the least times), {first:.2f} for the first\n")


def settings():
    for backend in chosen(BACKENDS):
        for threads in chosen(THREADS) if backend == "wasm" else [1]:
            yield {"backend": backend, "threads": int(threads)}


def main():
    check_arguments(*RUNTIMES, *BACKENDS, "page", "quick")
    groups = chosen_groups()
    folders = {"site": browser.SITE, "models": prepared(groups), "bench": Path(__file__).parent}
    with browser.serving(folders, browser.ISOLATION) as url:
        if "page" in sys.argv:
            print(f"Open {url}/bench/ in your browser. Ctrl+C stops the server.", flush=True)
            threading.Event().wait()
        with sync_playwright() as playwright:
            for setting in settings():
                for group, models in groups.items():
                    report_group(playwright, f"{url}/bench/", group, models, setting)


if __name__ == "__main__":
    main()
