"""Converted language models in transformers.js, and published ones in all the runtimes."""

import json
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from harness import command
from language import models
from language.models import DECODERS, PROMPT_LENGTH, VARIANTS, expected, published, tiny
from language.runtimes import OnnxRuntime, genai, genai_generator, in_genai, in_litert, onnx_file
from language.transformers_js import in_transformers_js
from pytorch.exported import run_in_torch


def assert_near(actual, wanted, tolerance=1e-4):
    np.testing.assert_allclose(actual, wanted, atol=tolerance * np.abs(wanted).max())


def converted(source, output, *options):
    command.succeed("convert", source, "-o", output, *options)
    return output


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    path = tmp_path_factory.mktemp("published") / "results.npz"
    folders = map(published, ["smollm2", "gpt2", "minilm"])
    run_in_torch(Path(models.__file__).with_name("published_results.py"), path, *folders)
    with np.load(path) as arrays:
        return dict(arrays)


def stepping(folder, tokens):
    prompts = tokens[:, :PROMPT_LENGTH]
    return dict(folder=folder, prompts=prompts, mask=np.ones_like(prompts), steps=tokens[0, PROMPT_LENGTH:])


@pytest.mark.parametrize("name", DECODERS + VARIANTS)
def test_a_decoder_in_transformers_js(name, tmp_path):
    wanted = expected(name)
    folder = converted(tiny(name), tmp_path / "folder")
    padded = dict(folder=folder, prompts=wanted["batch"], mask=wanted["mask"], steps=[])
    logits, of_batch = in_transformers_js([stepping(folder, wanted["tokens"]), padded])
    assert_near(np.stack(logits, axis=1), wanted["logits"][:, PROMPT_LENGTH - 1 :])
    assert_near(of_batch[0], wanted["padded"][:, -1])


def test_other_forms_in_transformers_js(tmp_path):
    wanted = expected("gemma3")
    gguf = converted(tiny("gemma3"), tmp_path / "model.gguf", "--quantize", "f16")
    folders = [
        converted(gguf, tmp_path / "of_gguf"),
        converted(tiny("gemma3"), tmp_path / "outside", "--external-data"),
        converted(tiny("gemma3"), tmp_path / "halves", "--quantize", "float16"),
    ]
    for logits in in_transformers_js([stepping(folder, wanted["tokens"]) for folder in folders]):
        assert_near(np.stack(logits, axis=1), wanted["logits"][:, PROMPT_LENGTH - 1 :])


def test_classifiers_in_transformers_js(tmp_path):
    gguf = converted(tiny("bert"), tmp_path / "model.gguf", "--quantize", "f32")
    jobs = [
        dict(folder=converted(tiny("bert_classifier"), tmp_path / "classifier"), name="text-classification"),
        dict(folder=converted(tiny("bert_tagger"), tmp_path / "tagger"), name="token-classification"),
        dict(folder=converted(tiny("bert"), tmp_path / "features"), name="feature-extraction"),
        dict(folder=converted(gguf, tmp_path / "of_gguf"), name="feature-extraction"),
    ]
    classes, tags, features, of_gguf = in_transformers_js([job | dict(input="the type of it") for job in jobs])
    assert classes[0]["label"].startswith("LABEL_") and tags[0]["entity"].startswith("LABEL_")
    assert_near(of_gguf, features, 2e-3)


@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_a_published_decoder(name, results, tmp_path):
    tokens, logits, prompt, text = (results[f"{name}/{key}"] for key in ["tokens", "logits", "prompt", "text"])
    folder = converted(published(name), tmp_path / name)
    assert onnx_file(folder).stat().st_size < 1.02 * (published(name) / "model.safetensors").stat().st_size
    assert_near(in_genai(folder, tokens), logits)

    model, generator = genai_generator(folder, tokens.shape[1])
    tokenizer = genai.Tokenizer(model)
    generator.append_tokens(tokenizer.encode(str(prompt)))
    while not generator.is_done():
        generator.generate_next_token()
    assert tokenizer.decode(generator.get_sequence(0)) == text

    settings = dict(max_new_tokens=tokens.shape[1] - PROMPT_LENGTH, do_sample=False)
    [[answer]] = in_transformers_js([dict(folder=folder, name="text-generation", input=prompt, settings=settings)])
    assert answer["generated_text"] == text
    path = converted(published(name), tmp_path / "model.tflite")
    assert_near(in_litert(path, tokens), logits[:, PROMPT_LENGTH - 1 :])


