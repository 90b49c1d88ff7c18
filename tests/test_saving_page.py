"""Editing a model's own file in the page and from JavaScript, and saving it. Each result is judged by its runtime."""

import json
import shlex
import subprocess

import numpy as np
import onnx
import pytest
import tensorflow as tf
from playwright.sync_api import expect

from cases.onnx_cases import Graph, ints
from cases.tensorflow_cases import case, weights
from cases.viewer_cases import saved, weight
from harness import ROOT, browser, command
from harness.checks import assert_close
from harness.judges import judge_of
from test_screens import SCROLLING_SIDEWAYS, violations

pytestmark = pytest.mark.parametrize("backend", ["cpu"])

X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)


def network(folder, name="net.onnx", leaky="leaky"):
    """Its batch of 1 is written into a reshape, and it takes the scale `s` as an input."""
    body = f"""m = MatMul(x, w) a = Add(m, b) l = LeakyRelu<alpha = 0.1>(a) {ints("to", 1, 3)}
        r = Reshape(l, to) n = Neg(r) y = Mul(n, s)"""
    model = Graph("float[1,4] x, float s", body, {"w": [4, 3], "b": [3]}).model()
    for node, node_name in zip(model.graph.node, ["dense", "bias", leaky, "to", "flat", "minus", "scale"], strict=True):
        node.name = node_name
    return saved(onnx.shape_inference.infer_shapes(model), folder / name)


def activated(model, x, alpha=0.1):
    a = x @ weight(model, "w") + weight(model, "b")
    return np.where(a > 0, a, alpha * a)


def enter(app, label, text):
    field = app.page.get_by_label(label, exact=True)
    field.fill(text)
    field.press("Enter")
    app.drawn()


def click(app, name):
    app.button(name=name).click()
    app.drawn()


def pick(app, label, *paths):
    app.page.get_by_label(label, exact=True).set_input_files(paths)


def edit_card(app, name):
    app.find(name)
    app.drawn()
    if app.button(name="Edit").get_attribute("aria-pressed") == "false":
        click(app, "Edit")
    expect(app.panel("Node").locator(".editor input").first).to_be_visible()


def edits(app):
    app.tab("Save")
    return app.page.get_by_role("list", name="Edits").get_by_role("listitem")


def save(app, folder, edit_count):
    """Saves in the page, and checks that the command which it shows writes the same files."""
    expect(edits(app)).to_have_count(edit_count)
    click(app, "Save the model")
    expect(app.download_link().first).to_be_visible()
    (downloads := folder / "downloads").mkdir(exist_ok=True)
    files = [app.saved(downloads, link.click) for link in app.download_link().all()]
    line = app.panel("Save").locator(".command").inner_text()
    subprocess.run(line.replace("tensorlathe", str(command.BINARY), 1), shell=True, cwd=folder, check=True)
    assert shlex.split(line)[4] == files[0].name
    assert [(folder / file.name).read_bytes() for file in files] == [file.read_bytes() for file in files]
    return files[0]


def test_edits_on_the_cards_of_nodes(app, tmp_path):
    app.open(source := network(tmp_path))
    np.save(tmp_path / "new.npy", new := weights(4, 3) * 2)
    edit_card(app, "leaky")
    expect(app.page.get_by_label("Attribute alpha")).to_have_value("0.1")
    enter(app, "Attribute alpha", "0.5")
    enter(app, "Name of the node", "leaks more")
    expect(app.panel("Node")).to_contain_text("leaks more")
    enter(app, "Name of the tensor l", "it's $leaked")
    click(app, "Make an output")
    edit_card(app, "dense")
    pick(app, "Replace w from .npy", tmp_path / "new.npy")
    expect(edits(app)).to_have_count(5)
    click(app, "Insert an op after it: m")
    app.page.get_by_label("Op to insert").fill("Mul")
    app.page.get_by_label("Operand 1 of the new op").fill("3")
    click(app, "Insert")
    edit_card(app, "bias")
    click(app, "Make an input: b")
    edit_card(app, "minus")
    click(app, "Remove the node")
    edit_card(app, "scale")
    enter(app, "Operand 1", "a")

    inputs = {"x": X[:1], "s": np.array(2, np.float32), "b": np.float32([1, -2, 3])}
    a = 3 * (inputs["x"] @ new) + inputs["b"]
    leaked = np.where(a > 0, a, 0.5 * a)
    expected = {"y": leaked * a, "it's $leaked": leaked}
    assert_close(judge_of(save(app, tmp_path, 9)).run(inputs), expected)
    app.convert("TFLite")
    assert app.verdict().startswith("Check passed")
    converted = judge_of(app.download(tmp_path))
    assert_close(converted.run({name: inputs[name] for name in converted.free_axes()}), expected)

    for _ in range(9):
        click(app, "Undo")
    assert onnx.load(save(app, tmp_path, 0)) == onnx.load(source)


