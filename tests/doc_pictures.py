"""Follows the docs' walkthrough in Chromium, and saves the pictures that the docs show of the page."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from harness import ROOT, browser, corpus

PICTURES = ROOT / "docs" / "pictures"
WINDOW = {"width": 1200, "height": 760}
KINDS = ["disc", "square", "diamond"]


def drawings(folder, count):
    """White shapes on black, like those that the sample classifier was trained on."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for index in range(count):
        y, x = np.abs(np.mgrid[:32, :32] - rng.uniform(11, 21, (2, 1, 1)))
        distance = [np.hypot(x, y), np.maximum(x, y), x + y][index % 3]
        pixels = np.uint8(255) * (distance < rng.uniform(6, 10))
        Image.fromarray(pixels).save(folder / f"{KINDS[index % 3]}{index // 3 + 1}.png")
    return folder


def walkthrough(app, scratch):
    """Takes the steps of docs/first-conversion.md, and yields the name of each picture when it is on the screen."""
    app.page.get_by_role("button", name="Shape classifier").click()
    expect(app.panel("Outputs")).to_contain_text("float32[batch,3]")
    yield "opened"

    app.convert("TFLite")
    assert app.verdict().startswith("Check passed")
    yield "converted"

    shapes = drawings(scratch / "drawings", 30)
    (scratch / "labels.txt").write_text("\n".join(KINDS))
    app.run(shapes / "diamond1.png", scratch / "labels.txt")
    expect(app.page.get_by_label("Top classes").locator("span").first).to_have_text("diamond")
    yield "run"

    app.tab("Convert")
    app.choose("Precision", "int8")
    app.drop_on(app.panel("Convert").locator(".dropzone"), shapes)
    expect(app.panel("Convert").locator(".previews img").first).to_be_visible()
    app.button(name="Quantize and measure").click()
    app.verdict()
    expect(app.panel("Convert").get_by_role("row", name="Same top class")).to_contain_text("of 30")
    yield "quantized"


def front_page(app):
    app.open(corpus.ppocr_cls().model)
    app.find("Conv")
    app.button(name="Statistics and values").first.click()
    expect(app.page.get_by_role("img", name="Histogram")).to_be_visible()
    yield "inspecting"


def save(app, names, folder):
    for name in names:
        app.drawn()
        app.page.mouse.move(0, 0)
        app.page.screenshot(path=folder / f"{name}.png")
        # A palette makes the file a third of the size.
        Image.open(folder / f"{name}.png").convert("RGB").quantize(256).save(folder / f"{name}.png", optimize=True)


def save_all(new_app, scratch, folder):
    app = new_app()
    save(app, walkthrough(app, scratch), folder)
    app = new_app()
    save(app, front_page(app), folder)


def main():
    expect.set_options(timeout=30_000)
    PICTURES.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        sync_playwright() as playwright,
        browser.serving({"site": browser.SITE}) as url,
    ):
        chromium = browser.launch(playwright, webgpu=True)
        save_all(lambda: browser.App(chromium.new_page(viewport=WINDOW), f"{url}/site/"), Path(scratch), PICTURES)


if __name__ == "__main__":
    main()
