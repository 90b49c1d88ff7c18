"""The element embedded in another site's page, from a second origin, under the documented content security policy."""

import queue
import re
import shutil
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

from harness import ROOT, browser
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of

SAMPLES = ROOT / "static" / "samples"
POLICY = re.search(r"```\n(default-src.*?)```", (ROOT / "docs" / "embedding.md").read_text(), re.DOTALL)[1]
LISTEN = """
    window.heard = [];
    addEventListener("securitypolicyviolation", (event) => heard.push(["violation", event.violatedDirective]), true);
    for (const type of ["loaded", "selected", "converted", "error"]) {
        addEventListener(type, (event) => heard.push([type, event.detail]), true);
    }
    window.workers = 0;
    window.Worker = class extends Worker {
        constructor(...all) { super(...all); workers++; }
        terminate() { workers -= !this.hasEnded; this.hasEnded = true; super.terminate(); }
    };
"""


@pytest.fixture
def host(tmp_path):
    """Yields a function that serves a page with a given body and returns its URL. The host's requests are recorded."""
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    (tmp_path / "page.css").write_text("* { font-family: cursive; color: red } .far { height: 3000px }")
    heard = queue.Queue()
    with browser.serving({"lib": browser.SITE}, {"Access-Control-Allow-Origin": "*"}) as origin:
        policy = " ".join(POLICY.replace("https://cdn.example", origin).split())
        with browser.serving({"host": tmp_path}, {"Content-Security-Policy": policy}, heard.put) as url:

            def page(body):
                script = f'<script type="module" src="{origin}/lib/tensorlathe.js"></script>'
                (tmp_path / "index.html").write_text(
                    f"<!doctype html><link rel=stylesheet href=page.css>{script}{body}"
                )
                return f"{url}/host/"

            page.heard = heard
            yield page


@pytest.fixture
def page(browsers):
    with browsers["cpu"].new_context(viewport={"width": 1200, "height": 800}) as context:
        context.add_init_script(LISTEN)
        yield context.new_page()


def test_attributes_events_and_methods(host, page, tmp_path):
    page.goto(host('<tensor-lathe src="attention.onnx" theme="dark" panels="model run"></tensor-lathe>'))
    element = page.locator("tensor-lathe")
    title = page.locator(".title b")
    expect(title).to_have_text("attention.onnx")
    expect(page.locator(".app")).to_have_class(re.compile("dark"))
    expect(page.locator(".tabs button")).to_have_text(["Model", "Convert", "Run"])
    assert "cursive" not in title.evaluate("element => getComputedStyle(element).fontFamily")
    page.get_by_role("button", name="Convert", exact=True).click()
    page.get_by_role("button", name="Convert and check").click()
    expect(page.get_by_text("Check passed")).to_be_visible()
    expect(page.get_by_role("radiogroup", name="Precision")).to_have_count(0)
    page.get_by_role("button", name="Model", exact=True).click()
    page.get_by_label("Shape of tokens", exact=True).fill("2,5")
    page.keyboard.press("Enter")
    expect(page.get_by_text("float32[2,5,16]")).to_be_visible()

    node = onnx.load(SAMPLES / "attention.onnx").graph.node[0]
    element.evaluate("(element, name) => element.select(name)", node.name or node.output[0])
    expect(page.get_by_role("region", name="Node", exact=True)).to_contain_text(node.op_type)
    data = element.evaluate("async element => [...await (await element.convert({ to: 'tflite' })).files[0].bytes()]")
    (result := tmp_path / "result.tflite").write_bytes(bytes(data))
    inputs = random_inputs({"tokens": ([2, 5], "int64", 0, 64)})
    assert judge_of(result).free_axes() == {"tokens": [False, False]}
    assert_close(judge_of(result).run(inputs), judge_of(SAMPLES / "attention.onnx").run(inputs))

    assert "HTTP 404" in element.evaluate("element => element.load('nothing.onnx').catch(String)")
    assert element.evaluate("element => element.load('edges.pb')")["format"] == "graphdef"
    element.evaluate("element => { element.setAttribute('panels', ''); element.setAttribute('theme', 'light'); }")
    expect(page.locator("aside, .dark")).to_have_count(0)
    heard = page.evaluate("heard")
    assert [event[0] for event in heard] == ["loaded", "converted", "selected", "converted", "error", "loaded"]
    assert heard[0][1]["inputs"][0]["name"] == "tokens" and heard[2][1]["op"] == node.op_type


