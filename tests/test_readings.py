"""Batches of pictures, labels, and outputs read as classes, boxes, masks, pictures and sound."""

import base64
import io
import json
import subprocess
import wave

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from PIL import Image

import tensorlathe
from cases.onnx_cases import Graph
from cases.tflite_cases import detection, one_op, save, schema
from harness import browser, command, corpus, real_inputs
from harness.judges import judge_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NAMES = [f"kind {number}" for number in range(10)]


def pictures(folder, count, side=16, mode="RGB"):
    """Fills a new folder with 0.png, 1.png and so on, and gives it and their pixels from 0 to 1."""
    pixels = real_inputs.crops(count, side, side, 0, mode)
    (folder := folder / "pictures").mkdir()
    for number, picture in enumerate(pixels):
        Image.fromarray(picture.squeeze()).save(folder / f"{number}.png")
    return folder, pixels / np.float32(255)


def classifier(folder, batch=1, classes=10):
    body = "f = Flatten(x) l = MatMul(f, w) y = Softmax(l)"
    return Graph(f"float[{batch},16,16,3] x", body, {"w": [768, classes]}).case(folder).model


def run(model, path, *options):
    """Gives the outputs, the findings and the warnings."""
    output = path.parent / "out.npz"
    result = command.succeed("run", model, "--input", path, "-o", output, "--backend=cpu", "--json", *options)
    with np.load(output) as arrays:
        return dict(arrays), json.loads(result.stdout)["findings"], result.stderr


def readings(model, path, **options):
    summary = tensorlathe.open(model).try_on(path, backend="cpu", **options)
    return {output["name"]: output["readings"] for output in summary["outputs"]}


def content(reading):
    return io.BytesIO(base64.b64decode(reading["url"].partition(",")[2]))


@pytest.mark.parametrize("batch", ["n", 1, 2, 4])
def test_several_pictures_are_a_batch(batch, tmp_path):
    folder, pixels = pictures(tmp_path, 3)
    scores = judge_of(classifier(tmp_path, "n")).run({"x": pixels})["y"]
    outputs, (finding,), said = run(classifier(tmp_path, batch), folder)
    np.testing.assert_allclose(outputs["y"], scores, atol=1e-5)
    assert [ranking["of"] for ranking in finding["classes"]] == ["0.png", "1.png", "2.png"]
    for ranking, row in zip(finding["classes"], scores, strict=True):
        assert [found["index"] for found in ranking["classes"]] == list(np.argsort(-row)[:5])
        assert [found["score"] for found in ranking["classes"]] == [
            outputs["y"].flat[found["element"]] for found in ranking["classes"]
        ]
    assert ("copies of 2.png fill its batch" in said) == (batch in (2, 4))


def test_one_set_of_inputs_says_what_it_leaves_out(tmp_path):
    folder, pixels = pictures(tmp_path, 3)
    np.testing.assert_allclose(tensorlathe.open(classifier(tmp_path, "n")).read_inputs(folder)["x"], pixels, atol=1e-6)
    with pytest.warns(UserWarning, match=r"3 files 1 at a time, so only 0\.png was used"):
        assert tensorlathe.open(classifier(tmp_path)).read_inputs(folder)["x"].shape == (1, 16, 16, 3)


def test_pictures_of_different_sizes_run_in_turns(tmp_path):
    folder, pixels = pictures(tmp_path, 1)
    Image.open(folder / "0.png").crop((0, 0, 12, 9)).save(folder / "1.png")
    outputs, _, _ = run(Graph("float[n,h,w,3] x", "y = Neg(x)").case(tmp_path).model, folder)
    np.testing.assert_allclose(outputs["y/0"], -pixels, atol=1e-6)
    np.testing.assert_allclose(outputs["y/1"], -pixels[:, :9, :12], atol=1e-6)


def test_two_pictures_for_two_inputs_are_no_batch(tmp_path):
    folder, pixels = pictures(tmp_path, 2)
    (folder / "1.png").rename(folder / "left.png")
    model = Graph("float[1,16,16,3] left, float[1,16,16,3] right", "y = Sub(left, right)").case(tmp_path).model
    np.testing.assert_allclose(run(model, folder)[0]["y"][0], pixels[1] - pixels[0], atol=1e-6)


