"""The ways in which an OpenVINO model is given, its element types, and damaged files."""

import random
import re
import shutil

import numpy as np
import openvino as ov
import pytest

import tensorlathe
from harness import browser, command
from harness.checks import assert_close

from .checking import saved_case
from .judge import Net, check_conversion, check_run, floats, infer, request_for, weights


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "net").mkdir()
    return saved_case("GroupConvolution.1", tmp_path / "net")


def refusal(path):
    result = command.spawn("convert", path, "-o", path.parent / "result.onnx", timeout=60)
    assert result.returncode == 1, result.stderr
    return result.stderr


def rewrite(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1, flags=re.DOTALL)
    assert count
    path.write_text(text)


def test_a_folder_and_a_zip_open_among_other_xml(saved, tmp_path):
    path, inputs, expected = saved
    (path.parent / "annotations.xml").write_text('<?xml version="1.0"?><annotations/>')
    for suffix in (".xml", ".bin"):
        shutil.copy(path.with_suffix(suffix), path.with_name(f"openvino_tokenizer{suffix}"))
    for given in (path.parent, shutil.make_archive(tmp_path / "packed", "zip", path.parent)):
        check_run(given, inputs, expected)


def test_it_has_shapes_and_costs(saved):
    path, _, expected = saved
    report = command.inspect(path)
    assert report["format"] == "openvino"
    assert tuple(report["outputs"][0]["shape"]) == expected["y0"].shape
    assert report["costs"]["parameters"] == 2 * 3 * 2 * 3 * 2
    assert report["costs"]["multiply_adds"] == expected["y0"].size * 2 * 3 * 2


def test_python_takes_a_link_and_a_live_model_and_checks_in_the_runtime(saved, tmp_path):
    path, inputs, expected = saved
    with browser.serving({"models": path.parent}) as url:
        assert_close(tensorlathe.open(f"{url}/models/model.xml").run(inputs), expected)
    model = tensorlathe.open(ov.Core().read_model(path))
    result = model.convert(tmp_path / "result.onnx")
    assert model.verify(result, runtimes=True).passed
    other, _, _ = saved_case("GroupConvolution.1", tmp_path)
    other.with_suffix(".bin").write_bytes(weights(72).tobytes())
    assert not tensorlathe.open(other).verify(result, runtimes=True).passed


def test_version_10_names_its_ports_after_their_layers(saved):
    path, inputs, expected = saved
    text = re.sub(r' (output_)?names="\w+"', "", path.read_text()).replace('version="11"', 'version="10"')
    path.write_text(re.sub(r'name="GroupConvolution\w*"', 'name="features"', text))
    from_runtime = infer(request_for(path), inputs)
    assert_close(from_runtime, {"features": expected["y0"]})
    check_run(path, inputs, from_runtime)


def test_bounds_and_unknown_ranks_are_free(saved):
    path, inputs, expected = saved
    rewrite(path, 'shape="2,4,7,8"', 'shape="1..4,4,?,-1"')
    assert [isinstance(size, str) for size in command.inspect(path)["inputs"][0]["shape"]] == [True, False, True, True]
    check_conversion(path, "onnx", inputs, expected)
    rewrite(path, r'shape="1\.\.4,4,\?,-1"', 'shape="..."')
    assert_close(command.run(path, inputs, "cpu", "--shape", "x0=2,4,7,8")[0], expected)


@pytest.mark.parametrize("name", ["i4", "u4", "u2", "nf4", "f8e4m3", "f8e5m2", "f4e2m1", "f8e8m0", "bf16", "u16"])
def test_a_constant_of_a_narrow_type_has_the_runtimes_numbers(name, tmp_path):
    tensor = ov.Tensor(getattr(ov.Type, name), [3, 1204])
    # No byte is a NaN or an infinity, in any of the types.
    tensor.data.view(np.uint8).reshape(-1)[:] = np.resize([*range(1, 120), *range(129, 200)], tensor.byte_size)
    net = Net()
    numbers = net.op("Convert", ov.op.Constant(tensor), destination_type="f32")
    path = net.save(net.op("Multiply", numbers, floats(1204)), tmp_path / "model.xml")
    expected = infer(request_for(path), net.inputs)
    np.testing.assert_allclose(command.run(path, net.inputs, "cpu")[0]["y0"], expected["y0"], rtol=1e-6, atol=1e-30)
    check_conversion(path, "onnx", net.inputs, expected)


