import pytest
from playwright.sync_api import expect, sync_playwright

from harness import browser, op_table

pytest.register_assert_rewrite("harness.checks", "harness.onnx_operators")
expect.set_options(timeout=30_000)


def pytest_addoption(parser):
    parser.addoption("--op-table", action="store_true", help="rewrite docs/op-table.md from the tests that are run")


def pytest_configure(config):
    if config.getoption("--op-table"):
        config.pluginmanager.register(op_table.Recorder())


@pytest.fixture(scope="session")
def site():
    """The site's URL. It lies under a path, as it may on any host."""
    with browser.serving({"some": browser.SITE}) as url:
        yield f"{url}/some/"


@pytest.fixture(scope="module")
def browsers():
    with sync_playwright() as playwright:
        yield {"webgpu": browser.launch(playwright, True), "cpu": browser.launch(playwright, False)}


@pytest.fixture
def backend():
    return "webgpu"


@pytest.fixture
def app(browsers, backend, site):
    with browsers[backend].new_context(viewport={"width": 1400, "height": 900}, service_workers="block") as context:
        app = browser.App(context.new_page(), site)
        yield app
        assert app.errors == []
