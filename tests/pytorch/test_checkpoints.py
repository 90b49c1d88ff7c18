"""Weights without a graph, in the command and in Python, judged by the libraries that wrote them."""

import json
import os
import pickle
import random
import shutil
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tensorlathe
from harness import ROOT, command
from harness.checks import assert_close
from pytorch.checkpoints import WRITER, calling, written
from pytorch.exported import run_in_torch

ATTENTION = ROOT / "static" / "samples" / "attention.onnx"
#: The files whose every tensor is known, with their formats.
FORMATS = {
    **dict.fromkeys(["types.pth", "types_legacy.pt", "views.pth", "views_legacy.pt", "state.bin", "bare.pt"], "pth"),
    **dict.fromkeys(["state_protocol_5.pth", "module.pt", "module_legacy.pt", "training.ckpt", "sharded_bin"], "pth"),
    **dict.fromkeys(["types.safetensors", "sharded_safetensors"], "safetensors"),
    **dict.fromkeys(["arrays.npz", "compressed.npz"], "npz"),
    "script.pt": "torchscript",
    "plain.gguf": "gguf",
}
ONE_OF_EACH = ["views.pth", "views_legacy.pt", "types.safetensors", "plain.gguf", "compressed.npz"]


def expected(name: str) -> dict:
    return json.loads((written() / "expected" / f"{name}.json").read_text())


def refusal(*arguments: object) -> str:
    with pytest.raises(command.Refused) as refused:
        command.succeed(*arguments)
    return str(refused.value)


def diff(first: Path, second: Path) -> dict:
    return json.loads(command.succeed("diff", first, second, "--json").stdout)


@pytest.mark.parametrize("name", FORMATS)
def test_each_tensor_is_what_its_writer_says(name: str) -> None:
    checkpoint = tensorlathe.open(written() / name)
    report = command.inspect(written() / name)
    assert report == checkpoint.inspect() and report["format"] == FORMATS[name]
    keys = ["dtype", "shape", "bytes"]
    listed = {weight["name"]: [weight[key] for key in keys] for weight in report["weights"]}
    assert listed == {tensor: [facts[key] for key in keys] for tensor, facts in expected(name).items()}
    with np.load(written() / "expected" / f"{name}.npz") as values:
        for tensor in checkpoint.names:
            np.testing.assert_array_equal(checkpoint.weight(tensor), values[tensor], tensor, strict=True)


def test_safetensors_reads_the_same_bits_from_each_conversion(tmp_path: Path) -> None:
    for name in FORMATS:
        done = command.succeed("convert", written() / name, "-o", tmp_path / f"{name}.safetensors", "--json")
        assert json.loads(done.stdout)["check"]["counts"]["same"] == len(expected(name))
    read = json.loads(run_in_torch(WRITER, "describe", *tmp_path.iterdir()))
    assert read == {f"{name}.safetensors": expected(name) for name in FORMATS}


def test_the_lines_to_paste_export_the_model_with_its_weights(tmp_path: Path) -> None:
    names = ["state.bin", "training.ckpt", "arguments.pth", "module.pt", "state.safetensors", "state.npz", "script.pt"]
    lines = {name: command.inspect(written() / name)["export"] for name in names}
    run_in_torch(WRITER, "export", tmp_path, stdin=json.dumps(lines))
    run = np.load(written() / "expected" / "run.npz")
    for name in names:
        assert len(lines[name].splitlines()) == 3
        model = tensorlathe.open(next((tmp_path / name).iterdir()))
        (output,) = model.run(run["x"], backend="cpu").values()
        assert_close({"y": output}, {"y": run["y"]}, 1e-4)


@pytest.mark.parametrize("name", ["state.safetensors", "script.pt"])
def test_work_that_needs_a_graph_says_how_to_export_one(name: str, tmp_path: Path) -> None:
    path = written() / name
    lines = command.inspect(path)["export"]
    assert lines in command.succeed("inspect", path).stdout
    assert lines in refusal("run", path, "-o", tmp_path / "outputs.npz")
    assert lines in refusal("convert", path, "-o", tmp_path / "model.onnx")
    assert lines in refusal("diff", ATTENTION, path)
    checkpoint = tensorlathe.open(path)
    model = tensorlathe.open(ATTENTION)
    works = [checkpoint.bench, lambda: checkpoint.run([1.0]), lambda: model.verify(checkpoint)]
    for work in [*works, lambda: checkpoint.convert(tmp_path / "model.tflite")]:
        with pytest.raises(tensorlathe.UnsupportedError) as raised:
            work()
        assert lines in str(raised.value)
    assert "only a checkpoint converts" in refusal("convert", ATTENTION, "-o", tmp_path / "model.safetensors")
    assert "do not apply" in refusal("inspect", path, "--dim", "batch=1")
    assert command.call("convert", path, "-o", tmp_path / "a.safetensors", "--quantize", "float16").returncode == 2
    assert list(tmp_path.iterdir()) == []


