"""Language models converted to ONNX and TFLite, judged by transformers in those formats' own runtimes."""

import collections
import functools
import json
import zipfile

import numpy as np
import onnx
import onnxruntime_genai as genai
import pytest
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import ModelT

import tensorlathe
from harness import command
from language.models import (
    DECODERS,
    ENCODERS,
    PROMPT_LENGTH,
    VARIANTS,
    decoded,
    empty_cache,
    expected,
    tiny,
    with_settings,
)
from language.runtimes import LiteRt, OnnxRuntime, genai_generator, in_genai, in_litert, in_onnx_runtime, onnx_file

ENCODER_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def assert_near(actual, wanted, tolerance=1e-4):
    np.testing.assert_allclose(actual, wanted, atol=tolerance * np.abs(wanted).max())


def convert(source, output, *options):
    """Gives the warnings."""
    return json.loads(command.succeed("convert", source, "-o", output, "--json", *options).stdout)["warnings"]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @functools.cache
    def converted(name):
        folder = tmp_path_factory.mktemp("exports") / name
        convert(tiny(name), folder)
        return folder

    return converted


def ops_of(path):
    return collections.Counter(node.op_type for node in onnx.load(path, load_external_data=False).graph.node)


def tflite_weight_sizes(path):
    model = ModelT.InitFromPackedBuf(path.read_bytes())
    tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
    return {tensor.buffer: np.prod(tensor.shape) for tensor in tensors if tensor.buffer > 0}.values()


def assert_has_each_weight_once(weight_sizes, name):
    """The sizes are numbers of elements. Only the matrices count, since a result has small constants of its own."""
    matrices = [np.prod(weight["shape"]) for weight in tensorlathe.open(tiny(name)).inspect()["weights"]]
    assert sum(size for size in weight_sizes if size > 1024) == sum(size for size in matrices if size > 1024)


def our_logits(path, tokens):
    model = tensorlathe.open(path)
    return decoded(lambda inputs: model.run(inputs, backend="cpu"), tokens, empty_cache(model))


@pytest.mark.parametrize("name", DECODERS + VARIANTS)
def test_a_folder_in_onnx_runtime_and_genai(name, folder_of):
    wanted = expected(name)
    assert_near(in_onnx_runtime(onnx_file(folder_of(name)), wanted["tokens"]), wanted["logits"])
    assert_near(in_genai(folder_of(name), wanted["tokens"]), wanted["logits"])
    layers = json.loads((folder_of(name) / "genai_config.json").read_text())["model"]["decoder"]["num_hidden_layers"]
    assert ops_of(onnx_file(folder_of(name)))["GroupQueryAttention"] == layers
    weights = onnx.load(onnx_file(folder_of(name))).graph.initializer
    assert_has_each_weight_once([np.prod(weight.dims) for weight in weights], name)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", DECODERS + VARIANTS)
def test_padding_in_onnx_runtime(name, side, folder_of):
    wanted = expected(name)
    tokens, mask, logits = wanted["batch"], wanted["mask"], wanted["padded"]
    if side == "right":
        tokens, mask, logits = (np.stack([rows[0], np.roll(rows[1], -3, axis=0)]) for rows in [tokens, mask, logits])
    runtime = OnnxRuntime(onnx_file(folder_of(name)))
    # The last token comes in a step of its own, so that the padding lies in the cache.
    prompt = {"input_ids": tokens[:, :-1], "attention_mask": mask[:, :-1]} | runtime.empty_cache(batch=2)
    first = runtime.run(prompt)
    cache = {name.replace("present", "past_key_values"): first[name] for name in first if name != "logits"}
    second = runtime.run({"input_ids": tokens[:, -1:], "attention_mask": mask} | cache)
    actual = np.concatenate([first["logits"], second["logits"]], axis=1)
    assert np.isfinite(actual).all()
    assert_near(actual[mask == 1], logits[mask == 1])


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_genai_goes_on_after_a_shorter_prompt_in_a_batch(name, folder_of):
    tokens = expected(name)["tokens"]
    model, generator = genai_generator(folder_of(name), 32, batch_size=2)
    padding = json.loads((folder_of(name) / "genai_config.json").read_text())["model"]["pad_token_id"]
    generator.append_tokens(np.array([tokens[0, :9], [*tokens[0, :6], *[padding] * 3]], np.int32))
    generator.generate_next_token()
    generator.generate_next_token()
    alone = np.array([[*tokens[0, :6], generator.get_sequence(1)[9]]])
    wanted = tensorlathe.open(tiny(name), signature="without_cache").run({"input_ids": alone}, backend="cpu")["logits"]
    assert_near(generator.get_output("logits")[1, -1], wanted[0, -1])


