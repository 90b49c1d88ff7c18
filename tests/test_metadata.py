"""Labels, descriptions and scalings in a result, judged by MediaPipe; a detector's last op; and bundles."""

import zipfile

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import app_models
import mediapipe_judge
import tensorlathe
from app_models import BOXES, FLAGS, LABELS, SCALING, SIDE, STD, pictures, scaled
from cases.tflite_cases import save
from harness import ROOT, command
from harness.judges import OnnxJudge

DETECTION_OP = "custom.TFLite_Detection_PostProcess"
FOR_MEDIAPIPE = {"layout": "nhwc", "labels": LABELS}
CENTRED = {"mean": 127.5, "std": 127.5}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metadata")
    (folder / "labels.txt").write_text("\r\n".join(LABELS), encoding="utf-8")
    (folder / "pictures").mkdir()
    for index, picture in enumerate(pictures(21)):
        Image.fromarray(picture).save(folder / "pictures" / f"{index:02}.png")
    return folder


@pytest.fixture(scope="module")
def made(folder):
    """Each result that MediaPipe is to load, by name, with its task."""
    colours = tensorlathe.open(app_models.classifier(folder))
    finder = tensorlathe.open(app_models.detector(folder))
    ssd = tensorlathe.open(app_models.ssd(folder))
    int8 = {"quantize": "int8", "calibration": folder / "pictures"}
    results = {}

    def convert(name, task, model, **options):
        results[name] = (task, model.convert(folder / f"{name}.tflite", **options))
        return results[name][1]

    convert("bytes", "classify", colours, **FOR_MEDIAPIPE, **SCALING, pixels="uint8", description="Tells colours")
    convert("floats", "classify", colours, **FOR_MEDIAPIPE, **SCALING, pixels="float32")
    convert("int8", "classify", colours, **FOR_MEDIAPIPE, **SCALING, **int8, pixels="uint8")
    convert("integers", "classify", colours, **FOR_MEDIAPIPE, **SCALING, **int8, pixels="uint8", io="uint8")
    recorded = convert("recorded", "classify", colours, **FOR_MEDIAPIPE, mean=100, std=60, description="Kept")
    convert("requantized", "classify", recorded, quantize="float16")
    convert("relabelled", "classify", recorded, labels=["b", "g", "r"])
    convert("finder", "detect", finder, **FOR_MEDIAPIPE, **SCALING, pixels="uint8")
    labelled = convert("ssd_float", "detect", ssd, labels=LABELS, **CENTRED)
    convert("ssd_int8", "detect", labelled, **CENTRED, **int8, pixels="uint8", io="int8")
    return results


@pytest.fixture(scope="module")
def judged(made):
    jobs = {name: (task, result.path) for name, (task, result) in made.items()}
    jobs |= {f"{name} itself": ("describe", made[name][1].path) for name in ["bytes", "recorded", "relabelled"]}
    return dict(zip(jobs, mediapipe_judge.call(list(jobs.values()), pictures()), strict=True))


def scores_by(results, labels):
    return [[dict(categories)[label] for label in labels] for categories in results]


@pytest.mark.parametrize(("name", "slack"), [("bytes", 1e-4), ("floats", 1e-4), ("int8", 0.02), ("integers", 0.02)])
def test_mediapipe_gives_the_right_label(name, slack, made, judged, folder):
    assert [categories[0][0] for categories in judged[name]] == LABELS
    expected = OnnxJudge(folder / "colours.onnx").run({"image": scaled(pictures())})["scores"]
    np.testing.assert_allclose(scores_by(judged[name], LABELS), expected, atol=slack)
    assert not any("MediaPipe" in warning for warning in made[name][1].warnings)