def test_totals_count_tied_tensors_once() -> None:
    report = command.inspect(written() / "views.pth")
    assert {weight["name"]: weight["tied_to"] for weight in report["weights"] if "tied_to" in weight} == {
        "tied": "base"
    }
    untied = [facts for name, facts in expected("views.pth").items() if name != "tied"]
    assert report["costs"] == {
        "tensors": len(untied) + 1,
        "parameters": sum(np.prod(facts["shape"]) for facts in untied),
        "weight_bytes": sum(facts["bytes"] for facts in untied),
    }


def test_search_and_statistics() -> None:
    (weight,) = command.inspect(written() / "state.bin", "--search", "WEIGHT [4,3", "--statistics")["weights"]
    values = np.load(written() / "expected" / "state.bin.npz")["conv.weight"].astype(np.float64)
    statistics = weight["statistics"]
    assert statistics["histogram"] == np.histogram(values, 48)[0].tolist()
    found = [statistics[key] for key in ("least", "most", "mean", "deviation")]
    np.testing.assert_allclose(found, [values.min(), values.max(), values.mean(), values.std()])
    assert "█" in command.succeed("inspect", written() / "state.bin", "--statistics").stdout


def test_metadata_and_what_a_conversion_drops(tmp_path: Path) -> None:
    training = tensorlathe.open(written() / "training.ckpt")
    assert training.inspect()["metadata"] == {"epoch": "7", "best": "0.75", "betas": "[0.9, 0.999]"}
    with pytest.warns(tensorlathe.TensorlatheWarning, match="dropped: epoch, best, betas"):
        result = training.convert(tmp_path / "training.safetensors")
    assert result.inspect()["metadata"] == {"format": "pt"} and training.verify(result).passed
    assert "become copies: tied" in command.succeed("convert", written() / "views.pth", "-o", result.path).stderr
    kept = tensorlathe.open(written() / "types.safetensors").convert(tmp_path / "kept.safetensors")
    assert (kept.inspect()["metadata"], kept.warnings) == ({"author": "<b>me</b>"}, [])
    assert "one of the inputs" in refusal("convert", kept.path, "-o", kept.path)
    assert command.inspect(written() / "arrays.npz")["metadata"] == {"title": "héllo"}


def test_gguf_blocks_are_listed(tmp_path: Path) -> None:
    path = written() / "blocks.gguf"
    report = command.inspect(path)
    assert report["weights"] == expected("blocks.gguf") and len(report["weights"]) > 20
    metadata = report["metadata"]
    assert [metadata[key] for key in ("small", "epsilon", "flag", "nested")] == ["-3", "1e-5", "true", "[[1, 2], [3]]"]
    assert metadata["tokens"].startswith('["t0", "t1"') and metadata["scores"].endswith("0.5, … (40 in all)]")
    with pytest.raises(tensorlathe.UnsupportedError, match="IQ2_XS tensors are not decoded"):
        tensorlathe.open(path).weight("blk.IQ2_XS")
    assert "lacks the type Q4_0 of blk.Q4_0" in refusal("convert", path, "-o", tmp_path / "blocks.safetensors")
    (tmp_path / "changed.gguf").write_bytes(path.read_bytes().replace(b"\1" * 9, b"\2" * 9, 1))
    assert [weight["name"] for weight in diff(path, tmp_path / "changed.gguf")["weights"]] == ["blk.Q4_0"]


def test_quantized_sparse_lazy_and_frozen_tensors(tmp_path: Path) -> None:
    checkpoint = tensorlathe.open(written() / "quantized.pth")
    metadata = checkpoint.inspect()["metadata"]
    assert (metadata["quantized.q_scale"], metadata["quantized.q_zero_point"]) == ("0.25", "3")
    values = {name: checkpoint.weight(name).tolist() for name in checkpoint.names}
    assert values == {"quantized": [-1, 5, 11], "sparse.indices": [[0, 1, 2]] * 2, "sparse.values": [1, 1, 1]}
    assert "lacks the type qint8" in refusal("convert", checkpoint.path, "-o", tmp_path / "a.safetensors")

    lazy = tensorlathe.open(written() / "lazy.pth")
    assert lazy.names == ["plain"] and "meta, conjugate" in lazy.inspect()["warnings"][0]
    assert lazy.verify(lazy).verdict == "inconclusive"
    assert "meta, conjugate" in refusal("convert", lazy.path, "-o", tmp_path / "a.safetensors")
    frozen = command.inspect(written() / "frozen.pt")["weights"]
    assert sorted(np.prod(weight["shape"]) for weight in frozen) == [2, 6]


