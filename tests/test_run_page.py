"""The Run tab's inputs and outputs: scaling, batches, labels, boxes and sound."""

import base64
import io
import wave

import keras
import numpy as np
import pytest
from playwright.sync_api import expect

from cases.onnx_cases import Graph, floats
from cases.viewer_cases import saved
from cases.workbench_cases import CLASSES, classifier, picture, pictures, scores

pytestmark = pytest.mark.parametrize("backend", ["cpu"])


@pytest.fixture
def model(app, tmp_path):
    app.open(path := classifier(tmp_path / "net.onnx"))
    return path


def shown_classes(app, of=""):
    return app.page.get_by_label(f"Top classes{of}").locator("span")


def best_first(model, path):
    return [CLASSES[index] for index in np.argsort(-scores(model, path))[:5]]


def labels(folder, text):
    (folder / "labels.txt").write_text(text)
    return folder / "labels.txt"


def test_labels_with_a_blank_last_line_and_too_few(app, model, tmp_path):
    photo = picture(tmp_path / "photo.png", 0)
    panel = app.run(photo, labels(tmp_path, "\n".join(CLASSES) + "\n\n"))
    expect(shown_classes(app)).to_have_text(best_first(model, photo))
    app.run(labels(tmp_path, "\n".join(CLASSES[1:])))
    expect(panel.locator(".warning, .caveat").filter(has_text="9 labels")).to_contain_text("10")
    expect(shown_classes(app).first).to_have_text(f"class {scores(model, photo).argmax()}")


def test_an_unreadable_file_blocks_no_later_input(app, model, tmp_path):
    (tmp_path / "broken.npy").write_bytes(b"no array")
    panel = app.run(tmp_path / "broken.npy")
    expect(panel.locator(".note").first).to_contain_text("broken.npy")
    photo = picture(tmp_path / "photo.png", 0)
    app.run(photo, labels(tmp_path, "\n".join(CLASSES)))
    expect(shown_classes(app)).to_have_text(best_first(model, photo))
    expect(panel).not_to_contain_text("broken.npy")


@pytest.mark.parametrize("batch", ["n", "1"])
def test_each_picture_of_a_batch_has_its_classes(batch, app, model, tmp_path):
    app.set_shape("x", f"{batch}, 3, 8, 8")
    photos = [picture(tmp_path / f"{seed}.png", seed) for seed in (1, 2)]
    panel = app.run(*photos, labels(tmp_path, "\n".join(CLASSES)))
    expect(panel.locator(".fed img")).to_have_count(2)
    for photo in photos:
        expect(shown_classes(app, f" of {photo.name}")).to_have_text(best_first(model, photo))
    profile = app.view_of_run("Profile")
    app.button(name="Time on the CPU").click()
    expect(profile).to_contain_text(f"float32[{2 if batch == 'n' else 1},3,8,8]")


def test_a_rescaling_layer_answers_the_question_for_both_tabs(app, tmp_path):
    layers = [keras.layers.Rescaling(1 / 127.5, -1), keras.layers.Conv2D(4, 3), keras.layers.GlobalMaxPool2D()]
    keras.Sequential([keras.Input([8, 8, 3]), *layers]).save(tmp_path / "net.keras")
    app.open(tmp_path / "net.keras")
    panel = app.run(picture(tmp_path / "photo.png", 0))
    expect(panel.get_by_role("radio", name="0 to 255")).to_be_checked()
    expect(panel.locator(".command")).to_have_text("--mean 0 --std 1")
    app.choose("Scaling of pictures", "Custom")
    panel.get_by_label("Divide by").fill("2")
    panel.get_by_label("Divide by").press("Enter")
    expect(panel).to_contain_text("The model suggests another scaling")

    app.tab("Convert")
    app.choose("Precision", "int8")
    app.drop_on(app.panel("Convert").locator(".dropzone"), pictures(tmp_path / "data", 2))
    expect(app.command()).to_contain_text("--mean 0 --std 2")
    app.button(name="Use that one").click()
    expect(app.command()).to_contain_text("--mean 0 --std 1")


def test_a_detector_s_boxes_lie_on_the_picture(app, tmp_path):
    """The outputs are those of TensorFlow's Object Detection API, whose boxes are top, left, bottom and right."""
    body = f"""mean = ReduceMean<keepdims = 0>(x) zero = Sub(mean, mean)
        found = Constant<value = float[1,2,4] {{0.25, 0.5, 0.75, 1, 0, 0, 0.5, 0.5}}>()
        detection_boxes = Add(found, zero)
        kinds = Constant<value = float[1,2] {{2, 0}}>() detection_classes = Add(kinds, zero)
        sure = Constant<value = float[1,2] {{0.9, 0.01}}>() detection_scores = Add(sure, zero)
        {floats("count", 2)} num_detections = Add(count, zero)"""
    app.open(saved(Graph("float[1,8,8,3] x", body).model(), tmp_path / "detector.onnx"))
    app.run(picture(tmp_path / "photo.png", 0))
    expect(app.page.get_by_label("Detections").get_by_role("listitem")).to_have_count(1)
    photo = app.page.locator(".boxes img").bounding_box()
    box = app.page.locator(".boxes rect").bounding_box()
    place = [box["x"] - photo["x"], box["y"] - photo["y"], box["width"], box["height"]]
    assert np.divide(place, photo["width"]) == pytest.approx([0.5, 0.25, 0.5, 0.5], abs=0.02)


def test_sound_that_goes_in_and_comes_out_can_be_played(app, tmp_path):
    tone = (np.sin(np.arange(8000) / 5) * 8000).astype("<i2")
    with wave.open(str(tmp_path / "tone.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(tone.tobytes())
    app.open(saved(Graph("float[1,w] x", "audio = Neg(x)").model(), tmp_path / "invert.onnx"))
    expect(app.run(tmp_path / "tone.wav").locator("audio")).to_have_count(1)
    player = app.panel("Outputs of the run").locator("audio")
    expect(player).to_have_js_property("duration", 1)
    with wave.open(io.BytesIO(base64.b64decode(player.get_attribute("src").partition(",")[2]))) as played:
        np.testing.assert_allclose(np.frombuffer(played.readframes(8000), "<i2"), -tone, atol=1)
