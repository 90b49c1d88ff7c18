"""A result's memory and its C++, in the page and from JavaScript."""

import json

from playwright.sync_api import expect

from cases.onnx_cases import Graph
from harness import command

BODY = "wide = Concat<axis=1>(x, x, x) bent = Tanh(wide) y = ReduceMean<axes=[1]>(bent)"


def converted_by_the_command(folder, stem):
    """The model, and what the command states of its memory. The C++ lies beside it."""
    model = Graph("float[1,4000] x", BODY).case(folder).model
    result = command.succeed("convert", model, "-o", folder / f"{stem}.cc", "--json")
    return model, json.loads(result.stdout)["memory"]


def test_the_page_says_whether_a_board_is_large_enough(app, tmp_path):
    model, memory = converted_by_the_command(tmp_path, "model")
    arena_bytes = memory["arena_bytes"]
    app.open(model)
    app.tab("Convert")
    app.choose("Target", "TFLite")
    runs_on = app.page.get_by_label("Runs on")
    runs_on.select_option(label="TFLite Micro")
    app.button(name="Convert and check").click()
    step = app.page.get_by_role("region", name="Memory")
    expect(step.get_by_role("img")).to_have_accessible_name(
        "Memory over the run. Tensors take the most, 96.0 kB, at TANH bent."
    )

    ram = step.get_by_label("RAM for the arena")
    verdict = step.get_by_role("status").filter(has_text="RAM")
    for typed, sentence in [
        (str(arena_bytes), " It fits, with 0 bytes to spare."),
        ("lots", ""),
        ("64KiB", f" It does not fit: {arena_bytes - 65536} bytes are missing."),
    ]:
        ram.fill(typed)
        ram.press("Enter")
        expect(verdict).to_have_text(f"RAM: {arena_bytes} bytes.{sentence}")

    saved = tmp_path / "saved"
    saved.mkdir()
    for name in ["model.cc", "model.h"]:
        file = app.saved(saved, step.get_by_role("link", name=f"Download {name}").click)
        assert file.read_text() == (tmp_path / name).read_text()

    # The step goes with its result, and the board's sizes stay for the next.
    runs_on.select_option(label="XNNPACK")
    expect(step).to_have_count(0)
    runs_on.select_option(label="TFLite Micro")
    expect(verdict).to_contain_text("does not fit")


def test_cpp_in_javascript(app, site, tmp_path):
    script = """async ([address, bytes]) => {
        const { open } = await import(address);
        const model = await open(new File([new Uint8Array(bytes)], "a net.onnx"));
        const { memory, cpp } = await model.convert({ to: "tflite", profile: "micro" });
        const texts = await Promise.all(cpp.map(async (file) => [file.name, await file.text()]));
        return [memory, Object.fromEntries(texts), "cpp" in (await model.convert({ to: "tflite" }))];
    }"""
    model, stated = converted_by_the_command(tmp_path, "a_net")
    memory, texts, has_cpp_otherwise = app.page.evaluate(script, [f"{site}tensorlathe.js", list(model.read_bytes())])
    assert memory == stated
    assert texts == {name: (tmp_path / name).read_text() for name in ["a_net.cc", "a_net.h"]}
    assert not has_cpp_otherwise
