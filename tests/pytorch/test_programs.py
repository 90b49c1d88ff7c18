"""What an exported program holds besides ATen's ops, and what is done with one besides converting it."""

import json
import random
import re
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorlathe
from harness import command
from harness.checks import assert_close
from harness.judges import judge_of
from pictures import picture
from pytorch.exported import FOLDER, case_names, check_case, exported, run_in_torch

#: The conversions of these have further ports, for their state.
STATEFUL = ["state"]
Entries = dict[str, bytes]


def program(name: str) -> Path:
    return exported("programs", name).path


def edited(name: str, path: Path, edit: Callable[[Entries], object]) -> Path:
    """A copy of a case's archive, whose entries `edit` has changed. They go by their paths within its folder."""
    with zipfile.ZipFile(program(name)) as archive:
        entries = {entry.removeprefix("model/"): archive.read(entry) for entry in archive.namelist()}
    edit(entries)
    with zipfile.ZipFile(path, "w") as archive:
        for entry, content in entries.items():
            archive.writestr(f"model/{entry}", content)
    return path


def replacing(entry: str, old: bytes, new: bytes) -> Callable[[Entries], None]:
    def edit(entries: Entries) -> None:
        assert old in entries[entry]
        entries[entry] = entries[entry].replace(old, new)

    return edit


@pytest.mark.parametrize("name", [name for name in case_names("programs") if name not in STATEFUL])
def test_a_program_runs_and_converts(name: str, tmp_path: Path) -> None:
    check_case("programs", name, tmp_path, ("cpu", "gpu") if name == "network" else ("cpu",))


def test_branches_and_loops_stay_so(tmp_path: Path) -> None:
    command.succeed("convert", program("control_flow"), "-o", tmp_path / "result.onnx")
    ops = [node.op_type for node in onnx.load(tmp_path / "result.onnx").graph.node]
    assert ops.count("If") == 2 and ops.count("Loop") == 2


@pytest.mark.parametrize("form", ["model.pt2", "decomposed.pt2"])
def test_a_changed_buffer_is_state(form: str, tmp_path: Path) -> None:
    case = exported("programs", "state")
    inputs, [first] = case.runs[0]
    x = inputs["x"]
    total = np.float32([1, 2, 3]) + x
    model = tensorlathe.open(case.path.with_name(form))
    assert_close(model.run(x, backend="cpu"), {"output_0": first})
    assert_close(model.run(x, backend="cpu"), {"output_0": total * (total + x)})
    model.convert(tmp_path / "result.onnx")
    outputs = judge_of(tmp_path / "result.onnx").run({"x": x, "total": total})
    np.testing.assert_allclose(list(outputs.values()), [total * (total + x), total + x], rtol=1e-6)


@pytest.mark.parametrize("form", ["model.pt2", "decomposed.pt2"])
def test_the_names_of_inputs_and_outputs(form: str) -> None:
    report = command.inspect(program("names").with_name(form))
    inputs = {port["name"]: port["shape"] for port in report["inputs"]}
    assert inputs == {"input": ["batch", 2], "Pair_left": [3], "mask": ["batch", 2]}
    outputs = [port["name"] for port in report["outputs"]]
    assert outputs == ["output_0", "input_1", "boxes", "layers_0", "layers_1", "mask_updated"]


def test_groups_follow_the_modules_and_nodes_tell_their_source() -> None:
    drawn = picture(program("network"), "--layers=false", "--open-all", "--details")
    nodes = {box["detail"]["link"]["name"]: dict(box["detail"]["attributes"]) for box in drawn["boxes"]}
    assert {"1/conv/conv2d_1", "1/relu/relu_", "1/add", "1/relu@1/relu__1"} <= nodes.keys()
    assert {"1", "2"} <= {frame["title"] for frame in drawn["frames"]}
    convolution = nodes["1/conv/conv2d_1"]
    assert convolution.keys() == {"stride", "padding", "module", "source"}
    assert convolution["module"] == "torch.nn.modules.conv.Conv2d"
    assert re.fullmatch(r"programs\.py:\d+: return self\.relu\(.*", convolution["source"])


