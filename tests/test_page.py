"""The page, in Chromium."""

import hashlib
import re
import shutil

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from cases.onnx_cases import Graph
from harness import browser, command, corpus
from harness.checks import check_result
from harness.judges import judge_of

SAMPLES = browser.SITE / "samples"
PATIENT = {"timeout": browser.PATIENCE_MS}
RAN_ON = {"webgpu": r"on WebGPU \(.+\): all \d+ float ops ran on the GPU", "cpu": r"on the CPU \(WebAssembly SIMD\)"}


def type_text(value):
    return f"{value['dtype']}[{','.join(map(str, value['shape']))}]"


def wire_label(value):
    sizes = "×".join(size if re.fullmatch(r"\w+", size) else f"({size})" for size in map(str, value["shape"]))
    sizes = sizes.replace("sequence_length", "sequence…")
    return sizes if value["dtype"] == "float32" else f"{value['dtype']} {sizes}"


def digest(path):
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [hashlib.sha256(file.read_bytes()).digest() for file in files if file.is_file()]


@pytest.mark.parametrize("backend", RAN_ON)
@pytest.mark.parametrize("make", corpus.DISTINCT)
def test_drop_convert_check_download(make, backend, app, tmp_path):
    case = make()
    before = digest(case.model)
    report = command.inspect(case.model, *case.options)
    app.open(case.model)
    for option in case.options[1::2]:
        app.set_shape(*option.split("="))
    for port in report["outputs"]:
        expect(app.panel("Outputs")).to_contain_text(type_text(port))
    app.drawn_at(wire_label(report["inputs"][0]))
    # A shape from deep inside, which the file need not store, is found and drawn on its edge.
    inner = [value for value in report["values"] if len(value["shape"]) > 2 and "Variable" not in value["name"]]
    app.page.get_by_label("Find a node").fill(type_text(inner[-3]))
    app.page.locator(".search li button").first.click()
    app.drawn_at(wire_label(inner[-3]))
    expect(app.panel("Node")).to_contain_text(type_text(inner[-3]))

    judge = judge_of(case.model)
    expected = [judge.run(inputs) for inputs in case.input_sets]
    for target in ("TFLite", "ONNX"):
        app.convert(target)
        assert app.verdict() == f"Check passed on {'WebGPU' if backend == 'webgpu' else 'the CPU'}"
        assert re.search(RAN_ON[backend], app.details_of_check())
        for port in report["outputs"]:
            expect(app.page.get_by_role("row").filter(has_text=port["name"]).first).to_contain_text(re.compile(r"e-\d"))
        expect(app.download_link()).to_contain_text("· checked")
        check_result(case, app.download(tmp_path), judge, expected)
    assert digest(case.model) == before


@pytest.mark.parametrize("backend", RAN_ON)
def test_one_spoiled_weight_fails_the_check(backend, app, tmp_path):
    app.open(corpus.face_detection().model)
    app.convert("ONNX")
    assert app.verdict().startswith("Check passed")
    result = app.download(tmp_path)
    model = onnx.load(result)
    filters = [weight for weight in model.graph.initializer if len(weight.dims) == 4]
    values = onnx.numpy_helper.to_array(filters[0]).copy()
    values.flat[7] += 0.5
    filters[0].raw_data = values.tobytes()
    onnx.save(model, tmp_path / "spoiled.onnx")
    for path, verdict in ((result, "Check passed"), (tmp_path / "spoiled.onnx", "Check failed")):
        app.page.get_by_label("Check another file").set_input_files(path)
        expect(app.panel("Another file")).to_contain_text(re.compile(f"About {path.name}:{verdict}"), **PATIENT)
    expect(app.panel("Another file").locator("p.differs")).to_be_visible()