def test_grad_cam_is_of_the_picture_that_holds_the_element(tmp_path):
    folder, _ = pictures(tmp_path, 2, 64, "L")
    model = tensorlathe.open(corpus.emotions().model)
    options = {"method": "gradcam", "backend": "cpu"}
    (alone,) = model.explain(folder / "1.png", element=3, **options).values()
    (in_batch,) = model.explain(folder, element=7 + 3, **options).values()
    assert alone.any()
    np.testing.assert_allclose(in_batch, alone, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("name", ["00.png", "z.npy", "0.zip", "a.wav", "a.csv"])
def test_an_unreadable_file_blocks_nothing_else(name, tmp_path):
    folder, pixels = pictures(tmp_path, 2)
    (folder / name).write_bytes(b"not what its name says")
    model = classifier(tmp_path, "n")
    outputs, _, said = run(model, folder)
    np.testing.assert_allclose(outputs["y"], judge_of(model).run({"x": pixels})["y"], atol=1e-5)
    assert any(name in line and line.endswith("It was skipped.") for line in said.splitlines())
    with pytest.raises(command.Refused, match=name):
        run(model, folder / name)


THOUSAND = [f"thing {number}" for number in range(1000)]
#: The file's text, the name that each class should get, and a part of the warning.
LABELS = {
    "plain": ("\n".join(NAMES), NAMES, None),
    "blank last lines": ("\ufeff" + "\r\n".join(NAMES) + "\r\n\r\n \r\n", NAMES, None),
    "numbered": ("\n".join(f"{number}  {name}" for number, name in enumerate(NAMES)), NAMES, None),
    "too few": ("\n".join(NAMES[:9]), [None] * 10, '9 labels for the 10 classes of "y"'),
    "too many": ("\n".join([*NAMES, "spare"]), [None] * 10, '11 labels for the 10 classes of "y"'),
    "no background": ("\n".join(THOUSAND), ["background", *THOUSAND], "class 0 is taken for the background"),
    "a spare background": ("\n".join(["background", *THOUSAND]), THOUSAND, '"background", is left out'),
}


@pytest.mark.parametrize("case", LABELS)
def test_labels(case, tmp_path):
    text, names, warning = LABELS[case]
    folder, pixels = pictures(tmp_path, 1)
    (tmp_path / "labels.txt").write_bytes(text.encode())
    model = classifier(tmp_path, classes=len(names))
    best = np.argsort(-judge_of(model).run({"x": pixels})["y"][0])[:5]
    _, (finding,), said = run(model, folder / "0.png", "--labels", tmp_path / "labels.txt")
    assert [found["label"] for found in finding["classes"][0]["classes"]] == [names[index] for index in best]
    assert warning in said if warning else "warning" not in said


def test_the_command_prints_the_classes_of_a_published_model(tmp_path):
    folder, pixels = pictures(tmp_path, 2, 64, "L")
    (folder / "labels.txt").write_text("\n".join(NAMES[:7]))
    (folder / "readme.txt").write_text("These are not labels.")
    path = corpus.emotions().model
    best = np.argmax(keras.models.load_model(path, compile=False)(pixels * 2 - 1), 1)
    flags = ["--mean=127.5", "--std=127.5", "--backend=cpu"]
    lines = command.succeed("run", path, "--input", folder, "-o", tmp_path / "out.npz", *flags).stdout.splitlines()
    for number, (line, kind) in enumerate(zip(lines, best, strict=True)):
        assert line.startswith(f"predictions of {number}.png: kind {kind} ")


def giving(folder, shape, outputs, metadata=None):
    """A model that takes an input of this shape, and always gives these arrays."""
    helper = onnx.helper
    nodes = [
        helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(array))
        for name, array in outputs.items()
    ]
    given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, "main", [given], [onnx.ValueInfoProto(name=name) for name in outputs])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path := folder / "model.onnx")
    return path


def assert_boxes(finding, edges, labels, scores):
    """`edges` has the left, top, right and bottom of each box, as shares."""
    found = finding["boxes"]["detections"]
    assert [box["label"] for box in found] == list(labels) and len(found) > 1
    np.testing.assert_allclose([box["score"] for box in found], scores, atol=1e-5)
    sides = [[box[side] for side in ("left", "top", "right", "bottom")] for box in found]
    np.testing.assert_allclose(sides, np.clip(edges, 0, 1), atol=1e-5)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 0, 3, 1]], ids=["TensorFlow 1", "TensorFlow 2"])