def test_tied_weights_stay_one(tmp_path: Path) -> None:
    command.succeed("convert", program("weights"), "-o", tmp_path / "result.onnx", "--outputs", "output_0")
    assert [list(weight.dims) for weight in onnx.load(tmp_path / "result.onnx").graph.initializer].count([40, 40]) == 1


@pytest.mark.parametrize(
    ("name", "shapes", "demand"),
    [
        ("ranges", [(9,), (18,)], "batch must be at most 8"),
        ("ranges", [(2,), (4,)], "batch must be at least 3"),
        ("ranges", [(4,), (10,)], "batch_2 must be 2*batch"),
        ("guards", [(2, 6)], "% 4"),
    ],
)
def test_sizes_that_it_was_not_exported_for(name: str, shapes: list[tuple], demand: str, tmp_path: Path) -> None:
    model = tensorlathe.open(program(name))
    assert demand in " ".join(model.inspect()["demands"])
    with pytest.raises(tensorlathe.BadOptionError, match=re.escape(demand)):
        model.run([np.ones(shape, np.float32) for shape in shapes], backend="cpu")
    fixed = dict(zip([port["name"] for port in model.inputs], shapes, strict=True))
    with pytest.raises(tensorlathe.Error, match=re.escape(demand)):
        tensorlathe.open(program(name), shapes=fixed).convert(tmp_path / "fixed.onnx")
    assert demand in command.succeed("convert", program(name), "-o", tmp_path / "free.onnx").stderr
    command.succeed("verify", program(name), tmp_path / "free.onnx", "--backend", "cpu")


def test_a_batch_of_one_is_run() -> None:
    [(inputs, [expected]), _] = exported("programs", "network").runs
    outputs, _ = command.run(program("network"), {"input": inputs["input"][:1]}, "cpu")
    assert_close(outputs, {"output_0": expected[:1]})


def test_the_check_runs_the_stored_inputs(tmp_path: Path) -> None:
    """The two models differ at nothing but the input that they were exported with."""
    other = edited("password", tmp_path / "other.pt2", replacing("models/model.json", b"77.5", b"78.5"))
    assert command.call("verify", program("password"), other, "--backend", "cpu").returncode != 0
    bare = edited("password", tmp_path / "bare.pt2", lambda entries: entries.pop("data/sample_inputs/model.pt"))
    assert "The models agree" in command.succeed("verify", bare, other, "--backend", "cpu").stdout


def test_quantizing(tmp_path: Path) -> None:
    [(inputs, [expected]), (samples, _)] = exported("programs", "network").runs
    calibration = [{"input": image[None]} for image in [*inputs["input"], *samples["input"]]]
    tensorlathe.open(program("network")).convert(tmp_path / "int8.tflite", quantize="int8", calibration=calibration)
    assert "QUANTIZE" in command.inspect(tmp_path / "int8.tflite")["ops"]
    assert_close(judge_of(tmp_path / "int8.tflite").run(inputs), {"output_0": expected}, 0.05)


