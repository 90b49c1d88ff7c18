"""Core ML's neural networks and pipelines, as coremltools writes them, judged by PyTorch."""

import random
import re
import shutil

import pytest

from harness import command
from pytorch.networks import check_all, check_network, written

#: Layers that are drawn under their activation's name.
ACTIVATIONS = {"Activation"}
#: How many weights each quantized model has.
QUANTIZED_WEIGHTS = 16 * 12 * 9 + 12 * 20 * 9 + 80 * 50


def field(number: int, contents: bytes) -> bytes:
    """A protobuf field of bytes."""

    def varint(value: int) -> bytes:
        return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)

    return varint(number << 3 | 2) + varint(len(contents)) + contents


def refusal(contents: bytes, folder) -> str:
    (folder / "model.mlmodel").write_bytes(contents)
    result = command.spawn("convert", folder / "model.mlmodel", "-o", folder / "result.onnx", timeout=60)
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_each_layer_gives_pytorchs_outputs(tmp_path):
    check_all(tmp_path)


def test_each_layer_that_is_read_has_a_case():
    layers = {op for op in command.succeed("ops", "coreml").stdout.split() if op[0].isupper()}
    reports = [command.inspect(path) for path in written().glob("*.mlmodel")]
    assert layers - ACTIVATIONS - {op for report in reports for op in report["ops"]} == set()


@pytest.mark.parametrize("name", ["classifier_2", "old_classifier_1", "pipeline_classifier_1", "bidirlstm_1", "loop_2"])
def test_it_converts(name, tmp_path):
    check_network(written() / f"{name}.mlmodel", tmp_path, ("onnx", "tflite"))


def test_a_classifier_keeps_its_labels_and_says_what_it_drops(tmp_path):
    messages = command.succeed(
        "convert", written() / "pipeline_classifier_1.mlmodel", "-o", tmp_path / "a.tflite"
    ).stderr
    assert 'its output "classLabel", the best label, is left out' in messages
    assert messages.count("doubles are taken as float32") == 1
    assert b"ant\nbee\ncat\ndog" in (tmp_path / "a.tflite").read_bytes()


@pytest.mark.parametrize(
    "name", ["16_linear", "8_linear", "8_linear_symmetric", "4_linear", "3_linear_lut", "8_linear_lut"]
)
def test_quantized_weights_stay_small(name, tmp_path):
    source = written() / f"quantized_{name}_1.mlmodel"
    [result] = check_network(source, tmp_path, ("onnx",))
    stored_bits = max(int(name.partition("_")[0]), 4)
    assert result.stat().st_size < QUANTIZED_WEIGHTS * stored_bits / 8 + 5000


def test_a_pipeline_may_hold_an_ml_program(tmp_path):
    source = written() / "sin_1.mlmodel"
    command.succeed("convert", source, "-o", tmp_path / "sine.mlpackage", "--precision", "float32")
    [program] = (tmp_path / "sine.mlpackage").rglob("*.mlmodel")
    # The pipeline has the network's version and description, which come before its field 500.
    head, _, _ = source.read_bytes().partition(field(500, b"")[:2])
    (tmp_path / "pipeline.mlmodel").write_bytes(head + field(202, field(1, program.read_bytes())))
    shutil.copy(source.with_suffix(".npz"), tmp_path / "pipeline.npz")
    assert "sin" in command.inspect(tmp_path / "pipeline.mlmodel")["ops"]
    check_network(tmp_path / "pipeline.mlmodel", tmp_path, ("onnx",))


def test_a_layer_that_is_not_known_is_shown_and_refused_by_name(tmp_path):
    contents = (written() / "sin_1.mlmodel").read_bytes().replace(field(710, b""), field(711, b""))
    assert re.search(r'Layer711 at "layer"', refusal(contents, tmp_path))
    assert "Layer711" in command.inspect(tmp_path / "model.mlmodel")["ops"]


def test_damage_gets_a_clear_error(tmp_path):
    whole = (written() / "inner_product_1.mlmodel").read_bytes()
    assert "cut short" in refusal(whole[:-40], tmp_path)
    assert re.search(
        r"layer.*weights.*needs 1920 bytes", refusal(whole.replace(b"\x10\x03\x50", b"\x10\x04\x50"), tmp_path)
    )
    assert re.search(r'layer.*nothing gives "x0"', refusal(whole.replace(b"x0", b"z0", 1), tmp_path))


def test_deep_nesting_is_refused(tmp_path):
    network = models = b""
    for _ in range(3000):
        network = field(1, field(605, field(1, network)))
        models = field(202, field(1, models))
    assert "nest past the limit" in refusal(b"\x08\x04" + field(2, b"") + field(500, network), tmp_path)
    assert "nest past the limit" in refusal(b"\x08\x04" + field(2, b"") + models, tmp_path)


def check_mutations(path, folder, count):
    whole = path.read_bytes()
    rng = random.Random(path.stem)
    for _ in range(count):
        mutated = bytearray(whole)
        mutated[rng.randrange(-80, 160) % len(whole)] = rng.choice([0, 1, 2, 3, 9, 127, 255])
        (folder / "model.mlmodel").write_bytes(mutated)
        assert command.call("inspect", folder / "model.mlmodel").returncode in (0, 1)


@pytest.mark.parametrize("name", ["convolution_4", "loop_3", "slice_static_1", "pipeline_classifier_1"])
def test_mutations(name, tmp_path):
    check_mutations(written() / f"{name}.mlmodel", tmp_path, 50)