def test_edits_of_inputs_outputs_and_the_model(app, tmp_path):
    app.open(source := network(tmp_path))
    second = Graph("float[n,3] given", "z = Tanh(given)").model()
    saved(onnx.shape_inference.infer_shapes(second), tmp_path / "second.onnx")
    app.click_drawn("s")
    click(app, "Edit")
    app.page.get_by_label("Value of the constant").fill("4")
    click(app, "Make it a constant")
    enter(app, "Batch size", "batch")
    expect(app.panel("Outputs")).to_contain_text("float32[batch,3]")
    app.button(name="Fit").click()
    app.click_drawn("x")
    app.page.get_by_label("Take another type, and cast it").select_option("float64")
    expect(app.panel("Inputs").get_by_label("Type of x")).to_have_value("float64")
    app.page.get_by_label("Wires to the other model").fill("y = given")
    pick(app, "Choose the model to join", tmp_path / "second.onnx")
    expect(app.page.get_by_label("Name of z", exact=True)).to_be_visible()
    enter(app, "Tensor to add as an output", "l")
    click(app, "Earlier: l")
    app.page.get_by_label("Key of the metadata").fill("licence")
    app.page.get_by_label("Value of the metadata").fill("MIT")
    click(app, "Set")
    click(app, "Store the inferred shapes")
    click(app, "Move the weights out")
    assert violations(app) == {}

    result = save(app, tmp_path, 9)
    leaked = activated(onnx.load(source), X)
    found = judge_of(result).run({"x": X.astype(np.float64)})
    assert list(found) == ["l", "z"]
    assert_close(found, {"l": leaked, "z": np.tanh(-4 * leaked)})
    assert [(entry.key, entry.value) for entry in onnx.load(result).metadata_props] == [("licence", "MIT")]

    app.tab("Model")
    app.page.get_by_label("Cut from the tensors").fill("a")
    app.page.get_by_label("Cut to the tensors").fill("l")
    click(app, "Cut")
    expect(app.panel("Part")).to_contain_text("from a to l.")
    click(app, "Back to the whole model")
    expect(edits(app)).to_have_count(9)


@pytest.mark.parametrize("form", ["tflite", "frozen_graph"])
def test_tensorflow_s_formats(form, app, tmp_path):
    function = case(lambda x: tf.tanh(tf.nn.leaky_relu(x @ weights(4, 3), 0.1)), [1, 4])
    app.open(getattr(function, form)(tmp_path).model)
    edit_card(app, "LEAKY_RELU" if form == "tflite" else "LeakyRelu")
    enter(app, "Attribute alpha", "0.5")
    enter(app, "Name of x0", "features")
    app.set_shape("features", "3, 4")
    expect(app.panel("Outputs")).to_contain_text("float32[3,3]")
    (found,) = judge_of(save(app, tmp_path, 3)).run({"features": X}).values()
    np.testing.assert_allclose(found, tf.tanh(tf.nn.leaky_relu(X @ weights(4, 3), 0.5)), rtol=1e-5, atol=1e-6)


def test_a_broken_edit_shows_at_once_and_is_not_saved(app, tmp_path):
    app.open(network(tmp_path))
    np.save(tmp_path / "wide.npy", weights(5, 3))
    edit_card(app, "dense")
    pick(app, "Replace w from .npy", tmp_path / "wide.npy")
    expect(app.panel("Broken edit")).to_contain_text("The edits break dense")
    expect(app.panel("Node").locator(".note.error")).to_be_visible()
    expect(edits(app)).to_have_count(1)
    click(app, "Save the model")
    expect(app.panel("Save").get_by_role("alert")).to_contain_text("wide.npy")
    for width in (1400, 390):
        app.page.set_viewport_size({"width": width, "height": 844})
        assert violations(app) == {}
        assert app.page.locator("tensor-lathe").evaluate(SCROLLING_SIDEWAYS) == []
    click(app, "Undo the last edit")
    expect(app.panel("Broken edit")).to_have_count(0)

    # One that does not fit is refused, and so is a second file under a name that is in use.
    enter(app, "Operand 0", "nowhere")
    expect(app.page.get_by_role("alert")).to_contain_text("nowhere")
    expect(app.page.get_by_label("Operand 0")).to_have_value("x")
    for folder, values in (("one", weights(4, 3)), ("two", -weights(4, 3))):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "w.npy", values)
        pick(app, "Replace w from .npy", tmp_path / folder / "w.npy")
        expect(edits(app)).to_have_count(1)
    expect(app.page.get_by_role("alert")).to_contain_text("edit 1 uses another file named w.npy")


def test_a_type_that_the_format_denies_an_op_shows_at_once(app, tmp_path):
    app.open(saved(Graph("float[2] x", "y = Relu(x)", opset=13).model(), tmp_path / "relu.onnx"))
    app.page.get_by_label("Type of x").select_option("int32")
    expect(app.panel("Broken edit")).to_contain_text("int32")
    expect(app.panel("Node").get_by_role("heading").first).to_have_text("Relu")