def test_comparing(tmp_path: Path) -> None:
    x = np.random.default_rng(0).normal(size=(300, 300)).astype(np.float32)
    nudged = x.copy()
    nudged[-1, -1] += 0.5
    both = {"same": np.float32([np.nan, 1])}
    first = {"nudged": x, "half": x, "shape": x, "nan": x[0, :2], "huge": np.int64([2**60]), "old": x}
    second = {"nudged": nudged, "half": x.astype(np.float16), "shape": x[1:], "nan": np.float32([x[0, 0], np.nan])}
    np.savez(tmp_path / "first.npz", **first, **both)
    np.savez(tmp_path / "second.npz", **second, **both, huge=np.int64([2**60 + 1]), new=x)
    paths = tmp_path / "first.npz", tmp_path / "second.npz"
    found = diff(*paths)
    assert found == tensorlathe.open(paths[0]).diff(paths[1])
    assert found["counts"] == {"same": 1, "changed": 5, "removed": 1, "added": 1}
    weights = {weight["name"]: weight for weight in found["weights"]}
    for name in ("nudged", "half"):
        error = x.astype(np.float64) - second[name]
        figures = [np.count_nonzero(error), abs(error).max(), np.linalg.norm(error) / np.linalg.norm(x.astype(float))]
        np.testing.assert_allclose([weights[name][key] for key in ("differing", "largest", "relative")], figures)
    assert weights["shape"]["change"] == "[300,300] → [299,300]"
    assert "NaN or infinite" in weights["nan"]["change"] and weights["huge"]["differing"] == 1
    assert "The checkpoints differ" in refusal("verify", *paths)


def test_comparing_across_formats_and_wrappers() -> None:
    for other in ("state.safetensors", "state.npz", "module.pt", "script.pt", "sharded_safetensors"):
        assert "agree: 7 same" in command.succeed("verify", written() / "state.bin", written() / other).stdout
    wrapped = diff(written() / "state.safetensors", written() / "training.ckpt")
    assert wrapped["counts"] == {"same": 7, "changed": 0, "removed": 0, "added": 2}
    assert 'without the "state_dict."' in wrapped["notes"][0]


def test_shards(tmp_path: Path) -> None:
    folder = shutil.copytree(written() / "sharded_safetensors", tmp_path / "model")
    index = folder / "model.safetensors.index.json"
    first, second = sorted(folder.glob("*.safetensors"))
    whole = command.inspect(folder)["weights"]
    assert command.inspect(index)["weights"] == whole
    assert command.inspect(shutil.make_archive(str(folder), "zip", folder))["weights"] == whole
    assert "only 1 of 2 shards" in command.inspect(first)["warnings"][0]
    second.rename(tmp_path / "moved")
    assert f"{second.name} is missing" in refusal("inspect", folder)
    shutil.copy(first, second)
    assert "which is not so" in refusal("inspect", folder)
    (tmp_path / "moved").replace(second)
    index.write_text(json.dumps({"weight_map": {"conv.bias": "../moved"}}))
    assert "outside the model's folder" in refusal("inspect", index)
    index.unlink()
    assert command.inspect(folder)["weights"] == whole


def test_weights_beside_a_model_are_not_opened_in_its_place(tmp_path: Path) -> None:
    for name in ("state.npz", "state.bin", "state.safetensors"):
        shutil.copy(written() / name, tmp_path)
    assert command.inspect(tmp_path)["name"] == "state.safetensors"
    shutil.copy(ATTENTION, tmp_path)
    assert command.inspect(tmp_path)["format"] == "onnx"
    (tmp_path / ATTENTION.name).write_bytes(ATTENTION.read_bytes()[:999])
    assert "attention.onnx" in refusal("inspect", tmp_path)


