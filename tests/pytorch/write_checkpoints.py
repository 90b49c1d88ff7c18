"""Writes checkpoints with PyTorch, safetensors, gguf and NumPy, and notes what those libraries say is in them.

It runs in PyTorch's environment. `write FOLDER` makes the files, `describe FILE…` prints what safetensors reads from
each, and `export FOLDER` runs the lines of Python that come on standard input."""

import argparse
import collections
import hashlib
import json
import os
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
import torch

# PyTorch has dropped the public names of these.
from torch.jit._freeze import freeze
from torch.jit._script import script

PLAIN_TYPES = (
    "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool complex64 "
    "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
)

Tensors = dict[str, torch.Tensor]


class Marked(torch.Tensor):
    """A subclass, which is pickled by another function than a plain tensor."""


class MyModel(torch.nn.Sequential):
    def __init__(self) -> None:
        layers = {"conv": torch.nn.Conv2d(3, 4, 3), "norm": torch.nn.BatchNorm2d(4), "relu": torch.nn.ReLU()}
        super().__init__(collections.OrderedDict(layers))


def facts(tensor: torch.Tensor) -> dict:
    elements = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().reshape(-1))
    data = elements.view(torch.uint8).numpy().tobytes()
    dtype = str(tensor.dtype).removeprefix("torch.")
    return {"dtype": dtype, "shape": list(tensor.shape), "bytes": len(data), "hash": hashlib.sha1(data).hexdigest()}


def note(path: Path, tensors: Tensors) -> None:
    """Saves each tensor's facts, and its values in a type that NumPy has."""

    def values(tensor: torch.Tensor) -> np.ndarray:
        is_narrow = tensor.dtype == torch.bfloat16 or "float8" in str(tensor.dtype)
        return (tensor.float() if is_narrow else tensor).detach().numpy()

    expected = path.parent / "expected" / path.name
    Path(f"{expected}.json").write_text(json.dumps({name: facts(tensor) for name, tensor in tensors.items()}))
    np.savez(f"{expected}.npz", **{name: values(tensor) for name, tensor in tensors.items()})


def of_every_type() -> Tensors:
    """An 8-bit type gets each of its patterns of bits."""
    tensors = {}
    for name in PLAIN_TYPES.split():
        dtype = getattr(torch, name)
        if dtype.itemsize == 1 and dtype != torch.bool:
            tensors[name] = torch.arange(256, dtype=torch.uint8).view(dtype).reshape(4, 64)
        else:
            tensors[name] = (torch.rand(3, 5, dtype=dtype if dtype.is_complex else None) * 99 - 0.5).to(dtype)
    return tensors | {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}


def views() -> Tensors:
    base = torch.randn(6, 8, 5)
    return {
        "base": base,
        "tied": base,
        "offset": base[2:4],
        "permuted": base.permute(2, 0, 1),
        "stepped": base[1::2, 3:, ::3],
        "expanded": base[0, 0, :, None].expand(5, 7),
        "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "complex": torch.randn(3, 4, dtype=torch.complex64).t(),
        "parameter": torch.nn.Parameter(torch.randn(4).half()),
        "subclass": torch.randn(3).as_subclass(Marked),
    }


def write_pickles(folder: Path, model: MyModel) -> None:
    def save(name: str, saved: object, tensors: Tensors, **options: object) -> None:
        torch.save(saved, folder / name, **options)
        note(folder / name, tensors)

    state = model.state_dict()
    legacy = {"_use_new_zipfile_serialization": False}
    for stem, tensors in {"types": of_every_type(), "views": views()}.items():
        save(f"{stem}.pth", tensors, tensors)
        save(f"{stem}_legacy.pt", tensors, tensors, **legacy)
    save("state.bin", state, state)
    save("state_protocol_5.pth", state, state, pickle_protocol=5)
    save("module.pt", model, state)
    save("module_legacy.pt", model, state, **legacy)
    save("bare.pt", state["conv.bias"], {"tensor": state["conv.bias"]})

    counts = np.asfortranarray(np.arange(200, 206).reshape(2, 3))
    training = {"epoch": 7, "state_dict": state, "history": [{"loss": torch.tensor(0.5)}], "counts": counts}
    wrapped = {f"state_dict.{name}": tensor for name, tensor in state.items()}
    tensors = wrapped | {"history.0.loss": torch.tensor(0.5), "counts": torch.from_numpy(counts)}
    save("training.ckpt", training | {"best": np.float64(0.75), "betas": (0.9, 0.999)}, tensors)
    torch.save({"args": argparse.Namespace(rate=0.1), "model": state}, folder / "arguments.pth")

    script(model).save(str(folder / "script.pt"))
    note(folder / "script.pt", state)
    freeze(script(torch.nn.Linear(3, 2).eval())).save(str(folder / "frozen.pt"))

    quantized = torch.quantize_per_tensor(torch.tensor([-1.0, 0.5, 2.0]), 0.25, 3, torch.qint8)
    torch.save({"quantized": quantized, "sparse": torch.eye(3).to_sparse()}, folder / "quantized.pth")
    lazy = {"meta": torch.empty(3, device="meta"), "conjugate": torch.tensor([1j]).conj(), "plain": torch.ones(2)}
    torch.save(lazy, folder / "lazy.pth")


