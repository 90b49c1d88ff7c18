"""Pictures, sound, tables and arrays as they come, for a run and for calibration, with notes on what was assumed."""

import gzip
import io
import json
import re
import shutil
import struct
import wave

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from cases.onnx_cases import Graph
from harness import command, real_inputs
from harness.quantizing import quantize

PIXELS = real_inputs.crops(1, 48, 64, 0)[0]
PICTURE = "float[1,h,w,3] x"


def identity(inputs, folder):
    return Graph(inputs, "y = Identity(x)").case(folder).model


@pytest.fixture
def fed(tmp_path):
    """Gives what a model gets from a file, without the batch, and what the command says."""

    def run(inputs, path, *options):
        model = identity(inputs, tmp_path)
        output = tmp_path / "out.npz"
        said = command.succeed("run", model, "--input", path, "-o", output, "--backend=cpu", *options).stderr
        with np.load(output) as arrays:
            return arrays["y"][0], said

    return run


@pytest.fixture
def calibrated(tmp_path):
    """Gives the report, and its notes on the data."""

    def run(inputs, path, *options):
        model = Graph(inputs, "y = Add(x, x)").case(tmp_path).model
        report = quantize(model, tmp_path / "result.tflite", "int8", path, "--method=minmax", "--backend=cpu", *options)
        return report, [cause["message"] for cause in report["causes"] if cause["kind"] == "data"]

    return run


