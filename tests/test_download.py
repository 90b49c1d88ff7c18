"""How much of the site's code each job downloads, and what happens when a part of it does not come."""

import gzip
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from harness import ROOT, browser, corpus
from pytorch.exported import exported

pytestmark = pytest.mark.usefixtures("built")

SAMPLES = ROOT / "static" / "samples"
#: Gzipped bytes of the page, its scripts and its wasm. Each budget counts all that came before it too.
FIRST_PAINT_BUDGET = 450_000
INSPECTING_BUDGET = 900_000
CONVERTING_BUDGET = 1_800_000
MODELS = {
    "attention.onnx": lambda: SAMPLES / "attention.onnx",
    "denoiser.tflite": lambda: SAMPLES / "denoiser.tflite",
    "PP-OCR cls": lambda: corpus.ppocr_cls().model,
    "face detection": lambda: corpus.face_detection().model,
    "PyTorch": lambda: exported("programs", "network").path,
    "Silero VAD": lambda: corpus.silero_vad().model,
}


class Visit:
    """A first visit by a user who saves data, so that nothing comes in the background that no job waits for."""

    def __init__(self, context, url, requests):
        context.add_init_script("Object.defineProperty(navigator.connection, 'saveData', { value: true })")
        self.context = context
        self.url = f"{url}/some/"
        self.requests = requests

    def start(self):
        return browser.App(self.context.new_page(), self.url)

    def paths(self):
        return {urlsplit(line.split()[1]).path.removeprefix("/some/") or "index.html" for line in self.requests}

    def gzipped_bytes(self):
        return sum(len(gzip.compress((browser.SITE / path).read_bytes())) for path in self.paths())

    def engine_parts(self):
        found = (re.fullmatch(r"wasm/engine-(.+?)(-relaxed)?\.\w+\.wasm", path) for path in self.paths())
        return {match[1] for match in found if match}


@pytest.fixture
def visit(browsers):
    requests = []
    with (
        browser.serving({"some": browser.SITE}, heard=requests.append) as url,
        browsers["webgpu"].new_context() as context,
    ):
        yield Visit(context, url, requests)


def test_the_first_paint(visit):
    visit.context.route("**/engine*.wasm", lambda route: None)
    expect(visit.start().page.get_by_role("heading").first).to_be_visible()
    print(f"{visit.gzipped_bytes()} bytes before the first paint")
    assert 200_000 < visit.gzipped_bytes() <= FIRST_PAINT_BUDGET


@pytest.mark.parametrize("name", MODELS)
def test_inspecting_and_then_converting(name, visit):
    model = MODELS[name]()
    app = visit.start()
    app.open(model)
    assert app.texts()
    inspecting = visit.gzipped_bytes()
    print(f"{name}: {inspecting} bytes to inspect, with {sorted(visit.engine_parts())}")
    app.convert("TFLite" if model.suffix == ".onnx" else "ONNX")
    assert app.verdict().startswith("Check passed")
    print(f"{name}: {visit.gzipped_bytes()} bytes to convert and check, with {sorted(visit.engine_parts())}")
    assert inspecting <= INSPECTING_BUDGET
    assert inspecting < visit.gzipped_bytes() <= CONVERTING_BUDGET
    assert not [path for path in visit.paths() if "ui-sheets" in path]
    # The check reads the example inputs of a .pt2, which are a pickle.
    parts = visit.engine_parts() - ({"pickle"} if model.suffix == ".pt2" else set())
    assert parts.isdisjoint({"checkpoint", "pickle", "hdf5", "keras", "pictures", "sound", "quantize"})


def test_the_content_and_not_the_name_chooses_the_reader(visit, tmp_path):
    misnamed = tmp_path / "denoiser.bin"
    misnamed.write_bytes((SAMPLES / "denoiser.tflite").read_bytes())
    visit.start().open(misnamed)
    assert "tflite" in visit.engine_parts() and "onnx" not in visit.engine_parts()


def test_obstacles_are_sought_once_they_are_asked_for(visit):
    app = visit.start()
    app.open(SAMPLES / "attention.onnx")
    assert app.texts() and "convert" not in visit.engine_parts()
    app.tab("Convert")
    expect(app.panel("Convert")).to_contain_text("Every op converts to TFLite.")


def test_a_part_of_the_engine_that_does_not_come(visit):
    visit.context.route("**/engine-tflite.*", lambda route: route.fulfill(status=404))
    app = visit.start()
    app.drop(SAMPLES / "denoiser.tflite")
    expect(app.page.get_by_role("alert")).to_contain_text("a part of the engine did not load (HTTP 404)")
    visit.context.unroute("**/engine-tflite.*")
    app.open(SAMPLES / "denoiser.tflite")
    assert app.texts()


def test_a_part_of_the_page_that_does_not_come(visit):
    visit.context.route("**/ui-sheets.*", lambda route: route.abort())
    app = visit.start()
    app.open(SAMPLES / "denoiser.tflite")
    app.button(name="Costs").click()
    expect(app.page.get_by_role("alert")).to_contain_text("a part of the page did not load")
    visit.context.unroute("**/ui-sheets.*")
    app.button(name="Costs").click()
    expect(app.panel("Costs")).to_be_visible()
