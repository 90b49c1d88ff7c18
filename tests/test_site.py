"""The site: offline, private, and served by the command."""

import http.client
import shutil
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from harness import ROOT, browser, command

pytestmark = pytest.mark.usefixtures("built")

SAMPLES = ROOT / "static" / "samples"


def test_a_reload_while_offline(browsers):
    with browsers["cpu"].new_context() as context:
        with browser.serving({"some": browser.SITE}) as url:
            page = browser.App(context.new_page(), f"{url}/some/").page
            browser.until_isolated(page)
            manifest = context.new_cdp_session(page).send("Page.getAppManifest")
            assert manifest["errors"] == [] and manifest["manifest"]["startUrl"] == f"{url}/some/"
        context.new_cdp_session(page).send("Network.clearBrowserCache")
        context.set_offline(True)
        app = browser.App(page, f"{url}/some/")
        app.open(SAMPLES / "edges.pb")
        app.convert("ONNX")
        assert app.verdict().startswith("Check passed")


def test_nothing_but_the_site_s_own_files_is_asked_for(browsers, tmp_path):
    np.save(tmp_path / "data.npy", np.random.default_rng(0).random((4, 32, 32, 3), np.float32))
    heard, seen = [], []
    with browser.serving({"some": browser.SITE}, heard=heard.append) as url, browsers["cpu"].new_context() as context:
        context.on("request", lambda request: seen.append(request.url))
        app = browser.App(context.new_page(), f"{url}/some/")
        app.open(SAMPLES / "edges.pb")
        app.convert("ONNX")
        assert app.verdict().startswith("Check passed")
        app.choose("Precision", "int8")
        app.page.get_by_label("Choose data files").set_input_files(tmp_path / "data.npy")
        app.button(name="Quantize and measure").click()
        expect(app.panel("Convert")).to_contain_text("4 samples ran")
    site_files = {f"/some/{path.relative_to(browser.SITE)}" for path in browser.SITE.rglob("*")} | {"/some/"}
    asked = {line.split()[1].partition("?engine=")[0] for line in heard}
    assert {line.split()[0] for line in heard} == {"GET"} and "/some/worker.js" in asked and asked <= site_files
    assert seen and all(address.startswith(f"{url}/some/") for address in seen)


@pytest.mark.parametrize("options", [[], ["--site", browser.SITE]])
def test_the_command_serves_a_model(options, app, tmp_path):
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    folder = (tmp_path / "shapes").rename(tmp_path / "my 100% #model")
    (tmp_path / "secret.txt").write_text("not the model's")
    with command.served(folder, *options) as url:
        app.page.goto(url)
        expect(app.page.locator(".title b")).to_have_text(folder.name)
        app.convert("ONNX")
        assert app.verdict().startswith("Check passed")

        address = urlsplit(url)
        model = "/" + unquote(address.query.removeprefix("url="))

        def status(path, host=address.netloc):
            connection = http.client.HTTPConnection(address.netloc)
            connection.request("GET", path, headers={"Host": host})
            return connection.getresponse().status

        assert address.hostname == "127.0.0.1" and status(model) == 200
        outside = [f"{model.rpartition('/')[0]}/{up}secret.txt" for up in ("../", "%2e%2e%2f", f"{tmp_path}/")]
        assert {status(model, "other.example"), status("/../Cargo.toml"), *map(status, outside)} == {404}


def test_completions_and_help():
    assert "--calibration" in command.succeed("completions", "bash").stdout
    examples = command.succeed("--help").stdout.split("Examples:\n")[1].splitlines()
    assert len(examples) > 4
    for example in examples:
        assert command.call(*example.split()[1:]).returncode == 1, "it parses, and only its files are missing"