ENCODINGS = {
    "a.bmp": ("RGB", {}, 0),
    "palette.bmp": ("P", {}, 0),
    "palette.png": ("P", {}, 0),
    "bits.png": ("1", {}, 0),
    "lossless.webp": ("RGB", {"lossless": True}, 0),
    "lossy.WEBP": ("RGB", {}, 3),
    "a.jfif": ("RGB", {"subsampling": 0}, 3),
    "progressive.jpg": ("RGB", {"progressive": True, "subsampling": 0}, 3),
    "grey.jpg": ("L", {}, 1),
    "print.jpg": ("CMYK", {}, 3),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_pictures_whole_and_halved(name, fed, tmp_path):
    mode, options, tolerance = ENCODINGS[name]
    Image.fromarray(PIXELS).convert(mode).save(path := tmp_path / name, **options)
    np.testing.assert_allclose(fed(PICTURE, path, "--std=1")[0], Image.open(path).convert("RGB"), atol=tolerance)
    whole = path.read_bytes()
    for length in (len(whole) // 2, len(whole) * 9 // 10):
        path.write_bytes(whole[:length])
        with pytest.raises(command.Refused, match=f"{name}: .* the picture cannot be read"):
            fed(PICTURE, path)


def test_a_jpeg_with_harmless_extras(fed, tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.jpg")
    expected, _ = fed(PICTURE, path)
    path.write_bytes(path.read_bytes().replace(b"\xff\xdb", bytes(9) + b"\xff\xdb", 1) + b"a motion photo's video")
    np.testing.assert_array_equal(fed(PICTURE, path)[0], expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations(orientation, fed, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(path := tmp_path / "a.webp", exif=exif, lossless=True)
    np.testing.assert_array_equal(fed(PICTURE, path, "--std=1")[0], ImageOps.exif_transpose(Image.open(path)))


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_keep_their_precision(channels, fed, tmp_path):
    steps = np.random.default_rng(0).integers(0, 65536, [4, 6, channels], np.uint16)
    (path := tmp_path / "depth.png").write_bytes(tf.io.encode_png(steps).numpy())
    np.testing.assert_allclose(fed(f"float[1,4,6,{channels}] x", path)[0], steps / 65535, rtol=1e-6)
    np.testing.assert_array_equal(fed(f"uint8[1,4,6,{channels}] x", path)[0], np.round(steps / 257))
    resized = tf.image.resize(steps, [2, 3], antialias=True) / 65535
    np.testing.assert_allclose(fed(f"float[1,2,3,{channels}] x", path)[0], resized, atol=2e-5)


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGBA"), ("a.png", "LA"), ("a.png", "P"), ("a.webp", "RGBA")])
def test_transparency_is_put_on_white(name, mode, fed, tmp_path):
    drawing = np.dstack([PIXELS // 4, np.tile(np.linspace(0, 255, 64).astype(np.uint8), [48, 1])])
    Image.fromarray(drawing).convert(mode).save(path := tmp_path / name, lossless=True)
    expected = Image.alpha_composite(Image.new("RGBA", (64, 48), "white"), Image.open(path).convert("RGBA"))
    found, said = fed(PICTURE, path, "--std=1")
    np.testing.assert_allclose(found, expected.convert("RGB"), atol=1)
    assert f"{name}: what is transparent was put on white" in said


def wav(samples, rate):
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(np.round(samples * 32768).astype("<i2").tobytes())
    return data.getvalue()


def tones(frequencies, rate):
    """Makes a quarter of a second of sound at the given frequencies."""
    return sum(0.25 * np.sin(2 * np.pi * hertz * np.arange(rate // 4) / rate) for hertz in frequencies)


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0xFFFFFFFF], ids=hex)
def test_streamed_sound(length, fed, tmp_path):
    whole = wav(np.random.default_rng(0).uniform(-0.9, 0.9, [50, 2]), 8000)
    unknown = struct.pack("<I", length)
    odd_chunk = b"LIST\3\0\0\0abc\0"
    (path := tmp_path / "a.wav").write_bytes(
        b"RIFF" + unknown + whole[8:36] + odd_chunk + b"data" + unknown + whole[44:]
    )
    np.testing.assert_allclose(
        fed("float[1,w] x", path)[0], tf.audio.decode_wav(whole).audio.numpy().mean(1), atol=1e-6
    )
    path.write_bytes(whole[:-8])
    with pytest.raises(command.Refused, match=r"a\.wav: .* cut short"):
        fed("float[1,w] x", path)


@pytest.mark.parametrize(("stored", "wanted"), [(44100, 16000), (48000, 8000), (8000, 22048), (16000, 16000)])
def test_resampling_keeps_the_band_and_drops_the_rest(stored, wanted, fed, tmp_path):
    kept = [440, 0.42 * min(stored, wanted)]
    dropped = [0.51 * wanted] if wanted < stored else []
    (path := tmp_path / "a.wav").write_bytes(wav(tones(kept + dropped, stored)[:, None], stored))
    found, said = fed("float[1,w] x", path, "--sample-rate", wanted)
    np.testing.assert_allclose(found[200:-200], tones(kept, wanted)[200:-200], atol=2e-4)
    assert f"at {wanted} Hz" in said and "warning" not in said


def test_what_is_assumed_of_sound_is_said(fed, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(wav(tones([440], 8000)[:, None], 8000))
    assert re.search(
        "a.wav: cut to the input's 100 samples.*left at 8000 Hz", fed("float[1,100] x", path)[1], re.DOTALL
    )
    assert "padded with silence" in fed("float[1,3000] x", path)[1]


def test_calibrating_on_sound(calibrated, tmp_path):
    (folder := tmp_path / "clips").mkdir()
    (folder / "high.wav").write_bytes(wav(np.hanning(12000)[:, None] * 3 * tones([9000], 48000)[:, None], 48000))
    (folder / "low.wav").write_bytes(wav(tones([100], 16000)[:, None], 16000))
    report, notes = calibrated("float[1,w] x", folder, "--sample-rate=16000", "--save-recipe", tmp_path / "recipe.json")
    assert report["samples"] == 2 and report["tensors"][0]["seen"] == pytest.approx([-0.25, 0.25], abs=1e-3)
    assert notes == [] and json.loads((tmp_path / "recipe.json").read_text())["sample_rate"] == 16000
    report, notes = calibrated("float[1,w] x", folder)
    assert report["tensors"][0]["seen"][1] > 0.7 and "high.wav: left at 48000 Hz" in notes[1]


TABLES = {
    "0,1,2\n5,6,-7\n": "counts up from 0",
    '"0";"1";"2";\r\n5;6,0;-7;\r\n': "counts up from 0",
    ",0,1,2\n0,5,6,-7\n": "skipped as an index",
    "a,b,c,\n5,6,-7,\n": "holds no numbers",
    "5,6,-7,\n": None,
    "\n5\t6\t-7\t\t\n": None,
}


@pytest.mark.parametrize("text", TABLES)
def test_tables(text, fed, calibrated, tmp_path):
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    found, said = fed("float[1,3] x", path)
    report, notes = calibrated("float[1,3] x", path)
    assert found.tolist() == [5, 6, -7] and report["samples"] == 1 and report["tensors"][0]["seen"] == [-7, 6]
    assert re.findall("warning: (.*)", said) == notes
    assert TABLES[text] in " ".join(notes) if TABLES[text] else notes == []


def test_tables_that_are_not_guessed_at(fed, tmp_path):
    path = tmp_path / "a.csv"
    for text, row in {"0,1,2\n": [0, 1, 2], "0.0,1.0,2.0\n3,4,5\n": [0, 1, 2], "1,2,3\n3,4,5\n": [1, 2, 3]}.items():
        path.write_text(text)
        assert fed("float[1,3] x", path)[0].tolist() == row
    for text, message in {
        '"1,234",2,3': "decimals or thousands",
        "1,,3": "is not a number",
        "1,2,": "2 numbers",
    }.items():
        path.write_text(text)
        with pytest.raises(command.Refused, match=message):
            fed("float[1,3] x", path)


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_what_is_skipped_is_named(archive, fed, calibrated, tmp_path):
    path = tmp_path / ".cache" / "pictures"
    (path / ".ipynb_checkpoints").mkdir(parents=True)
    for name in ("a.png", "b.gif", ".ipynb_checkpoints/a-checkpoint.png"):
        Image.fromarray(PIXELS).save(path / name)
    if archive:
        path = shutil.make_archive(tmp_path / "packed", archive, path)
    report, notes = calibrated(PICTURE, path)
    assert report["samples"] == 1 and re.findall("warning: (.*)", fed(PICTURE, path)[1]) == notes
    assert [note.rpartition("/")[2] for note in notes] == [
        ".ipynb_checkpoints: skipped as hidden.",
        "b.gif: skipped, since .gif files are not read here.",
    ]


def test_linked_folders_and_labels(calibrated, tmp_path):
    for name in ("cats", "data"):
        (tmp_path / name).mkdir()
        Image.fromarray(PIXELS).save(tmp_path / name / "a.bmp")
    for name, target in {"cats": "../cats", "circle": ".", "gone.png": "none"}.items():
        (tmp_path / "data" / name).symlink_to(target)
    (tmp_path / "data" / "labels.csv").write_text("a.bmp,cat")
    report, (note,) = calibrated(PICTURE, tmp_path / "data")
    assert report["samples"] == 2 and "labels.csv: skipped" in note


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_archive_of_arrays_with_a_wrong_checksum(order, fed, calibrated, tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.full([2, 3], 7, np.float32, order))
    path.write_bytes(path.read_bytes().replace(np.float32(7).tobytes(), np.float32(8).tobytes(), 1))
    for use in (fed, calibrated):
        with pytest.raises(command.Refused, match=r"a\.npz.* damaged .*checksum"):
            use("float[n,3] x", path)


def test_files_that_were_appended_to(fed, calibrated, tmp_path):
    with open(path := tmp_path / "a.npy", "wb") as file:
        for _ in range(2):
            np.save(file, np.ones([1, 3], np.float32))
    for use in (fed, calibrated):
        with pytest.raises(command.Refused, match="more data follows the array"):
            use("float[n,3] x", path)
    example = tf.train.Example(features={"feature": {"x": {"float_list": {"value": [1, 2, 3]}}}})
    with tf.io.TFRecordWriter(str(tmp_path / "one")) as writer:
        writer.write(example.SerializeToString())
    (path := tmp_path / "a.tfrecord.gz").write_bytes(gzip.compress((tmp_path / "one").read_bytes()) * 2)
    assert calibrated("float[n,3] x", path)[0]["samples"] == 2
