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
from small_transformer import encoder, sentences
from test_screens import SCROLLING_SIDEWAYS, violations


def drop_data(app, path):
    app.drop_on(app.panel("Convert").locator(".dropzone"), path)


def finished(app):
    """All that the page says of the result."""
    app.verdict()
    return app.panel("Convert").locator(".findings").inner_text()


@pytest.mark.parametrize("backend", ["webgpu", "cpu"])
def test_drop_pictures_read_the_report_keep_a_layer_download(backend, app, tmp_path):
    case = corpus.emotions()
    panel = app.panel("Convert")
    folder = tmp_path / "faces"
    folder.mkdir()
    pixels = real_inputs.crops(6, 64, 64, 0, "L")
    for at, picture in enumerate(pixels):
        Image.fromarray(picture[..., 0]).save(folder / f"{at}.png")
    app.open(case.model)
    app.tab("Convert")
    app.choose("Precision", "int8")
    drop_data(app, folder)
    expect(panel.locator(".previews img")).to_have_count(6)
    app.choose("Scaling of calibration pictures", "−1 to 1")
    expect(panel).to_contain_text("as numbers from -1 to")
    expect(app.page.locator(".app")).not_to_have_class(re.compile("dragging"))
    app.button(name="Quantize and measure").click()
    assert f"6 samples ran on the {'GPU' if backend == 'webgpu' else 'CPU'}" in finished(app)
    assert float_ops(app.download(tmp_path)) == []
    expect(app.page.locator(".legend")).to_contain_text("Signal to noise")
    app.page.get_by_label("Colour").select_option("Noise accumulated")

    rows = panel.locator(".layers tbody tr")
    names = rows.get_by_role("button").all_inner_texts()
    rows.first.get_by_role("button").click()
    expect(panel.get_by_role("img", name="Histogram").locator("rect")).to_be_visible()
    first_ratio = panel.get_by_role("row", name="Signal to noise").get_by_role("cell").inner_text()
    for name in names[:2]:
        panel.get_by_label(f"Keep {name} in float", exact=True).check()
    place = rows.first.bounding_box()["y"]
    app.button(name="Quantize again, with 2 ticked").click()
    expect(panel.get_by_role("columnheader", name="Previous")).to_be_visible(timeout=browser.PATIENCE_MS)
    assert rows.get_by_role("button").all_inner_texts() == names
    assert rows.first.bounding_box()["y"] == pytest.approx(place, abs=2)
    expect(rows.get_by_role("checkbox", checked=True)).to_have_count(2)
    ratio, previous_ratio = panel.get_by_role("row", name="Signal to noise").get_by_role("cell").all_inner_texts()
    assert previous_ratio == first_ratio != ratio
    reported = float(ratio.removesuffix(" dB"))
    result = app.download(tmp_path)
    inputs = {"input_1": pixels / np.float32(127.5) - 1}
    assert float_ops(result) != []
    assert snr([judge_of(case.model).run(inputs)], [judge_of(result).run(inputs)]) == pytest.approx(reported, abs=4)

    recipe = app.saved(tmp_path, app.button(name="Save recipe").click)
    for data in ([], ["--calibration", folder]):
        command.succeed("convert", case.model, "-o", tmp_path / "again.tflite", "--recipe", recipe, *data)
        assert (tmp_path / "again.tflite").read_bytes() == result.read_bytes()
    expect(app.command()).to_contain_text(f"--keep-float {names[1]} --calibration faces --mean 127.5 --std 127.5")


def test_the_command_s_recipe_and_wrong_data(app, tmp_path):
    model = corpus.ppocr_cls().model
    result = tmp_path / "result.onnx"
    recipe = tmp_path / "recipe.json"
    np.save(tmp_path / "data.npy", real_inputs.crops(4, 48, 96, 0).transpose(0, 3, 1, 2) / np.float32(255))
    options = ["--calibration", tmp_path / "data.npy", "--equalise", "--save-recipe", recipe]
    command.succeed("convert", model, "-o", result, "--quantize=int8", *options)
    app.open(model)
    app.tab("Convert")
    app.choose("Precision", "int8")
    app.panel("Convert").get_by_label("Load a recipe").set_input_files(recipe)
    expect(app.panel("Convert").get_by_label("Equalise")).to_be_checked()
    app.button(name="Quantize and measure").click()
    assert "No errors are measured" in finished(app)
    assert app.download(tmp_path).read_bytes() == result.read_bytes()
    np.save(tmp_path / "data.npy", np.full([2, 3, 48, 96], np.nan))
    drop_data(app, tmp_path / "data.npy")
    expect(app.panel("Convert")).to_contain_text("Calibration data: 1 file")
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


@pytest.mark.parametrize(("backend", "scheme"), [("cpu", "dark")])
def test_fit_a_size_and_read_the_curve(scheme, app, tmp_path):
    model = encoder(tmp_path / "encoder.onnx")
    np.savez(tmp_path / "data.npz", **sentences(0))
    panel = app.panel("Convert")
    app.page.emulate_media(color_scheme=scheme)
    app.open(model)
    app.tab("Convert")
    app.choose("Target", "ONNX")
    app.choose("Precision", "Fit a size")
    drop_data(app, tmp_path / "data.npz")
    expect(panel).to_contain_text("Calibration data: 1 file")

    def quantize_to(size):
        panel.get_by_role("textbox", name="Largest size").fill(size)
        app.page.keyboard.press("Enter")
        app.button(name="Quantize and measure").click()
        return app.verdict()

    assert "the least size that can be had" in quantize_to("5 kB")
    assert "differs from the original's" in quantize_to("95 kB")
    result = app.download(tmp_path)
    assert 90_000 < result.stat().st_size <= 95_000
    assert snr([judge_of(model).run(sentences(1))], [judge_of(result).run(sentences(1))]) > 25
    expect(app.command()).to_contain_text("-o encoder.mixed.onnx --max-size 95kB --calibration data.npz")

    app.page.set_viewport_size({"width": 390, "height": 844})
    plot = panel.get_by_role("img", name="The chosen mix takes 9")
    panel.get_by_text("The curve as a table").click()
    expect(panel.get_by_role("row", name="(chosen)")).to_have_count(1)
    assert plot.locator("circle").count() >= 6
    assert plot.locator(".chosen").bounding_box()["x"] < plot.locator(".limit").bounding_box()["x"]
    assert violations(app) == {} and app.page.locator("tensor-lathe").evaluate(SCROLLING_SIDEWAYS) == []


@pytest.mark.parametrize("backend", ["cpu"])
def test_a_script_s_options_for_few_bits(app):
    block_size, is_whole, size, curve = app.page.evaluate("""async () => {
        const { open } = await import("./tensorlathe.js");
        const model = await open("samples/attention.onnx");
        const calibration = new File(["1,2,3,4\\n60,7,7\\n"], "tokens.csv");
        const small = await model.convert({ to: "onnx", quantize: "int4", blockSize: 16 });
        const whole = await model.convert({ to: "onnx", quantize: "int8", wholeInteger: true, calibration });
        const maxSize = small.files[0].size + 2000;
        const { files, report } = await model.convert({ to: "onnx", maxSize, blockSize: 16, calibration });
        return [small.recipe.block_size, whole.recipe.whole_integer, [files[0].size, maxSize], report.curve];
    }""")
    assert block_size == 16 and is_whole and size[0] <= size[1]
    assert [point["bytes"] for point in curve if point["is_chosen"]] == size[:1]
