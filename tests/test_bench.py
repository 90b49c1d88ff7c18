"""Profiles, in the command and the page. Nothing here depends on how fast the machine is."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from cases.onnx_cases import Graph
from harness import browser, command, corpus
from harness.checks import assert_close, random_inputs
from harness.judges import judge_of


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_profile_accounts_for_the_run(backend):
    model = corpus.mobilenet_frozen().model
    found = json.loads(command.succeed("bench", model, "--backend", backend, "--threads", 1, "--json").stdout)
    assert 0 < found["least_ms"] <= found["median_ms"] and found["runs"] >= 3
    assert len(found["profile"]) >= 52 and {step["on_gpu"] for step in found["profile"]} == {backend == "gpu"}
    # The nodes' times come from the profiled runs, and are scaled down if those were slower than the median run.
    whole_ms = min(found["profiled_ms"], found["median_ms"])
    assert 0.5 < sum(step["ms"] for step in found["profile"]) / whole_ms <= 1 + 1e-9


def test_the_table_names_kernels_and_nodes():
    text = command.succeed("bench", corpus.face_detection().model, "--backend", "cpu").stdout
    assert "the median of" in text and "  grouped_conv" in text.split("By kernel")[1].split("Slowest nodes")[0]


def test_float16_is_used_only_when_asked(tmp_path):
    case = Graph("float[n,256] x", "y = MatMul(x, k)", {"k": [256, 256]}).case(tmp_path)
    inputs = random_inputs({"x": [200, 256]})
    for options, tolerance in (([], 1e-5), (["--float16"], 5e-3)):
        assert_close(command.run(case.model, inputs, "gpu", *options)[0], judge_of(case.model).run(inputs), tolerance)


@pytest.mark.parametrize("device", ["GPU", "CPU"])
def test_the_page_lists_and_colours_the_times(device, app, tmp_path):
    body = "a = MatMul(x, k) b = Softmax(a) y = ReduceMax(b)"
    app.open(Graph("float[256,512] x", body, {"k": [512, 512]}).case(tmp_path).model)
    app.view_of_run("Profile")
    app.button(name=f"Time on the {device}").click()
    expect(app.panel("Profile")).to_contain_text(f"ms on the {device}", timeout=browser.PATIENCE_MS)
    rows = [row.split("\t") for row in app.panel("Profile").locator("tbody tr").all_inner_texts()]
    assert {row[0].split()[0]: row[1] for row in rows} == dict.fromkeys(["MatMul", "Softmax", "ReduceMax"], device)
    assert sum(float(row[3].rstrip("%")) for row in rows) == pytest.approx(100, abs=0.2)
    expect(app.page.locator(".legend")).to_contain_text("Time")


@pytest.mark.parametrize("is_relaxed", [True, False])
def test_both_engines_follow_a_script_s_pins(is_relaxed, app, site):
    # The open page may still be fetching its engine, which would be counted among the script's requests.
    app.page.goto("about:blank")
    fetched = []
    app.page.on("request", lambda request: fetched.append(request.url))
    if not is_relaxed:
        app.page.add_init_script("WebAssembly.validate = () => false")
    app.page.goto(site)
    profile, data = app.page.evaluate("""async () => {
        const { open } = await import("./tensorlathe.js");
        const { profile } = await (await open("samples/attention.onnx")).profile({ backend: "gpu" });
        const pins = { [profile.findLast((timing) => timing.op === "MatMul").node]: "cpu" };
        const model = await open("samples/attention.onnx", { pins });
        const { hidden } = await model.run({ tokens: { data: [3, 1, 60], shape: [1, 3] } });
        return [await model.profile({ backend: "gpu" }), [...hidden.data]];
    }""")
    kernels = {url.rsplit("/")[-1].split(".")[0] for url in fetched if "engine-kernels" in url}
    assert kernels == {"engine-kernels-relaxed" if is_relaxed else "engine-kernels"}
    assert min(profile["placement"]["cpu_ops"], profile["placement"]["gpu_ops"]) > 0
    expected = judge_of(browser.SITE / "samples/attention.onnx").run({"tokens": np.array([[3, 1, 60]])})["hidden"]
    np.testing.assert_allclose(data, expected.ravel(), atol=1e-5)
