"""Looking at a model in the page, as a user does."""

import re

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from playwright.sync_api import expect

from cases.large_graphs import residual_blocks
from cases.onnx_cases import Graph
from cases.viewer_cases import network, saved, sibling, weight
from harness import ROOT, corpus


@pytest.fixture
def shown(app, tmp_path):
    app.open(saved(network(), tmp_path / "net.onnx"))
    app.button(name="Fit").click()
    return app


def title(app):
    return app.panel("Node").get_by_role("heading", level=2)


def test_groups_open_and_close_in_place(shown):
    assert shown.texts().count("3 nodes · 2 alike") == 2 and shown.texts().count("Conv") == 2
    shown.click_drawn("−")
    shown.until(lambda: shown.texts().count("Conv") == 1)
    place = shown.drawn_at("block0")
    shown.click_drawn("block0")
    expect(shown.panel("Node")).to_contain_text(re.compile(r"Parameters\s*148"))
    shown.button(name="Open group").click()
    shown.until(lambda: shown.texts().count("Conv") == 2)
    assert shown.drawn_at("block0")["y"] == pytest.approx(place["y"], abs=1)
    shown.menu("View", "Close all")
    shown.until(lambda: "Conv" not in shown.texts())
    shown.menu("View", "Group by name scope")
    shown.until(lambda: "Conv" in shown.texts() and "block0" not in shown.texts())


def test_a_loop_opens_with_the_shapes_inside_it(shown):
    assert "Sin" not in shown.texts()
    shown.canvas().dblclick(position=shown.drawn_at("Loop"))
    shown.find("Sin")
    assert {"body", "Sin"} <= set(shown.texts())
    expect(shown.panel("Node")).to_contain_text(re.compile(r"out\s*float32\[n,3\]"))


def test_shape_arithmetic_can_be_hidden(shown):
    assert {"Shape", "Concat"} <= set(shown.texts())
    shown.menu("View", "Hide shape and weight arithmetic")
    shown.find("Reshape")
    assert "shape = [n,-1]" in shown.texts() and not {"Shape", "Concat"} & set(shown.texts())


def test_minilm_fits_on_one_screen_and_opens_up(app):
    app.page.set_viewport_size({"width": 1440, "height": 900})
    app.open(corpus.minilm().model)
    # Rows and labels are written only where they can be read.
    wanted = {"input_ids", "Block ×6", "Attention", "weights 384×1536", "GELU", "last_hidden_state"}
    assert wanted <= set(app.texts())
    app.canvas().dblclick(position=app.drawn_at("Block ×6"))
    app.box("Block 6")
    app.find("layer.3/attention/self/Softmax")
    expect(title(app)).to_have_text("Softmax")
    app.box("Softmax")
    app.find("layer.3/attention/self/Shape_1")
    expect(app.page.get_by_role("radio", name="All ops")).to_be_checked()
    app.box("Shape")


def test_a_label_has_its_full_form_on_hover(shown):
    tip = shown.page.get_by_role("tooltip")
    shown.canvas().hover(position=shown.drawn_at("n×4×8×8"))
    expect(tip).to_have_text("float32[n,4,8,8]")
    shown.canvas().hover(position=shown.drawn_at("x"))
    expect(tip).to_be_hidden()


def test_roles_and_activations_are_drawn_and_found(app):
    app.open(ROOT / "static" / "samples" / "denoiser.tflite")
    assert {"filter 8×3×3×1", "RELU"} <= set(app.texts())
    app.find("conv_2d relu")
    for text in ("RELU", "filter", "bias", "quantized_bias_type"):
        expect(app.panel("Node")).to_contain_text(text)


def test_a_narrower_canvas_keeps_its_top_left_and_its_selection(shown):
    place = shown.drawn_at("x")
    shown.page.set_viewport_size({"width": 1300, "height": 900})
    assert shown.drawn_at("x") == place
    # The node is put where the card will be.
    shown.page.mouse.move(300, 400)
    shown.page.mouse.wheel(place["x"] - shown.canvas().bounding_box()["width"] + 60, 0)
    shown.until(lambda: shown.drawn_at("x") != place)
    at_the_edge = shown.drawn_at("x")
    shown.click_drawn("x")
    expect(title(shown)).to_have_text("x")
    width = shown.canvas().bounding_box()["width"]
    shown.until(lambda: shown.drawn_at("x")["x"] < width - 32 < at_the_edge["x"])
    assert shown.drawn_at("x")["y"] == place["y"]