def test_tflite_detection_post_process(order, tmp_path):
    """The picture's numbers serve as the scores of 48 anchors."""
    folder, pixels = pictures(tmp_path, 1, 8)
    (folder / "labels.txt").write_text("\n".join(["???", *NAMES[:3]]))
    op = detection(6, 1)
    inputs = [[1, 48, 4], [1, 48, 4], ([48, 4], np.float32, 0.2, 0.8)]
    model = schema.ModelT.InitFromPackedBuf(
        one_op(tmp_path / "op.tflite", op.name, inputs, op.outputs, op.options, 0).read_bytes()
    )
    graph = model.subgraphs[0]
    graph.tensors[1].buffer = 0
    graph.tensors.append(schema.TensorT([1, 8, 8, 3], name="image"))
    graph.inputs = [len(graph.tensors) - 1]
    graph.outputs = [graph.outputs[at] for at in order]
    model.operatorCodes.append(schema.OperatorCodeT(builtinCode=22, deprecatedBuiltinCode=22))
    reshape = schema.OperatorT(
        1, graph.inputs, [1], schema.BuiltinOptions.ReshapeOptions, schema.ReshapeOptionsT([1, 48, 4])
    )
    graph.operators.insert(0, reshape)
    path = save(model, tmp_path / "model.tflite")

    outputs = judge_of(path).run({"image": pixels})
    kept = slice(int(outputs["y3"][0]))
    (finding,) = run(path, folder)[1]
    labels = [NAMES[int(number)] for number in outputs["y1"][0, kept]]
    assert_boxes(finding, outputs["y0"][0, kept][:, [1, 0, 3, 2]], labels, outputs["y2"][0, kept])


#: Three objects in a picture 96 wide and 64 high. The last has too low a score to be shown.
EDGES = np.float32([[0.1, 0.2, 0.5, 0.9], [0.6, 0.1, 0.8, 0.4], [0.3, 0.3, 0.4, 0.4]])
PIXEL_EDGES = EDGES * np.float32([96, 64, 96, 64])
SCORES = np.float32([0.9, 0.6, 0.1])
CLASSES = np.int64([2, 0, 1])


def centred(edges):
    return np.concatenate([(edges[:, :2] + edges[:, 2:]) / 2, edges[:, 2:] - edges[:, :2]], 1)


def query_logits(has_softmax):
    probabilities = np.full([7, 10 + has_softmax], 1e-9, np.float32)
    probabilities[range(3), CLASSES] = SCORES
    if has_softmax:
        probabilities[:, -1] = 1 - probabilities.sum(1)
    return np.log(probabilities if has_softmax else probabilities / (1 - probabilities))[None]


QUERY_BOXES = np.resize(centred(EDGES), [1, 7, 4])
DETECTORS = {
    "object detection API": {
        "raw_detection_boxes": EDGES[None],
        "detection_anchor_indices": np.float32([[7, 8, 9]]),
        "detection_boxes": EDGES[None, :, [1, 0, 3, 2]],
        "detection_classes": np.float32([CLASSES + 1]),
        "detection_scores": SCORES[None],
        "num_detections": np.float32([3]),
    },
    "object detection API without names": {
        "Identity": np.float32([[700, 80, 900]]),
        "Identity_1": EDGES[None, :, [1, 0, 3, 2]],
        "Identity_2": np.float32([CLASSES + 0.99]),
        "Identity_3": SCORES[None],
        "Identity_4": np.float32([3]),
    },
    "torchvision": {"boxes": PIXEL_EDGES, "labels": CLASSES, "scores": SCORES},
    "MMDeploy": {"dets": np.column_stack([PIXEL_EDGES, SCORES])[None], "labels": CLASSES[None]},
    "YOLOv10": {"output0": np.float32([np.column_stack([PIXEL_EDGES, SCORES, CLASSES])])},
    "DETR": {"logits": query_logits(True), "pred_boxes": QUERY_BOXES},
    "RT-DETR": {"logits": query_logits(False), "pred_boxes": QUERY_BOXES},
}


@pytest.mark.parametrize("name", DETECTORS)
def test_detectors_that_give_their_results(name, tmp_path):
    folder, _ = pictures(tmp_path, 1)
    (folder / "labels.txt").write_text("\n".join(NAMES))
    shape = [1, 64, 96, 3] if name.startswith("object detection API") else [1, 3, 64, 96]
    (finding,) = run(giving(tmp_path, shape, DETECTORS[name]), folder)[1]
    assert_boxes(finding, EDGES[:2], ["kind 2", "kind 0"], SCORES[:2])


@pytest.mark.parametrize("version", [5, 8])
def test_the_candidates_of_a_yolo_are_suppressed_as_tensorflow_does(version, tmp_path):
    folder, _ = pictures(tmp_path, 1)
    rng = np.random.default_rng(version)
    count = (8 * 12 + 4 * 6 + 2 * 3) * (3 if version == 5 else 1)
    edges = np.float32(EDGES[rng.integers(0, 2, count)] + rng.uniform(-0.07, 0.07, [count, 4]))
    objectness = np.float32(rng.uniform(size=[count, 1]) ** 4 if version == 5 else np.empty([count, 0]))
    by_class = np.float32(rng.uniform(size=[count, 3]) ** 6)
    rows = np.concatenate([centred(edges) * np.float32([96, 64, 96, 64]), objectness, by_class], 1)
    outputs = {"output0": rows[None] if version == 5 else rows.T[None]}
    model = giving(tmp_path, [1, 3, 64, 96], outputs, {"names": str(dict(enumerate(NAMES[:3])))})

    scores = by_class.max(1) * objectness.prod(1)
    classes = by_class.argmax(1)
    kept = tf.image.non_max_suppression(edges + 10 * classes[:, None], scores, 50, 0.45, 0.25).numpy()
    assert len(kept) < (scores >= 0.25).sum()
    (reading,) = readings(model, folder)["output0"]
    assert_boxes(reading, edges[kept], [NAMES[number] for number in classes[kept]], scores[kept])
    assert Image.open(content(reading["boxes"])).size == (96, 64)


