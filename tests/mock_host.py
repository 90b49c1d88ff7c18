"""A mock on loopback that stands for every host of models, and the ways to give it a link from Node and the page."""

import collections
import io
import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from harness import ROOT, browser


class Mock:
    """Answers only the requests that it is told of, by their path and query. A body is bytes, or a file's path."""

    def __init__(self):
        self.answers = {}
        self.files = {}
        self.served = collections.Counter()
        self.sent_bytes = collections.Counter()
        self.serves_ranges = True
        #: It is asked about each range's start, and may give a status that refuses it.
        self.on_range = lambda start: None

    def answer(self, path, body=b"", status=200, **headers):
        self.answers[path] = (status, headers, body)

    def host_model(self, folder, query=""):
        for name, body in self.files.items():
            self.answer(f"{folder}/{name}{query}", body)

    def list(self, path, *files, **headers):
        self.answer(f"/huggingface.co/api/{path}", json.dumps([{"path": file} for file in files]).encode(), **headers)

    def host_repository(self, name, folder):
        """Serves a folder as the hub does, and gives its link."""
        files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
        listing = [{"path": path, "size": file.stat().st_size} for path, file in files.items()]
        self.answer(f"/huggingface.co/api/models/{name}/tree/main?recursive=true", json.dumps(listing).encode())
        for path, file in files.items():
            self.answer(f"/huggingface.co/{name}/resolve/main/{path}", file, ETag='"1"')
        return f"https://huggingface.co/{name}"

    def bytes_of(self, ending):
        return sum(count for path, count in self.sent_bytes.items() if path.endswith(ending))

    def respond(self, request):
        status, headers, body = self.answers.get(request.path, (404, {}, b""))
        self.served[request.path] += 1
        with body.open("rb") if isinstance(body, Path) else io.BytesIO(body) as file:
            length = size = file.seek(0, io.SEEK_END)
            start = 0
            wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
            if wanted and status == 200 and self.serves_ranges:
                start, last = int(wanted[1]), min(int(wanted[2]), size - 1)
                status = self.on_range(start) or 206
                length = last + 1 - start if status == 206 else 0
                headers = {**headers, "Content-Range": f"bytes {start}-{last}/{size}"}
            request.send_response(status)
            cors = {"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "*"}
            for name, value in {**headers, **cors, "Cache-Control": "no-store", "Content-Length": length}.items():
                request.send_header(name, value)
            request.end_headers()
            file.seek(start)
            while request.command == "GET" and (part := file.read(min(length, 1 << 20))):
                self.sent_bytes[request.path] += len(part)
                length -= len(part)
                request.wfile.write(part)


@pytest.fixture(scope="module")
def browsers():
    """A browser that resolves no host name, so that a request which misses the mock goes nowhere."""
    flags = ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield {"cpu": playwright.chromium.launch(executable_path=browser.chromium(), args=flags)}


@pytest.fixture
def backend():
    return "cpu"


@pytest.fixture
def host():
    mock = Mock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            try:
                mock.respond(self)
            except ConnectionError:
                # A client may hang up on a file that is too large for it.
                self.close_connection = True

        def do_HEAD(self):
            mock.respond(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        mock.url = f"http://127.0.0.1:{server.server_port}"
        yield mock
        server.shutdown()


def in_node(mock, *links):
    script = ROOT / "tests" / "harness" / "links.js"
    return subprocess.check_output(
        ["node", script, browser.SITE, mock.url, *links], text=True, timeout=120
    ).splitlines()


def in_page(app, mock, link):
    def to_mock(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace("https:/", mock.url, 1)))

    app.page.context.route(re.compile("^https://"), to_mock)
    app.page.get_by_label("Link to a model").fill(link)
    app.button(name="Open link").click()
