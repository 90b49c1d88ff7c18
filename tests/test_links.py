"""Models by link, in the page and in Node. A mock on loopback stands for every host."""

import shutil

import onnx
import pytest
from playwright.sync_api import expect

import mock_host
from cases.onnx_cases import Graph
from harness import browser
from mock_host import in_node, in_page

browsers = mock_host.browsers
backend = mock_host.backend
host = mock_host.host
pytestmark = pytest.mark.usefixtures("built")

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.fixture
def mock(host, tmp_path):
    """The host, with the two files of a model that it can be told to serve."""
    graph = Graph("float[n,40] x", "a = MatMul(x, j) y = MatMul(a, k)", {"j": [40, 40], "k": [40, 40]})
    onnx.save(graph.model(), tmp_path / "net.onnx", save_as_external_data=True, location="w 1")
    host.files = {"net.onnx": (tmp_path / "net.onnx").read_bytes(), "w%201": (tmp_path / "w 1").read_bytes()}
    return host


def signed(mock):
    mock.host_model("/files", "?key=1")
    return f"{mock.url}/files/net.onnx?key=1"


def moved(mock):
    mock.host_model("/v2", "?key=1")
    mock.answer("/latest?key=1", status=302, Location="/v2/net.onnx?key=1")
    return f"{mock.url}/latest?key=1"


def in_a_store(mock):
    for at, (name, body) in enumerate(mock.files.items()):
        mock.answer(f"/files/{name}", status=302, Location=f"/store/{at}.bin?signature={at}")
        mock.answer(f"/store/{at}.bin?signature={at}", body)
    return f"{mock.url}/files/net.onnx"


def in_git_lfs(mock):
    mock.host_model("/media.githubusercontent.com/media/someone/net/main")
    for name in mock.files:
        mock.answer(f"/raw.githubusercontent.com/someone/net/main/{name}", LFS_POINTER)
    return "https://github.com/someone/net/blob/main/net.onnx?raw=true"


def on_a_later_page(mock):
    listing = "models/someone/net/tree/main?recursive=true"
    mock.list(listing, "data.zip", "tf.h5", Link=f'<https://huggingface.co/api/{listing}&cursor=2>; rel="next"')
    mock.list(f"{listing}&cursor=2", "onnx/net_fp16.onnx", "onnx/net.onnx")
    mock.host_model("/huggingface.co/someone/net/resolve/main/onnx")
    return "https://huggingface.co/someone/net"


PLACES = [signed, moved, in_a_store, in_git_lfs, on_a_later_page]


def check_each_was_served_once(mock):
    assert {path: mock.served[path] for path in mock.answers} == dict.fromkeys(mock.answers, 1)


@pytest.mark.parametrize("place", PLACES)
def test_side_files_in_node(place, mock):
    assert in_node(mock, place(mock)) == ["y"]
    check_each_was_served_once(mock)


@pytest.mark.parametrize("place", PLACES)
def test_side_files_in_the_page(place, mock, app):
    in_page(app, mock, place(mock))
    expect(app.page.locator(".title b")).to_have_text("net.onnx")
    app.convert("TFLite")
    assert app.verdict().startswith("Check passed")
    check_each_was_served_once(mock)


def test_the_forms_of_links(mock):
    mock.host_model("/raw.githubusercontent.com/a/b/refs/heads/main/in")
    for kind, repository, revision in [
        ("models", "a/b", "main"),
        ("models", "a/b", "refs%2Fpr%2F1"),
        ("models", "old", "main"),
        ("spaces", "a/c", "v1"),
        ("datasets", "a/d", "main"),
    ]:
        mock.list(f"{kind}/{repository}/tree/{revision}?recursive=true", "a.zip", "in/net.onnx")
        mock.host_model(f"/huggingface.co/{kind}/{repository}/resolve/{revision}/in".replace("/models", ""))
    links = [
        "https://github.com/a/b/raw/refs/heads/main/in/net.onnx",
        "https://www.github.com/a/b/blob/refs/heads/main/in/net.onnx#L1",
        "https://hf.co/a/b/",
        "https://www.huggingface.co/a/b/discussions/3",
        "https://huggingface.co/a/b/raw/main/in/net.onnx",
        "https://huggingface.co/a/b/tree/refs%2Fpr%2F1",
        "https://huggingface.co/a/b/blob/refs/pr/1/in/net.onnx",
        "https://huggingface.co/old",
        "https://huggingface.co/old/blob/main/in/net.onnx",
        "https://huggingface.co/spaces/a/c/tree/v1",
        "https://huggingface.co/datasets/a/d",
        "hf://a/b",
        "hf://spaces/a/c@v1/in/net.onnx",
    ]
    assert dict(zip(links, in_node(mock, *links), strict=True)) == dict.fromkeys(links, "y")
    assert set(mock.served) == set(mock.answers)


def test_links_that_fail_say_why(mock, app):
    mock.list("models/a/gated/tree/main?recursive=true", "net.onnx")
    mock.answer("/huggingface.co/a/gated/resolve/main/net.onnx", status=401, **{"X-Error-Code": "GatedRepo"})
    mock.answer("/alone/net.onnx", mock.files["net.onnx"])
    gated = "https://huggingface.co/a/gated"
    said = in_node(mock, gated, "https://github.com/a/b/tree/main", f"{mock.url}/alone/net.onnx")
    assert "The model is gated. " in said[0] and "is a folder" in said[1] and "w 1 is missing" in said[2]
    in_page(app, mock, gated)
    expect(app.page.get_by_role("alert")).to_contain_text(said[0])


def test_an_outdated_offline_copy_offers_a_reload(browsers, tmp_path):
    site = shutil.copytree(browser.SITE, tmp_path / "site")
    with (
        browser.serving({"some": site}, {"Cache-Control": "no-store"}) as url,
        browsers["cpu"].new_context() as context,
    ):
        app = browser.App(context.new_page(), f"{url}/some/")
        browser.until_isolated(app.page)
        expect(app.button(name="Reload")).to_be_hidden()
        for name, old, new in [("index.html", "<title>", "<title>New "), ("offline.js", 'VERSION = "', 'VERSION = "2')]:
            (site / name).write_text((site / name).read_text().replace(old, new))
        app.page.reload()
        expect(app.button(name="Reload")).to_be_visible()
        expect(app.page).to_have_title("Tensorlathe")
        app.button(name="Reload").click()
        expect(app.page).to_have_title("New Tensorlathe")
        expect(app.button(name="Reload")).to_be_hidden()
