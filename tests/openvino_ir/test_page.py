"""OpenVINO's two files in the page and from JavaScript."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import mock_host
from harness.checks import assert_close
from harness.judges import judge_of
from mock_host import in_node, in_page

from .checking import saved_case

browsers = mock_host.browsers
backend = mock_host.backend
host = mock_host.host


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
    assert app.verdict().startswith("Check passed")
    assert_close(judge_of(app.download(tmp_path)).run(inputs), expected)


def test_a_folder_and_a_zip_open(app, saved, tmp_path):
    path, _, _ = saved
    app.drop(path.parent)
    expect(app.page.locator(".title b")).to_have_text("model.xml")
    app.open(Path(shutil.make_archive(tmp_path / "packed", "zip", path.parent)))
    app.box("GroupConvolution")


def test_a_repositorys_link_opens_in_the_page_and_in_node(app, host, saved):
    path, _, _ = saved
    (path.parent / "a.xml").write_text("<annotations/>")
    link = host.host_repository("someone/net", path.parent)
    assert in_node(host, link, f"{link}/blob/main/model.xml") == ["y0", "y0"]
    in_page(app, host, link)
    app.box("GroupConvolution")
