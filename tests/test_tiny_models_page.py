"""MLPerf Tiny's and TFLite Micro's models in the page: the profile, comparison, costs, scaling and explanations."""

import re

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from playwright.sync_api import expect

from harness import browser, corpus, real_inputs
from harness.judges import judge_of

#: The models are on no registry, so these tests are added when their folder is there.
__test__ = bool(corpus.LOCAL)

pytestmark = pytest.mark.parametrize("backend", ["cpu"])

PATIENT = {"timeout": browser.PATIENCE_MS}


def photographs(folder, count):
    folder.mkdir()
    pixels = real_inputs.crops(count, 32, 32, 0)
    for index, photograph in enumerate(pixels):
        Image.fromarray(photograph).save(folder / f"{index:02}.png")
    return pixels


def test_the_profile_names_convolutions_whose_pins_move_them(app):
    app.open(corpus.resnet8().model)
    profile = app.view_of_run("Profile")
    app.button(name="Time on the CPU").click()
    rows = profile.locator("tbody tr")
    expect(rows.first.locator("b")).to_have_text("Conv2D", **PATIENT)
    expect(profile).to_contain_text(re.compile(r"The median of \d+ runs"))
    assert not {"BatchNormalization", "Activation"} & set(rows.locator("b").all_inner_texts())
    expect(app.panel("Placement")).to_contain_text("Clusters (1)")
    profile.get_by_role("button", name="conv2d_2", exact=True).click()
    app.button(name="Pin to CPU").click()
    expect(app.panel("Placement")).to_contain_text("Clusters (3)")


def test_a_float_model_beside_its_int8_conversion(app):
    app.open(corpus.resnet8().model)
    app.compare_with(corpus.resnet8_int8().model)
    convolutions = app.panel("Compare").get_by_role("listitem").filter(has_text="Conv2D")
    expect(convolutions).to_have_count(9)
    expect(convolutions.filter(has_text=re.compile("float32.* → int8"))).to_have_count(9)
    expect(app.page.get_by_label("Totals").get_by_role("row", name="Multiply-adds")).to_contain_text("12.5 M12.5 M")
    app.tab("Costs")
    expect(app.page.locator(".subject")).to_have_text("About resnet8.h5")


@pytest.mark.parametrize("change", ["0.9", "0.7", "zeroed"])
def test_a_spoiled_layer_of_an_int8_model_is_named(change, app, tmp_path):
    source = corpus.resnet8_int8().model
    interpreter = Interpreter(str(source))
    convolution = [op for op in interpreter._get_ops_details() if op["op_name"] == "CONV_2D"][4]
    weights = interpreter.get_tensor(convolution["inputs"][1])
    spoiled = weights.copy() if change == "zeroed" else np.round(weights * float(change)).astype(np.int8)
    if change == "zeroed":
        spoiled[3] = 0
    (tmp_path / "spoiled.tflite").write_bytes(source.read_bytes().replace(weights.tobytes(), spoiled.tobytes()))
    app.open(tmp_path / "spoiled.tflite")
    app.compare_with(source)
    app.run()
    debugging = app.view_of_run("Debugging")
    app.button(name="Against the other model").click()
    name = interpreter.get_tensor_details()[convolution["outputs"][0]]["name"]
    expect(debugging.locator(".answer .link").first).to_have_text(name, **PATIENT)


def test_the_costs_of_person_detect_and_its_conversion(app):
    app.open(corpus.person_detect().model)
    app.tab("Costs")
    expect(app.button(name="Multiply-adds 7.16 M")).to_be_visible()
    expect(app.page.locator(".costs tbody tr").first).to_contain_text(re.compile("^CONV_2D .*590 k"))
    app.page.get_by_label("List by").select_option("Op")
    app.button(name="CONV_2D").click()
    expect(app.panel("Node")).to_contain_text("Multiply-adds590 k")
    app.convert("ONNX")
    assert app.verdict().startswith("Check passed")
    expect(app.panel("Convert").locator(".caveat").filter(has_text="axis").first).to_be_visible()


def test_an_int8_input_s_scale_sets_the_scaling_and_the_model_is_explained(app, tmp_path):
    model = corpus.resnet8_int8().model
    pixels = photographs(tmp_path / "photos", 3)[2:]
    (expected,) = judge_of(model).run({"input_1_int8": (pixels.astype(int) - 128).astype(np.int8)}).values()
    app.open(model)
    panel = app.run(tmp_path / "photos" / "02.png")
    expect(panel.get_by_role("radio", name="0 to 255")).to_be_checked()
    expect(app.page.get_by_label("Top classes").locator("span").first).to_have_text(f"class {expected.argmax()}")
    debugging = app.view_of_run("Debugging")
    for method in ("Grad-CAM", "Saliency"):
        app.button(name=method).click()
        expect(debugging.locator(".answer:has(img) > b")).to_have_text(method, **PATIENT)


def test_quantizing_takes_the_model_s_scaling_and_says_when_it_is_another(app, tmp_path):
    source = corpus.resnet8().model
    pixels = photographs(tmp_path / "photos", 20).astype(np.float32)
    app.open(source)
    app.tab("Convert")
    app.choose("Target", "TFLite")
    app.choose("Precision", "int8")
    panel = app.panel("Convert")
    app.drop_on(panel.locator(".dropzone"), tmp_path / "photos")
    expect(app.command()).to_contain_text("--mean 0 --std 1")
    app.button(name="Quantize and measure").click()
    assert not app.verdict().startswith("Poor")
    classes = keras.models.load_model(source, compile=False)(pixels).numpy().argmax(1)
    (scores,) = judge_of(app.download(tmp_path)).run({"input_1": pixels}).values()
    shown = panel.get_by_role("row", name="Same top class").get_by_role("cell").inner_text()
    assert int(shown.removesuffix(" of 20")) == pytest.approx((scores.argmax(1) == classes).sum(), abs=1)
    names = panel.locator(".layers tbody button").all_inner_texts()
    assert "conv2d_1" in names and not [name for name in names if name.startswith(("activation", "batch_norm"))]

    app.choose("Scaling of calibration pictures", "0 to 1")
    app.button(name="Quantize and measure").click()
    assert not app.verdict().startswith("Good")
    expect(panel.locator(".findings")).to_contain_text("--mean 0 --std 1")


@pytest.mark.parametrize("make", [corpus.resnet8, corpus.resnet8_int8])
def test_half_of_a_file_gets_advice(make, app, tmp_path):
    whole = make().model
    half = tmp_path / whole.name
    half.write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])
    app.drop(half)
    expect(app.page.get_by_role("alert")).to_contain_text(re.compile(f"{whole.name}: .*cut short.* again"))
