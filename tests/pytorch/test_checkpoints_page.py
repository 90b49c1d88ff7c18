"""Weights without a graph, in the page and in JavaScript."""

import os
from pathlib import Path

import numpy as np
from playwright.sync_api import Locator, expect

from harness import ROOT, browser, command
from pytorch.checkpoints import calling, written
from test_screens import violations

ATTENTION = ROOT / "static" / "samples" / "attention.onnx"


def rows(app: browser.App) -> Locator:
    return app.page.get_by_role("table", name="Tensors").get_by_role("button")


def test_the_tree_the_search_and_a_tensor(app: browser.App, tmp_path: Path) -> None:
    app.open(written() / "state.bin")
    norm = ["norm", "weight", "bias", "running_mean", "running_var", "num_batches_tracked"]
    expect(rows(app)).to_have_text(["conv", "weight", "bias", *norm])
    app.button(name="conv").click()
    expect(rows(app)).to_have_text(["conv", *norm])
    app.page.get_by_label("Search the tensors").fill("conv 4,3")
    expect(rows(app)).to_have_text(["conv.weight"])
    expect(app.page.get_by_role("status")).to_have_text("1 tensor · 108 parameters · 432 B")
    rows(app).click()
    values = np.load(written() / "expected" / "state.bin.npz")["conv.weight"]
    expect(app.panel("Tensor").get_by_role("img", name="Histogram")).to_be_visible()
    assert np.float32(app.panel("Tensor").get_by_label("Values").locator("dd").first.inner_text()) == values.flat[0]
    np.testing.assert_array_equal(np.load(app.saved(tmp_path, app.button(name="Download .npy").click)), values)
    assert violations(app) == {}

    app.open(written() / "blocks.gguf")
    app.button(name="Q4_K").click()
    expect(app.panel("Tensor")).to_contain_text("1 to 64 of 1536")
    app.button(name="IQ2_XS").click()
    expect(app.panel("Tensor")).to_contain_text("IQ2_XS tensors are not decoded")
    app.open(ATTENTION)
    assert app.texts()


def test_converting_and_the_lines_to_copy(app: browser.App, tmp_path: Path) -> None:
    app.open(written() / "training.ckpt")
    app.convert("safetensors")
    panel = app.panel("Convert")
    expect(panel).to_contain_text("dropped: epoch, best, betas")
    expect(panel.get_by_role("status")).to_contain_text("Check passed")
    result = app.saved(tmp_path, panel.get_by_role("link", name="Download training.safetensors").click)
    command.succeed("convert", written() / "training.ckpt", "-o", tmp_path / "command.safetensors")
    assert result.read_bytes() == (tmp_path / "command.safetensors").read_bytes()

    app.choose("Target", "ONNX")
    expect(panel).to_contain_text("torch.export.save")
    app.tab("Run")
    app.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    app.panel("Run").get_by_role("button", name="Copy").click()
    expect(app.button(name="Copied")).to_be_visible()
    lines = command.inspect(written() / "training.ckpt")["export"].replace(f"{written()}/", "")
    assert app.page.evaluate("navigator.clipboard.readText()") == lines
    assert violations(app) == {}


def test_two_checkpoints_are_compared(app: browser.App) -> None:
    app.drop(written() / "state.safetensors", written() / "training.ckpt")
    panel = app.panel("Compare")
    expect(panel.get_by_role("status")).to_have_text("7 same, 0 changed, 0 removed, 2 added")
    assert violations(app) == {}
    app.drop_on(panel, written() / "sharded_bin")
    expect(panel.get_by_role("status")).to_have_text("7 same, 0 changed, 0 removed, 0 added")
    # Two shards are one checkpoint.
    app.drop(*sorted((written() / "sharded_bin").glob("*.bin")))
    expect(app.page.locator(".title")).to_contain_text("PyTorch checkpoint · 7 tensors")


def test_a_dangerous_global_is_warned_of(app: browser.App, tmp_path: Path) -> None:
    (tmp_path / "odd.pth").write_bytes(calling(os.getcwd))
    app.open(tmp_path / "odd.pth")
    expect(app.page.get_by_role("note")).to_contain_text(f"would run {os.getcwd.__module__}.getcwd")
    expect(app.panel("Checkpoint")).to_contain_text("dangerous")


def test_an_npz_is_still_an_input_of_the_open_model(app: browser.App, tmp_path: Path) -> None:
    np.savez(tmp_path / "inputs.npz", tokens=np.int64([[3, 1, 60]]))
    app.drop(ATTENTION, tmp_path / "inputs.npz", written() / "state.bin")
    expect(app.page.locator(".title b")).to_have_text("attention.onnx")
    app.tab("Run")
    expect(app.panel("Try it")).to_be_visible()
    app.drop(tmp_path / "inputs.npz")
    expect(app.panel("Try it")).to_contain_text("inputs.npz")
    expect(app.page.locator(".title b")).to_have_text("attention.onnx")


def test_in_javascript(app: browser.App) -> None:
    path = written() / "views.pth"
    script = """async (bytes) => {
        const { open } = await import("./tensorlathe.js");
        const checkpoint = await open(new File([new Uint8Array(bytes)], "views.pth"));
        const { files, warnings } = await checkpoint.convert({ to: "safetensors" });
        const { data, shape } = await checkpoint.weight("permuted");
        return {
            hasGraph: checkpoint.hasGraph,
            weights: (await checkpoint.inspect({ search: "float16", statistics: true })).weights,
            values: [Array.from(data), shape],
            check: await checkpoint.verify(files),
            warnings,
            refusal: await checkpoint.run({}).catch((error) => [error.kind, error.message]),
        };
    }"""
    found = app.page.evaluate(script, list(path.read_bytes()))
    assert found["hasGraph"] is False
    assert found["weights"] == command.inspect(path, "--search=float16", "--statistics")["weights"]
    values = np.load(written() / "expected" / "views.pth.npz")["permuted"]
    np.testing.assert_array_equal(np.reshape(*found["values"]), values)
    assert found["check"]["passed"] and "become copies: tied" in found["warnings"][-1]
    assert found["refusal"][0] == "unsupported" and "torch.export.save" in found["refusal"][1]