def test_download_is_offered_unchecked_and_the_check_can_be_cancelled(app, tmp_path):
    case = corpus.mobilenet_frozen()
    app.open(case.model)
    app.convert("TFLite")
    expect(app.download_link()).to_contain_text("unchecked", timeout=60_000)
    expect(app.page.get_by_role("progressbar")).to_be_visible()
    app.click_drawn("Conv2D")
    expect(app.panel("Node")).to_contain_text("strides")
    app.button(name="Cancel").click()
    expect(app.page.get_by_role("progressbar")).to_have_count(0)
    expect(app.download_link()).to_contain_text("unchecked")
    assert judge_of(app.download(tmp_path)).run(case.input_sets[0])["Identity"].shape == (1, 1000)


def test_shapes_follow_an_input(app):
    app.button(name="Edge detector Frozen graph").click()
    expect(app.panel("Outputs")).to_contain_text("float32[batch,(d1+1)/2-2,(d2+1)/2-2]")
    expect(app.panel("Inputs")).to_contain_text("d1 must be at least 5")
    app.find("sobel")
    expect(app.panel("Node")).to_contain_text(re.compile(r"padding\s*VALID"))
    app.set_shape("image", "1, 101, w, 3")
    expect(app.panel("Outputs")).to_contain_text("float32[1,49,(w+1)/2-2]")
    expect(app.panel("Node")).to_contain_text("float32[1,49,(w+1)/2-2,2]")
    app.drawn_at("1×51×((w+1)/2)×1")
    app.set_shape("image", "1, 2, 2, 3")
    expect(app.panel("Problems")).to_contain_text("does not fit")
    app.set_shape("image", "1, 2x")
    expect(app.page.get_by_role("alert")).to_contain_text('"2x" is neither a size nor a name')
    app.set_shape("image", "")
    expect(app.panel("Outputs")).to_contain_text("float32[batch,")


def test_pan_and_zoom(app):
    app.open(SAMPLES / "attention.onnx")
    start = app.drawn_at("Gather")
    app.page.mouse.move(900, 500)
    app.page.mouse.down()
    app.page.mouse.move(850, 530)
    app.page.mouse.up()
    assert app.drawn_at("Gather") == pytest.approx({"x": start["x"] - 50, "y": start["y"] + 30})
    gap = app.drawn_at("Reshape")["y"] - app.drawn_at("Gather")["y"]
    app.button(name="Fit").click()
    assert app.drawn_at("hidden")["y"] - app.drawn_at("tokens")["y"] > gap


@pytest.mark.parametrize("name", ["Shape classifier", "Edge detector", "Denoiser", "Attention block"])
def test_sample(name, app):
    app.page.get_by_role("button", name=name).click()
    app.tab("Convert")
    app.button(name="Convert and check").click()
    assert app.verdict().startswith("Check passed on WebGPU")


def test_a_loop_passes_its_check(app, tmp_path):
    body = (
        "b (int64 i, bool c, float[n,4] v) => (bool d, float[n,4] w) { d = Identity(c) m = MatMul(v, k) w = Tanh(m) }"
    )
    graph = Graph(
        "float[n,4] x", f"turns = Constant<value_int = 3>() y = Loop(turns, , x) <body = {body}>", {"k": [4, 4]}
    )
    case = graph.case(tmp_path)
    app.open(case.model)
    app.convert("TFLite")
    assert app.verdict() == "Check passed on WebGPU" and re.search(RAN_ON["webgpu"], app.details_of_check())
    judge = judge_of(case.model)
    check_result(case, app.download(tmp_path), judge, [judge.run(inputs) for inputs in case.input_sets])


def test_file_and_folder_pickers(app, tmp_path):
    shutil.unpack_archive(SAMPLES / "shapes.zip", tmp_path)
    app.page.get_by_label("Open folder").set_input_files(tmp_path / "shapes")
    expect(app.page.locator(".title")).to_contain_text("shapes TensorFlow SavedModel")
    app.page.get_by_label("Open file").set_input_files(SAMPLES / "denoiser.tflite")
    expect(app.page.locator(".title")).to_contain_text("denoiser.tflite TFLite")


