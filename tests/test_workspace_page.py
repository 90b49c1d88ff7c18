"""The workspace around the graph: its keys, its drops, its panels' sizes, and the ways out of an obstacle."""

import shlex
import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from playwright.sync_api import expect

from cases.onnx_cases import Graph
from cases.viewer_cases import network, saved
from cases.workbench_cases import classifier, picture, pictures
from harness import browser, command
from harness.checks import assert_close
from harness.judges import judge_of

pytestmark = pytest.mark.parametrize("backend", ["cpu"])

SAMPLES = browser.SITE / "samples"


def shape_field(app, name):
    return app.page.get_by_label(f"Shape of {name}", exact=True)


def blocked(folder):
    graph = Graph("float[2,3] x", "a = Neg(x) b = Exp(a) c = local.Swirl(b) d = Abs(c) y = Sqrt(d)")
    return saved(graph.model(), folder / "blocked.onnx")


def test_undoing_a_shape_by_key_and_by_button(app, tmp_path):
    app.open(classifier(tmp_path / "net.onnx"))
    for undo in (lambda: app.page.keyboard.press("Control+z"), app.button(name="Undo").click):
        app.set_shape("x", "5, 3, 8, 8")
        expect(app.panel("Outputs")).to_contain_text("float32[5,10]")
        undo()
        expect(app.panel("Outputs")).to_contain_text("float32[n,10]")
        expect(shape_field(app, "x")).to_have_value("[n,3,8,8]")


def test_keys_work_while_the_body_has_the_focus(app, tmp_path):
    app.open(classifier(tmp_path / "net.onnx"))
    assert app.page.evaluate("document.activeElement === document.body")
    app.page.keyboard.press("/")
    app.page.keyboard.type("conv")
    matches = app.page.locator(".search li button")
    expect(matches).to_have_count(2)
    for key, focused in (("ArrowDown", 0), ("ArrowDown", 1), ("ArrowUp", 0), ("ArrowDown", 1)):
        app.page.keyboard.press(key)
        expect(matches.nth(focused)).to_be_focused()
    app.page.keyboard.press("Enter")
    expect(app.panel("Node")).to_contain_text("second")


def test_a_named_size_is_fixed_in_every_input(app, tmp_path):
    app.open(saved(Graph("float[n,3] a, float[n,4] b", "y = Neg(a) z = Abs(b)").model(), tmp_path / "two.onnx"))
    app.set_shape("a", "7, 3")
    expect(shape_field(app, "b")).to_have_value("[7,4]")
    app.convert("ONNX")
    expect(app.command()).to_contain_text("""--edit '{"edit":"set_size","name":"n","size":7}'""")
    assert judge_of(app.download(tmp_path)).free_axes() == {"a": [False, False], "b": [False, False]}
    app.tab("Model")
    app.set_shape("b", "")
    expect(shape_field(app, "a")).to_have_value("[n,3]")


def test_a_folder_dropped_with_other_models(app, tmp_path):
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    app.drop(tmp_path / "shapes", SAMPLES / "denoiser.tflite", SAMPLES / "edges.pb")
    expect(app.page.locator(".caption")).to_have_text(["shapes", "denoiser.tflite"])
    expect(app.page.locator(".banner")).to_contain_text("these were not opened: edges.pb")


def test_a_drop_beside_a_panel_s_box_is_for_that_panel(app, tmp_path):
    app.open(classifier(tmp_path / "net.onnx"))
    app.set_shape("x", "1, 3, 8, 8")
    app.tab("Run")
    app.drop(picture(tmp_path / "input.png", 0))
    expect(app.page.get_by_label("Top classes")).to_be_visible()
    app.tab("Compare")
    app.drop(classifier(tmp_path / "other.onnx", seed=1), at=(1300, 800))
    expect(app.page.locator(".caption")).to_have_text(["net.onnx", "other.onnx"])
    expect(shape_field(app, "x")).to_have_value("[1,3,8,8]")


def test_the_welcome_opens_a_picker_and_can_be_gone_back_to(app, tmp_path):
    with app.page.expect_file_chooser() as opened:
        app.page.locator(".welcome .target").click()
    opened.value.set_files(classifier(tmp_path / "net.onnx"))
    app.set_shape("x", "5, 3, 8, 8")
    expect(app.panel("Outputs")).to_contain_text("float32[5,10]")
    app.button(name="Close the model").click()
    expect(app.page.get_by_text("Drop a model here")).to_be_visible()
    app.button(name="Reopen it").click()
    expect(app.panel("Outputs")).to_contain_text("float32[5,10]")