def test_the_globals_of_ordinary_checkpoints() -> None:
    for name in ("types.pth", "types_legacy.pt", "training.ckpt", "quantized.pth"):
        report = command.inspect(written() / name)
        assert {named["risk"] for named in report["globals"]} == {"data"} and report["warnings"] == []
    report = command.inspect(written() / "arguments.pth")
    assert report["globals"][0] == {"name": "argparse.Namespace", "risk": "code"}
    assert "would run the code of argparse.Namespace" in report["warnings"][0]
    assert report["metadata"]["args.rate"] == "0.1"


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_would_run_code_is_not_run(protocol: int, tmp_path: Path) -> None:
    content = calling(os.mkdir, str(tmp_path / "made"), protocol=protocol)
    (tmp_path / "plain.pkl").write_bytes(content)
    (tmp_path / "cut.pkl").write_bytes(content[:-1])
    with zipfile.ZipFile(tmp_path / "zipped.pth", "w") as archive:
        archive.writestr("archive/data.pkl", content)
    with zipfile.ZipFile(tmp_path / "objects.npz", "w") as archive, archive.open("w.npy", "w") as entry:
        np.lib.format.write_array_header_1_0(entry, {"descr": "|O", "fortran_order": False, "shape": ()})
        entry.write(content)
    name = f"{os.mkdir.__module__}.mkdir"
    for file in ("plain.pkl", "zipped.pth", "objects.npz"):
        report = command.inspect(tmp_path / file)
        assert report["globals"] == [{"name": name, "risk": "dangerous"}]
        assert f"would run {name}" in report["warnings"][0] and "weights_only=False" not in report["export"]
    assert f"Do not load it in Python: it names {name}" in refusal("inspect", tmp_path / "cut.pkl")
    assert not (tmp_path / "made").exists()


def test_pickles_that_nest_share_or_loop(tmp_path: Path) -> None:
    def inspected(content: bytes) -> str:
        (tmp_path / "odd.pkl").write_bytes(content)
        done = command.spawn("inspect", tmp_path / "odd.pkl")
        assert done.returncode in (0, 1)
        return done.stdout + done.stderr

    def doubled(leaf: object) -> bytes:
        for _ in range(60):
            leaf = [leaf, leaf]
        return pickle.dumps(leaf)

    looped: list = [np.ones(2)]
    looped.append(looped)
    assert "1 tensor," in inspected(pickle.dumps(looped))
    assert "nests past the limit" in inspected(b"\x80\x02N" + b"\x85" * 100_000 + b".")
    assert "0 tensors" in inspected(doubled({"a": 1}))
    assert "past the limit" in inspected(doubled({"long" * 400: np.ones(1)}))
    assert "cut short" in inspected(b"\x80\x04\x8d" + struct.pack("<Q", 1 << 62))
    assert "an object that it lacks" in inspected(b"\x80\x02h\x07.")


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_file_that_is_cut_short(name: str, tmp_path: Path) -> None:
    whole = (written() / name).read_bytes()
    for length in (3, 20, 200, len(whole) // 2, len(whole) - 70):
        (tmp_path / name).write_bytes(whole[:length])
        message = refusal("inspect", tmp_path / name)
        assert name in message and "cut short or damaged" in message, length


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_damaged_file_opens_or_is_refused(name: str, tmp_path: Path) -> None:
    whole = (written() / name).read_bytes()
    rng = random.Random(0)
    statuses = set()
    for _ in range(int(os.environ.get("TENSORLATHE_MUTATIONS", "150"))):
        damaged = bytearray(whole)
        damaged[rng.randrange(min(len(whole), 1500))] = rng.choice([0, 1, 255, rng.randrange(256)])
        (tmp_path / name).write_bytes(damaged)
        statuses.add(command.call("inspect", tmp_path / name, "--statistics").returncode)
    assert statuses == {0, 1}


@pytest.mark.parametrize(("name", "tensor"), [("state.bin", "conv.weight"), ("state.npz", "conv.weight")])
def test_a_zip_s_checksum_finds_changed_weights(name: str, tensor: str, tmp_path: Path) -> None:
    elements = tensorlathe.open(written() / name).weight(tensor).tobytes()
    (tmp_path / name).write_bytes((written() / name).read_bytes().replace(elements[:8], bytes(8)))
    assert "checksum is wrong" in refusal("convert", tmp_path / name, "-o", tmp_path / "result.safetensors")
    assert not (tmp_path / "result.safetensors").exists()


@pytest.mark.parametrize(
    ("offsets", "message"), [([0, 8], "tensors overlap"), ([8, 12], "do not span"), ([8], "lacks its type")]
)
def test_a_safetensors_header_that_contradicts_itself(offsets: list[int], message: str, tmp_path: Path) -> None:
    tensor = {"dtype": "F32", "shape": [2]}
    header = json.dumps({"a": tensor | {"data_offsets": [0, 8]}, "b": tensor | {"data_offsets": offsets}}).encode()
    (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(16))
    assert message in refusal("inspect", tmp_path / "model.safetensors")
