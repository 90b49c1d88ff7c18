"""GGUF files that are written and read, judged by llama.cpp, the `gguf` package and transformers."""

import json
import shutil
import struct

import gguf
import numpy as np
import pytest

import tensorlathe
from harness import command
from language import llama_cpp
from language.models import DECODERS, PROMPT_LENGTH, decoded, empty_cache, expected, tiny, with_settings
from language.test_reading import with_modules

pytestmark = pytest.mark.filterwarnings("ignore::tensorlathe.TensorlatheWarning")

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


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    """Gives the `float32` file of a tiny model."""
    folder = tmp_path_factory.mktemp("floats")

    def file_of(name):
        path = folder / f"{name}.gguf"
        return path if path.exists() else converted(tiny(name), path, "f32").path

    return file_of


@pytest.mark.parametrize("name", [*DECODERS, "llama_wide", "llama_biased"])
def test_both_runtimes_give_transformers_logits(name, floats):
    wanted = expected(name)
    assert error(their_logits(floats(name), wanted["tokens"]), wanted["logits"]) < FLOAT_TOLERANCE
    assert error(our_logits(floats(name), wanted["tokens"]), wanted["logits"]) < 1e-4


@pytest.mark.parametrize(("quantize", "number", "tolerance"), [("f16", 1, 3e-3), ("bf16", 32, 3e-2), (None, 32, 3e-2)])
def test_16_bit_floats(quantize, number, tolerance, tmp_path):
    result = converted(tiny("llama"), tmp_path / "model.gguf", quantize)
    wanted = expected("llama")
    assert gguf.GGUFReader(result.path).fields["general.file_type"].contents() == number
    assert {tensor.tensor_type.name for tensor in tensors_of(result.path).values()} == {
        "F32",
        (quantize or "bf16").upper(),
    }
    assert error(their_logits(result.path, wanted["tokens"]), wanted["logits"]) < tolerance
    assert error(our_logits(result, wanted["tokens"]), wanted["logits"]) < 1e-4


@pytest.mark.parametrize(("adapter", "base"), [("lora", "llama"), ("lora_patterns", "gpt2")])
def test_a_merged_adapter(adapter, base, tmp_path):
    shutil.copytree(tiny(adapter), with_settings(base, tmp_path / "model") / "adapter")
    result = converted(tmp_path / "model", tmp_path / "model.gguf", "f32")
    wanted = expected(adapter)
    assert any("is merged" in warning for warning in result.warnings)
    assert error(their_logits(result.path, wanted["tokens"]), wanted["logits"]) < FLOAT_TOLERANCE


ODD_YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=64, beta_fast=4, attention_factor=1.3)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=64)
SLIDING, FULL = "sliding_attention", "full_attention"
HELD_SETTINGS = {
    "listed divisors": ("llama", dict(rope_parameters=ODD_YARN)),
    "a magnitude": ("qwen3", dict(rope_parameters=YARN | dict(attention_factor=1.3))),
    "short factors": ("phi3_long", dict(original_max_position_embeddings=256, max_position_embeddings=1024)),
    "another period": ("gemma3", dict(layer_types=[SLIDING, FULL] * 3)),
    "no windows in Gemma 3": ("gemma3", dict(layer_types=[FULL] * 6)),
    "no windows": ("gemma2", dict(layer_types=[FULL] * 2)),
    "yarn beside windows": ("gemma3", dict(rope_parameters={FULL: YARN, SLIDING: dict(rope_type="default")})),
}


@pytest.mark.parametrize("case", HELD_SETTINGS)
def test_a_rare_setting_is_held(case, tmp_path):
    name, settings = HELD_SETTINGS[case]
    folder = with_settings(name, tmp_path / "model", **settings)
    result = converted(folder, tmp_path / "model.gguf", "f32")
    wanted = our_logits(folder)
    assert error(wanted, our_logits(tiny(name))) > 0.02
    assert error(their_logits(result.path), wanted) < FLOAT_TOLERANCE
    assert error(our_logits(result), wanted) < 1e-4


def test_long_factors_go_by_the_context_in_llama_cpp(tmp_path):
    result = converted(tiny("phi3_long"), tmp_path / "model.gguf")
    assert sum("LongRoPE" in warning for warning in result.warnings) == 1
    whole_text = tensorlathe.open(tiny("phi3_long"), signature="without_cache").run({"input_ids": TOKENS})["logits"]
    assert error(their_logits(result.path), whole_text) < FLOAT_TOLERANCE


