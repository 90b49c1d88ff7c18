"""Serves the built site on loopback, and drives Chromium."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from playwright.sync_api import expect

from . import ROOT

SITE = ROOT / "dist"
#: A software adapter needs seconds for one run of a real model.
PATIENCE_MS = 240_000
#: The headers that make a page cross-origin isolated, which lets it have threads.
ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
#: A canvas has no DOM, so it is made to keep the texts of its last frame, each with its place and its box's colour.
RECORD_DRAWN_TEXT = """
    const context = CanvasRenderingContext2D.prototype;
    const { clearRect, fill, fillText } = context;
    context.clearRect = function (...rest) {
        this.canvas.drawn = [];
        clearRect.apply(this, rest);
    };
    context.fill = function () {
        this.fills = [this.fills?.at(-1), { colour: this.fillStyle, opacity: this.globalAlpha }];
        fill.call(this);
    };
    context.fillText = function (text, x, y, ...rest) {
        const at = this.getTransform().transformPoint({ x, y });
        const box = this.fills?.findLast((item) => !["#ffffff", "#1c2027"].includes(item?.colour));
        if (at.y > 0 && at.y < this.canvas.height) this.canvas.drawn.push({ text, x: at.x, y: at.y, ...box });
        fillText.call(this, text, x, y, ...rest);
    };
"""


@contextlib.contextmanager
def serving(folders, headers=None, heard=lambda request: None):
    """Serves each folder under its prefix, and gives the server's URL. `heard` gets each request's line."""

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            prefix, _, rest = path.lstrip("/").partition("/")
            self.directory = str(folders.get(prefix, SITE / "none"))
            return super().translate_path(rest)

        def end_headers(self):
            for name, value in (headers or {}).items():
                self.send_header(name, value)
            super().end_headers()

        def log_request(self, *_):
            heard(self.requestline)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def chromium():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    return os.environ.get("CHROMIUM") or next(found)


def launch(playwright, webgpu):
    # Without the flag, headless Chromium has no adapter.
    flags = ["--enable-unsafe-webgpu"] if webgpu else ["--disable-gpu"]
    return playwright.chromium.launch(executable_path=chromium(), args=["--disable-quic", *flags])


def outcome_in_firefox(url, folder, heard):
    """Opens a page, and gives the text that it sends as `outcome?TEXT`. `heard` is a queue of the requests."""
    (folder / "profile").mkdir()
    call = [shutil.which("firefox-esr") or "firefox", "--headless", "--no-remote", "--profile", folder / "profile", url]
    with subprocess.Popen(call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as firefox:
        try:
            line = next(request for request in iter(lambda: heard.get(timeout=120), None) if "outcome?" in request)
        finally:
            firefox.terminate()
    return unquote(line.split()[1].partition("?")[2])


def until_isolated(page):
    """Waits until the site's service worker is ready, and has had the untouched page reloaded."""
    page.wait_for_function("crossOriginIsolated && document.readyState === 'complete'", timeout=PATIENCE_MS)


