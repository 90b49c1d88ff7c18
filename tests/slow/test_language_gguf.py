"""The rarer settings and types of GGUF files, and published models, judged by llama.cpp."""

import json
from pydoc_data.topics import topics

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
    YARN,
    assert_calibration_helps,
    assert_read_as_in_llama_cpp,
    converted,
    edit_weights,
    error,
    floats,
    our_logits,
    quantized_by_llama_cpp,
    rewritten,
    sentence,
    tensors_of,
    their_logits,
    values_of,
)
from language.models import DECODERS, published, tiny, with_settings
from language.test_reading import with_modules

pytestmark = pytest.mark.filterwarnings("ignore::tensorlathe.TensorlatheWarning")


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


@pytest.mark.parametrize("mode", ["mean_tokens", "cls_token", "lasttoken"])
def test_pooling(mode, tmp_path):
    folder = with_modules(tmp_path / "model", mode, "Transformer", "Pooling", "Normalize")
    result = converted(folder, tmp_path / "model.gguf")
    wanted = tensorlathe.open(folder).run(sentence())["sentence_embedding"]
    pooled = llama_cpp.embedding(result.path, TOKENS)
    assert error(pooled / np.linalg.norm(pooled), wanted[0]) < FLOAT_TOLERANCE
    assert error(result.run(sentence())["sentence_embedding"], wanted) < FLOAT_TOLERANCE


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


MIXES = ["q2_k", "q3_k_m", "q4_1", "q4_k_m", "q5_0", "q5_k_m", "q6_k", "iq4_xs"]


@pytest.mark.parametrize(
    ("name", "kind"), [(name, "q4_0") for name in DECODERS] + [("llama_wide", mix) for mix in MIXES]
)
def test_a_file_of_llama_quantize_gives_its_logits(name, kind, tmp_path):
    assert_read_as_in_llama_cpp(name, kind, tmp_path)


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
def test_what_a_file_leaves_unsaid_is_as_in_llama_cpp(name, keys, without, tmp_path):
    path = rewritten(floats(name), tmp_path / "model.gguf", keys, without)
    assert error(our_logits(path), their_logits(path)) < FLOAT_TOLERANCE


@pytest.mark.parametrize("name", [*DECODERS, "llama_biased"])
def test_calibration_of_each_architecture_in_llama_cpp(name, tmp_path):
    assert_calibration_helps(name, tmp_path / "model.gguf", "q4_0", their_logits)


@pytest.mark.parametrize("kind", BLOCK_TYPES[2:])
def test_calibration_of_other_types_of_blocks(kind, tmp_path):
    assert_calibration_helps("llama_wide", tmp_path / "model.gguf", kind, their_logits, topics["types"])


@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_llama_cpp_goes_on_with_a_text_as_the_folder_does(name, tmp_path):
    prompt = "The capital of France is"
    result = converted(published(name), tmp_path / "model.gguf", "f16")
    words = ["generate", published(name), "--raw", "--prompt", prompt, "--max-tokens", 8, "--json"]
    wanted = json.loads(command.succeed(*words).stdout)["text"]
    assert llama_cpp.completion(result.path, prompt, 8).strip() == wanted.strip()


def test_minilm_gives_its_embedding_in_llama_cpp(tmp_path):
    tokens = np.array([[101, 2023, 2003, 2019, 2742, 6251, 102]])
    wanted = tensorlathe.open(published("minilm")).run(sentence(tokens))["sentence_embedding"][0]
    pooled = llama_cpp.embedding(converted(published("minilm"), tmp_path / "model.gguf", "f16").path, tokens)
    assert error(pooled / np.linalg.norm(pooled), wanted) < 0.01