@pytest.mark.parametrize("name", ["mistral_sliding", "qwen2_sliding"])
def test_an_ignored_window_becomes_the_context(name, tmp_path):
    result = converted(tiny(name), tmp_path / "model.gguf")
    assert any("written as 5 tokens and not 256" in warning for warning in result.warnings)
    fields = gguf.GGUFReader(result.path).fields
    assert [field.contents() for key, field in fields.items() if key.endswith(".context_length")] == [5]
    wanted = expected(name)
    assert error(their_logits(result.path, wanted["tokens"])[:, :5], wanted["logits"][:, :5]) < FLOAT_TOLERANCE


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("llama", dict(hidden_act="relu"), "the activation Relu"),
        ("qwen2", dict(rope_parameters=ODD_YARN), '"rope_scaling"'),
        ("gemma2", dict(attn_logit_softcapping=None), '"attn_logit_softcapping": null'),
        ("gemma3", dict(layer_types=[FULL] + [SLIDING] * 5), '"layer_types"'),
        ("gemma2", dict(layer_types=[SLIDING] * 2), "every layer has a window"),
        ("bert_tagger", {}, "a classifier of each token"),
    ],
)
def test_a_setting_that_is_lost_is_refused(name, settings, cause, tmp_path):
    with pytest.raises(tensorlathe.UnsupportedError, match=f"cannot be given.*{cause}"):
        converted(with_settings(name, tmp_path / "model", **settings), tmp_path / "model.gguf")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def sentence(tokens=TOKENS):
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


@pytest.mark.parametrize(
    ("name", "output", "warning"),
    [("bert", "last_hidden_state", "pooler_output"), ("bert_classifier", "logits", "the type 0")],
)
def test_an_encoder(name, output, warning, tmp_path):
    result = converted(tiny(name), tmp_path / "model.gguf")
    assert [any(part in text for text in result.warnings) for part in ["GELU", warning]] == [True, True]
    wanted = tensorlathe.open(tiny(name)).run(sentence())[output]
    assert error(llama_cpp.embedding(result.path, TOKENS), wanted[0]) < FLOAT_TOLERANCE
    assert error(result.run(sentence())[output], wanted) < FLOAT_TOLERANCE


@pytest.mark.parametrize("mode", ["mean_tokens", "cls_token", "lasttoken"])
def test_pooling(mode, tmp_path):
    folder = with_modules(tmp_path / "model", mode, "Transformer", "Pooling", "Normalize")
    result = converted(folder, tmp_path / "model.gguf")
    wanted = tensorlathe.open(folder).run(sentence())["sentence_embedding"]
    pooled = llama_cpp.embedding(result.path, TOKENS)
    assert error(pooled / np.linalg.norm(pooled), wanted[0]) < FLOAT_TOLERANCE
    assert error(result.run(sentence())["sentence_embedding"], wanted) < FLOAT_TOLERANCE


def test_a_pooling_that_llama_cpp_lacks_is_refused(tmp_path):
    with pytest.raises(tensorlathe.UnsupportedError, match="the pooling Max"):
        converted(with_modules(tmp_path / "model", "max_tokens", "Transformer", "Pooling"), tmp_path / "model.gguf")


@pytest.mark.parametrize("kind", BLOCK_TYPES)
@pytest.mark.parametrize("name", ["llama_wide", "phi3"])
def test_blocks_have_llama_quantizes_types_and_less_error(name, kind, floats, tmp_path):
    result = converted(tiny(name), tmp_path / "ours.gguf", kind)
    peer = quantized_by_llama_cpp(floats(name), tmp_path / "theirs.gguf", kind)
    exact, ours, theirs = map(tensors_of, [floats(name), result.path, peer])
    assert {key: ours[key].tensor_type for key in ours} == {key: theirs[key].tensor_type for key in theirs}
    for key, tensor in exact.items():
        our_error, their_error = (error(values_of(tensors[key]), values_of(tensor)) for tensors in [ours, theirs])
        assert our_error <= 1.01 * their_error, key
    our_type, their_type = (
        gguf.GGUFReader(path).fields["general.file_type"].contents() for path in [result.path, peer]
    )
    assert our_type == their_type
    assert result.language["result_bytes"] == result.path.stat().st_size
    assert error(our_logits(result), their_logits(result.path)) < 0.06


