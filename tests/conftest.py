"""The options and fixtures that all tests share: the built site, its server, and the browsers that open it."""

import gc
import os
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import ROOT, browser, op_table

pytest.register_assert_rewrite("harness.checks", "harness.onnx_operators")
expect.set_options(timeout=30_000)


class Browsers(dict):
    """Maps a backend to its browser, which starts when it is first asked for."""

    def __init__(self, playwright):
        self.playwright = playwright

    def __missing__(self, backend):
        return self.setdefault(backend, browser.launch(self.playwright, webgpu=backend == "webgpu"))


def pytest_addoption(parser):
    parser.addoption("--op-table", action="store_true", help="rewrite docs/op-table.md from the tests that are run")
    parser.addoption("--long", action="store_true", help="run only the cases of tests/slow/long_cases.txt")


def pytest_configure(config):
    if config.getoption("--op-table"):
        config.pluginmanager.register(op_table.Recorder())


def pytest_collection_modifyitems(config, items):
    if config.getoption("--op-table"):
        return
    long_cases = set((ROOT / "tests" / "slow" / "long_cases.txt").read_text().splitlines())
    wants_long = config.getoption("--long")
    config.hook.pytest_deselected(items=[item for item in items if (item.nodeid in long_cases) != wants_long])
    items[:] = [item for item in items if (item.nodeid in long_cases) == wants_long]


def pytest_collection_finish():
    # The frameworks are imported by now. Each full collection would otherwise go through their millions of objects.
    gc.freeze()


@pytest.fixture(scope="session")
def built():
    """Builds the page, the npm package and a command with the page in it. That takes minutes, so few tests ask."""
    if "TENSORLATHE_IS_SET_UP" not in os.environ:
        subprocess.run(["cargo", "xtask", "setup"], cwd=ROOT, check=True)


@pytest.fixture(scope="session")
def site(built):
    """The site's URL. It lies under a path, as it may on any host."""
    with browser.serving({"some": browser.SITE}) as url:
        yield f"{url}/some/"


@pytest.fixture(scope="module")
def browsers(built):
    with sync_playwright() as playwright:
        yield Browsers(playwright)


@pytest.fixture
def backend():
    return "webgpu"


@pytest.fixture
def app(browsers, backend, site):
    with browsers[backend].new_context(viewport={"width": 1400, "height": 900}, service_workers="block") as context:
        app = browser.App(context.new_page(), site)
        yield app
        assert app.errors == []