@pytest.mark.parametrize("name", ["llama", "qwen2", "mistral", "gemma2"])
def test_genai_takes_the_tokenizer(name, folder_of):
    tokenizer = genai.Tokenizer(genai.Model(str(folder_of(name))))
    text = "The type of 2 objects"
    assert tokenizer.decode(tokenizer.encode(text)).strip() == text
    chat = tokenizer.apply_chat_template(json.dumps([{"role": "user", "content": "Hi"}]), add_generation_prompt=True)
    assert chat == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


def test_heads_that_the_fused_attention_does_not_take(tmp_path):
    source = with_settings("gpt2", tmp_path / "source", n_head=16)
    convert(source, tmp_path / "result")
    tokens = expected("gpt2")["tokens"]
    assert "GroupQueryAttention" not in ops_of(onnx_file(tmp_path / "result"))
    assert_near(in_genai(tmp_path / "result", tokens), our_logits(source, tokens))


@pytest.mark.parametrize("name", DECODERS + VARIANTS)
def test_prefill_and_decode_in_litert(name, tmp_path):
    wanted = expected(name)
    convert(tiny(name), tmp_path / "model.tflite")
    assert_near(in_litert(tmp_path / "model.tflite", wanted["tokens"]), wanted["logits"][:, PROMPT_LENGTH - 1 :])
    assert_has_each_weight_once(tflite_weight_sizes(tmp_path / "model.tflite"), name)


def test_a_prompt_of_several_chunks_fills_the_context(tmp_path):
    warnings = convert(tiny("gemma3"), tmp_path / "model.tflite", "--context", 256)
    assert not any("--context" in warning for warning in warnings)
    tokens = np.random.default_rng(0).integers(0, 512, (1, 256))
    runtime = LiteRt(tmp_path / "model.tflite")
    assert runtime.cache["kv_cache_k_0"].shape == (1, 2, 256, 32)
    runtime.prefill(tokens[0, :255])
    wanted = tensorlathe.open(tiny("gemma3"), signature="without_cache").run({"input_ids": tokens}, backend="cpu")
    assert_near(runtime.decode(tokens[0, -1]), wanted["logits"][:, -1:])


def test_the_context_is_reported_and_checked(tmp_path):
    assert any("holds 256 tokens" in warning for warning in convert(tiny("llama"), tmp_path / "model.tflite"))
    for name, output, context, message in [
        ("gpt2", "long.tflite", 257, "only 256 positions"),
        ("llama", "empty.tflite", 0, "at least 1"),
        ("llama", "model.onnx", 64, "TFLite"),
        ("bert", "encoder.tflite", 64, "cache"),
    ]:
        with pytest.raises(tensorlathe.Error, match=message):
            tensorlathe.open(tiny(name)).convert(tmp_path / output, context=context)
    assert [path.name for path in tmp_path.iterdir()] == ["model.tflite"]


#: Each precision's bytes for a weight, the name of its ONNX file, and how far it may move the logits
PRECISIONS = {
    "f32": (4, "model.onnx", 1e-4),
    "float16": (2, "model_fp16.onnx", 1e-4),
    "int8-weights": (1.13, "model_quantized.onnx", 0.08),
    "int4": (0.65, "model_q4.onnx", 0.6),
}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_weight_is_stored_once_in_its_precision(precision, tmp_path):
    """The model is made wide enough for its graph not to count, and its table of tokens is tied."""
    weight_bytes, file_name, tolerance = PRECISIONS[precision]
    source = with_settings("llama_wide", tmp_path / "source", tie_word_embeddings=True)
    tokens = expected("llama_wide")["tokens"]
    wanted = our_logits(source, tokens)
    most_bytes = weight_bytes * tensorlathe.open(source).inspect()["costs"]["parameters"] + 100_000

    convert(source, tmp_path / "folder", "--quantize", precision)
    path = tmp_path / "folder" / "onnx" / file_name
    assert path.stat().st_size < most_bytes
    logits = in_genai(tmp_path / "folder", tokens)
    assert_near(logits, wanted, tolerance)
    assert_near(logits, our_logits(path, tokens), min(tolerance, 0.05))
    if tolerance > 1e-4:
        assert (ops_of(path)["MatMulNBits"], ops_of(path)["GatherBlockQuantized"], ops_of(path)["MatMul"]) == (15, 1, 0)

    path = tmp_path / "model.tflite"
    warnings = convert(source, path, "--quantize", precision)
    assert not any("has no op" in warning for warning in warnings)
    assert path.stat().st_size < most_bytes
    assert_near(in_litert(path, tokens), wanted[:, PROMPT_LENGTH - 1 :], tolerance)