def test_a_range_in_float16_is_nudged_with_a_warning(tmp_path):
    net = Net()
    ends = [net.op("Convert", np.float16(end), destination_type="f32") for end in (-1.7 * 128 / 127, 1.7)]
    path = net.save(net.op("FakeQuantize", floats(4, 50), *ends, *ends, levels=256), tmp_path / "model.xml")
    assert "tenth of a step" in command.succeed("convert", path, "-o", tmp_path / "result.onnx").stderr
    assert "QuantizeLinear" in command.inspect(tmp_path / "result.onnx")["ops"]
    check_run(path, net.inputs, infer(request_for(path), net.inputs), tolerance=1.1 / 127)


def test_a_missing_half_is_asked_for(saved):
    path, _, _ = saved
    assert "open it together with its .xml file" in refusal(path.with_suffix(".bin"))
    path.with_suffix(".bin").unlink()
    assert re.search(r"model\.bin is missing.*two files of one name", refusal(path))


def test_weights_that_are_cut_short_are_named(saved):
    path, _, _ = saved
    path.with_suffix(".bin").write_bytes(bytes(100))
    assert "model.bin is cut short or damaged: it has 100 bytes" in refusal(path)


DAMAGE = [
    ("</layers>.*", "", "cut short"),
    ("</layers>", "</levels>", r"damaged.*line \d+"),
    ('version="11"', 'version="7"', "only 10 and 11"),
    ("<layers>", "<layers>" + "<a>" * 100_000, "nests past the limit"),
    ('<net name="', '<!DOCTYPE net [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><net name="&b;', "damaged"),
    ("<edge [^>]*>", "", "GroupConvolution.*no edge leads to its input port"),
    ('from-port="0"', 'from-port="9"', "which is no output"),
    ('<layer id="1"', '<layer id="0"', "another layer's"),
    ('size="288"', 'size="280"', "needs 288 bytes"),
    ('shape="2,4,7,8"', 'shape="2,4,seven,8"', '"seven" is not a size'),
    ('strides="2, 1"', 'strides="0, 1"', "GroupConvolution.*strides must be 2 positive numbers"),
    ('strides="2, 1"', 'strides="2, 1" swirl="3"', "its attribute swirl is not supported"),
    (
        'type="GroupConvolution" version="opset1"',
        'type="GroupConvolution" version="opset99"',
        "opset99.GroupConvolution",
    ),
]


@pytest.mark.parametrize(("pattern", "replacement", "message"), DAMAGE, ids=[message for _, _, message in DAMAGE])
def test_damage_gets_a_clear_error(pattern, replacement, message, saved):
    path, _, _ = saved
    rewrite(path, pattern, replacement)
    assert re.search(message, refusal(path), re.DOTALL)


def test_an_unknown_op_is_shown_with_its_stored_shape(saved):
    path, _, expected = saved
    rewrite(path, 'type="GroupConvolution" version="opset1"', 'type="Swirl" version="extension"')
    report = command.inspect(path)
    assert tuple(report["outputs"][0]["shape"]) == expected["y0"].shape
    assert "extension.Swirl" in report["ops"]


def check_mutations(name, folder, count):
    """Changes one number at a time, in the XML or among the weights. An error is a fine outcome, and a panic is not."""
    path, _, _ = saved_case(name, folder)
    text = path.read_text()
    stored = path.with_suffix(".bin").read_bytes()
    numbers = list(re.finditer(r"(?<=[\">, ])-?\d+(?=[\",<])", text))
    rng = random.Random(name)
    for _ in range(count):
        wild = rng.choice([0, -1, 1, 2, 3, 7, -9, 2**31 - 1, 2**63 - 1, -(2**63)])
        number = rng.choice(numbers)
        start = rng.randrange(0, len(stored) + 1, 8)
        changes_text = not stored or rng.random() < 0.7
        path.write_text(f"{text[: number.start()]}{wild}{text[number.end() :]}" if changes_text else text)
        changed = stored[:start] + np.int64(wild).tobytes() + stored[start + 8 :]
        path.with_suffix(".bin").write_bytes(stored if changes_text else changed)
        assert command.call("inspect", path).returncode in (0, 1)


@pytest.mark.parametrize("name", ["Loop-5.6", "If-8.1", "StridedSlice.3", "MaxPool-14.1", "LSTMSequence-5.3"])
def test_mutations(name, tmp_path):
    check_mutations(name, tmp_path, 40)