def write_safetensors(folder: Path, model: MyModel) -> None:
    tensors = of_every_type()
    safetensors.torch.save_file(tensors, folder / "types.safetensors", {"author": "<b>me</b>"})
    note(folder / "types.safetensors", tensors)
    state = model.state_dict()
    safetensors.torch.save_file(state, folder / "state.safetensors")

    writers = {"model.safetensors": safetensors.torch.save_file, "pytorch_model.bin": torch.save}
    for whole_name, write in writers.items():
        stem, extension = whole_name.split(".")
        (shards := folder / f"sharded_{extension}").mkdir()
        weight_map = {name: f"{stem}-0000{1 + name.startswith('norm')}-of-00002.{extension}" for name in state}
        for shard in set(weight_map.values()):
            write({name: state[name] for name in state if weight_map[name] == shard}, shards / shard)
        (shards / f"{whole_name}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
        (shards / "config.json").write_text("{}")
        note(shards, state)


def write_gguf(path: Path, arrays: dict[str, np.ndarray], block_types: list[gguf.GGMLQuantizationType]) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_custom_alignment(64)
    writer.add_int16("small", -3)
    writer.add_float32("epsilon", 1e-5)
    writer.add_bool("flag", True)
    writer.add_array("tokens", [f"t{number}" for number in range(40)])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_array("scores", [0.5] * 40)
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    for block_type in block_types:
        _, block_bytes = gguf.GGML_QUANT_SIZES[block_type]
        writer.add_tensor(f"blk.{block_type.name}", np.ones((3, 2 * block_bytes), np.uint8), raw_dtype=block_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_arrays(folder: Path, model: MyModel) -> None:
    def as_tensors(arrays: dict[str, np.ndarray]) -> Tensors:
        return {name: torch.from_numpy(array.astype(array.dtype.newbyteorder("="))) for name, array in arrays.items()}

    grid = np.random.default_rng(0).normal(size=(3, 5)) * 50
    arrays = {name: grid.astype(name) for name in ("float64", "float32", "float16", "int64", "int32", "int16", "int8")}
    write_gguf(folder / "plain.gguf", arrays, [])
    note(folder / "plain.gguf", as_tensors(arrays))
    # The package has an outdated size for Q8_1, which ggml only uses in memory.
    block_types = [kind for kind, (count, _) in gguf.GGML_QUANT_SIZES.items() if count > 1 and kind.name != "Q8_1"]
    write_gguf(folder / "blocks.gguf", {}, block_types)
    listed = [
        {
            "name": found.name,
            "dtype": found.tensor_type.name,
            "shape": found.shape[::-1].tolist(),
            "bytes": found.n_bytes,
        }
        for found in gguf.GGUFReader(folder / "blocks.gguf").tensors
    ]
    (folder / "expected" / "blocks.gguf.json").write_text(json.dumps(listed, default=int))

    arrays |= {"a/fortran": np.asfortranarray(grid), "a/big_endian": (grid + 1j).astype(">c8"), "flag": np.array(True)}
    for name, write in {"arrays.npz": np.savez, "compressed.npz": np.savez_compressed}.items():
        write(folder / name, **arrays, title="héllo")
        note(folder / name, as_tensors(arrays))
    np.savez(folder / "state.npz", **{name: tensor.numpy() for name, tensor in model.state_dict().items()})


def write(folder: Path) -> None:
    (folder / "expected").mkdir()
    torch.manual_seed(0)
    model = MyModel()
    x = torch.randn(1, 3, 224, 224)
    # A step in training mode moves the norm's statistics away from their defaults.
    model(x)
    np.savez(folder / "expected" / "run.npz", x=x.numpy(), y=model.eval()(x).detach().numpy())
    for write_some in (write_pickles, write_safetensors, write_arrays):
        write_some(folder, model)


def describe(*paths: str) -> None:
    loaded = {Path(path).name: safetensors.torch.load_file(path) for path in paths}
    print(json.dumps({file: {name: facts(each) for name, each in tensors.items()} for file, tensors in loaded.items()}))


def export(folder: Path) -> None:
    for name, lines in json.load(sys.stdin).items():
        (folder / name).mkdir()
        os.chdir(folder / name)
        exec(lines, {"MyModel": MyModel})


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", folder]:
            write(Path(folder))
        case ["export", folder]:
            export(Path(folder))
        case ["describe", *paths]:
            describe(*paths)
