"""Editing a model in the page, and getting models and pictures in and out."""

import re
import shlex
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree

import numpy as np
import onnx
import onnx.utils
import pytest
import tensorflow as tf
from PIL import Image
from playwright.sync_api import expect

from cases.onnx_cases import Graph
from cases.viewer_cases import network, saved
from harness import browser, command
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of
from test_passes import GATE

SAMPLES = browser.SITE / "samples"


@pytest.fixture
def source(app, tmp_path):
    """Opens a model whose file name has shell metacharacters, which the page's command line must quote."""
    app.open(path := saved(network(), tmp_path / "-it's $(net).onnx"))
    app.button(name="Fit").click()
    return path


def rename(app, old, new):
    app.page.get_by_label(f"Name of {old}", exact=True).fill(new)
    app.page.keyboard.press("Enter")


def converted(app, target, folder):
    """Converts in the page, and checks that the command line which it shows writes the same file."""
    app.drawn()
    app.convert(target)
    assert app.verdict().startswith("Check passed")
    (downloads := folder / "downloads").mkdir(exist_ok=True)
    result = app.download(downloads)
    line = app.command().inner_text()
    subprocess.run(line.replace("tensorlathe", str(command.BINARY), 1), shell=True, cwd=folder, check=True)
    assert (folder / shlex.split(line)[4]).read_bytes() == result.read_bytes()
    return judge_of(result)


def part_of(source, inputs, outputs):
    """Cuts a model with ONNX's extractor, as a reference."""
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load(source)), typed := source.with_name("typed.onnx"))
    onnx.utils.extract_model(str(typed), str(part := source.with_name("part.onnx")), inputs, outputs, False)
    return judge_of(part)


def test_outputs_names_and_sizes_with_undo(app, source, tmp_path):
    app.find("/block0/Relu")
    app.button(name="Make an output").click()
    rename(app, "r0", "first layer")
    rename(app, "x", "image")
    app.set_shape("image", "2,4,h,8")
    expect(app.panel("Outputs")).to_contain_text("float32[2,4,h,8]")
    rename(app, "y", "image")
    expect(app.page.get_by_role("alert")).to_contain_text('the name "image" is taken')
    result = converted(app, "TFLite", tmp_path)
    inputs = random_inputs({"x": [2, 4, 8, 8]})
    assert result.free_axes() == {"image": [False, False, True, False]}
    expected = judge_of(source).run(inputs) | {"first layer": part_of(source, ["x"], ["r0"]).run(inputs)["r0"]}
    assert_close(result.run({"image": inputs["x"]}), expected)
    for _ in range(4):
        app.canvas().press("Control+z")
    expect(app.command()).not_to_contain_text("--")
    expect(app.button(name="Undo")).to_be_disabled()
    app.button(name="Redo").click()
    app.tab("Model")
    app.button(name="Remove y").click()
    app.tab("Convert")
    expect(app.command()).to_contain_text(re.compile('"add_output","tensor":"r0".*"remove_output","output":"y"'))


def test_extracting_a_dragged_region_and_a_group(app, source, tmp_path):
    app.menu("View", "Hide shape and weight arithmetic")
    app.button(name="Fit").click()
    origin = app.canvas().bounding_box()
    corners = [app.drawn_at(op) for op in ("MaxPool", "GlobalAveragePool")]
    app.page.keyboard.down("Shift")
    for corner, side, press in zip(corners, (-150, 150), (app.page.mouse.down, app.page.mouse.up), strict=True):
        app.page.mouse.move(origin["x"] + corner["x"] + side, origin["y"] + corner["y"])
        press()
    app.page.keyboard.up("Shift")
    app.click_drawn("Add", modifiers=["Shift"])
    expect(app.panel("Node")).to_contain_text("3 selected")
    app.click_drawn("Add", modifiers=["Shift"])
    app.button(name="Extract").click()
    app.until(lambda: "Conv" not in app.texts())
    inputs = random_inputs({"b1": [3, 4, 8, 8]})
    assert_close(converted(app, "ONNX", tmp_path).run(inputs), part_of(source, ["b1"], ["g"]).run(inputs))
    app.button(name="Undo").click()
    app.until(lambda: app.command().inner_text().count("--") == 0)
    app.find("/block1")
    app.button(name="Extract").click()
    expect(app.command()).to_contain_text('"inputs":["b0"],"outputs":["b1"]')


def test_options_of_a_conversion(app, source, tmp_path):
    app.tab("Convert")
    app.choose("Target", "ONNX")
    app.page.get_by_text("Options").click()
    app.page.get_by_label("Opset").select_option("21")
    app.page.get_by_label("Image layout").select_option("NHWC")
    result = converted(app, "ONNX", tmp_path)
    x = random_inputs({"x": [2, 4, 8, 8]})["x"]
    assert onnx.load(result.path).opset_import[0].version == 21
    assert_close(result.run({"x": x.transpose(0, 2, 3, 1)}), judge_of(source).run({"x": x}))
    app.choose("Target", "TFLite")
    app.page.get_by_label("Fused LSTM").check()
    expect(app.command()).to_contain_text(re.compile("tflite' --layout nhwc --fuse-lstm$"))


