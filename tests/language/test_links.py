"""Language models by link: only headers come until a weight is needed. A mock counts the bytes."""

import shutil
import threading
import urllib.request

import pytest
from playwright.sync_api import expect

import mock_host
import tensorlathe
from harness import ROOT, command
from language.models import tiny, with_settings
from language.sparse import sparse_llama
from mock_host import in_node, in_page

pytestmark = pytest.mark.usefixtures("built")
browsers = mock_host.browsers
backend = mock_host.backend
host = mock_host.host

ATTENTION = ROOT / "static" / "samples" / "attention.onnx"
DECODER_OUTPUTS = "logits,present.0.key,present.0.value,present.1.key,present.1.value"


def test_a_model_of_140_gb_shows_from_its_headers(host, app, tmp_path):
    sparse_llama(tmp_path / "huge", layers=80, width=8192, inner=28672, vocabulary=128256, shards=4)
    # No shard is answered until all four have been asked for.
    all_shards = threading.Barrier(4, timeout=20)
    host.on_range = lambda start: all_shards.wait() * 0
    for file in (tmp_path / "huge").iterdir():
        host.answer(f"/huge/{file.name}", file)
    in_page(app, host, f"{host.url}/huge/config.json")
    summary = app.panel("Language model")
    expect(summary).to_contain_text("69.5 G")
    summary.get_by_label("Tokens of context").fill("10000")
    # Each token has 2 × 80 × 8 × 128 numbers in the cache.
    expect(summary.get_by_role("row", name="Cache")).to_contain_text(["3.28 GB6.55 GB"])
    expect(summary.get_by_role("row", name="Together")).to_contain_text(["142 GB146 GB"])
    assert "Block ×80" in app.texts() and not [text for text in app.texts() if text.startswith("past_key_values")]
    assert host.bytes_of(".safetensors") < 200_000 and host.bytes_of("tokenizer.json") == 0


def test_weights_come_once_and_a_failed_download_goes_on(host, app):
    size = (tiny("llama_wide") / "model.safetensors").stat().st_size
    in_page(app, host, host.host_repository("someone/wide", tiny("llama_wide")))
    expect(app.page.locator(".title b")).to_have_text("wide")
    assert host.bytes_of(".safetensors") < size / 100

    host.on_range = lambda start: 503 if start > size / 2 else None
    app.tab("Generate")
    app.page.get_by_label("Prompt").fill("The class")
    app.button(name="Generate text").click()
    alert = app.panel("Generate").get_by_role("alert")
    expect(alert).to_contain_text("model.safetensors failed at byte")
    expect(alert).to_contain_text("HTTP 503")

    host.on_range = lambda start: None
    app.button(name="Generate text").click()
    expect(app.panel("Answer").get_by_role("status")).to_contain_text("tokens a second")
    app.convert("GGUF")
    assert app.verdict().startswith("Same")
    assert host.bytes_of(".safetensors") == size
    expect(app.page.get_by_label("Downloading weights")).to_be_hidden()


def test_a_file_that_changes_on_its_host_is_refused(host, app):
    in_page(app, host, host.host_repository("someone/wide", tiny("llama_wide")))
    expect(app.page.locator(".title b")).to_have_text("wide")
    path = "/huggingface.co/someone/wide/resolve/main/model.safetensors"
    host.answer(path, tiny("llama_wide") / "model.safetensors", ETag='"2"')
    app.convert("GGUF")
    assert "the file has changed since it was opened" in app.verdict()


def repositories(host, folder):
    """Hosts one of each kind. Gives each link, with the outputs of the model that it should open."""
    links = {host.host_repository("a/sharded", tiny("mistral")): DECODER_OUTPUTS}
    for name, model_type, exports, outputs in [
        ("one-export", "llama", ["model"], "hidden"),
        ("two-exports", "llama", ["model", "model_q4"], DECODER_OUTPUTS),
        ("unknown", "mamba", ["model", "model_q4"], "hidden"),
    ]:
        (with_settings("llama", folder / name, model_type=model_type) / "onnx").mkdir()
        for export in exports:
            shutil.copy(ATTENTION, folder / name / "onnx" / f"{export}.onnx")
        links[host.host_repository(f"a/{name}", folder / name)] = outputs
    links["https://huggingface.co/a/one-export/blob/main/config.json"] = DECODER_OUTPUTS

    (folder / "gguf").mkdir()
    command.succeed("convert", tiny("llama_wide"), "-o", folder / "gguf" / "wide-Q4_K_M.gguf")
    for name in ["a.gguf", "mmproj-Q4_K_M.gguf"]:
        (folder / "gguf" / name).write_text("not read")
    return links | {host.host_repository("a/gguf", folder / "gguf"): DECODER_OUTPUTS}


def test_what_a_repository_opens_as_in_node(host, tmp_path):
    links = repositories(host, tmp_path)
    assert dict(zip(links, in_node(host, *links), strict=True)) == links
    assert host.bytes_of("wide-Q4_K_M.gguf") < (tmp_path / "gguf" / "wide-Q4_K_M.gguf").stat().st_size / 4


def test_what_a_repository_opens_as_in_python(host, tmp_path, monkeypatch):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def from_mock(request, timeout):
        return opener.open(request.full_url.replace("https:/", host.url, 1), timeout=timeout)

    monkeypatch.setattr(urllib.request, "urlopen", from_mock)
    links = repositories(host, tmp_path)
    assert {link: ",".join(port["name"] for port in tensorlathe.open(link).outputs) for link in links} == links
    assert host.bytes_of("unknown/resolve/main/model.safetensors") == 0


def test_an_unknown_architecture_gives_way_to_its_export_in_the_page(host, app, tmp_path):
    repositories(host, tmp_path)
    in_page(app, host, "https://huggingface.co/a/unknown")
    expect(app.page.locator(".title b")).to_have_text("model.onnx")


def test_hosts_without_ranges_and_gated_repositories(host, app, tmp_path):
    sparse_llama(tmp_path / "large", layers=24, width=2048, inner=8192)
    links = [host.host_repository(f"a/{folder.name}", folder) for folder in [tiny("llama"), tmp_path / "large"]]
    host.serves_ranges = False
    host.list("models/a/gated/tree/main?recursive=true", "config.json", "model.safetensors")
    host.answer("/huggingface.co/a/gated/resolve/main/config.json", status=401, **{"X-Error-Code": "GatedRepo"})
    small, large, gated = in_node(host, *links, "hf://a/gated")
    assert small == DECODER_OUTPUTS and "does not serve parts of files" in large and "The model is gated. " in gated
    assert host.bytes_of("large/resolve/main/model.safetensors") < 100_000_000
    in_page(app, host, links[0])
    expect(app.page.locator(".banner")).to_contain_text("all the weights have been downloaded")
