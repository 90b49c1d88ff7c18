"""`tensorlathe.show`, in JupyterLab in Chromium."""

import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect

from harness import ROOT, browser

SAMPLES = ROOT / "static" / "samples"
CELLS = [
    f"""import tensorlathe
model = tensorlathe.open({str(SAMPLES / "attention.onnx")!r}, shapes={{"tokens": [7, 9]}})
view = tensorlathe.show(model, height=520)
view""",
    "print('Python has', view.selection, view.selected_op)",
    "view.selection = 'hidden'",
    f"""import shutil
shutil.unpack_archive({str(SAMPLES / "shapes.zip")!r})
tensorlathe.show("shapes", theme="dark", panels=["model"]);""",
]


@contextlib.contextmanager
def jupyter_lab(folder, cells, python=sys.executable, path=ROOT / "python"):
    """Gives the address of a notebook with these cells."""
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = nbformat.v4.new_notebook(
        cells=list(map(nbformat.v4.new_code_cell, cells)), metadata={"kernelspec": kernel}
    )
    nbformat.write(notebook, folder / "test.ipynb")
    places = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    environment = os.environ | {name: str(folder / name) for name in places} | {"PYTHONPATH": str(path)}
    token = secrets.token_hex()
    words = [
        python,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--log-level=WARN",
    ]
    words += [f"--IdentityProvider.token={token}", "--LabApp.extension_manager=readonly"]
    words += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with subprocess.Popen(words, cwd=folder, env=environment) as server:
        try:
            while not (
                found := [file for file in folder.glob("JUPYTER_RUNTIME_DIR/jpserver-*.json") if file.stat().st_size]
            ):
                assert server.poll() is None
                time.sleep(0.1)
            yield f"{json.loads(found[0].read_text())['url']}doc/tree/test.ipynb?token={token}"
        finally:
            server.terminate()


def run_cell(page, number):
    cell = page.locator(".jp-CodeCell").nth(number)
    cell.locator(".jp-InputPrompt").click()
    page.get_by_role("button", name="Run this cell and advance").click()
    expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\[\d+\]"))
    return cell


@pytest.mark.usefixtures("built")
def test_a_notebook_shows_the_graph(browsers, tmp_path):
    with (
        jupyter_lab(tmp_path, CELLS) as url,
        browsers["cpu"].new_context(viewport={"width": 1400, "height": 1600}) as context,
    ):
        addresses = []
        context.on("request", lambda request: addresses.append(request.url))
        page = context.new_page()
        app = browser.App(page, url, greeting="height=520")
        expect(page.get_by_text("(ipykernel) | Idle")).to_be_visible(timeout=120_000)
        run_cell(page, 0)
        expect(app.panel("Outputs")).to_contain_text("float32[7,9,")
        expect(page.locator("tensor-lathe")).to_have_count(1)

        app.find("softmax")
        app.until(lambda: "Softmax" in app.texts())
        expect(run_cell(page, 1)).to_contain_text("Python has")
        expect(page.locator(".jp-CodeCell").nth(1)).to_contain_text(" Softmax")
        run_cell(page, 2)
        expect(page.get_by_role("heading", name="LayerNormalization")).to_be_visible()

        # These are the notebook's keys for deleting a cell.
        page.get_by_label("Find a node").press_sequentially("dd")
        expect(page.locator(".jp-CodeCell")).to_have_count(len(CELLS))
        app.convert("TFLite")
        assert app.verdict().startswith("Check passed")

        second = run_cell(page, 3)
        expect(second.locator(".app.dark .title b")).to_have_text("shapes")
    assert {address.removeprefix("blob:").split("/")[2] for address in addresses if "//" in address[:15]} == {
        url.split("/")[2]
    }
