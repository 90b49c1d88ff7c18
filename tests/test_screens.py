"""Each screen is clean under axe-core and never scrolls sideways, also with long names and a blocked conversion."""

import onnx
import pytest
from playwright.sync_api import expect

import doc_pictures
from cases.viewer_cases import saved
from cases.workbench_cases import classifier, picture, pictures
from harness import ROOT, browser

#: As TFLiteConverter joins the names of the ops that it fuses.
LONG_NAME = ";".join(["model/batch_normalization_1/FusedBatchNormV3"] * 4)
SCROLLING_SIDEWAYS = """(element) => [document.documentElement, ...element.shadowRoot.querySelectorAll(".app, .app *")]
    .filter((part) => part.scrollWidth > part.clientWidth + 1 && !part.matches("input, h1"))
    .filter((part) => /auto|scroll/.test(getComputedStyle(part).overflowX) || part.matches("html, .app"))
    .map((part) => part.outerHTML.slice(0, 100))"""


def violations(app):
    if not app.page.evaluate("'axe' in window"):
        app.page.add_script_tag(path=ROOT / "node_modules" / "axe-core" / "axe.min.js")
    found = app.page.evaluate("axe.run()")["violations"]
    return {violation["id"]: [node["html"] for node in violation["nodes"]] for violation in found}


def long_named(folder):
    """The classifier with long names, and with an unknown op at its end."""
    model = onnx.load(classifier(folder / "net.onnx"))
    model.graph.node.append(onnx.helper.make_node("Swirl", ["y"], ["swirled"], domain="local"))
    model.graph.output[0].name = "swirled"
    for node in model.graph.node:
        node.name = f"{LONG_NAME}_{node.output[0]}"
        for names in (node.input, node.output):
            names[:] = [f"{LONG_NAME}:{name}" for name in names]
    for value in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        value.name = f"{LONG_NAME}:{value.name}"
    return saved(model, folder / "a_model_with_a_name_that_goes_on_and_on_2024_final_v2.onnx")


def screens(app, folder):
    """Goes through the screens, and yields each one's name."""
    yield "welcome"
    app.page.get_by_label("Open file").set_input_files(long_named(folder))
    expect(app.panel("Problems")).to_be_visible()
    yield "model"
    app.convert("TFLite")
    assert "Swirl" in app.verdict()
    yield "blocked"
    app.button(name="Keep the part before it").click()
    app.button(name="Download this part").click()
    app.verdict()
    app.details_of_check()
    app.page.get_by_text("Options").click()
    expect(app.download_link()).to_be_in_viewport(ratio=1)
    yield "converted"
    app.choose("Precision", "int8")
    app.drop_on(app.page.locator(".next"), pictures(folder / "data", 4))
    expect(app.panel("Convert").locator(".previews img")).to_have_count(4)
    app.page.get_by_text("Settings", exact=True).click()
    app.button(name="Quantize and measure").click()
    app.verdict()
    expect(app.download_link()).to_be_in_viewport(ratio=1)
    yield "quantized"
    app.run(picture(folder / "photo.png", 0))
    yield "run"
    app.view_of_run("Debugging")
    app.button(name="Sensitivity").click()
    expect(app.panel("Debugging").get_by_role("table")).to_be_visible()
    yield "debugging"
    app.view_of_run("Profile")
    app.button(name="Time on the CPU").click()
    expect(app.panel("Profile").get_by_role("table")).to_be_visible()
    yield "profile"
    app.tab("Convert")
    app.button(name="Show beside the source").click()
    for tab in ("Compare", "Costs", "Nodes"):
        expect(app.page.locator(".caption")).to_have_count(2)
        app.tab(tab)
        expect(app.panel(tab).get_by_role("button").first).to_be_visible()
        yield tab.lower()
    app.find("Conv")
    app.button(name="Statistics and values").first.click()
    app.page.get_by_label("Find a node").fill("Relu")
    expect(app.page.locator(".search li").first).to_be_visible()
    yield "node"


@pytest.mark.parametrize("backend", ["cpu"])
@pytest.mark.parametrize(("scheme", "width"), [("light", 1440), ("dark", 1024), ("light", 390)])
def test_each_screen(scheme, width, app, tmp_path):
    app.page.emulate_media(color_scheme=scheme)
    app.page.set_viewport_size({"width": width, "height": 844})
    for screen in screens(app, tmp_path):
        assert violations(app) == {}, screen
        assert app.page.locator("tensor-lathe").evaluate(SCROLLING_SIDEWAYS) == [], screen
    for part in app.page.locator("header > *, .toolbar > *, aside, .pane, .node").all():
        box = part.bounding_box() or {"x": 0, "width": 0}
        assert 0 <= box["x"] <= box["x"] + box["width"] <= width


def test_the_walkthrough_can_be_followed_and_makes_each_picture_of_the_docs(browsers, site, tmp_path):
    (made := tmp_path / "made").mkdir()
    with browsers["cpu"].new_context(viewport=doc_pictures.WINDOW, service_workers="block") as context:
        doc_pictures.save_all(lambda: browser.App(context.new_page(), site), tmp_path, made)
    assert {path.name for path in made.iterdir()} == {path.name for path in doc_pictures.PICTURES.iterdir()}
