"""Running on the user's input in the page, and looking inside that run."""

import base64
import io

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from playwright.sync_api import expect

from cases import faults, gradient_cases, tensorflow_cases
from harness import browser, command, corpus, real_inputs
from harness.judges import judge_of

EMOTIONS = ["angry", "disgust", "fear", "happy", "sad", "surprise", "<b>neutral</b>"]
PATIENT = {"timeout": browser.PATIENCE_MS}


def opened(app, model, *inputs):
    app.open(model)
    app.run(*inputs)
    return app.page.locator("aside .sheet:visible")


def brightness(image):
    data = base64.b64decode(image.get_attribute("src", **PATIENT).partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), float) @ [0.299, 0.587, 0.114]


def likeness(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


@pytest.mark.parametrize("backend", ["webgpu", "cpu"])
def test_top_class_feature_map_and_saliency(backend, app, tmp_path):
    path = corpus.emotions().model
    pixels = real_inputs.crops(1, 64, 64, 0, "L")
    model = keras.models.load_model(path, compile=False)
    # The page takes this scaling from the first batch norm.
    x = tf.constant(pixels / np.float32(127.5) - 1)
    Image.fromarray(pixels[0, ..., 0]).save(tmp_path / "face.png")
    (tmp_path / "labels.txt").write_text("\r\n".join(EMOTIONS), "utf-8-sig")
    with tf.GradientTape() as tape:
        tape.watch(x)
        maps, scores = keras.Model(model.inputs[0], [model.get_layer("conv2d_1").output, model.outputs[0]])(x)
        best = tf.reduce_max(scores)

    panel = opened(app, path, tmp_path / "face.png", tmp_path / "labels.txt")
    expect(panel.get_by_role("status")).to_contain_text("on the GPU" if backend == "webgpu" else "on the CPU")
    classes = panel.get_by_label("Top classes").get_by_role("button")
    expect(classes.locator("span")).to_have_text([EMOTIONS[at] for at in np.argsort(-scores[0].numpy())[:5]])
    assert likeness(brightness(panel.locator(".fed img")), pixels) > 0.99
    np.testing.assert_allclose(np.load(app.saved(tmp_path, app.button(name="Save").click)), scores, atol=1e-4)

    app.click_drawn(app.until(lambda: next((text for text in app.texts() if "62×62×8" in text), None)))
    expect(panel.locator(".answer").first).to_contain_text("conv2d_1 float32[1,62,62,8]", **PATIENT)
    assert likeness(brightness(panel.get_by_alt_text("Channel 3")), maps[0, ..., 3]) > 0.97
    expect(panel.get_by_role("img", name="Histogram")).to_be_visible()
    np.testing.assert_allclose(np.load(app.saved(tmp_path, app.button(name="Download .npy").click)), maps, atol=1e-4)

    app.button(name="Saliency").click()
    assert likeness(brightness(panel.locator(".answer .picture img")), np.abs(tape.gradient(best, x))) > 0.7
    app.view_of_run("Outputs")
    classes.nth(1).click()
    app.view_of_run("Debugging")
    app.button(name="Grad-CAM").click()
    expect(panel).to_contain_text(f"Element {np.argsort(-scores[0].numpy())[1]} of", **PATIENT)
    app.button(name="Sensitivity").click()
    expect(app.page.locator(".legend")).to_contain_text("Signal to noise", **PATIENT)
    if backend == "webgpu":
        app.button(name="GPU against CPU").click()
        expect(panel).to_contain_text("The two runs agree", **PATIENT)


@pytest.mark.parametrize("backend", ["cpu"])
@pytest.mark.parametrize("fault", ["epsilon", "nan"])
def test_a_fault_in_a_renamed_minilm(fault, app, tmp_path):
    source = corpus.minilm().model
    faulty = tmp_path / "faulty.onnx"
    command.succeed("convert", source, "-o", faulty)
    node = faults.planted(faulty, faulty, *faults.OF_MINILM[fault])
    panel = opened(app, faulty)
    app.view_of_run("Debugging")
    app.button(name="First NaN").click()
    expect(panel).to_contain_text(
        f'NaN comes from node "{node}"' if fault == "nan" else "every tensor is finite", **PATIENT
    )
    app.compare_with(source)
    app.tab("Run")
    app.button(name="Against the other model").click()
    expect(panel).to_contain_text(f"In faulty.onnx, at {node}In ", **PATIENT)
    expect(app.page.locator(".legend")).to_contain_text("Relative error")
    expect(app.panel("Node")).to_contain_text(node)


@pytest.mark.parametrize("backend", ["cpu"])
def test_typed_values_and_saved_outputs(app, tmp_path):
    model = corpus.minilm().model
    ids = np.array([[101, 7592, 2088, 102]])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    np.savez(tmp_path / "saved.npz", **judge_of(model).run(inputs))
    panel = opened(app, model)
    field = panel.get_by_label("Values of input_ids")
    for text, outcome in {"101, 0.5": "no int64", "101 x": '"x" is not a number', str(ids): "float32[1,4,384]"}.items():
        field.fill(text)
        field.press("Enter")
        expect(panel).to_contain_text(outcome, **PATIENT)
    app.view_of_run("Debugging")
    expect(panel).to_contain_text("our own reading of the source")
    panel.get_by_label("Against saved outputs").set_input_files(tmp_path / "saved.npz")
    expect(panel).to_contain_text("The outputs agree with the saved ones", **PATIENT)


@pytest.mark.parametrize("backend", ["cpu"])
def test_each_output_as_it_is_best_read(app, tmp_path):
    def body(x):
        return x[..., :3], x, tf.reshape(x[..., 0], [1, -1]), x[0, 0, :2]

    x = np.random.default_rng(0).uniform(0, 9, (12, 12, 5))
    np.save(tmp_path / "x.npy", x)
    opened(app, tensorflow_cases.case(body, [1, 12, 12, 5]).frozen_graph(tmp_path).model, tmp_path / "x.npy")
    panel = app.panel("Outputs of the run")
    expect(panel.locator("figcaption")).to_contain_text(["As a picture", "Each pixel's class", "From"])
    picture, mask = map(brightness, panel.locator(".picture img").all())
    assert likeness(picture, x[..., :3] @ [0.299, 0.587, 0.114]) > 0.99
    assert len(set(zip(mask.flat, x.argmax(2).flat, strict=True))) == len(set(mask.flat)) == 5
    expect(panel.get_by_label("First values").locator("dd").first).to_have_text(str(np.float32(x[0, 0, 0])))


@pytest.mark.parametrize("backend", ["cpu"])
def test_a_custom_gradient_is_warned_of(app, tmp_path):
    panel = opened(app, gradient_cases.rounding(tmp_path, is_custom=True))
    app.view_of_run("Debugging")
    app.button(name="Saliency").click()
    expect(panel.locator(".answer .warning")).to_contain_text('rounded/IdentityN" has a custom gradient', **PATIENT)