@pytest.mark.parametrize(("name", "labels"), [("recorded", LABELS), ("requantized", LABELS), ("relabelled", "bgr")])
def test_mediapipe_scales_as_the_metadata_says(name, labels, judged, folder):
    image = ((pictures() - np.float32(100)) / 60).transpose(0, 3, 1, 2)
    expected = OnnxJudge(folder / "colours.onnx").run({"image": image})["scores"]
    np.testing.assert_allclose(scores_by(judged[name], labels), expected, atol=1e-3)


def test_new_labels_leave_the_rest_of_the_metadata(made, judged):
    assert judged["bytes itself"]["description"] == "Tells colours"
    assert judged["relabelled itself"] == judged["recorded itself"]
    assert zipfile.ZipFile(made["relabelled"][1].path).namelist() == ["labels.txt"]


def test_mediapipe_finds_the_boxes_of_standard_ops(made, judged):
    for index, ((label, _, box), _) in enumerate(judged["finder"]):
        top, left, bottom, right = BOXES[index] * SIDE
        assert (label, box) == (LABELS[index], [left, top, right - left, bottom - top])
    assert any("top, left, bottom and right" in warning for warning in made["finder"][1].warnings)


def outputs_in_litert(path, image):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


@pytest.mark.parametrize(("name", "slack"), [("ssd_float", 1e-4), ("ssd_int8", 0.03)])
def test_mediapipe_finds_the_boxes_of_the_detection_op(name, slack, made, judged, folder):
    assert made[name][1].inspect()["ops"][DETECTION_OP] == 1
    for index, (picture, found) in enumerate(zip(pictures(), judged[name], strict=True)):
        scores, boxes, _, _ = outputs_in_litert(folder / "ssd.tflite", picture[None] / np.float32(127.5) - 1)
        assert [label for label, _, _ in found] == [LABELS[index]] * 3
        np.testing.assert_allclose([score for _, score, _ in found], scores[0], atol=slack)
        if name == "ssd_float":
            top, left, bottom, right = boxes[0, 0] * SIDE
            np.testing.assert_allclose(found[0][2], [left, top, right - left, bottom - top], atol=1)


def test_the_detection_op_is_kept_unless_the_model_is_cut(made, folder, tmp_path):
    source = tensorlathe.open(folder / "ssd.tflite", renames={"PostProcess:0": "boxes", "image": "frame"})
    result = source.convert(tmp_path / "same.tflite")
    assert result.inspect()["ops"][DETECTION_OP] == 1
    assert result.outputs == source.outputs
    assert source.verify(result).passed
    image = pictures()[:1] / np.float32(127.5) - 1
    for pair in zip(*(outputs_in_litert(path, image) for path in [result.path, folder / "ssd.tflite"]), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)

    cut = tensorlathe.open(folder / "ssd.tflite", outputs="PostProcess:0").convert(tmp_path / "cut.tflite")
    assert DETECTION_OP not in cut.inspect()["ops"]
    assert any("becomes standard ops" in warning for warning in cut.warnings)


@pytest.mark.parametrize("extension", ["tflite", "onnx"])
def test_the_command_stores_and_shows_them(extension, made, folder, tmp_path):
    result = tmp_path / f"result.{extension}"
    options = ["--labels", folder / "labels.txt", "--description", "Tells colours", "--mean", "1,2,3", "--std", "64"]
    command.succeed("convert", folder / "colours.onnx", "-o", result, *options)
    text = command.succeed("inspect", result).stdout
    assert all(part in text for part in ["Tells colours", "3 labels", ", ".join(LABELS), "[1,2,3]"])
    assert command.inspect(result)["metadata"]["labels"].split("\n") == LABELS
    (output,) = tensorlathe.open(result).try_on(folder / "pictures" / "01.png", backend="cpu")["outputs"]
    assert output["readings"][0]["classes"][0]["classes"][0]["label"] == LABELS[1]
    if extension == "onnx":
        assert onnx.load(result).doc_string == "Tells colours"


