"""The runtime that a result is for, in the page and from JavaScript."""

from playwright.sync_api import expect

from cases.onnx_cases import Graph
from devices.forms import FORMS
from harness import command

BODY = "first = Tanh(x) angle = Atan(first) y = Sigmoid(angle)"


def test_the_page_tells_what_each_runtime_would_not_take(app, tmp_path):
    app.open(Graph("float[1,6] x", BODY).case(tmp_path).model)
    app.tab("Convert")
    app.choose("Target", "TFLite")
    runs_on = app.page.get_by_label("Runs on")
    findings = app.page.get_by_role("group", name="On the device")
    legend = app.page.locator(".legend")

    runs_on.select_option(label="XNNPACK")
    expect(findings).to_contain_text("in 2 partitions, and leaves 1 to the CPU")
    expect(findings).to_contain_text("ATAN2 is left to the CPU: XNNPACK lacks this op.")
    expect(legend).to_contain_text("left to the CPU")
    expect(app.command()).to_contain_text("--for xnnpack")
    findings.get_by_role("button").click()
    expect(app.page.locator(".node h2")).to_contain_text("Atan")

    runs_on.select_option(label="TFLite Micro")
    expect(findings).to_contain_text("The file will not run")
    app.button(name="Convert and check").click()
    assert "TFLite Micro lacks this op" in app.verdict()

    runs_on.select_option(label="Any runtime")
    expect(findings).to_have_count(0)
    expect(legend).to_have_count(0)


def test_a_tflite_file_is_judged_as_it_stands_until_it_is_converted(app, tmp_path):
    command.succeed("convert", FORMS["split_matrix"].case(tmp_path).model, "-o", tmp_path / "plain.tflite")
    app.open(tmp_path / "plain.tflite")
    app.tab("Convert")
    app.choose("Target", "TFLite")
    app.page.get_by_label("Runs on").select_option(label="GPU delegate")
    findings = app.page.get_by_role("group", name="On the device")
    expect(findings).to_contain_text("takes 0 of the file's 2 ops")
    expect(findings).to_contain_text("only read from the source")
    app.button(name="Convert and check").click()
    expect(findings).to_contain_text("takes all of the converted file's")


def test_a_profile_in_javascript(app, site, tmp_path):
    script = """async ([address, bytes]) => {
        const { open } = await import(address);
        const model = await open(new File([new Uint8Array(bytes)], "model.onnx"));
        const converted = await model.convert({ to: "tflite", profile: "xnnpack" });
        const refusal = await model.convert({ to: "tflite", profile: "micro" }).catch((error) => error.message);
        return [(await model.inspect({ profile: "xnnpack" })).fit, converted.fit, converted.warnings, refusal];
    }"""
    model = Graph("float[1,6] x", BODY).case(tmp_path).model
    predicted, fit, warnings, refusal = app.page.evaluate(script, [f"{site}tensorlathe.js", list(model.read_bytes())])
    assert predicted == fit == command.inspect(model, "--for", "xnnpack")["fit"]
    assert "is left to the CPU" in warnings[0]
    assert "TFLite Micro lacks this op" in refusal
