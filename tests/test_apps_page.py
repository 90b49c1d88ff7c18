"""Labels, scaling, signatures, bundles and the code that loads a result, in the page and from JavaScript."""

import shlex

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from playwright.sync_api import expect

import app_models
import tensorlathe
from app_models import LABELS, SCALING
from cases.tflite_cases import one_op, save
from harness import ROOT, command

DENOISER = ROOT / "static" / "samples" / "denoiser.tflite"


def two_signatures(folder):
    """Both apply one matrix of 4,096 weights, each to an input of its own name."""
    path = one_op(
        folder / "two.tflite", "FULLY_CONNECTED", [[1, 64], [64, 64], None], [[1, 64]], schema.FullyConnectedOptionsT()
    )
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    model.subgraphs *= 2
    ports = [([schema.TensorMapT(name, 0)], [schema.TensorMapT("y", 2)]) for name in "ab"]
    model.signatureDefs = [schema.SignatureDefT(*ports[at], key, at) for at, key in enumerate(["first", "second"])]
    return save(model, path)


def assert_command_gives(app, result, folder, monkeypatch):
    _, *words = shlex.split(app.command().last.inner_text())
    monkeypatch.chdir(folder)
    command.succeed(*words)
    assert (folder / words[words.index("-o") + 1]).read_bytes() == result.read_bytes()


@pytest.fixture
def backend():
    return "cpu"


@pytest.fixture
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


def test_labels_and_scaling_go_into_the_result(app, tmp_path, downloads, monkeypatch):
    (tmp_path / "labels.txt").write_text("\n".join(LABELS), encoding="utf-8")
    app.open(app_models.classifier(tmp_path))
    app.tab("Convert")
    panel = app.panel("Convert")
    panel.get_by_label("Add labels, a description").check()
    panel.get_by_label("Choose labels").set_input_files(tmp_path / "colours.onnx")
    expect(panel).to_contain_text("colours.onnx holds no labels")
    panel.get_by_label("Choose other labels").set_input_files(tmp_path / "labels.txt")
    panel.get_by_role("textbox", name="Description").fill("Tells colours")
    panel.get_by_role("textbox", name="Description").press("Enter")
    panel.get_by_role("combobox", name="Pixels").select_option("uint8, 0 to 255")
    app.choose("Scaling that the source takes", "ImageNet")
    app.convert("TFLite")
    assert "Check passed" in app.verdict()
    result = app.download(downloads)
    assert_command_gives(app, result, tmp_path, monkeypatch)

    panel.get_by_text("Code that loads it").click()
    expect(panel.locator(".snippets .command")).to_contain_text("np.zeros([1, 3, 16, 16], np.uint8)")
    app.choose("Language of the code", "Kotlin")
    assert panel.locator(".snippets .command").text_content() == tensorlathe.open(result).snippets()["kotlin"]

    app.open(result)
    expect(app.panel("About")).to_contain_text("Tells colours")
    expect(app.panel("About")).to_contain_text(", ".join(LABELS))


def test_a_member_of_a_bundle_with_two_signatures(app, tmp_path, downloads, monkeypatch):
    bundle = app_models.bundle(tmp_path / "both.task", [DENOISER, two_signatures(tmp_path)])
    app.drop(bundle)
    expect(app.page.get_by_label("Shape of noisy")).to_be_visible()
    app.panel("Bundle").get_by_role("combobox").select_option("two.tflite")
    expect(app.page.get_by_label("Shape of a", exact=True)).to_be_visible()
    expect(app.page.locator(".title b")).to_have_text("two.tflite")
    app.tab("Convert")
    app.choose("Target", "TFLite")
    app.page.get_by_role("group", name="Further signatures").get_by_label("second").check()
    app.convert("TFLite")
    assert "Check passed" in app.verdict()
    expect(app.panel("Convert")).to_contain_text("Each of the signatures [first, second] was checked")
    result = app.download(downloads)
    assert Interpreter(str(result)).get_signature_list().keys() == {"first", "second"}
    assert_command_gives(app, result, tmp_path, monkeypatch)


def test_javascript(app, site, tmp_path):
    script = """async ([address, colours, bundle, labels, scaling]) => {
        const { open } = await import(address);
        const bytesOf = async ({ files }) => [...(await files[0].bytes())];
        const source = await open(new File([new Uint8Array(colours)], "colours.onnx"), { dims: { batch: 1 } });
        const forApp = await source.convert({ to: "tflite", labels, description: "Colours", pixels: "uint8", scaling });
        const check = await source.verify(forApp.files, { scaledInside: scaling, backend: "cpu" });
        const snippets = await (await open(forApp.files)).snippets();
        const options = { member: "two.tflite", signature: ["second", "first"] };
        const two = await open(new File([new Uint8Array(bundle)], "both.task"), options);
        const quantized = await two.convert({ to: "tflite", quantize: "dynamic" });
        return [await bytesOf(forApp), check.verdict, snippets, await bytesOf(quantized)];
    }"""
    source = app_models.classifier(tmp_path)
    bundle = app_models.bundle(tmp_path / "both.task", [DENOISER, two_signatures(tmp_path)])
    files = [list(path.read_bytes()) for path in (source, bundle)]
    for_app, verdict, snippets, quantized = app.page.evaluate(
        script, [f"{site}tensorlathe.js", *files, LABELS, SCALING]
    )

    options = {"labels": LABELS, "description": "Colours", "pixels": "uint8", **SCALING}
    result = tensorlathe.open(source, dims={"batch": 1}).convert(tmp_path / "colours.tflite", **options)
    assert (bytes(for_app), verdict, snippets) == (result.path.read_bytes(), "agree", result.snippets())
    assert len(quantized) < 2 * 64 * 64
    row = np.ones((1, 64), np.float32)
    interpreters = Interpreter(model_content=bytes(quantized)), Interpreter(str(tmp_path / "two.tflite"))
    for key, name in [("first", "a"), ("second", "b")]:
        actual, expected = (interpreter.get_signature_runner(key)(**{name: row})["y"] for interpreter in interpreters)
        np.testing.assert_allclose(actual, expected, atol=0.02 * np.abs(expected).max())