def test_what_would_mislead_is_refused_or_warned_of(made, folder, tmp_path):
    model = tensorlathe.open(folder / "colours.onnx")
    result = tmp_path / "result.tflite"
    for options, message in [
        ({"labels": [*LABELS, "grey"]}, 'there are 4 labels, and the output "scores" has 3 classes'),
        ({"labels": ["a\nb", "c", "d"]}, "more than one line"),
        ({"labels": LABELS, **SCALING}, "cannot say that blue comes first"),
        ({"labels": folder / "pictures" / "00.png"}, "00.png"),
    ]:
        with pytest.raises(tensorlathe.Error, match=message):
            model.convert(result, **options)
    unnamed = tensorlathe.open(folder / "finder.onnx", renames={"confidence": "first"})
    with pytest.raises(tensorlathe.BadOptionError, match="rename that"):
        unnamed.convert(result, labels=LABELS)
    assert not result.exists()

    warnings = " ".join(model.convert(result, labels=LABELS).warnings)
    assert "scaled from 0 to 1" in warnings and "choose the layout nhwc" in warnings
    assert (
        "the labels are left out"
        in command.succeed(
            "convert",
            model._path,
            "-o",
            tmp_path / "result.pb",
            "--labels",
            folder / "labels.txt",
            "--pixels=uint8",
            *FLAGS,
        ).stderr
    )


def test_damaged_metadata_is_not_added_to(made, tmp_path):
    model = schema.ModelT.InitFromPackedBuf(made["recorded"][1].path.read_bytes())
    buffer = model.buffers[model.metadata[0].buffer]
    buffer.data = buffer.data[:40]
    damaged = tensorlathe.open(save(model, tmp_path / "damaged.tflite"))
    with pytest.raises(tensorlathe.Error, match="its metadata cannot be added to"):
        damaged.convert(tmp_path / "result.tflite", description="New")


@pytest.mark.parametrize("padding", [b"", b"\0\0"])
def test_a_member_of_a_bundle_is_chosen(padding, made, folder, tmp_path):
    denoiser = ROOT / "static" / "samples" / "denoiser.tflite"
    inner = app_models.bundle(tmp_path / "inner.task", [folder / "ssd.tflite"], padding)
    members = [folder / "labels.txt", made["recorded"][1].path, denoiser, inner]
    bundle = app_models.bundle(tmp_path / "all.task", members, padding)

    report = command.inspect(bundle)
    assert report["members"] == ["recorded.tflite", "denoiser.tflite", "inner.task/ssd.tflite"]
    assert report["metadata"]["input std"] == "[60]"
    assert DETECTION_OP in command.inspect(bundle, "--member", "ssd.tflite")["ops"]
    result = tensorlathe.open(bundle, member="denoiser.tflite").convert(tmp_path / "denoiser.onnx")
    assert 'only the member "denoiser.tflite" of all.task' in " ".join(result.warnings)
    assert tensorlathe.open(denoiser).verify(result).passed

    with pytest.raises(tensorlathe.BadOptionError, match="recorded.tflite, denoiser.tflite"):
        tensorlathe.open(bundle, member="labels.txt")
    with pytest.raises(tensorlathe.BadOptionError, match="no bundle"):
        tensorlathe.open(denoiser, member="denoiser.tflite")
    with pytest.raises(tensorlathe.Error, match="holds no model"):
        tensorlathe.open(app_models.bundle(tmp_path / "none.task", members[:1], padding))
    bundle.write_bytes(bundle.read_bytes()[:2000])
    with pytest.raises(tensorlathe.Error, match="all.task"):
        tensorlathe.open(bundle)


def test_a_std_for_each_channel_is_stored(made, folder, tmp_path):
    result = tensorlathe.open(folder / "colours.onnx").convert(tmp_path / "result.tflite", std=STD)
    assert {"input mean": "[0,0,0]", "input std": "[57,60,63]"}.items() <= result.inspect()["metadata"].items()
    assert any("MediaPipe refuses a scaling that differs by channel" in warning for warning in result.warnings)