def test_a_decomposition(app, tmp_path):
    app.open(saved(Graph("float[2] x", "y = local.Gate(x, x)").model(), tmp_path / "gate.onnx"))
    app.tab("Convert")
    expect(app.panel("Convert")).to_contain_text("1 node will not convert")
    (tmp_path / "gate.mlir").write_text(GATE.replace("TYPE", "f32"))
    app.page.get_by_text("Options").click()
    app.page.get_by_label("Add decompositions").set_input_files(tmp_path / "gate.mlir")
    expect(app.panel("Convert")).to_contain_text("Every op converts")
    x = np.float32([-1, 2])
    assert_close(converted(app, "TFLite", tmp_path).run({"x": x}), {"y": tf.nn.silu(x).numpy()})


def test_signatures(app, tmp_path):
    functions = {"sine": tf.sin, "tangent": tf.tanh}
    spec = tf.TensorSpec([2], name="x")
    signatures = {key: tf.function(lambda x, f=f: f(x)).get_concrete_function(spec) for key, f in functions.items()}
    tf.saved_model.save(tf.Module(), tmp_path / "two", signatures)
    app.open(tmp_path / "two")
    for key, op in (("tangent", "Tanh"), ("sine", "Sin")):
        app.page.get_by_label("Signature").select_option(key)
        app.box(op)


def test_exports(app, tmp_path):
    model = network()
    model.graph.node[-1].op_type = markup = "</text><script>alert(1)</script>&"
    app.open(saved(model, tmp_path / "odd.onnx"))
    svg = ElementTree.parse(app.saved(tmp_path, lambda: app.menu("Export", "SVG"))).getroot()
    texts = [label.text for label in svg.findall("{*}text")]
    assert {"x", "y", "block1", markup, "n×4×7×7"} <= set(texts) and not svg.findall(".//{*}script")
    png = Image.open(app.saved(tmp_path, lambda: app.menu("Export", "PNG"))).convert("RGB")
    assert png.size == (2 * int(svg.get("width")), 2 * int(svg.get("height")))
    for label in svg.findall("{*}text"):
        if label.text == "Conv":
            assert png.getpixel((2 * float(label.get("x")), 2 * float(label.get("y")) - 20)) == (0x35, 0x58, 0x9F)
    app.open(source := saved(network(), tmp_path / "net.onnx"))
    text = app.saved(tmp_path, lambda: app.menu("Export", "IR"))
    inputs = random_inputs({"x": [1, 4, 8, 8]})
    assert '"prim.conv"' in text.read_text()
    assert_close(command.run(text, inputs, "cpu")[0], judge_of(source).run(inputs))


@pytest.fixture
def remote(tmp_path):
    """A folder with an ONNX model whose weights lie beside it, and a SavedModel."""
    (tmp_path / "onnx").mkdir()
    onnx.save(
        network(), tmp_path / "onnx" / "model.onnx", save_as_external_data=True, location="w 1", size_threshold=99
    )
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    return tmp_path


def test_links_with_side_files(app, remote, site):
    with browser.serving({"site": browser.SITE, "files": remote}) as url:
        for path, name in (("onnx/model.onnx", "model.onnx"), ("shapes/saved_model.pb", "shapes")):
            app.page.goto(f"{url}/site/?url=../files/{path}")
            expect(app.page.locator(".title b")).to_have_text(name)
            app.convert("TFLite")
            assert app.verdict().startswith("Check passed")
        app.page.goto(f"{url}/site/?url=../files/none.onnx")
        expect(app.page.get_by_role("alert")).to_contain_text("HTTP 404")
        # The two servers are two origins, and neither allows the other.
        app.page.goto(f"{site}?url={url}/files/onnx/model.onnx")
        expect(app.page.get_by_role("alert")).to_contain_text("must allow it (CORS)")
    app.drop(*(remote / "onnx").iterdir())
    expect(app.page.locator(".title b")).to_have_text("model.onnx")


@pytest.mark.parametrize("link", ["someone/net", "someone/net/tree/main/onnx", "someone/net/blob/main/onnx/model.onnx"])
def test_hugging_face_links(link, app, remote):
    def answer(route):
        path = route.request.url.split("/", 3)[3]
        headers = {"Access-Control-Allow-Origin": "*"}
        if re.fullmatch(r"api/models/someone/net/tree/main(/onnx)?\?recursive=true", path):
            files = ["tf.h5", "README.md", "onnx/model_fp16.onnx", "onnx/model.onnx"]
            return route.fulfill(json=[{"path": file} for file in files], headers=headers)
        route.fulfill(path=remote / path.removeprefix("someone/net/resolve/main/").replace("%20", " "), headers=headers)

    app.page.context.route("https://huggingface.co/**", answer)
    app.page.get_by_label("Link to a model").fill(f"https://huggingface.co/{link}")
    app.button(name="Open link").click()
    expect(app.page.locator(".title b")).to_have_text("model.onnx")
    expect(app.panel("Outputs")).to_contain_text("float32[n,3]")
