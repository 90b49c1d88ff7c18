"""Hugging Face folders as graphs, judged by transformers and PEFT."""

import json
import shutil
import struct
import zipfile

import numpy as np
import pytest

import tensorlathe
from harness import command
from language.models import DECODERS, ENCODERS, VARIANTS, decoded, empty_cache, expected, tiny, with_settings


def assert_near(actual, wanted):
    np.testing.assert_allclose(actual, wanted, atol=1e-4 * np.abs(wanted).max())


def assert_decodes_as(name, path, backend="cpu"):
    model = tensorlathe.open(path)
    wanted = expected(name)
    logits = decoded(lambda inputs: model.run(inputs, backend=backend), wanted["tokens"], empty_cache(model))
    assert_near(logits, wanted["logits"])


@pytest.mark.parametrize("name", DECODERS + VARIANTS)
def test_a_prompt_and_cached_steps(name):
    assert_decodes_as(name, tiny(name))


@pytest.mark.parametrize("name", ["gemma2", "phi3_long"])
def test_on_the_gpu(name):
    assert_decodes_as(name, tiny(name), backend="gpu")


@pytest.mark.parametrize("name", DECODERS + VARIANTS)
def test_a_batch_with_padding(name):
    model = tensorlathe.open(tiny(name))
    wanted = expected(name)
    inputs = {"input_ids": wanted["batch"], "attention_mask": wanted["mask"]} | empty_cache(model, batch=2)
    logits = model.run(inputs, backend="cpu")["logits"]
    assert np.isfinite(logits).all()
    assert_near(logits[wanted["mask"] == 1], wanted["padded"][wanted["mask"] == 1])


def test_the_signature_without_a_cache():
    wanted = expected("gemma3")
    outputs = tensorlathe.open(tiny("gemma3"), signature="without_cache").run({"input_ids": wanted["tokens"]})
    assert_near(outputs["logits"], wanted["logits"])


def test_the_sizes_are_free():
    report = command.inspect(tiny("llama"))
    shapes = {port["name"]: port["shape"] for port in report["inputs"] + report["outputs"]}
    assert shapes["past_key_values.1.key"] == ["batch", 2, "past", 16]
    assert shapes["present.1.value"] == ["batch", 2, "length+past", 16]
    assert shapes["logits"] == ["batch", "length", 512]
    assert report["demands"] == ["total must be past + length"]


def test_a_mask_of_the_wrong_length_is_refused():
    model = tensorlathe.open(tiny("llama"))
    inputs = {"input_ids": np.ones((1, 3), np.int64), "attention_mask": np.ones((1, 4), np.int64)}
    with pytest.raises(tensorlathe.Error, match=r"total must be past \+ length"):
        model.run(inputs | empty_cache(model))


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder(name):
    wanted = expected(name)
    inputs = {key: wanted.pop(key) for key in ["input_ids", "attention_mask", "token_type_ids"]}
    outputs = tensorlathe.open(tiny(name)).run(inputs, backend="cpu")
    assert outputs.keys() == wanted.keys()
    for key in wanted:
        assert_near(outputs[key], wanted[key])


POOLINGS = {
    "cls_token": lambda features: features[0],
    "lasttoken": lambda features: features[-1],
    "mean_tokens": lambda features: features.mean(0),
    "max_tokens": lambda features: features.max(0),
    "mean_sqrt_len_tokens": lambda features: features.sum(0) / len(features) ** 0.5,
}


