"""Threads in browsers and in Node, and how a page comes to be cross-origin isolated."""

import json
import queue
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from cases.onnx_cases import Graph
from harness import ROOT, browser, command
from harness.checks import assert_close
from harness.judges import judge_of
from harness.rust_sources import code_of

SHAPE = [1, 8, 24, 24]
#: Each kind of kernel that shares its work. Those of the products and of attention allocate in their tasks.
BODY = """
    a = Conv<pads = [1,1,1,1]>(x, full) b = Relu(a) c = Conv<group = 64, pads = [1,1,1,1]>(b, depthwise)
    heads = Constant<value_ints = [1,8,144,32]>() q = Reshape(c, heads) k = Transpose<perm = [0,1,3,2]>(q)
    scale = Constant<value_float = 0.001>() s = MatMul(q, k) t = Mul(s, scale) p = Softmax(t) v = MatMul(p, q)
    d = MatMul(v, dense) e = Erf(d) y = ReduceMean<axes = [3]>(e)
"""
WEIGHTS = {"full": [64, 8, 3, 3], "depthwise": [64, 1, 3, 3], "dense": [32, 64]}
COMPARE = """async ([url, shape, threads]) => {
    const [{ open }, { compareThreads }] = await Promise.all([import("./tensorlathe.js"), import(`${url}/threads.js`)]);
    return compareThreads(open, `${url}/model.onnx`, shape, threads);
}"""


@pytest.fixture(scope="module")
def model(built, tmp_path_factory):
    """It lies on another origin, which allows CORS as Hugging Face does, and knows nothing of isolation."""
    folder = tmp_path_factory.mktemp("threads")
    path = Graph(f"float{SHAPE} x", BODY, WEIGHTS).case(folder).model
    shutil.copy(ROOT / "tests" / "harness" / "threads.js", folder)
    given = (np.arange(np.prod(SHAPE)) % 17 / 8 - 1).astype(np.float32).reshape(SHAPE)
    with browser.serving({"models": folder}, {"Access-Control-Allow-Origin": "*"}) as url:
        yield SimpleNamespace(path=path, url=f"{url}/models", output=judge_of(path).run({"x": given})["y"])


@pytest.fixture(scope="module")
def isolated_site(built):
    with browser.serving({"some": browser.SITE}, browser.ISOLATION) as url:
        yield f"{url}/some/"


@pytest.fixture
def page(browsers):
    with browsers["cpu"].new_context(service_workers="block") as context:
        yield context.new_page()


@pytest.fixture
def visit(browsers):
    """A page that may have a service worker, and the list of its loads."""
    with browsers["cpu"].new_context() as context:
        page = context.new_page()
        loads = []
        page.on("request", lambda request: request.is_navigation_request() and loads.append(request.url))
        yield page, loads


def assert_is_right(found, model):
    assert found["differences"] == 0
    assert_close({"y": np.float32(found["output"]).reshape(model.output.shape)}, {"y": model.output})


def assert_was_shared(found, model, threads):
    assert_is_right(found, model)
    assert len(found["tasks"]) == threads and min(found["tasks"]) > 0, found["tasks"]


def test_the_command_isolates_the_page(model, page):
    with command.served("--site", browser.SITE) as url:
        page.goto(url)
        assert_was_shared(page.evaluate(COMPARE, [model.url, SHAPE, 2]), model, 2)


def test_the_service_worker_isolates_the_page_with_one_reload(model, site, visit):
    page, loads = visit
    page.goto(site)
    browser.until_isolated(page)
    assert_was_shared(page.evaluate(COMPARE, [model.url, SHAPE, 2]), model, 2)
    assert loads == [site, site]


def test_a_page_that_is_not_isolated_has_one_thread(model, app):
    found = app.page.evaluate(COMPARE, [model.url, SHAPE, 2])
    assert_is_right(found, model)
    assert found["tasks"] == [0]
    app.open(model.path)
    app.tab("Run")
    expect(app.panel("Try it")).to_contain_text("The CPU has one thread")


def test_work_is_not_reloaded_and_the_next_visit_has_threads(model, site, visit):
    page, loads = visit
    app = browser.App(page, site)
    app.open(model.path)
    page.evaluate("navigator.serviceWorker.ready.then(() => new Promise((done) => setTimeout(done, 300)))")
    assert app.texts() and loads == [site]
    page.goto(site)
    assert page.evaluate("crossOriginIsolated")


def test_a_browser_that_stays_without_isolation_reloads_only_once(site, visit):
    page, loads = visit
    # This is what a page sees whose browser passes the service worker by.
    page.add_init_script("""
        Object.defineProperty(window, "crossOriginIsolated", { value: false });
        const container = { ready: Promise.resolve(), controller: null, register: () => new Promise(() => {}) };
        Object.defineProperty(navigator, "serviceWorker", { value: container });
    """)
    page.goto(site, wait_until="commit")
    page.wait_for_function("performance.getEntriesByType('navigation')[0].type === 'reload'")
    expect(page.get_by_text("Drop a model here")).to_be_visible()
    assert loads == [site, site]