def test_wheel_touch_keys_and_minimap(app, tmp_path):
    app.open(saved(residual_blocks(2, scoped=False), tmp_path / "tall.onnx"))
    app.choose("Level of detail", "All ops")

    def span():
        return app.drawn_at("Sigmoid")["y"] - app.drawn_at("x")["y"]

    start = app.drawn_at("x")
    length = span()
    app.page.mouse.move(600, 400)
    app.page.mouse.wheel(20, -30)
    app.until(lambda: app.drawn_at("x") == pytest.approx({"x": start["x"] - 20, "y": start["y"] + 30}))
    app.canvas().press("ArrowLeft")
    assert app.drawn_at("x")["x"] == pytest.approx(start["x"] + 60)
    app.canvas().press("-")
    assert span() == pytest.approx(length / 1.3)
    app.canvas().press("Home")
    # A trackpad's pinch is a wheel with Ctrl.
    app.page.keyboard.down("Control")
    app.page.mouse.wheel(0, 20)
    app.page.keyboard.up("Control")
    app.until(lambda: span() == pytest.approx(length * np.exp(-0.2)))
    app.canvas().press("Home")
    session = app.page.context.new_cdp_session(app.page)
    for kind, ys in (("touchStart", [300, 500]), ("touchMove", [330, 470]), ("touchEnd", [])):
        points = [{"x": 600, "y": y, "id": at} for at, y in enumerate(ys)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    app.until(lambda: span() == pytest.approx(length * 0.7))
    app.page.locator(".minimap canvas").click(position={"x": 40, "y": 186})
    app.box("Add_209")
    # From far out, no text is drawn.
    app.canvas().press("0")
    assert app.texts() == []


def test_search_and_following_wires(shown):
    for query, count in {"conv": 2, "block1 relu": 1, "[n, 4, 7, 7]": 1, "int64 concat": 1, "dense": 1}.items():
        shown.page.get_by_label("Find a node").fill(query)
        expect(shown.page.locator(".search li")).to_have_count(count)
    shown.find("MaxPool")
    expect(shown.panel("Node")).to_contain_text("Keeps the largest element under a sliding window.")
    expect(shown.panel("Node")).to_contain_text(re.compile(r"kernel_shape\s*\[2,2\]"))
    shown.button(name="→ GlobalAveragePool").click()
    expect(title(shown)).to_have_text("GlobalAveragePool")
    shown.button(name="p").click()
    expect(title(shown)).to_have_text("MaxPool")
    shown.button(name="Fit").click()
    for way, lit, dim in (("Upstream", "Relu", "Softmax"), ("Downstream", "Softmax", "Relu")):
        shown.button(name=way).click()
        shown.until(lambda lit=lit, dim=dim: shown.box(lit)["opacity"] == 1 > shown.box(dim)["opacity"])
        assert shown.box("Concat")["opacity"] < 1


def test_a_weight(shown, tmp_path):
    values = weight(network(), "k1")
    shown.find("/block1/Conv")
    shown.button(name="Statistics and values").first.click()
    panel = shown.page.locator(".weight").first
    expect(panel.get_by_role("img", name="Histogram")).to_be_visible()
    figures = dict(zip(*(panel.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
    expected = {"least": values.min(), "most": values.max(), "mean": values.mean(), "deviation": values.std()}
    assert {name: float(figures[name]) for name in expected} == pytest.approx(expected, rel=1e-3)
    heights = np.float32(re.findall(r"v-([\d.]+)", panel.locator("path").get_attribute("d")))
    counts = np.histogram(values, len(heights))[0]
    np.testing.assert_allclose(heights, counts / counts.max() * 40, atol=0.06)
    shown.button(name="Next").click()
    expect(panel).to_contain_text(f"[2,0,1,0]{values[2, 0, 1, 0]!s}")
    np.testing.assert_array_equal(np.load(shown.saved(tmp_path, shown.button(name="Download .npy").click)), values)


def test_quantization_parameters(app):
    model = corpus.okay_nabu().model
    (detail,) = Interpreter(str(model)).get_input_details()
    app.open(model)
    app.canvas().press("Shift+ArrowDown")
    scale, zero = detail["quantization"]
    expect(app.panel("Node")).to_contain_text(f"Quantized: scale {np.float32(scale)!s}, zero point {zero}")
    app.find("CONV_2D")
    expect(app.panel("Node")).to_contain_text(re.compile(r"for each of \d+ slices along axis 0"))


def test_costs_as_a_table_and_as_colour(shown):
    expect(shown.panel("About")).to_contain_text("<b>noise</b>")
    shown.button(name="Costs").click()
    # Two convolutions of 144 weights at 64 positions, a shared bias and a 4 by 3 matrix. At most three images are live.
    for total in ("Parameters 304", "Multiply-adds 18.4 k", "Peak memory 4.10 kB"):
        expect(shown.button(name=total)).to_be_visible()
    shown.page.get_by_label("List by").select_option("Op")
    names = shown.page.locator(".costs tbody td:first-child")
    expect(names.first).to_have_text("Conv")
    shown.page.get_by_role("columnheader", name="Name").get_by_role("button").click()
    expect(names.first).to_have_text("Add")
    shown.page.get_by_label("List by").select_option("Group")
    expect(shown.page.locator(".costs tbody tr").first).to_have_text(re.compile(r"/block0\s*3\s*148\s*592 B\s*9.22 k"))
    shown.button(name="Multiply-adds 18.4 k").click()
    shown.until(lambda: [shown.box(op)["colour"] for op in ("Conv", "MatMul")] == ["#cc4200", "#4a6a96"])
    assert shown.box("Relu")["colour"] == shown.box("MaxPool")["colour"]


def test_the_costs_of_a_real_model_are_the_published_ones(app):
    """MobileNetV2's paper gives 300 million multiply-adds, and Keras counts 3,538,984 parameters."""
    app.open(corpus.mobilenet_saved_model().model)
    app.button(name="Costs").click()
    for total in ("Parameters 3.54 M", "Multiply-adds 301 M"):
        expect(app.button(name=total)).to_be_visible()


def test_what_will_not_convert_is_known_beforehand(app, tmp_path):
    app.open(saved(Graph("double[2] x", "r = Neg(x) y = Sin(r)").model(), tmp_path / "wide.onnx"))
    app.tab("Convert")
    expect(app.panel("Convert")).to_contain_text("2 nodes will not convert to TFLite")
    app.panel("Convert").get_by_role("button", name="y", exact=True).click()
    expect(title(app)).to_have_text("Sin")
    app.choose("Target", "ONNX")
    expect(app.panel("Convert")).to_contain_text("Every op converts to ONNX.")


def test_two_models_side_by_side(app, tmp_path):
    app.drop(saved(network(), tmp_path / "a.onnx"), saved(sibling(), tmp_path / "b.onnx"))
    expect(app.panel("Compare")).to_contain_text("3 changed, 0 removed, 1 added")
    app.panel("Compare").get_by_role("button", name="MaxPool").click()
    expect(app.panel("Node")).to_contain_text("strides: [1,1] → [2,1]")
    app.until(lambda: app.box("MaxPool", 0) == pytest.approx(app.box("MaxPool", 1), abs=1))
    assert app.box("MaxPool")["colour"] == "#a86400" != app.box("GlobalAveragePool")["colour"]
    before = app.drawn_at("MaxPool", 0)["y"]
    app.canvas(1).press("ArrowDown")
    assert [app.drawn_at("MaxPool", side)["y"] for side in (0, 1)] == pytest.approx([before - 80] * 2, abs=1)
    app.panel("Compare").get_by_role("button", name="Elu").click()
    assert app.box("Elu", 1)["colour"] == "#1c8048"
    app.button(name="Stop comparing").click()
    expect(app.page.get_by_role("application")).to_have_count(1)
    target = app.page.get_by_text("Drop or choose a model").bounding_box()
    app.drop(tmp_path / "a.onnx", at=(target["x"] + 20, target["y"] + 20))
    expect(app.panel("Compare")).to_contain_text("0 changed, 0 removed, 0 added")


def test_source_beside_result(shown):
    shown.convert("TFLite")
    shown.button(name="Show beside the source").click()
    expect(shown.panel("Compare")).to_contain_text("net.tflite")
    # Opening the card resizes both graphs, so the node is sought once that is done.
    shown.find("Softmax")
    expect(shown.panel("Node")).to_contain_text("Softmax")
    shown.drawn()
    shown.find("MaxPool")
    shown.until(lambda: shown.drawn_at("MaxPool", 0) == pytest.approx(shown.drawn_at("MAX_POOL_2D", 1), abs=1))


def test_keyboard_alone(shown):
    keys = shown.page.keyboard
    shown.button(name="Nodes").press("Enter")
    entries = shown.panel("Nodes").get_by_role("listitem")
    expect(entries.nth(1)).to_contain_text("block0 3 nodes")
    shown.button(name="List /block0").press("Enter")
    expect(entries).to_have_count(3)
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
        keys.press(key)
    expect(title(shown)).to_have_text("Relu")
    keys.press("/")
    keys.type("MatMul\n")
    expect(title(shown)).to_have_text("MatMul")
    shown.canvas().press("Shift+ArrowDown")
    expect(title(shown)).to_have_text("Loop")
    keys.press("Enter")
    shown.box("body")
    keys.press("Escape")
    expect(shown.panel("Node")).to_have_count(0)


def test_the_theme_follows_the_system_or_the_user(shown):
    light = shown.box("x")["colour"]
    shown.page.emulate_media(color_scheme="dark")
    shown.until(lambda: shown.box("x")["colour"] != light)
    shown.button(name="Dark theme").click()
    shown.until(lambda: shown.box("x")["colour"] == light)


def test_a_large_graph_opens_in_groups_and_whole(app, tmp_path):
    onnx.save(residual_blocks(80), tmp_path / "large.onnx")
    app.open(tmp_path / "large.onnx")
    app.box("Block ×400")
    app.choose("Level of detail", "All ops")
    app.box("105 nodes · 80 alike")
    app.menu("View", "Open all")
    app.find("block79/part4/Softmax")
    app.box("Softmax")
    app.page.get_by_label("Find a node").fill("Sigmoid")
    expect(app.page.locator(".search")).to_contain_text("1200 matches")