class App:
    """The page, as a user sees it."""

    def __init__(self, page, url, greeting="Drop a model here"):
        self.page = page
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error))
        page.add_init_script(RECORD_DRAWN_TEXT)
        page.goto(url)
        self.button = functools.partial(page.get_by_role, "button", exact=True)
        expect(page.get_by_text(greeting)).to_be_visible()

    def panel(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def drop(self, *paths, at=(400, 300)):
        """Drops files through the browser's own drag events, as from the desktop, so that folders work too."""
        session = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": step, "x": at[0], "y": at[1], "data": data})

    def open(self, path):
        self.drop(path)
        expect(self.page.locator(".title b")).to_have_text(Path(path).name, timeout=60_000)

    def set_shape(self, name, text):
        field = self.page.get_by_label(f"Shape of {name}", exact=True)
        field.fill(text)
        field.press("Enter")
        # The first edit waits for its code, and drops the result of any job that has started meanwhile.
        self.drawn()

    def canvas(self, side=0):
        return self.page.get_by_role("application").nth(side)

    def drawn(self, side=0):
        """The texts on a canvas, from the top down, once the page has nothing more to do."""
        for _ in range(2):
            expect(self.page.locator(".workspace")).to_have_attribute("aria-busy", "false", timeout=60_000)
            self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return sorted(self.canvas(side).evaluate("canvas => canvas.drawn ?? []"), key=lambda label: label["y"])

    def texts(self, side=0):
        return [label["text"] for label in self.drawn(side)]

    def until(self, holds):
        """Waits until `holds` returns a true value, and returns that value."""
        for _ in range(100):
            if found := holds():
                return found
        raise AssertionError(f"the canvas stays as it is: {self.texts()}")

    def box(self, text, side=0):
        return self.until(lambda: next((label for label in self.drawn(side) if label["text"] == text), None))

    def drawn_at(self, text, side=0):
        return {axis: at for axis, at in self.box(text, side).items() if axis in "xy"}

    def find(self, query):
        self.page.get_by_label("Find a node").fill(query)
        self.page.get_by_label("Find a node").press("Enter")
        expect(self.page.get_by_label("Find a node")).to_have_value("")

    def menu(self, title, choice):
        self.button(name=f"{title} ▾").click()
        self.page.locator(".menu").get_by_text(choice).click()
        self.page.keyboard.press("Escape")

    def saved(self, folder, act):
        with self.page.expect_download() as started:
            act()
        path = folder / started.value.suggested_filename
        started.value.save_as(path)
        return path

    def click_drawn(self, text, side=0, **options):
        self.canvas(side).click(position=self.drawn_at(text, side), **options)

    def tab(self, name):
        self.page.get_by_role("navigation", name="Panels").get_by_role("button", name=name, exact=True).click()

    def choose(self, question, answer):
        """Checks a radio button. A target's name may be followed by the count of its obstacles."""
        group = self.page.get_by_role("radiogroup", name=question, exact=True)
        group.get_by_role("radio", name=re.compile(rf"^{re.escape(answer)}( ?\d+)?$")).check()

    def drop_on(self, locator, *paths):
        locator.scroll_into_view_if_needed()
        box = locator.bounding_box()
        self.drop(*paths, at=(box["x"] + 20, box["y"] + 10))

    def convert(self, target):
        self.tab("Convert")
        self.choose("Target", target)
        self.button(name="Convert and check").click()

    def verdict(self):
        """The line that judges a conversion or a quantization, or else the error."""
        outcome = self.panel("Convert").locator(".outcome .note")
        expect(outcome).to_be_visible(timeout=PATIENCE_MS)
        return outcome.inner_text()

    def details_of_check(self):
        self.panel("Convert").get_by_text("Details of the check").click()
        return self.panel("Convert").locator(".verdict details").inner_text()

    def command(self):
        return self.panel("Convert").locator(".command")

    def download_link(self):
        return self.page.get_by_role("link", name="Download")

    def run(self, *inputs):
        """Runs the model on these files, or else on random inputs, and waits for the run's end."""
        self.tab("Run")
        panel = self.panel("Try it")
        if inputs:
            self.drop_on(panel.locator(".dropzone"), *inputs)
            expect(panel.locator(".dropzone")).to_contain_text(Path(inputs[0]).name)
        else:
            self.button(name="Run the model").click()
        expect(panel.locator("[role=status], [role=alert]")).to_be_visible(timeout=PATIENCE_MS)
        return panel

    def view_of_run(self, name):
        """Opens the Run tab at Outputs, Debugging or Profile, and gives that section."""
        self.tab("Run")
        self.choose("What to show of the run", name)
        return self.panel("Outputs of the run" if name == "Outputs" else name)

    def compare_with(self, path):
        self.tab("Compare")
        self.panel("Compare").get_by_label("Drop or choose").set_input_files(path)
        expect(self.panel("Compare").locator(".row b")).to_have_text(Path(path).name, timeout=PATIENCE_MS)

    def download(self, folder):
        return self.saved(folder, self.download_link().click)
