"""Serves the built site on loopback, and drives Chromium."""

import contextlib
import functools
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import expect

from . import ROOT

SITE = ROOT / "dist"
#: A software adapter needs seconds for one run of a real model.
PATIENCE_MS = 240_000
#: The canvas has no DOM, so the texts drawn on it are recorded, with where they were drawn.
RECORD_DRAWN_TEXT = """
    window.drawn = new Map();
    const fillText = CanvasRenderingContext2D.prototype.fillText;
    CanvasRenderingContext2D.prototype.fillText = function (text, x, y, ...rest) {
        const at = this.getTransform().transformPoint({ x, y });
        if (at.y > 0 && at.y < this.canvas.height) drawn.set(text, { x: at.x, y: at.y });
        fillText.call(this, text, x, y, ...rest);
    };
"""


@contextlib.contextmanager
def serving(folders):
    """Serves each folder under its prefix, and gives the server's URL."""

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            prefix, _, rest = path.lstrip("/").partition("/")
            self.directory = str(folders.get(prefix, SITE / "none"))
            return super().translate_path(rest)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def launch(playwright, webgpu):
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    executable = os.environ.get("CHROMIUM") or next(found)
    # Without the flag, headless Chromium has no adapter.
    flags = ["--enable-unsafe-webgpu"] if webgpu else ["--disable-gpu"]
    return playwright.chromium.launch(executable_path=executable, args=["--disable-quic", *flags])


class App:
    """The page, as a user sees it."""

    def __init__(self, page, url):
        self.page, self.errors = page, []
        page.on("pageerror", lambda error: self.errors.append(error))
        page.add_init_script(RECORD_DRAWN_TEXT)
        page.goto(url)
        self.button = functools.partial(page.get_by_role, "button", exact=True)
        expect(page.get_by_text("Drop a model here")).to_be_visible()

    def panel(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def drop(self, *paths):
        """A drag from the desktop, as the browser itself delivers it, so that folders work too."""
        session = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": step, "x": 400, "y": 300, "data": data})

    def open(self, path):
        self.drop(path)
        expect(self.page.locator(".title b")).to_have_text(Path(path).name, timeout=60_000)

    def set_shape(self, name, text):
        field = self.page.get_by_label(f"Shape of {name}", exact=True)
        field.fill(text)
        field.press("Enter")

    def drawn_at(self, text):
        return self.page.wait_for_function("text => drawn.get(text)", arg=text).json_value()

    def click_drawn(self, text):
        self.page.locator("canvas").click(position=self.drawn_at(text))

    def convert(self, target):
        self.page.get_by_role("radio", name=target).check()
        self.button(name="Convert").click()

    def verdict(self):
        outcome = self.panel("Convert").locator(".note")
        expect(outcome).to_be_visible(timeout=PATIENCE_MS)
        return outcome.inner_text()

    def download(self, folder):
        with self.page.expect_download() as started:
            self.page.get_by_role("link", name="Download").click()
        path = folder / started.value.suggested_filename
        started.value.save_as(path)
        return path
