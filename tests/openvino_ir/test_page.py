"""OpenVINO's two files in the page and from JavaScript."""

import shutil

import pytest
from playwright.sync_api import expect

from harness import browser
from harness.checks import assert_close
from harness.judges import judge_of

from .checking import saved_case


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "net").mkdir()
    return saved_case("GroupConvolution.1", tmp_path / "net")


def test_a_lone_graph_asks_for_its_weights_and_the_pair_converts(app, saved, tmp_path):
    path, inputs, expected = saved
    app.drop(path)
    expect(app.page.get_by_role("alert")).to_contain_text("model.bin is missing")
    app.drop(path.with_suffix(".bin"), path)
    app.box("GroupConvolution")
    app.convert("ONNX")
    assert "match" in app.verdict()
    assert_close(judge_of(app.download(tmp_path)).run(inputs), expected)


def test_a_folder_a_zip_and_a_link_open(app, site, saved, tmp_path):
    path, _, _ = saved
    app.drop(path.parent)
    expect(app.page.locator(".title b")).to_have_text("model.xml")
    app.open(shutil.make_archive(tmp_path / "packed", "zip", path.parent))
    app.box("GroupConvolution")
    with browser.serving({"models": path.parent}, {"Access-Control-Allow-Origin": "*"}) as url:
        app.page.goto(f"{site}?url={url}/models/model.xml")
        app.box("GroupConvolution")
