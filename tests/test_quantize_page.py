"""Quantizing in the page, and from a script."""

import json
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from harness import browser, command, corpus, real_inputs
from harness.judges import judge_of
from harness.quantizing import float_ops, snr


def drop_data(app, path):
    box = app.panel("Quantize").locator(".dropzone").bounding_box()
    app.drop(path, at=(box["x"] + 10, box["y"] + 10))


def finished(app):
    outcome = app.panel("Quantize").get_by_role("status")
    expect(outcome).to_be_visible(timeout=browser.PATIENCE_MS)
    return outcome.inner_text()


@pytest.mark.parametrize("backend", ["webgpu", "cpu"])
def test_drop_pictures_read_the_report_keep_a_layer_download(backend, app, tmp_path):
    case = corpus.emotions()
    panel = app.panel("Quantize")
    folder = tmp_path / "faces"
    folder.mkdir()
    pixels = real_inputs.crops(6, 64, 64, 0, "L")
    for at, picture in enumerate(pixels):
        Image.fromarray(picture[..., 0]).save(folder / f"{at}.png")
    app.open(case.model)
    app.button(name="Quantize").click()
    drop_data(app, folder)
    expect(panel.locator(".previews img")).to_have_count(6)
    for label in ("Subtract", "Divide by"):
        panel.get_by_label(label).fill("127.5")
        panel.get_by_label(label).press("Enter")
    expect(panel).to_contain_text("as numbers from -1 to")
    expect(app.page.locator(".app")).not_to_have_class(re.compile("dragging"))
    app.button(name="Quantize and measure").click()
    assert f"6 samples ran on the {'GPU' if backend == 'webgpu' else 'CPU'}" in finished(app)
    assert float_ops(app.download(tmp_path)) == []
    expect(app.page.locator(".legend")).to_contain_text("Signal to noise")
    app.page.get_by_label("Colour").select_option("Noise accumulated")

    worst = panel.locator("tbody tr").first
    name = worst.get_by_role("button").inner_text()
    worst.get_by_role("button").click()
    expect(panel.get_by_label("Tensor").locator("option:checked")).to_have_text(name)
    expect(panel.get_by_role("img", name="Histogram").locator("rect")).to_be_visible()
    worst.get_by_role("checkbox").click()
    reported = float(re.search(r"([\d.]+) dB", finished(app))[1])
    expect(panel.get_by_label(f"Keep {name} in float")).to_be_checked()
    result = app.download(tmp_path)
    inputs = {"input_1": pixels / np.float32(127.5) - 1}
    assert float_ops(result) != []
    assert snr([judge_of(case.model).run(inputs)], [judge_of(result).run(inputs)]) == pytest.approx(reported, abs=4)

    recipe = app.saved(tmp_path, app.button(name="Save recipe").click)
    for data in ([], ["--calibration", folder]):
        command.succeed("convert", case.model, "-o", tmp_path / "again.tflite", "--recipe", recipe, *data)
        assert (tmp_path / "again.tflite").read_bytes() == result.read_bytes()


def test_the_command_s_recipe_and_wrong_data(app, tmp_path):
    model = corpus.ppocr_cls().model
    result = tmp_path / "result.onnx"
    recipe = tmp_path / "recipe.json"
    np.save(tmp_path / "data.npy", real_inputs.crops(4, 48, 96, 0).transpose(0, 3, 1, 2) / np.float32(255))
    options = ["--calibration", tmp_path / "data.npy", "--equalise", "--save-recipe", recipe]
    command.succeed("convert", model, "-o", result, "--quantize=int8", *options)
    app.open(model)
    app.button(name="Quantize").click()
    app.panel("Quantize").get_by_label("Load a recipe").set_input_files(recipe)
    expect(app.panel("Quantize").get_by_label("Equalise")).to_be_checked()
    app.button(name="Quantize and measure").click()
    assert "No errors are measured" in finished(app)
    assert app.download(tmp_path).read_bytes() == result.read_bytes()
    np.save(tmp_path / "data.npy", np.full([2, 3, 48, 96], np.nan))
    drop_data(app, tmp_path / "data.npy")
    expect(app.panel("Quantize")).to_contain_text("Calibration data: 1 file")
    app.button(name="Quantize and measure").click()
    expect(app.page.get_by_role("alert")).to_contain_text('data.npy, sample 1: input "x": it holds NaN')


def test_script(app, tmp_path):
    data, report, recipe = app.page.evaluate("""async () => {
        const { open } = await import("./tensorlathe.js");
        const model = await open("samples/attention.onnx");
        const calibration = new File(["1,2,3,4\\n60,7,7\\n"], "tokens.csv");
        const { files, report, recipe } = await model.convert({ to: "onnx", quantize: "int16x8", calibration });
        return [[...await files[0].bytes()], report, recipe];
    }""")
    assert report["samples"] == 2 and report["outputs"]["hidden"] > 25
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    model = browser.SITE / "samples" / "attention.onnx"
    command.succeed("convert", model, "-o", tmp_path / "result.onnx", "--recipe", tmp_path / "recipe.json")
    assert (tmp_path / "result.onnx").read_bytes() == bytes(data)
