"""A decoder's named sizes, set in the page and from JavaScript."""

from playwright.sync_api import expect

from transformer_cases import MODELS

SHAPES = [[1, "s", 128], [1, "s", 64], [1, "s", 64], [1, 2, "p", 32], [1, 2, "p", 32], [1], []]


def test_a_size_that_is_fixed_in_one_input_is_fixed_in_all(app, tmp_path):
    app.open(MODELS["grouped"].case(tmp_path).model)
    app.set_shape("q", "1, s, 128")
    for name, shape in [("k", "[1,s,64]"), ("pv", "[1,2,p,32]"), ("last", "[1]")]:
        expect(app.page.get_by_label(f"Shape of {name}", exact=True)).to_have_value(shape)
    expect(app.panel("Outputs")).to_contain_text("float32[1,s,128]")
    app.convert("TFLite")
    expect(app.command()).to_contain_text("set_size")


def test_dims_in_javascript(app, site, tmp_path):
    script = """async ([address, bytes]) => {
        const { open } = await import(address);
        const model = await open(new File([new Uint8Array(bytes)], "decoder.onnx"), { dims: { n: 1 } });
        return (await model.inspect()).inputs.map((port) => port.shape);
    }"""
    model = MODELS["grouped"].case(tmp_path).model
    assert app.page.evaluate(script, [f"{site}tensorlathe.js", list(model.read_bytes())]) == SHAPES
