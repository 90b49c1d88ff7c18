"""Runs models through the JavaScript API, on the GPU that `strict_gpu.js` makes of SwiftShader."""

import base64
import contextlib
import json
from pathlib import Path

import numpy as np

from . import browser

SCRIPT = Path(__file__).with_suffix(".js").read_text()
OPEN = """async (url) => {
    globalThis.model?.close();
    globalThis.model = await (await import("/site/tensorlathe.js")).open(url);
}"""
RUN = """async ([given, options]) => {
    const inputs = {};
    for (const [name, shape, kind, text] of given) {
        const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
        inputs[name] = { shape, data: new globalThis[kind](bytes.buffer) };
    }
    const warnings = [];
    const outputs = await model.run(inputs, { ...options, onWarning: (message) => warnings.push(message) });
    const encoded = ([name, { data, shape, dtype }]) => {
        const letters = Array.from(new Uint8Array(data.buffer), (byte) => String.fromCharCode(byte));
        return [name, shape, dtype, btoa(letters.join(""))];
    };
    return [Object.entries(outputs).map(encoded), warnings];
}"""
ARRAYS = {"int64": "BigInt64Array", "bool": "Uint8Array", "float16": "Uint16Array"}


def install(context, **settings):
    """Puts the script ahead of the engine in each later worker.

    With `divisors`, "+" or "-", quotients are off in that direction, overflow gives nonsense, and bounds are watched.
    A shader that holds the text `spoil` does not compile.
    """
    settings = {"hardware": True, "subgroups": True} | settings
    worker = (browser.SITE / "worker.js").read_text()
    body = f"globalThis.settings = {json.dumps(settings)};\n{SCRIPT}\n{worker}"
    context.route("**/worker.js", lambda route: route.fulfill(body=body, content_type="text/javascript"))


class OpenModel:
    def __init__(self, page, worker):
        self.page = page
        self.worker = worker

    def run(self, inputs, **options):
        """Gives the outputs and the warnings."""

        def encoded(name, array):
            kind = ARRAYS.get(array.dtype.name, f"{array.dtype.name.capitalize()}Array")
            return [name, list(array.shape), kind, base64.b64encode(array.tobytes()).decode()]

        outputs, warnings = self.page.evaluate(RUN, [[encoded(*item) for item in inputs.items()], options])
        return {
            name: np.frombuffer(base64.b64decode(text), dtype).reshape(shape) for name, shape, dtype, text in outputs
        }, warnings

    def seen(self, name):
        return self.worker.evaluate(f"seen.{name}")

    def change(self, **settings):
        self.worker.evaluate("changes => { Object.assign(settings, changes) }", settings)

    def assert_kept_to_the_rules(self):
        assert self.worker.evaluate("strayShader()") is None, "this shader went out of bounds"
        assert self.seen("infinities") == 0


@contextlib.contextmanager
def opened(chromium, model, **settings):
    with (
        browser.serving({"site": browser.SITE, "models": model.parent}) as url,
        chromium.new_context(service_workers="block") as context,
    ):
        install(context, **settings)
        page = context.new_page()
        page.goto(f"{url}/site/wasm/")
        with page.expect_worker() as started:
            page.evaluate(OPEN, f"{url}/models/{model.name}")
        yield OpenModel(page, started.value)