@pytest.mark.parametrize(("precision", "least_agreement"), [("int8-weights", 0.8), ("int4", 0.5)])
def test_smollm2_in_few_bits(precision, least_agreement, results, tmp_path):
    tokens = results["smollm2/tokens"]
    wanted = results["smollm2/logits"][0, PROMPT_LENGTH - 1 :].argmax(-1)
    folder = converted(published("smollm2"), tmp_path / "folder", "--quantize", precision)
    path = converted(published("smollm2"), tmp_path / "model.tflite", "--quantize", precision)
    [in_js] = in_transformers_js([stepping(folder, tokens)])
    for logits in [in_genai(folder, tokens)[:, PROMPT_LENGTH - 1 :], np.stack(in_js, axis=1), in_litert(path, tokens)]:
        assert (logits[0].argmax(-1) == wanted).mean() >= least_agreement


def test_minilm(results, tmp_path):
    inputs = {key: results[f"minilm/{key}"] for key in ["input_ids", "attention_mask", "token_type_ids"]}
    wanted = results["minilm/embedding"]
    folder = converted(published("minilm"), tmp_path / "minilm")
    assert_near(OnnxRuntime(onnx_file(folder)).run(inputs)["sentence_embedding"], wanted)
    path = converted(published("minilm"), tmp_path / "model.tflite")
    assert_near(Interpreter(str(path)).get_signature_runner()(**inputs)["sentence_embedding"], wanted)
    job = dict(folder=folder, name="feature-extraction", input=results["minilm/sentences"])
    [in_js] = in_transformers_js([job | dict(settings=dict(pooling="mean", normalize=True))])
    assert_near(in_js, wanted)


def test_weights_past_2_gib_go_into_chunks(tmp_path):
    """The layers' weights are zeros, which change nothing and take no room on the disk."""
    layers, inner = 26, 1 << 17
    source = models.with_settings("mistral", tmp_path / "source", num_hidden_layers=layers, intermediate_size=inner)
    for path in source.glob("model*.safetensors*"):
        path.unlink()
    rng = np.random.default_rng(0)
    filled = {
        "model.embed_tokens": rng.normal(size=(512, 64)),
        "model.norm": np.ones(64),
        "lm_head": rng.normal(size=(512, 64)),
    }
    shapes = {name: values.shape for name, values in filled.items()}
    of_layer = {"self_attn.q_proj": (64, 64), "self_attn.k_proj": (32, 64), "self_attn.v_proj": (32, 64)}
    of_layer |= {"self_attn.o_proj": (64, 64), "input_layernorm": (64,), "post_attention_layernorm": (64,)}
    of_layer |= {"mlp.gate_proj": (inner, 64), "mlp.up_proj": (inner, 64), "mlp.down_proj": (64, inner)}
    shapes |= {f"model.layers.{layer}.{name}": shape for layer in range(layers) for name, shape in of_layer.items()}
    ends = np.cumsum([0] + [4 * np.prod(shape) for shape in shapes.values()]).tolist()
    header = {
        f"{name}.weight": dict(dtype="F32", shape=shape, data_offsets=ends[index : index + 2])
        for index, (name, shape) in enumerate(shapes.items())
    }
    text = json.dumps(header).encode()
    with open(source / "model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(values.astype(np.float32).tobytes() for values in filled.values())
        file.truncate(8 + len(text) + ends[-1])

    folder = converted(source, tmp_path / "folder")
    sizes = {path.name: path.stat().st_size for path in (folder / "onnx").iterdir()}
    assert sizes.keys() == {"model.onnx", "model.onnx_data", "model.onnx_data_1", "model.onnx_data_2"}
    assert max(sizes.values()) < 1.01 * 2**30
    [[logits]] = in_transformers_js([dict(folder=folder, prompts=[[7]], mask=[[1]], steps=[])])
    row = filled["model.embed_tokens"][7]
    assert_near(logits[0], filled["lm_head"] @ (row / np.sqrt((row**2).mean())))