@pytest.mark.parametrize("name", DECODERS)
def test_from_gguf(name, tmp_path):
    """The tiny weights are exact in float16, but for the queries that GGUF has rescaled in Gemma 2."""
    wanted = expected(name)
    convert(tiny(name), tmp_path / "model.gguf", "--quantize", "f32" if name == "gemma2" else "f16")
    convert(tmp_path / "model.gguf", tmp_path / "folder")
    assert_near(in_genai(tmp_path / "folder", wanted["tokens"]), wanted["logits"])
    convert(tmp_path / "model.gguf", tmp_path / "model.tflite")
    assert_near(in_litert(tmp_path / "model.tflite", wanted["tokens"]), wanted["logits"][:, PROMPT_LENGTH - 1 :])


@pytest.mark.parametrize("blocks", ["q4_0", "q8_0", "iq4_nl", "q4_k_m"])
def test_the_blocks_of_gguf_are_kept(blocks, tmp_path):
    source = tmp_path / "model.gguf"
    convert(tiny("llama_wide"), source, "--quantize", blocks)
    tokens = expected("llama_wide")["tokens"]
    wanted = our_logits(source, tokens)
    onnx_warnings = convert(source, tmp_path / "model.onnx")
    tflite_warnings = convert(source, tmp_path / "model.tflite")
    # Each runtime rounds the other side of a product to 8 bits in a way of its own.
    assert_near(in_onnx_runtime(tmp_path / "model.onnx", tokens), wanted, 0.06)
    assert_near(in_litert(tmp_path / "model.tflite", tokens), wanted[:, PROMPT_LENGTH - 1 :], 0.06)
    for path, warnings in [(tmp_path / "model.onnx", onnx_warnings), (tmp_path / "model.tflite", tflite_warnings)]:
        assert path.stat().st_size < 1.5 * source.stat().st_size + 100_000
        assert any("Q4_K" in warning and "grow" in warning for warning in warnings) == (blocks == "q4_k_m")


def test_a_tied_table_of_blocks_without_a_kernel_is_stored_once(tmp_path):
    convert(tiny("llama"), tmp_path / "model.gguf", "--quantize", "q8_0")
    convert(tmp_path / "model.gguf", tmp_path / "model.tflite")
    assert list(tflite_weight_sizes(tmp_path / "model.tflite")).count(512 * 64) == 1
    wanted = expected("llama")
    assert_near(in_litert(tmp_path / "model.tflite", wanted["tokens"]), wanted["logits"][:, PROMPT_LENGTH - 1 :], 0.06)


@pytest.mark.parametrize(("blocks", "output"), [("q8_0", "model.tflite"), ("iq4_nl", "model.onnx")])
def test_blocks_without_a_kernel_can_be_rounded_again(blocks, output, tmp_path):
    source = tmp_path / "model.gguf"
    convert(tiny("llama"), source, "--quantize", blocks)
    assert any(f"no kernel for {blocks.upper()}" in warning for warning in convert(source, tmp_path / output))
    warnings = convert(source, tmp_path / output, "--quantize", "int8-weights")
    assert not any("no kernel" in warning or "has no op" in warning for warning in warnings)


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder(name, folder_of, tmp_path):
    wanted = expected(name)
    inputs = {key: wanted.pop(key) for key in ENCODER_INPUTS}
    convert(tiny(name), tmp_path / "model.tflite")
    in_tflite = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()(**inputs)
    for outputs in [OnnxRuntime(onnx_file(folder_of(name))).run(inputs), in_tflite]:
        assert outputs.keys() == wanted.keys()
        for key in wanted:
            assert_near(outputs[key], wanted[key])
    assert (folder_of(name) / "tokenizer.json").exists() and not (folder_of(name) / "genai_config.json").exists()