@pytest.mark.parametrize(
    ("panels", "tabs", "precisions"),
    [
        ("quantize costs", ["Convert", "Costs"], 7),
        ("convert", ["Convert"], 8),
        ("model quantize", ["Model", "Convert"], 8),
    ],
)
def test_each_name_of_a_panel(panels, tabs, precisions, host, page):
    page.goto(host(f'<tensor-lathe src="attention.onnx" panels="{panels}"></tensor-lathe>'))
    expect(page.locator(".tabs button")).to_have_text(tabs)
    page.get_by_role("button", name="Convert", exact=True).click()
    expect(page.get_by_role("radiogroup", name="Precision").get_by_role("radio")).to_have_count(precisions)


def test_it_starts_in_view_and_leaves_the_page_its_scrolling_and_keys(host, page):
    page.goto(host('<div class="far"></div><tensor-lathe src="edges.pb"></tensor-lathe><div class="far"></div>'))
    page.wait_for_function("() => customElements.get('tensor-lathe')")
    page.keyboard.press("/")
    assert page.evaluate("[workers, performance.getEntries().filter((item) => /wasm$/.test(item.name))]") == [0, []]
    page.evaluate("scrollTo(0, 2950)")
    canvas = page.get_by_role("application")
    canvas.hover(position={"x": 30, "y": 300})
    page.mouse.wheel(0, 40)
    page.wait_for_function("() => scrollY === 2990")
    page.keyboard.press("ArrowDown")
    page.wait_for_function("() => scrollY === 3030")
    canvas.click(position={"x": 30, "y": 300})
    page.evaluate("addEventListener('wheel', (event) => (window.wasTaken = event.defaultPrevented))")
    page.mouse.wheel(0, 40)
    page.wait_for_function("() => window.wasTaken")


def test_ten_work_on_their_own(host, page):
    names = ["attention.onnx", "edges.pb", "denoiser.tflite", "shapes.zip", "edges.pb"] * 2
    page.goto(host("<tensor-lathe></tensor-lathe>" * 10))
    results = page.locator("tensor-lathe").evaluate_all(
        """(all, names) => Promise.all(all.map(async (element, at) => {
            await element.load(names[at]);
            return (await element.convert({ to: "stablehlo" })).files[0].name;
        }))""",
        names,
    )
    assert results == [f"{Path(name).stem}.mlir" for name in names]
    page.locator("tensor-lathe").first.evaluate("element => element.remove()")
    expect(page.locator(".title b")).to_have_text(names[1:])


def test_adding_and_removing_one_grows_no_memory(host, page):
    # The UI's is the only wasm that the page's own thread instantiates.
    page.add_init_script("""WebAssembly.Instance = class extends WebAssembly.Instance {
        constructor(...args) { super(...args); globalThis.uiMemory ??= this.exports.memory; }
    }""")
    page.goto(host(""))
    session = page.context.new_cdp_session(page)

    def after(rounds):
        wasm = page.evaluate(
            """async (rounds) => {
                for (let round = 0; round < rounds; round++) {
                    const element = document.body.appendChild(document.createElement("tensor-lathe"));
                    await element.load("attention.onnx");
                    await new Promise(requestAnimationFrame);
                    element.remove();
                }
                heard.length = 0;
                return uiMemory.buffer.byteLength;
            }""",
            rounds,
        )
        page.wait_for_function("() => workers === 0")
        for _ in range(3):
            session.send("HeapProfiler.collectGarbage")
        return wasm, session.send("Memory.getDOMCounters")["nodes"], session.send("Runtime.getHeapUsage")["usedSize"]

    before = after(20)
    later = after(100)
    assert later[0] <= before[0] + 2**16 and later[1] <= before[1] + 300 and later[2] < before[2] + 1e6, (before, later)


def test_firefox(host, tmp_path):
    (tmp_path / "test.js").write_text("""
        const element = document.querySelector("tensor-lathe");
        const shown = async (query) => {
            while (!element.shadowRoot.querySelector(query)) await new Promise((done) => setTimeout(done, 50));
            return element.shadowRoot.querySelector(query);
        };
        const work = async () => {
            await element.load("shapes.zip");
            (await shown(".tabs button:nth-child(2)")).click();
            (await shown(".next .primary")).click();
            const [verdict, canvas] = [await shown("[aria-label=Convert] .note"), await shown("canvas.graph")];
            const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
            return `${new Set(new Uint32Array(pixels.buffer)).size} ${verdict.textContent}`;
        };
        fetch(`outcome?${await work().catch(String)}`);
    """)
    url = host('<tensor-lathe></tensor-lathe><script type="module" src="test.js"></script>')
    colours, verdict = browser.outcome_in_firefox(url, tmp_path, host.heard).split(" ", 1)
    assert verdict.startswith("Check passed on the CPU") and int(colours) > 20, (colours, verdict)
