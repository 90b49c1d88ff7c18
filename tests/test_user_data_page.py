"""The sample rate, and the notes on data, in the page and in JavaScript."""

import json
import subprocess
import wave

import numpy as np
import pytest
from playwright.sync_api import expect

from cases.onnx_cases import Graph
from harness import browser

pytestmark = pytest.mark.usefixtures("built")

SKIPPED = "b.gif: skipped, since .gif files are not read here."
SCRIPT = """
    const [site, path, clips] = process.argv.slice(1);
    const model = await (await import(`${site}/node.js`)).open(path);
    const warnings = [];
    const inputs = await model.readInputs(clips, { sampleRate: 4000, onWarning: (text) => warnings.push(text) });
    const { y } = await model.run(inputs);
    const options = { to: "onnx", quantize: "int8", calibration: clips, sampleRate: 4000 };
    const { report, recipe } = await model.convert(options);
    console.log(JSON.stringify({ y: [...y.data], warnings, report, recipe }));
"""


@pytest.fixture
def model(tmp_path):
    return Graph("float[1,w] x", "y = Add(x, x)").case(tmp_path).model


@pytest.fixture
def clips(tmp_path):
    """A tenth of a second of a steady 0.25 at 8,000 Hz, beside a file that is not read."""
    (folder := tmp_path / "clips").mkdir()
    with wave.open(str(folder / "a.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.full(800, 8192, "<i2").tobytes())
    (folder / "b.gif").write_bytes(b"GIF89a")
    return folder


def test_in_javascript(model, clips):
    said = json.loads(
        subprocess.check_output(["node", "--input-type=module", "-e", SCRIPT, browser.SITE, model, clips])
    )
    assert len(said["y"]) == 400 and said["y"][200] == pytest.approx(0.5, abs=1e-4)
    notes = [cause["message"] for cause in said["report"]["causes"] if cause["kind"] == "data"]
    assert notes == said["warnings"] == [f"{clips}/{SKIPPED}"] and said["recipe"]["sample_rate"] == 4000


def set_rate(panel, rate):
    panel.get_by_label("Resample sound to, Hz").fill(rate)
    panel.get_by_label("Resample sound to, Hz").press("Enter")


@pytest.mark.parametrize("backend", ["cpu"])
def test_in_the_page(app, model, clips):
    app.open(model)
    app.button(name="Run").click()
    panel = app.panel("Try it")
    panel.get_by_label("Choose inputs").set_input_files(sorted(clips.iterdir()))
    expect(panel.locator(".warning")).to_contain_text(["a.wav: left at 8000 Hz", SKIPPED])
    set_rate(panel, "4000")
    expect(panel).to_contain_text("float32[1,400]")
    expect(panel.locator(".warning")).to_have_text([SKIPPED])

    app.tab("Convert")
    app.choose("Precision", "int8")
    panel = app.panel("Convert")
    panel.get_by_label("Choose data files").set_input_files(sorted(clips.iterdir()))
    app.button(name="Quantize and measure").click()
    expect(panel.locator(".findings")).to_contain_text(SKIPPED)
    expect(panel.locator(".findings")).not_to_contain_text("left at")
    # The two tabs share the rate.
    expect(panel.get_by_label("Resample sound to, Hz")).to_have_value("4000")
    set_rate(panel, "")
    app.button(name="Quantize and measure").click()
    expect(panel.locator(".findings")).to_contain_text("a.wav: left at 8000 Hz")