def test_a_list_applies_to_the_next_export(app, tmp_path):
    app.open(network(tmp_path))
    enter(app, "Name of y", "scores")
    edit_card(app, "leaky")
    enter(app, "Attribute alpha", "0.25")
    enter(app, "Name of x", "features")
    expect(edits(app)).to_have_count(3)
    click(app, "Remove edit 3")
    expect(edits(app)).to_have_count(2)
    listed = app.saved(tmp_path, app.button(name="Save the list").click)
    assert json.loads(listed.read_text())["version"] == 1

    app.open(network(tmp_path, "renamed.onnx", leaky="other"))
    app.tab("Save")
    pick(app, "Load a list…", listed)
    expect(app.page.get_by_role("alert")).to_contain_text('"leaky"')
    pick(app, "Load a list…", tmp_path / "net.onnx")
    expect(app.page.get_by_role("alert")).to_contain_text("choose one .json file of edits")
    expect(app.button(name="Undo")).to_be_disabled()

    app.open(later := network(tmp_path, "next.onnx"))
    app.tab("Save")
    app.drop_on(app.panel("Save"), listed)
    inputs = {"x": X[:1], "s": np.array(-1, np.float32)}
    expected = {"scores": activated(onnx.load(later), X[:1], 0.25)}
    assert_close(judge_of(save(app, tmp_path, 2)).run(inputs), expected)

    np.savez(tmp_path / "in.npz", **inputs)
    np.savez(tmp_path / "expected.npz", **expected)
    app.run(tmp_path / "in.npz")
    app.view_of_run("Debugging").get_by_label("Against saved outputs").set_input_files(tmp_path / "expected.npz")
    expect(app.panel("Debugging")).to_contain_text("The outputs agree with the saved ones.")


def test_an_unknown_op_is_kept(app, tmp_path):
    model = Graph("float[2] x", "a = Neg(x) y = local.Swirl<turns = 3>(a)").model()
    app.open(saved(model, tmp_path / "custom.onnx"))
    edit_card(app, "Swirl")
    enter(app, "Attribute turns", "4")
    enter(app, "Name of x", "given")
    expect(app.panel("Broken edit")).to_have_count(0)
    model.graph.input[0].name = model.graph.node[0].input[0] = "given"
    model.graph.node[1].attribute[0].i = 4
    assert onnx.load(save(app, tmp_path, 2)) == model


def test_the_editor_is_fetched_when_it_is_wanted(app, tmp_path):
    fetched = []
    app.page.context.on("request", lambda request: fetched.append(request.url))
    app.open(network(tmp_path))
    app.find("leaky")
    app.convert("TFLite")
    app.verdict()
    assert [url for url in fetched if "-edit" in url] == []
    edit_card(app, "leaky")
    assert any("ui-edit" in url for url in fetched) and any("engine-edit" in url for url in fetched)


def test_the_element(app, tmp_path):
    app.open(source := network(tmp_path))
    script = """async (element) => {
        await element.edit({ edit: "rename", name: "y", to: "scores" });
        const refusal = await element.edit([{ edit: "remove_node", node: "none" }]).catch(String);
        const { files } = await element.save({ name: "mine.onnx" });
        return [refusal, files[0].name, [...await files[0].bytes()]];
    }"""
    refusal, name, content = app.page.locator("tensor-lathe").evaluate(script)
    assert '"none"' in refusal and name == "mine.onnx"
    expected = onnx.load(source)
    expected.graph.node[-1].output[0] = "scores"
    for value in (*expected.graph.output, *expected.graph.value_info):
        value.name = value.name.replace("y", "scores")
    assert onnx.load_from_string(bytes(content)) == expected
    expect(edits(app)).to_have_count(1)


@pytest.mark.usefixtures("built", "backend")
def test_node(tmp_path):
    source = network(tmp_path)
    np.save(tmp_path / "new.npy", new := weights(4, 3))
    script = ROOT / "tests" / "harness" / "editing.js"
    found = json.loads(
        subprocess.check_output(["node", script, browser.SITE, tmp_path, json.dumps(X.ravel().tolist())])
    )
    a = X @ new + weight(onnx.load(source), "b")
    expected = -2 * np.where(a > 0, a, 0.1 * a)
    np.testing.assert_allclose(np.reshape(found["scores"], (3, 3)), expected, rtol=1e-5)
    assert_close(judge_of(tmp_path / "net.edited.onnx").run({"x": X}), {"scores": expected})
    assert [edit["edit"] for edit in found["list"]["edits"]] == [
        "rename",
        "make_constant",
        "set_batch",
        "replace_weight",
    ]
    assert found["refusal"]["kind"] == "bad_option" and '"none"' in found["refusal"]["message"]
    assert found["undone"] == [True, True, False] and found["outputs"] == ["scores"]
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "net.edited.onnx").read_bytes()
