"""Core ML's packages in the page, and from JavaScript."""

import zipfile

from playwright.sync_api import expect

import app_models
import tensorlathe
from coreml_forms import specification
from coreml_packages import check_form, ios_of
from test_apps_page import assert_command_gives
from test_coreml_writing import layer


def test_a_package_is_made_and_opened_again(app, tmp_path, tmp_path_factory, monkeypatch):
    app.open(app_models.classifier(tmp_path))
    app.tab("Convert")
    app.choose("Target", "Core ML")
    panel = app.panel("Convert")
    expect(panel).to_contain_text("Core ML itself has not yet run Tensorlathe's packages")
    panel.get_by_role("combobox", name="iOS").select_option("17")
    panel.get_by_role("combobox", name="Computes in").select_option("float16")
    panel.get_by_role("textbox", name="Bounds").fill("batch=1:6")
    panel.get_by_role("textbox", name="Bounds").press("Enter")
    app.convert("Core ML")
    assert "Check passed" in app.verdict()
    expect(panel).to_contain_text("needs iOS 17")
    result = app.download(tmp_path_factory.mktemp("downloads"))
    assert result.name == "colours.mlpackage.zip"
    assert_command_gives(app, result, tmp_path, monkeypatch)

    package = tmp_path / "unpacked.mlpackage"
    zipfile.ZipFile(result).extractall(package)
    check_form(package)
    batches = specification(package).description.input[0].type.multiArrayType.shapeRange.sizeRanges[0]
    assert (ios_of(package), batches.upperBound) == (17, 6)
    for path in (package, result):
        app.drop(path)
        expect(app.page.locator(".title b")).to_contain_text(path.name.partition(".")[0] + ".mlpackage")
        expect(app.panel("About")).to_contain_text("ML Program")


def test_weights_are_quantized(app, tmp_path, tmp_path_factory, monkeypatch):
    app.open(layer(tmp_path))
    app.tab("Convert")
    app.choose("Precision", "int8")
    app.choose("Target", "Core ML")
    panel = app.panel("Convert")
    expect(panel.get_by_role("radio", name="int8", exact=True)).to_be_disabled()
    expect(panel.get_by_role("radio", name="int8-weights")).to_be_checked()
    app.choose("Precision", "int4")
    app.button(name="Quantize and measure").click()
    result = app.download(tmp_path_factory.mktemp("downloads"))
    assert result.name == "layer.int4.mlpackage.zip" and result.stat().st_size < 6 / 8 * 128 * 256
    assert_command_gives(app, result, tmp_path, monkeypatch)


def test_javascript_quantizes(app, site, tmp_path):
    script = """async ([address, bytes]) => {
        const { open } = await import(address);
        const source = await open(new File([new Uint8Array(bytes)], "layer.onnx"));
        const { files } = await source.convert({ to: "coreml", ios: 17, quantize: "int8-weights" });
        return [...(await files[0].bytes())];
    }"""
    source = layer(tmp_path)
    zipped = app.page.evaluate(script, [f"{site}tensorlathe.js", list(source.read_bytes())])
    result = tensorlathe.open(source).convert(tmp_path / "layer.mlpackage.zip", ios=17, quantize="int8-weights")
    assert bytes(zipped) == result.path.read_bytes() and len(zipped) < 1.2 * 128 * 256


def test_javascript(app, site, tmp_path):
    script = """async ([address, bytes]) => {
        const { open } = await import(address);
        const source = await open(new File([new Uint8Array(bytes)], "colours.onnx"));
        const options = { to: "coreml", ios: 18, precision: "float32", bounds: { batch: [2, 4] } };
        const { files } = await source.convert(options);
        const check = await source.verify(files, { backend: "cpu" });
        const onward = await (await open(files)).convert({ to: "onnx" });
        return [[...(await files[0].bytes())], check.verdict, onward.files[0].name];
    }"""
    source = app_models.classifier(tmp_path)
    zipped, verdict, name = app.page.evaluate(script, [f"{site}tensorlathe.js", list(source.read_bytes())])
    options = {"ios": 18, "precision": "float32", "bounds": {"batch": (2, 4)}}
    result = tensorlathe.open(source).convert(tmp_path / "colours.mlpackage.zip", **options)
    assert (bytes(zipped), verdict, name) == (result.path.read_bytes(), "agree", "colours.onnx")