def until_workers_are(count, page):
    for _ in range(300):
        if len(page.workers) == count:
            return
        page.wait_for_timeout(50)
    raise AssertionError(f"there are {len(page.workers)} workers")


def test_the_user_chooses_the_threads_and_cancelling_ends_them(model, page, isolated_site):
    page.add_init_script("Object.defineProperty(navigator, 'hardwareConcurrency', { value: 3 })")
    app = browser.App(page, isolated_site)
    app.open(model.path)
    app.view_of_run("Profile")
    choice = page.get_by_role("combobox", name="CPU threads")
    expect(choice).to_have_value("3")
    choice.select_option("2")
    until_workers_are(1, page)
    with page.expect_worker(lambda _: len(page.workers) == 3):
        app.button(name="Time on the CPU").click()
    app.button(name="Cancel").click()
    until_workers_are(1, page)
    choice.select_option("1")
    app.button(name="Time on the CPU").click()
    expect(app.panel("Profile")).to_contain_text("on the CPU, with one thread")
    assert app.errors == []


def test_a_trap_in_a_helper_is_an_error(model, page, isolated_site):
    # A thread counts a task off in this way once it has done it.
    trap = """addEventListener("message", ({ data }) => {
        if (data.enginePort) Atomics.sub = () => { throw new WebAssembly.RuntimeError("unreachable"); };
    });"""
    script = trap + (browser.SITE / "worker.js").read_text()
    answer = {"body": script, "content_type": "text/javascript", "headers": browser.ISOLATION}
    page.context.route("**/worker.js", lambda route: route.fulfill(**answer))
    page.goto(f"{isolated_site}wasm/")
    kind, message = page.evaluate(
        """async (url) => {
            const model = await (await import("../tensorlathe.js")).open(url, { threads: 2 });
            return model.profile({ backend: "cpu" }).catch(({ kind, message }) => [kind, message]);
        }""",
        f"{model.url}/model.onnx",
    )
    assert kind == "limit" and "unreachable" in message
    until_workers_are(0, page)


def test_text_files_and_the_gpu_with_a_shared_memory(browsers, isolated_site, tmp_path):
    source = Graph("float[n,40] x", "y = MatMul(x, k)", {"k": [40, 40]}).case(tmp_path)
    path = source.model.rename(tmp_path / "größe 模型.onnx")
    with browsers["webgpu"].new_context(service_workers="block") as context:
        app = browser.App(context.new_page(), isolated_site)
        app.open(path)
        app.convert("TFLite")
        assert app.verdict().startswith("Check passed") and "GPU" in app.details_of_check()
        result = app.download(tmp_path)
    inputs = source.input_sets[0]
    assert_close(judge_of(result).run(inputs), judge_of(path).run(inputs))


def test_node(model):
    """It has more threads than a small machine has cores, so that each is also stopped in the middle of its tasks."""
    script = f"""
        import {{ open }} from "{(browser.SITE / "node.js").as_uri()}";
        import {{ compareThreads }} from "./threads.js";
        const found = await compareThreads(open, "model.onnx", {SHAPE}, 4);
        const refusal = await open("model.onnx", {{ threads: 0 }}).catch(({{ kind }}) => kind);
        console.log(JSON.stringify([found, refusal]));
    """
    folder = model.path.parent
    (folder / "package.json").write_text('{"type": "module"}')
    call = ["node", "--input-type=module", "--eval", script]
    done = subprocess.run(call, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    found, refusal = json.loads(done.stdout)
    assert_was_shared(found, model, 4)
    assert refusal == "bad_option"


def test_firefox(model, tmp_path):
    (tmp_path / "index.html").write_text(f"""<script type="module">
        import {{ open }} from "/some/tensorlathe.js";
        import {{ compareThreads }} from "{model.url}/threads.js";
        const found = await compareThreads(open, "{model.url}/model.onnx", {SHAPE}, 2).catch(String);
        fetch(`outcome?${{encodeURIComponent(JSON.stringify(found))}}`);
    </script>""")
    heard = queue.Queue()
    with browser.serving({"some": browser.SITE, "host": tmp_path}, browser.ISOLATION, heard.put) as url:
        outcome = browser.outcome_in_firefox(f"{url}/host/", tmp_path, heard)
    assert_was_shared(json.loads(outcome), model, 2)


def test_the_kernels_use_nothing_that_is_plain_memory_in_wasm():
    """`core/cpu/src/threads/mod.rs` says why. `simd` may keep what it has found out about a native processor."""
    kernels = ROOT / "core" / "cpu" / "src"
    files = [file for file in kernels.rglob("*.rs") if not {"threads", "simd"} & set(file.relative_to(kernels).parts)]
    shared_state = re.compile(r"\b(thread_local|static mut|Atomic[A-Z]\w+|Mutex|RwLock|OnceLock|LazyLock)\b")
    assert len(files) > 10 and [file.name for file in files if shared_state.search(code_of(file))] == []
