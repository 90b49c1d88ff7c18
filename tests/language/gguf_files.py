"""Makes, changes and judges the GGUF files of the tests."""

import functools
import json
import struct
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np

import tensorlathe
from harness import command
from language import llama_cpp
from language.models import PROMPT_LENGTH, decoded, empty_cache, tiny

TOKENS = np.arange(5, 33)[None] * 13
BLOCK_TYPES = ["q8_0", "q4_0", "iq4_nl", "q4_k_m"]
#: llama.cpp looks GELU up in a table of `float16`, and a tiny model's few layers make this much of that.
FLOAT_TOLERANCE = 3e-3


def converted(source, path, quantize=None, **options):
    return tensorlathe.open(source).convert(path, quantize=quantize, **options)


def our_logits(model, tokens=TOKENS):
    model = model if isinstance(model, tensorlathe.Model) else tensorlathe.open(model)
    return decoded(lambda inputs: model.run(inputs, backend="cpu"), tokens, empty_cache(model))


def their_logits(path, tokens=TOKENS):
    return llama_cpp.logits(path, tokens, PROMPT_LENGTH)


def error(actual, wanted):
    return np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def values_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float64)


def quantized_by_llama_cpp(source, path, *kind):
    llama_cpp.tool("llama-quantize", source, path, *kind, 1)
    return path


def rewritten(source, path, keys=(), without=(), tensors=()):
    """Copies a file by the `gguf` package. `keys` are those under the architecture's name."""
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path, architecture)
    keys = {f"{architecture}.{key}": value for key, value in dict(keys).items()}
    for name, field in reader.fields.items():
        is_dropped = name in keys or name.removeprefix(f"{architecture}.") in without
        if not (is_dropped or name.startswith("GGUF.") or name == "general.architecture"):
            writer.add_key_value(name, field.contents(), *field.types)
    for name, value in keys.items():
        {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}[type(value)](name, value)
    for name, values in ({tensor.name: tensor.data for tensor in reader.tensors} | dict(tensors)).items():
        if name not in without:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


ODD_YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=64, beta_fast=4, attention_factor=1.3)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=64)
SLIDING, FULL = "sliding_attention", "full_attention"


def sentence(tokens=TOKENS):
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


def edit_weights(folder, edit):
    """Replaces each tensor of a folder of `float32` by what `edit` makes of its name and its array."""
    path = folder / "model.safetensors"
    contents = path.read_bytes()
    (length,) = struct.unpack_from("<Q", contents)
    header = json.loads(contents[8 : 8 + length])
    data = b""
    for name, entry in header.items():
        if name != "__metadata__":
            start, end = (8 + length + offset for offset in entry["data_offsets"])
            array = edit(name, np.frombuffer(contents[start:end], np.float32).reshape(entry["shape"]).copy())
            entry.update(shape=array.shape, data_offsets=[len(data), len(data) + array.nbytes])
            data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def fill_first_rows(folder, **numbers):
    def filled(name, array):
        array[0] = numbers.get(name.removeprefix("model.layers.1.mlp.").removesuffix(".weight"), array[0])
        return array

    edit_weights(folder, filled)


def assert_read_as_in_llama_cpp(name, kind, tmp_path):
    """llama.cpp rounds what it multiplies to 8 bits. Its logits for the same weights as floats show by how much."""
    path = quantized_by_llama_cpp(floats(name), tmp_path / "model.gguf", kind)
    widened = {key: values_of(tensor).astype(np.float32) for key, tensor in tensors_of(path).items()}
    exact = their_logits(rewritten(path, tmp_path / "widened.gguf", tensors=widened))
    assert error(our_logits(path), exact) < 1.5 * error(their_logits(path), exact)
    assert error(our_logits(converted(path, tmp_path / "floats.gguf", "f32")), exact) < FLOAT_TOLERANCE


TEXT = topics["types"][:6000]
HELD_OUT = topics["compound"][2000:2300]


def held_out_tokens(name):
    report = json.loads(
        command.succeed("generate", tiny(name), "--raw", "--prompt", HELD_OUT, "--max-tokens", 1, "--json").stdout
    )
    return np.array([report["prompt_tokens"][:48]])


def assert_calibration_helps(name, path, kind, logits_of, text=TEXT, **options):
    path.with_suffix(".txt").write_text(text, encoding="utf-8")
    tokens = held_out_tokens(name)
    wanted = our_logits(tiny(name), tokens)
    plain = converted(tiny(name), path.with_stem("plain"), kind, **options)
    calibrated = converted(tiny(name), path, kind, calibration=path.with_suffix(".txt"), **options)
    assert calibrated.language["types"] == plain.language["types"]
    assert calibrated.language["calibration_tokens"] > 2000
    plain_error, calibrated_error = (error(logits_of(result.path, tokens), wanted) for result in [plain, calibrated])
    assert calibrated_error < 0.95 * plain_error


@functools.cache
def float_files():
    return tempfile.TemporaryDirectory()


def floats(name):
    """The `float32` file of a tiny model."""
    path = Path(float_files().name, f"{name}.gguf")
    return path if path.exists() else converted(tiny(name), path, "f32").path