def with_modules(folder, mode, *modules):
    with_settings("bert", folder)
    listed = [
        {"path": f"{index}_{name}", "type": f"sentence_transformers.models.{name}"}
        for index, name in enumerate(modules)
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
    return folder


@pytest.mark.parametrize("normalizes", [False, True])
@pytest.mark.parametrize("mode", POOLINGS)
def test_pooling(mode, normalizes, tmp_path):
    folder = with_modules(tmp_path / "model", mode, "Transformer", "Pooling", *["Normalize"] * normalizes)
    wanted = expected("bert")
    inputs = {key: wanted[key] for key in ["input_ids", "attention_mask", "token_type_ids"]}
    rows = zip(wanted["last_hidden_state"], wanted["attention_mask"], strict=True)
    pooled = np.stack([POOLINGS[mode](features[mask == 1]) for features, mask in rows])
    if normalizes:
        pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    assert_near(tensorlathe.open(folder).run(inputs, backend="cpu")["sentence_embedding"], pooled)


def test_a_module_after_the_pooling_is_refused(tmp_path):
    folder = with_modules(tmp_path / "model", "mean_tokens", "Transformer", "Pooling", "Dense")
    with pytest.raises(command.Refused, match="sentence_transformers.models.Dense is not supported"):
        command.succeed("convert", folder, "-o", tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen2", dict(rope_theta=1000, rope_scaling=dict(type="yarn", factor=4, original_max_position_embeddings=64))),
        ("qwen2_sliding", dict(rope_theta=10000)),
        ("gemma2", dict(hidden_act="gelu_pytorch_tanh", cache_implementation="hybrid")),
        ("gemma3", dict(rope_scaling=dict(rope_type="linear", factor=2), sliding_window_pattern=6)),
    ],
)
def test_settings_as_older_releases_wrote_them(name, settings, tmp_path):
    assert_decodes_as(name, with_settings(name, tmp_path / "model", ["rope_parameters", "layer_types"], **settings))


def test_the_language_model_of_one_that_sees_pictures(tmp_path):
    folder = with_settings("gemma3", tmp_path / "model")
    text_config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text_config}))
    assert_decodes_as("gemma3", folder)
    assert "takes no pictures" in command.succeed("inspect", folder).stdout


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (dict(num_local_experts=8), '"num_local_experts": 8 is not supported'),
        (dict(sliding_window=4), '"sliding_window": 4 is not supported'),
        (dict(rope_interleaved=True), '"rope_interleaved": true is not supported'),
        (dict(hidden_act="xielu"), '"hidden_act": "xielu" is not supported'),
        (dict(rope_parameters=dict(rope_type="dynamic", factor=2)), '"rope_type": "dynamic" is not supported'),
        (dict(rope_parameters=dict(mrope_section=[2, 3])), '"mrope_section": [2,3] is not supported'),
        (dict(quantization_config=dict(bits=4)), '"quantization_config"'),
        (dict(architectures=["LlamaForSequenceClassification"]), "LlamaForSequenceClassification"),
        (dict(model_type="mamba"), 'the architecture "mamba" is not one of those that are known (llama, mistral'),
        (dict(hidden_size="64"), '"hidden_size" must be a whole number'),
        (dict(num_attention_heads=0), "one of its sizes is 0"),
        (dict(num_hidden_layers=10**9), "past the limit of 1024"),
        (dict(num_hidden_layers=3), 'lack the tensor "model.layers.2.'),
        (dict(tie_word_embeddings=False), 'lack the tensor "lm_head.weight"'),
        (dict(intermediate_size=128), "its shape is [96,64], but the model's settings make it [128,64]"),
    ],
)
def test_what_is_not_known_opens_as_weights_and_is_refused_by_name(settings, cause, tmp_path):
    folder = with_settings("llama", tmp_path / "model", **settings)
    report = command.inspect(folder)
    assert cause in report["export_advice"]
    assert "model.pt2" in report["export"]
    with pytest.raises(command.Refused) as refusal:
        command.succeed("convert", folder, "-o", tmp_path / "model.onnx")
    assert cause in str(refusal.value)


def test_weights_alone_point_to_their_folder():
    with pytest.raises(command.Refused, match="a language model opens as its folder"):
        command.succeed("generate", tiny("llama") / "model.safetensors", "--prompt", "x")


def test_a_wrong_option_is_not_taken_for_an_unknown_architecture():
    with pytest.raises(tensorlathe.Error, match="the model has .with_cache, without_cache."):
        tensorlathe.open(tiny("llama"), signature="decode")


def test_tensors_without_a_place_are_named(tmp_path):
    folder = with_settings("llama", tmp_path / "model", num_hidden_layers=1)
    assert "left out: model.layers.1.input_layernorm.weight" in command.succeed("inspect", folder).stdout


