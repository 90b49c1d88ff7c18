"""Calibration data in each format, as people save it, and when it is wrong."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow.compiler.mlir.quantization.tensorflow.python import representative_dataset

from cases.onnx_cases import Graph
from harness import command, real_inputs
from harness.quantizing import one_by_one, quantize

PIXELS = real_inputs.crops(7, 6, 8, 0)
SAMPLES = PIXELS / np.float32(255)


@pytest.fixture
def ranges(tmp_path):
    def of(data, *options, inputs="float[n,6,8,3] x", body="y = MatMul(x, k)"):
        model = Graph(inputs, body, {"k": [3, 2]}).case(tmp_path).model
        report = quantize(model, tmp_path / "result.tflite", "int8", data, "--method=mse", "--backend=cpu", *options)
        return report["samples"], report["tensors"]

    return of


def records(path, features, compression=None):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for feature in features:
            label = tf.train.Feature(int64_list={"value": [1]})
            writer.write(tf.train.Example(features={"feature": {"x": feature, "label": label}}).SerializeToString())


def numbers(samples):
    return [{"float_list": {"value": sample.ravel()}} for sample in samples]


def table(path, separator=",", end="\n", head="", point="."):
    rows = [separator.join(repr(float(x)).replace(".", point) for x in sample.ravel()) for sample in SAMPLES]
    path.write_bytes((head + end.join(rows) + end * 2).encode())


def folder(path, save, suffix):
    path.mkdir()
    (path / "notes.txt").write_text("Not a sample")
    for at in range(len(SAMPLES)):
        save(path / f"{at}.{suffix}", at)


def pictures(path):
    folder(path, lambda file, at: Image.fromarray(PIXELS[at]).save(file), "PNG")


def zipped(path):
    pictures(path.with_name("unzipped"))
    shutil.make_archive(path.with_suffix(""), "zip", path.parent, "unzipped")


FORMS = {
    "plain.npy": lambda path: np.save(path, SAMPLES),
    "batched.npy": lambda path: np.save(path, SAMPLES[:, None].astype(">f8")),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(SAMPLES)),
    "unnamed.npz": lambda path: np.savez_compressed(path, SAMPLES),
    "arrays": lambda path: folder(path, lambda file, at: np.savez(file, x=SAMPLES[at : at + 1]), "npz"),
    "plain.csv": table,
    "HEADED.CSV": lambda path: table(
        path, end="\r\n", head="\ufeff" + ",".join(f"p{at}" for at in range(144)) + "\r\n"
    ),
    "european.csv": lambda path: table(path, ";", point=","),
    "tabs.tsv": lambda path: table(path, "\t"),
    "examples.tfrecord": lambda path: records(path, numbers(SAMPLES)),
    "examples.tfrecords.gz": lambda path: records(path, numbers(SAMPLES), "GZIP"),
    "encoded.tfrecord": lambda path: records(
        path, [{"bytes_list": {"value": [tf.io.encode_png(picture).numpy()]}} for picture in PIXELS]
    ),
    "serialized.tfrecord": lambda path: records(
        path, [{"bytes_list": {"value": [tf.io.serialize_tensor(sample).numpy()]}} for sample in SAMPLES]
    ),
    "representative.tfrecord": lambda path: representative_dataset.TfRecordRepresentativeDatasetSaver(
        {"serving_default": str(path)}
    ).save({"serving_default": one_by_one({"x": SAMPLES})}),
    "pictures": pictures,
    "pictures.zip": zipped,
}


@pytest.mark.parametrize("name", FORMS)
def test_each_format_gives_the_same_ranges(name, ranges, tmp_path):
    FORMS[name](tmp_path / name)
    found = ranges(tmp_path / name)
    assert found == ranges({"x": SAMPLES}) and found[0] == 7
    assert found[1][0]["seen"] == pytest.approx([0, SAMPLES.max()])


def test_columns_of_several_inputs(ranges, tmp_path):
    (tmp_path / "two.csv").write_text("at,x0,x1,x2\n2,0.5,-1,3\n0,1,2,-4\n")
    model = {"inputs": "float[n,3] x, int64[n] at", "body": "a = Gather(k, at) b = MatMul(x, k) y = Add(a, b)"}
    arrays = {"x": np.float32([[0.5, -1, 3], [1, 2, -4]]), "at": np.int32([2, 0])}
    assert ranges(tmp_path / "two.csv", **model) == ranges(arrays, **model)


@pytest.mark.parametrize("fit", ["stretch", "crop"])
def test_pictures_are_resized_and_normalised(fit, tmp_path):
    """A picture on its side, as a phone saves it. Each output is one corner of one channel."""
    picture = real_inputs.photographs()[2]
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.rotate(90, expand=True).save(tmp_path / "photo.jpeg", quality=100, subsampling=0, exif=exif)
    margin = (picture.width - picture.height) / 2 * (fit == "crop")
    pixels = np.float32(picture.resize((2, 2), Image.BILINEAR, (margin, 0, picture.width - margin, picture.height)))
    expected = ((pixels[..., ::-1] - [1, 2, 3]) / [50, 60, 70]).transpose(2, 0, 1).ravel()
    names = [f"y{at}" for at in range(12)]
    body = f"f = Flatten(x) {', '.join(f'p{name}' for name in names)} = Split<axis = 1>(f) "
    model = Graph("float[n,3,h,w] x", body + " ".join(f"{name} = Abs(p{name})" for name in names)).case(tmp_path).model
    options = ["--mean=1,2,3", "--std=50,60,70", "--bgr", "--fit", fit, "--image-size", 2, 2]
    report = quantize(model, tmp_path / "result.onnx", "int8", tmp_path / "photo.jpeg", *options)
    seen = {tensor["name"]: tensor["seen"][1] for tensor in report["tensors"]}
    assert [seen[name] for name in names] == pytest.approx(expected, abs=0.05)


def spoiled(at, value):
    samples = SAMPLES.copy()
    samples[at, 1, 1, 1] = value
    return samples


def damaged(path, change):
    records(path, numbers(SAMPLES))
    path.write_bytes(change(path.read_bytes()))


def cut(path):
    np.save(path, SAMPLES)
    path.write_bytes(path.read_bytes()[:-9])


WRONG = {
    "shape.npy": (lambda path: np.save(path, SAMPLES[:, :5]), r'sample 1: input "x": it is float32\[5,8,3\], and must'),
    "type.npy": (lambda path: np.save(path, PIXELS), r"sample 1: .* it is uint8\[6,8,3\], and must be float32"),
    "nan.npz": (lambda path: np.savez(path, x=spoiled(4, np.nan)), "sample 5: .* NaN"),
    "name.npz": (
        lambda path: np.savez(path, image=SAMPLES),
        r"its arrays are \[image\], and the model's inputs are \[x\]",
    ),
    "none.npy": (lambda path: np.save(path, SAMPLES[:0]), "holds no samples"),
    "cut.npy": (cut, "sample 7: the array is cut short"),
    "word.csv": (
        lambda path: path.write_text("1," * 143 + "1\n" + "1," * 143 + "one"),
        'row 2: .* "one" is not a number',
    ),
    "short.csv": (lambda path: path.write_text("1,2,3"), "row 1: .* it has 3 numbers"),
    "wide.csv": (lambda path: path.write_text("1,2,3", "utf-16"), "(?i)UTF-8"),
    "inf.tfrecord": (lambda path: records(path, numbers(spoiled(2, np.inf))), "record 3: .* NaN or infinity"),
    "flipped.tfrecord": (
        lambda path: damaged(path, lambda content: content[:700] + b"?" + content[701:]),
        "record 2: its checksum",
    ),
    "cut.tfrecord": (lambda path: damaged(path, lambda content: content[:-3]), "record 7: the file is cut short"),
    "broken.png": (lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n..."), "the picture cannot be read"),
    "notes.txt": (lambda path: path.write_text("1"), "calibration data is .npy"),
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong_data_is_refused_by_sample(name, ranges, tmp_path):
    make, message = WRONG[name]
    make(tmp_path / name)
    with pytest.raises(command.Refused, match=message) as refusal:
        ranges(tmp_path / name)
    assert name in str(refusal.value) and not (tmp_path / "result.tflite").exists()


def test_memory_does_not_grow_with_the_samples(tmp_path):
    model = Graph("float[n,256,256] x", "y = Relu(x)").case(tmp_path).model

    def peak_megabytes(count):
        np.savez(tmp_path / "data.npz", x=np.ones([count, 256, 256], np.float32))
        arguments = ["convert", model, "-o", tmp_path / "result.tflite", "--quantize=int8", "--backend=cpu"]
        arguments += ["--calibration", tmp_path / "data.npz"]
        status, _, peak = subprocess.check_output(
            [sys.executable, "-c", command.MEASURE, command.BINARY, *arguments]
        ).split()
        assert int(status) == 0
        return float(peak)

    # The 800 further samples take 200 MB, so keeping them in memory would show.
    assert peak_megabytes(840) < peak_megabytes(40) + 20