def test_a_published_detector_finds_a_face(tmp_path):
    """The fifth of this model's classes is a face, and the portrait has one above its middle."""
    Image.fromarray(np.uint8(corpus.portrait()[::4, ::4])).save(path := tmp_path / "portrait.png")
    (labels := tmp_path / "labels.txt").write_text("open\nclosed\npinch\npoint\nface\npointtip\npinchtip")
    (finding,) = run(corpus.human("handtrack"), path, "--labels", labels)[1]
    box = finding["boxes"]["detections"][0]
    assert box["label"] == "face" and 0.2 < box["left"] < 0.5 < box["right"] < 0.8 and box["top"] < 0.4 < box["bottom"]


def test_offsets_from_anchors_are_neither_boxes_nor_classes(tmp_path):
    Image.fromarray(np.uint8(corpus.portrait())).save(path := tmp_path / "portrait.png")
    assert run(corpus.face_detection().model, path, "--mean=127.5", "--std=127.5")[1] == []


def test_a_picture_and_a_mask_for_each_of_a_batch(tmp_path):
    folder, pixels = pictures(tmp_path, 2)
    (folder / "labels.txt").write_text("red\ngreen\nblue")
    body = "same = Identity(x) mask = Softmax(x)"
    summary = tensorlathe.open(Graph("float[1,16,16,3] x", body).case(tmp_path).model).try_on(folder, backend="cpu")
    shown = zip(summary["inputs"][0]["previews"], *(output["readings"] for output in summary["outputs"]), strict=True)
    for number, (preview, same, mask) in enumerate(shown):
        for reading in (preview, same):
            np.testing.assert_allclose(Image.open(content(reading["picture"])), pixels[number] * 255, atol=0.01)
        shares = np.bincount(pixels[number].argmax(2).ravel(), minlength=3) / 256
        best = ["red", "green", "blue"][shares.argmax()]
        assert mask["picture"]["caption"].startswith(f"{number}.png: Each pixel's class: {best} {shares.max():.0%}")
    assert number == 1


def test_sound_in_and_out(tmp_path):
    samples = np.round(8000 * np.sin(np.arange(4000) / 5)).astype("<i2")
    with wave.open(str(path := tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    summary = tensorlathe.open(Graph("float[1,w] x", "y = Neg(x)").case(tmp_path).model).try_on(path, backend="cpu")
    for (reading,), sign in [(summary["inputs"][0]["previews"], 1), (summary["outputs"][0]["readings"], -1)]:
        with wave.open(content(reading["sound"])) as file:
            assert file.getframerate() == 8000 and file.readframes(5000) == (sign * samples).tobytes()


def test_an_embedding_is_not_sound(tmp_path):
    folder, _ = pictures(tmp_path, 1)
    embedding = np.random.default_rng(0).normal(0, 0.02, [1, 4096]).astype(np.float32)
    (reading,) = readings(giving(tmp_path, [1, 16, 16, 3], {"y": embedding}), folder)["y"]
    assert list(reading) == ["plot"]


SCRIPT = """
    const [site, path, folder] = process.argv.slice(1);
    const model = await (await import(`${site}/node.js`)).open(path);
    const said = [[], []];
    await model.readInputs(folder, { onWarning: (text) => said[0].push(text) });
    const images = { mean: [127.5], std: [127.5] };
    const summary = await model.tryOn(folder, { images, onWarning: (text) => said[1].push(text) });
    console.log(JSON.stringify({ said, readings: summary.outputs[0].readings }));
"""


@pytest.mark.usefixtures("built")
def test_in_javascript(tmp_path):
    folder, pixels = pictures(tmp_path, 2, 64, "L")
    (folder / "labels.txt").write_text("\n".join(NAMES[:7]))
    path = corpus.emotions().model
    answer = json.loads(
        subprocess.check_output(["node", "--input-type=module", "-e", SCRIPT, browser.SITE, path, folder])
    )
    ((warning,), later_warnings) = answer["said"]
    assert "--mean 127.5 --std 127.5" in warning and later_warnings == []
    best = np.argmax(keras.models.load_model(path, compile=False)(pixels * 2 - 1), 1)
    assert [row["classes"][0]["label"] for row in answer["readings"][0]["classes"]] == [NAMES[at] for at in best]