def test_a_folder_as_people_save_it(tmp_path):
    """It is zipped, its configuration is from Windows, and exported files lie in it."""
    folder = with_settings("mistral", tmp_path / "model")
    config = folder / "config.json"
    config.write_text("\ufeff" + config.read_text().replace(",", ",\r\n"))
    config.rename(folder / "Config.JSON")
    for name in ["model_q4.onnx", "model_fp16.onnx", "model.gguf"]:
        (folder / name).write_text("not read")
    with zipfile.ZipFile(tmp_path / "model.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in folder.iterdir():
            archive.write(file, f"model/{file.name}")
    assert_decodes_as("mistral", tmp_path / "model.zip")


def test_its_weights_still_convert_to_safetensors(tmp_path):
    command.succeed("convert", tiny("mistral"), "-o", tmp_path / "joined.safetensors")
    assert len(command.inspect(tmp_path / "joined.safetensors")["weights"]) == 21


def with_adapter(base, adapter, folder, **settings):
    with_settings(base, folder)
    shutil.copytree(tiny(adapter), folder / "adapter")
    config = folder / "adapter" / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


@pytest.mark.parametrize(("base", "adapter"), [("llama", "lora"), ("gpt2", "lora_patterns")])
def test_an_adapter_is_merged(base, adapter, tmp_path):
    folder = with_adapter(base, adapter, tmp_path / "model")
    assert_decodes_as(adapter, folder)
    assert "adapter_config.json is merged into" in command.succeed("inspect", folder).stdout


@pytest.mark.parametrize(
    ("base", "settings", "cause"),
    [
        ("llama", dict(use_dora=True), '"use_dora": true is not supported'),
        ("llama", dict(init_lora_weights="pissa"), '"init_lora_weights": "pissa" is not supported'),
        ("llama", dict(peft_type="IA3"), '"peft_type": "IA3" is not supported'),
        ("qwen3", {}, "it is for another model"),
        ("gpt2", {}, "fit nothing in the base model"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(base, settings, cause, tmp_path):
    folder = with_adapter(base, "lora", tmp_path / "model", **settings)
    with pytest.raises(command.Refused) as refusal:
        command.succeed("convert", folder, "-o", tmp_path / "model.onnx")
    assert cause in str(refusal.value)


def test_a_model_of_140_gb_opens_from_its_header(tmp_path):
    """The file is sparse. Its weights would not fit in memory."""
    sizes = {64: 8192, 32: 1024, 96: 28672, 512: 128256}
    settings = dict(hidden_size=8192, intermediate_size=28672, vocab_size=128256, num_hidden_layers=80, head_dim=128)
    folder = with_settings("llama", tmp_path / "model", num_attention_heads=64, num_key_value_heads=8, **settings)
    header = {}
    end = 0
    for tensor in command.inspect(folder / "model.safetensors")["weights"]:
        shape = [sizes[size] for size in tensor["shape"]]
        for name in {tensor["name"].replace(".1.", f".{layer}.") for layer in range(1, 80)}:
            header[name] = dict(dtype="BF16", shape=shape, data_offsets=[end, end + 2 * int(np.prod(shape))])
            end = header[name]["data_offsets"][1]
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
    assert len(command.inspect(folder)["inputs"]) == 2 + 2 * 80


def with_odd_values(fields):
    """Copies of a JSON object, in each of which one field has a value that it should not."""
    for key, value in fields.items():
        odd_values = [0, -1, 3, 2**31 - 1, 1e300, "", [], None] if isinstance(value, int | float) else [0, [0], {"": 0}]
        nested = with_odd_values(value) if isinstance(value, dict) else []
        yield from (fields | {key: odd} for odd in [*odd_values, *nested])


@pytest.mark.parametrize("name", ["qwen2", "gemma2", "phi3_long", "bert_tagger"])
def test_odd_settings_cause_no_panic(name, tmp_path):
    config = with_settings(name, tmp_path / "model") / "config.json"
    for fields in with_odd_values(json.loads(config.read_text())):
        config.write_text(json.dumps(fields))
        result = command.call("inspect", config.parent)
        assert result.returncode == 0, (fields, result.stderr)