def test_the_side_panel_is_resized(app):
    app.open(SAMPLES / "edges.pb")
    panel = app.page.locator("aside")
    before = panel.bounding_box()
    app.page.mouse.move(before["x"], 400)
    app.page.mouse.down()
    app.page.mouse.move(before["x"] - 200, 400)
    app.page.mouse.up()
    assert panel.bounding_box()["width"] == pytest.approx(before["width"] + 200, abs=2)
    app.page.get_by_role("separator").press("ArrowRight")
    assert before["width"] < panel.bounding_box()["width"] < before["width"] + 180


@pytest.mark.parametrize("width", [1440, 1024, 390])
def test_the_card_leaves_the_selected_node_in_view(width, app, tmp_path):
    app.open(saved(network(), tmp_path / "net.onnx"))
    app.page.set_viewport_size({"width": width, "height": 844})
    for op in ("Softmax", "MaxPool"):
        app.find(op)
        expect(app.panel("Node")).to_contain_text(op)
        place = app.drawn_at(op)
        origin = app.canvas().bounding_box()
        on_top = "(element, [x, y]) => element.getRootNode().elementFromPoint(x, y) === element"
        assert app.canvas().evaluate(on_top, [origin["x"] + place["x"], origin["y"] + place["y"]])


def test_the_part_before_an_obstacle(app, tmp_path):
    app.open(blocked(tmp_path))
    app.tab("Convert")
    app.button(name="Keep the part before it").click()
    expect(app.panel("Part")).to_contain_text("This is a part of blocked.onnx, from x to b.")
    app.button(name="Download this part").click()
    x = np.float32([[1, 2, 3], [-4, 0, 6]])
    assert_close(judge_of(app.download(tmp_path)).run({"x": x}), {"b": np.exp(-x)})
    app.button(name="Back to the whole model").click()
    expect(app.panel("Convert")).to_contain_text("1 node will not convert")


def test_the_part_after_an_obstacle_with_its_input_s_type_set(app, tmp_path):
    app.open(blocked(tmp_path))
    app.tab("Convert")
    app.button(name="Keep the part after it").click()
    app.tab("Model")
    app.page.get_by_label("Type of c").select_option("float32")
    app.set_shape("c", "2")
    expect(app.panel("Outputs")).to_contain_text("float32[2]")
    app.convert("ONNX")
    expect(app.command()).to_contain_text('{"edit":"cut","inputs":["c"],"outputs":["y"]}')
    assert_close(judge_of(app.download(tmp_path)).run({"c": np.float32([-4, 9])}), {"y": np.float32([2, 3])})


def test_extract_takes_what_a_trace_highlights(app, tmp_path):
    app.open(blocked(tmp_path))
    app.find("Exp")
    app.button(name="Upstream").click()
    app.button(name="Extract").click()
    expect(app.panel("Part")).to_contain_text("from x to b.")


@pytest.mark.parametrize("precision", ["Original", "int8"])
def test_the_copied_command_works_where_the_folder_was_picked(precision, app, tmp_path):
    app.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    (tmp_path / "my models").mkdir()
    classifier(tmp_path / "my models" / "net.onnx")
    app.drop(tmp_path / "my models")
    app.tab("Convert")
    app.choose("Precision", precision)
    if precision == "int8":
        app.drop_on(app.panel("Convert").locator(".dropzone"), pictures(tmp_path / "my data", 3))
        app.choose("Scaling of calibration pictures", "ImageNet")
    app.page.locator(".next .primary").click()
    (downloads := tmp_path / "downloads").mkdir()
    from_the_page = tf.lite.Interpreter(str(app.download(downloads))).get_tensor_details()
    app.button(name="Copy").click()
    expect(app.button(name="Copied")).to_be_visible()
    line = app.page.evaluate("navigator.clipboard.readText()")
    subprocess.run(line.replace("tensorlathe", str(command.BINARY), 1), shell=True, cwd=tmp_path, check=True)
    from_the_command = tf.lite.Interpreter(str(tmp_path / shlex.split(line)[4])).get_tensor_details()
    for ours, theirs in zip(from_the_page, from_the_command, strict=True):
        assert (ours["name"], ours["dtype"]) == (theirs["name"], theirs["dtype"])
        assert ours["quantization"] == pytest.approx(theirs["quantization"], rel=1e-4)