def test_unknown_ops_are_shown_and_all_listed(app, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    model = Graph("float[2,2] x", "a = my.Swirl(x) b = Relu(a) c = my.Twist(b) y = my.Swirl(c)").model()
    model.graph.node[0].name = markup
    onnx.save(model, tmp_path / "odd.onnx")
    app.open(tmp_path / "odd.onnx")
    app.drawn_at("my.Twist")
    expect(app.panel("Outputs")).to_contain_text('Unknown because of "y": this op is not supported.')
    app.convert("TFLite")
    assert f'my.Swirl at "{markup}", "y"' in app.verdict() and 'my.Twist at "c"' in app.verdict()
    expect(app.download_link()).to_have_count(0)
    app.tab("Model")
    app.panel("Problems").get_by_role("button", name=markup).click()
    expect(app.panel("Node")).to_contain_text("this op is not supported")


def test_bad_files_get_a_message_and_the_page_goes_on(app, tmp_path):
    whole = (SAMPLES / "attention.onnx").read_bytes()
    for content, message in ((b"", "is empty"), (whole[:2000], "is cut short"), (b"Dear diary,", "not a model")):
        (tmp_path / "bad.onnx").write_bytes(content)
        app.drop(tmp_path / "bad.onnx")
        expect(app.page.get_by_role("alert")).to_contain_text(re.compile(f"bad.onnx: .*{message}"))
    app.open(SAMPLES / "attention.onnx")
    expect(app.page.get_by_role("alert")).to_have_count(0)


def test_element_opens_its_src(app):
    app.page.evaluate("document.querySelector('tensor-lathe').setAttribute('src', 'samples/attention.onnx')")
    expect(app.panel("Outputs")).to_contain_text("float32[batch,length,16]")


@pytest.mark.parametrize("backend", RAN_ON)
def test_script_api(backend, app):
    report, result, output, check, errors = app.page.evaluate("""async () => {
        const { open } = await import("./tensorlathe.js");
        const model = await open("samples/attention.onnx");
        const { files } = await model.convert({ to: "tflite" });
        // An input may be part of a larger array, and stays the caller's for the next run.
        const tokens = { data: new BigInt64Array([9n, 3n, 1n, 60n, 9n]).subarray(1, 4), shape: [1, 3] };
        await model.run({ tokens });
        const { hidden } = await model.run({ tokens });
        const output = { ...hidden, data: [...hidden.data] };
        const results = [await model.inspect(), files[0].name, output, await model.verify(files)];
        const errors = [await model.run({ tokens: { data: [64], shape: [1, 1] } }).catch(String)];
        model.close();
        return [...results, [...errors, await model.inspect().catch(String)]];
    }""")
    assert report == command.inspect(SAMPLES / "attention.onnx")
    assert result == "attention.tflite" and check["passed"] and (check["gpu"] is None) == (backend == "cpu")
    expected = judge_of(SAMPLES / "attention.onnx").run({"tokens": np.array([[3, 1, 60]])})["hidden"]
    np.testing.assert_allclose(np.reshape(output["data"], output["shape"]), expected, atol=1e-5)
    assert "the index 64 lies outside" in errors[0] and "closed" in errors[1]


def test_the_changes_of_a_conversion_are_listed(app, tmp_path):
    printed = command.succeed("convert", SAMPLES / "edges.pb", "-o", tmp_path / "result.onnx").stderr.splitlines()
    app.open(SAMPLES / "edges.pb")
    app.convert("ONNX")
    app.page.get_by_text("What the passes changed").click()
    assert app.page.locator(".changes p").all_inner_texts() == printed[:-1] != []


def test_script_options_of_a_conversion(app):
    changes, shape = app.page.evaluate("""async () => {
        const { open } = await import("./tensorlathe.js");
        const { files, changes } = await (await open("samples/edges.pb")).convert({ to: "onnx", layout: "nchw" });
        return [changes, (await (await open(files)).inspect()).inputs[0].shape];
    }""")
    assert shape[1] == 3 and changes[0]["pass"] == "interface" and changes[0]["ops"]["transpose"] > 0