@pytest.mark.parametrize(("name", "block_type"), [("llama_wide", "Q5_K"), ("mistral_sliding", "Q5_1")])
def test_iq4_nl_gives_few_values_more_bits(name, block_type, tmp_path):
    source = with_settings(name, tmp_path / "model", num_key_value_heads=1)

    def first_head(name, array):
        return array[: len(array) // 2] if name.endswith(("k_proj.weight", "v_proj.weight")) else array

    edit_weights(source, first_head)
    exact = converted(source, tmp_path / "exact.gguf", "f32").path
    ours = converted(source, tmp_path / "ours.gguf", "iq4_nl").path
    theirs = quantized_by_llama_cpp(exact, tmp_path / "theirs.gguf", "iq4_nl")
    exact, ours, theirs = (tensors_of(path)["blk.1.attn_v.weight"] for path in [exact, ours, theirs])
    assert ours.tensor_type.name == theirs.tensor_type.name == block_type
    assert error(values_of(ours), values_of(exact)) <= error(values_of(theirs), values_of(exact))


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


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_rows_of_zeros_and_of_one_number(kind, tmp_path):
    folder = with_settings("llama_wide", tmp_path / "model")
    rows = dict(gate_proj=0, up_proj=0.25, down_proj=-3)
    fill_first_rows(folder, **rows)
    tensors = tensors_of(converted(folder, tmp_path / "model.gguf", kind).path)
    for module, number in rows.items():
        row = values_of(tensors[f"blk.1.ffn_{module.removesuffix('_proj')}.weight"])[0]
        np.testing.assert_allclose(row, number, rtol=2e-3)


@pytest.mark.parametrize(
    ("number", "kind", "cause"),
    [(1e5, "f16", "1e5, which is past the range of float16"), (1e9, "q4_0", "too large"), (np.nan, "q4_k_m", "finite")],
)
def test_a_number_that_does_not_fit_leaves_no_file(number, kind, cause, tmp_path):
    folder = with_settings("llama_wide", tmp_path / "model")
    fill_first_rows(folder, up_proj=number)
    with pytest.raises(tensorlathe.Error, match=f"layers.1.mlp.up_proj.*{cause}"):
        converted(folder, tmp_path / "model.gguf", kind)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_folder_without_a_tokenizer_is_warned_of(tmp_path):
    folder = with_settings("qwen3", tmp_path / "model")
    for path in folder.glob("tokenizer*"):
        path.unlink()
    result = converted(folder, tmp_path / "model.gguf", "f32")
    assert any("no tokenizer" in warning for warning in result.warnings)
    assert error(their_logits(result.path), our_logits(folder)) < FLOAT_TOLERANCE


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--quantize", "int8"], "--quantize int8 cannot be used for GGUF"),
        (["--quantize", "int4"], "GGUF has no int4; its types are f32"),
        (["--quantize", "q4_0", "--block-size", "64"], "a block size is for"),
        (["--quantize", "q4_0", "--keep-float", "output"], "--keep-float cannot"),
        (["--dim", "batch=1"], "only a whole language model"),
        (["--outputs", "final_norm"], "only a whole language model"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(options, cause, tmp_path):
    with pytest.raises(command.Refused, match=cause):
        command.succeed("convert", tiny("llama"), "-o", tmp_path / "model.gguf", *options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("output", "options", "cause"),
    [("model.gguf", [], "GGUF holds no graph"), ("model.onnx", ["--quantize", "q4_0"], "q4_0 is for a language model")],
)
def test_any_other_graph_is_refused(output, options, cause, tmp_path):
    source = tmp_path / "same.mlir"
    source.write_text("func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n  return %x : tensor<4xf32>\n}")
    with pytest.raises(command.Refused, match=cause):
        command.succeed("convert", source, "-o", tmp_path / output, *options)


def test_blocks_are_copied_and_requantizing_is_warned_of(floats, tmp_path):
    source = quantized_by_llama_cpp(floats("llama_wide"), tmp_path / "source.gguf", "q4_k_m")
    for quantize in [None, "q4_k_m"]:
        result = converted(source, tmp_path / f"{quantize}.gguf", quantize)
        copies = tensors_of(result.path)
        assert result.warnings == []
        assert all(tensor.data.tobytes() == copies[name].data.tobytes() for name, tensor in tensors_of(source).items())
        assert np.array_equal(their_logits(result.path), their_logits(source))
    result = converted(source, tmp_path / "again.gguf", "q8_0")
    assert any("quantized already" in warning for warning in result.warnings)
    assert error(their_logits(result.path), their_logits(source)) < 0.06
    assert "<|im_start|>" in gguf.GGUFReader(result.path).fields["tokenizer.chat_template"].contents()


MIXES = ["q2_k", "q3_k_m", "q4_1", "q4_k_m", "q5_0", "q5_k_m", "q6_k", "iq4_xs"]


@pytest.mark.parametrize(
    ("name", "kind"), [(name, "q4_0") for name in DECODERS] + [("llama_wide", mix) for mix in MIXES]
)
def test_a_file_of_llama_quantize_gives_its_logits(name, kind, floats, tmp_path):
    """llama.cpp rounds what it multiplies to 8 bits. Its logits for the same weights as floats show by how much."""
    path = quantized_by_llama_cpp(floats(name), tmp_path / "model.gguf", kind)
    widened = {key: values_of(tensor).astype(np.float32) for key, tensor in tensors_of(path).items()}
    exact = their_logits(rewritten(path, tmp_path / "widened.gguf", tensors=widened))
    assert error(our_logits(path), exact) < 1.5 * error(their_logits(path), exact)
    assert error(our_logits(converted(path, tmp_path / "floats.gguf", "f32")), exact) < FLOAT_TOLERANCE


def test_a_split_file(floats, tmp_path):
    llama_cpp.tool("llama-gguf-split", "--split", "--split-max-tensors", 8, floats("llama"), tmp_path / "part")
    first, second, third = sorted(tmp_path.iterdir())
    wanted = our_logits(floats("llama"))
    assert np.array_equal(our_logits(first), wanted)
    assert error(their_logits(converted(first, tmp_path / "joined.gguf").path), wanted) < FLOAT_TOLERANCE
    assert "part 2 of a split model" in json.dumps(command.inspect(second))
    third.unlink()
    done = command.call("inspect", first)
    assert third.name in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "keys", "without"),
    [
        ("gemma2", {}, ["attn_logit_softcapping", "final_logit_softcapping", "attention.sliding_window"]),
        ("gemma3", {"rope.scaling.attn_factor": 1.2}, ["rope.freq_base_swa"]),
        ("gemma3", {}, ["attention.sliding_window"]),
        (
            "llama",
            {"rope.scale_linear": 2.0, "attention.sliding_window": 4},
            ["rope.freq_base", "rope.dimension_count"],
        ),
        ("qwen2", {"rope.scaling.type": "none"}, []),
        ("qwen2", {}, ["rope.scaling.original_context_length"]),
        ("phi3", {"attention.sliding_window": 4}, ["attention.key_length", "attention.value_length"]),
    ],
)
def test_what_a_file_leaves_unsaid_is_as_in_llama_cpp(name, keys, without, floats, tmp_path):
    path = rewritten(floats(name), tmp_path / "model.gguf", keys, without)
    assert error(our_logits(path), their_logits(path)) < FLOAT_TOLERANCE


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(keys={"attention.clamp_kqv": 8.0}), "qwen2.attention.clamp_kqv"),
        (dict(keys={"expert_count": 4}), "qwen2.expert_count"),
        (dict(keys={"block_count": "two"}), "qwen2.block_count"),
        (dict(keys={"block_count": 1}), "blk.1.attn_k.bias"),
        (dict(keys={"attention.head_count": 0}), "is 0"),
        (dict(keys={"embedding_length": 128}), "its shape is"),
        (dict(without=["context_length"]), "qwen2.context_length"),
        (dict(without=["blk.1.ffn_up.weight"]), "blk.1.ffn_up.weight"),
        (dict(tensors={"rope_freqs.weight": np.ones(8, np.float32)}), "rope_freqs.weight"),
    ],
)
def test_a_file_that_is_not_understood_has_no_graph(changes, cause, floats, tmp_path):
    path = rewritten(floats("qwen2"), tmp_path / "model.gguf", **changes)
    done = command.call("inspect", path)
    assert cause in done.stdout + done.stderr
    with pytest.raises(command.Refused):
        command.succeed("convert", path, "-o", tmp_path / "result.gguf")


def test_a_damaged_header_never_crashes(floats, tmp_path):
    contents = floats("gemma3").read_bytes()
    settings_end = contents.index(b"tokenizer.ggml")
    tensors_start = contents.index(b"token_embd.weight")
    rng = np.random.default_rng(0)
    statuses = set()
    for position in [*rng.integers(4, settings_end, 25), *rng.integers(tensors_start, tensors_start + 300, 15)]:
        damaged = bytearray(contents)
        damaged[position] = rng.choice([0, 1, 127, 255])
        (tmp_path / "model.gguf").write_bytes(damaged)
        statuses.add(command.call("convert", tmp_path / "model.gguf", "-o", tmp_path / "result.gguf").returncode)
    assert statuses == {0, 1}
