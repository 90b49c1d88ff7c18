"""Opens a 5 GB ONNX model in the page, and converts a 3 GB one there. It needs 20 GB of disk."""

import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from playwright.sync_api import expect, sync_playwright

from harness import browser
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

WIDTH = 4096
LAYER_BYTES = 4 * WIDTH**2


def written(folder, gigabytes):
    """Writes a model of dense layers, with its weights in a second file."""
    block = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
    nodes = []
    weights = []
    path = folder / f"huge{gigabytes}.onnx"
    with open(data := path.with_suffix(".data"), "wb") as file:
        for at in range(-(-gigabytes * 10**9 // LAYER_BYTES)):
            weights.append(onnx.TensorProto(name=f"w{at}", dims=[WIDTH] * 2, data_type=1, data_location=1))
            for key, value in {"location": data.name, "offset": file.tell(), "length": LAYER_BYTES}.items():
                weights[-1].external_data.add(key=key, value=str(value))
            np.roll(block, at, 1).tofile(file)
            nodes += [
                helper.make_node("MatMul", [f"x{at}", f"w{at}"], [f"m{at}"]),
                helper.make_node("Tanh", [f"m{at}"], [f"x{at + 1}"]),
            ]
    ends = [[helper.make_tensor_value_info(f"x{at}", 1, ["batch", WIDTH])] for at in (0, len(weights))]
    graph = helper.make_graph(nodes, "huge", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return path, data


class Peak:
    """The most megabytes that Chromium's processes held together, without mapped files."""

    def __init__(self, profile):
        self.profile = str(profile).encode()
        self.most = 0
        self.start = time.perf_counter()
        self.ended = threading.Event()
        threading.Thread(target=self.watch, daemon=True).start()

    def held(self, process):
        try:
            if self.profile in (process / "cmdline").read_bytes():
                lines = (process / "smaps_rollup").read_text().splitlines()
                return sum(int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem"))) / 1e3
        except OSError:
            pass
        return 0

    def watch(self):
        while not self.ended.wait(0.1):
            self.most = max(self.most, sum(map(self.held, Path("/proc").glob("[0-9]*"))))

    def report(self, what):
        self.ended.set()
        print(f"{what}: {time.perf_counter() - self.start:.1f} s, at most {self.most:.0f} MB", flush=True)


def in_the_page(playwright, url, folder, files, target=None):
    # The browser gets a profile on disk, since a private window cannot page a large result out.
    with tempfile.TemporaryDirectory(dir=folder) as profile:
        options = {"executable_path": browser.chromium(), "args": ["--disable-gpu"]}
        with playwright.chromium.launch_persistent_context(profile, **options) as context:
            app = browser.App(context.pages[0], url)
            peak = Peak(profile)
            app.drop(*files)
            expect(app.panel("Outputs")).to_contain_text(f"float32[batch,{WIDTH}]", timeout=browser.PATIENCE_MS)
            app.drawn()
            if not target:
                return peak.report(f"Opening {files[0].name}")
            app.convert(target)
            assert "too large to check" in app.verdict()
            peak.report(f"Converting {files[0].name} to {target}")
            return [app.saved(folder, link.click) for link in app.page.get_by_role("link", name="Download").all()]


def main():
    with (
        tempfile.TemporaryDirectory() as name,
        browser.serving({"site": browser.SITE}) as url,
        sync_playwright() as playwright,
    ):
        folder = Path(name)
        inputs = random_inputs({"x0": [2, WIDTH]})
        in_the_page(playwright, f"{url}/site/", folder, files := written(folder, 5))
        files[1].unlink()
        files = written(folder, 3)
        expected = judge_of(files[0]).run(inputs)
        for target in ("ONNX", "TFLite"):
            results = in_the_page(playwright, f"{url}/site/", folder, files, target)
            assert_close(judge_of(results[0]).run(inputs), expected)
            print(f"  {sum(path.stat().st_size for path in results) / 1e9:.2f} GB, and its runtime gives the same")
            results[-1].unlink()


if __name__ == "__main__":
    main()