def test_an_encoder_from_gguf(tmp_path):
    wanted = expected("bert")
    convert(tiny("bert"), tmp_path / "model.gguf", "--quantize", "f32")
    convert(tmp_path / "model.gguf", tmp_path / "folder")
    outputs = OnnxRuntime(onnx_file(tmp_path / "folder")).run({key: wanted[key] for key in ENCODER_INPUTS})
    # A GGUF file approximates GELU.
    assert_near(outputs["last_hidden_state"], wanted["last_hidden_state"], 2e-3)


def test_a_zip_is_the_folder(folder_of, tmp_path):
    result = tensorlathe.open(tiny("llama")).convert(tmp_path / "llama.zip")
    files = [path for path in folder_of("llama").rglob("*") if path.is_file()]
    with zipfile.ZipFile(tmp_path / "llama.zip") as archive:
        zipped = {name: archive.read(name) for name in archive.namelist()}
    assert zipped == {str(path.relative_to(folder_of("llama").parent)): path.read_bytes() for path in files}
    assert result.format == "onnx"


def test_weights_outside_have_the_names_of_transformers_js(tmp_path):
    convert(tiny("qwen3"), f"{tmp_path}/qwen3-0.6b/", "--external-data")
    folder = tmp_path / "qwen3-0.6b"
    assert sorted(path.name for path in (folder / "onnx").iterdir()) == ["model.onnx", "model.onnx_data"]
    config = json.loads((folder / "config.json").read_text())["transformers.js_config"]
    assert config == {"dtype": "fp32", "use_external_data_format": {"model.onnx": 1}}
    assert_near(in_genai(folder, expected("qwen3")["tokens"]), expected("qwen3")["logits"])


def test_chosen_ports_are_kept(tmp_path):
    wanted = expected("llama")
    for name in ["model.onnx", "model.tflite"]:
        convert(tiny("llama"), tmp_path / name, "--signature=without_cache", "--dim=batch=1", "--rename=logits=y")
    inputs = {"input_ids": wanted["tokens"]}
    assert_near(OnnxRuntime(tmp_path / "model.onnx").run(inputs)["y"], wanted["logits"])
    assert_near(Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()(**inputs)["y"], wanted["logits"])
    with pytest.raises(command.Refused, match="ports"):
        convert(tiny("llama"), tmp_path / "folder", "--signature", "without_cache")


def test_a_failure_leaves_no_folder_and_no_source_is_replaced(tmp_path):
    source = with_settings("llama", tmp_path / "source")
    before = {path: path.read_bytes() for path in source.iterdir()}
    with pytest.raises(command.Refused, match="one of the inputs"):
        convert(source, source)
    assert {path: path.read_bytes() for path in source.iterdir()} == before
    with pytest.raises(command.Refused, match="context"):
        convert(source, tmp_path / "result", "--context", 5)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("output", ["folder", "folder.zip", "model.tflite"])
def test_a_result_generates_and_is_checked_alone(output, tmp_path):
    source = tensorlathe.open(tiny("gemma2"))
    wanted = source.generate("The type of", max_tokens=8, backend="cpu").tokens
    result = source.convert(tmp_path / output)
    assert result.generate("The type of", max_tokens=8, backend="cpu").tokens == wanted
    line = ["generate", tmp_path / output, "--prompt", "The type of", "--max-tokens", 8, "--json", "--backend", "cpu"]
    assert json.loads(command.succeed(*line).stdout)["tokens"] == wanted
    command.succeed("verify", tiny("gemma2"), tmp_path / output, "--backend", "cpu")


def test_only_a_language_model_becomes_a_folder(folder_of, tmp_path):
    for output in ["folder", "folder.zip"]:
        with pytest.raises(command.Refused, match="only a language model .* must end in"):
            convert(onnx_file(folder_of("llama")), tmp_path / output)
    assert not list(tmp_path.iterdir())