def test_live_modules_gradients_and_earlier_archives(tmp_path: Path) -> None:
    """Each of these needs PyTorch at hand, so they share one process."""
    assert run_in_torch(FOLDER / "live_checks.py", tmp_path).split() == [
        "live_module",
        "refusals",
        "gradients",
        "pytorch_as_runtime",
        "earlier_archives",
        "several_programs",
    ]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda entries: entries.pop("data/weights/weight_0"), "it lacks data/weights/weight_0"),
        (lambda entries: entries.update({"data/weights/weight_0": b"1234"}), 'weight "0.weight": the tensor needs'),
        (lambda entries: entries.update({"models/model.json": b'{"graph_module": {'}), "model.json is cut short"),
        (lambda entries: entries.update({"models/model.json": b"[]"}), "input_specs is missing"),
        (lambda entries: entries.pop("models/model.json"), "holds no exported program"),
        (lambda entries: entries.update({"byteorder": b"big"}), "big-endian"),
        (replacing("models/model.json", b'"major": 8', b'"major": 9'), "in a newer form"),
        (replacing("models/model.json", b"aten.flatten.", b"mine.swirl."), "mine.swirl at"),
    ],
)
def test_a_damaged_archive(edit: Callable[[Entries], object], message: str, tmp_path: Path) -> None:
    result = command.call("convert", edited("network", tmp_path / "bad.pt2", edit), "-o", tmp_path / "result.onnx")
    assert result.returncode == 1 and message in result.stderr and "bad.pt2" in result.stderr


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_a_cut_archive(share: float, tmp_path: Path) -> None:
    whole = program("network").read_bytes()
    (tmp_path / "cut.pt2").write_bytes(whole[: int(len(whole) * share)])
    result = command.call("inspect", tmp_path / "cut.pt2")
    assert result.returncode == 1 and "cut short or damaged" in result.stderr


def test_the_content_and_not_the_name_tells_the_format(tmp_path: Path) -> None:
    (tmp_path / "model.zip").write_bytes(program("network").read_bytes())
    assert command.inspect(tmp_path / "model.zip")["format"] == "pytorch"


def change_one_value(tree: dict | list, rng: random.Random) -> None:
    """Replaces a leaf or a branch of the JSON, which stays valid and so gets past the parser."""
    places = []

    def collect(branch: dict | list) -> None:
        for key, child in branch.items() if isinstance(branch, dict) else enumerate(branch):
            if key not in ("metadata", "device", "requires_grad"):
                places.append((branch, key))
                if isinstance(child, dict | list):
                    collect(child)

    collect(tree)
    branch, key = rng.choice(places)
    namesakes = [other[name] for other, name in places if name == key]
    branch[key] = json.loads(json.dumps(rng.choice([0, -1, 2**62, None, [], "x", *rng.choices(namesakes, k=12)])))


@pytest.mark.parametrize("name", ["control_flow", "symbolic_numbers", "names", "network"])
def test_a_changed_program_never_crashes(name: str, tmp_path: Path) -> None:
    rng = random.Random(0)

    def edit(entries: Entries) -> None:
        tree = json.loads(entries["models/model.json"])
        change_one_value(tree, rng)
        entries["models/model.json"] = json.dumps(tree).encode()

    for _ in range(25):
        result = command.spawn("inspect", edited(name, tmp_path / "changed.pt2", edit), timeout=60)
        assert result.returncode in (0, 1), result.stderr


@pytest.mark.parametrize("folder", ["resnet1", "resnet18", "resnet181"])
def test_the_file_s_name_does_not_matter(folder: str, tmp_path: Path) -> None:
    """PyTorch names the folder after the file, and always writes Zip64's records. With a name of 8 letters those are
    as long as the directory's first entry, so that a reader may take the second entry for the first."""
    path = tmp_path / f"{folder}.pt2"
    with zipfile.ZipFile(program("network")) as source, zipfile.ZipFile(path, "w") as copy:
        for entry in source.namelist():
            copy.writestr(entry.replace("model/", f"{folder}/", 1), source.read(entry))
    content = path.read_bytes()
    count, size, offset = struct.unpack("<HII", content[-12:-2])
    record = struct.pack("<4sQHHIIQQQQ", b"PK\x06\x06", 44, 45, 45, 0, 0, count, count, size, offset)
    locator = struct.pack("<4sIQI", b"PK\x06\x07", 0, offset + size, 1)
    path.write_bytes(content[:-22] + record + locator + content[-22:])
    assert command.inspect(path) == command.inspect(program("network"))
