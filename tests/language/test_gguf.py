"""GGUF files that are written and read, judged by llama.cpp, the `gguf` package and transformers."""

import json
import shutil

import gguf
import numpy as np
import pytest

import tensorlathe
from harness import command
from language import llama_cpp
from language.gguf_files import (
    BLOCK_TYPES,
    FLOAT_TOLERANCE,
    FULL,
    ODD_YARN,
    SLIDING,
    TOKENS,
    assert_read_as_in_llama_cpp,
    converted,
    error,
    fill_first_rows,
    floats,
    our_logits,
    quantized_by_llama_cpp,
    rewritten,
    sentence,
    tensors_of,
    their_logits,
    values_of,
)
from language.models import DECODERS, expected, tiny, with_settings
from language.test_reading import with_modules

pytestmark = pytest.mark.filterwarnings("ignore::tensorlathe.TensorlatheWarning")


@pytest.mark.parametrize("name", [*DECODERS, "llama_wide", "llama_biased"])
def test_both_runtimes_give_transformers_logits(name):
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


def test_a_pooling_that_llama_cpp_lacks_is_refused(tmp_path):
    with pytest.raises(tensorlathe.UnsupportedError, match="the pooling Max"):
        converted(with_modules(tmp_path / "model", "max_tokens", "Transformer", "Pooling"), tmp_path / "model.gguf")


@pytest.mark.parametrize("kind", BLOCK_TYPES)
@pytest.mark.parametrize("name", ["llama_wide", "phi3"])
def test_blocks_have_llama_quantizes_types_and_less_error(name, kind, tmp_path):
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


def test_blocks_are_copied_and_requantizing_is_warned_of(tmp_path):
    source = quantized_by_llama_cpp(floats("llama_wide"), tmp_path / "source.gguf", "q4_k_m")
    for quantize in [None, "q4_k_m"]:
        result = converted(source, tmp_path / f"{quantize}.gguf", quantize)
        copies = tensors_of(result.path)
        assert result.warnings == []
        assert all(tensor.data.tobytes() == copies[name].data.tobytes() for name, tensor in tensors_of(source).items())
        assert np.array_equal(their_logits(result.path), their_logits(source))
    result = converted(source, tmp_path / "again.gguf", "q8_0")
    assert [sum(part in text for text in result.warnings) for part in ["quantized already", "is larger"]] == [1, 1]
    assert error(their_logits(result.path), their_logits(source)) < 0.06
    assert "<|im_start|>" in gguf.GGUFReader(result.path).fields["tokenizer.chat_template"].contents()


def test_a_file_of_llama_quantize_gives_its_logits(tmp_path):
    assert_read_as_in_llama_cpp("llama_wide", "q4_k_m", tmp_path)


def test_a_split_file(tmp_path):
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
def test_a_file_that_is_not_understood_has_no_graph(changes, cause, tmp_path):
    path = rewritten(floats("qwen2"), tmp_path / "model.gguf", **changes)
    done = command.call("inspect", path)
    assert cause in done.stdout + done.stderr
    with pytest.raises(command.Refused):
        command.succeed("convert", path, "-o", tmp_path / "result.gguf")


def test_a_damaged_header_never_crashes(tmp_path):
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
