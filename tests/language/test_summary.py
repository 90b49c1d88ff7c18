"""What `inspect` tells of a language model without reading its weights."""

from harness import command
from language.models import tiny
from language.sparse import sparse_llama


def test_the_memory_for_a_context(tmp_path):
    parameters = sparse_llama(tmp_path / "model", layers=3, width=2048, inner=4096)
    report = command.inspect(tmp_path / "model", "--dim", "past=1000")
    cache_bytes = 4 * 1000 * 2 * 3 * 8 * 128
    assert [report["costs"][key] for key in ["parameters", "cache_bytes"]] == [parameters, cache_bytes]
    table = dict(name="model.embed_tokens.weight", dtype="bfloat16", shape=[512, 2048], encoding="bfloat16")
    assert report["weights"][0] == table | {"bytes": 2 * 512 * 2048} and len(report["weights"]) == 2 + 3 * 9

    text = " ".join(command.succeed("inspect", tmp_path / "model", "--dim", "past=1000").stdout.split())
    assert "Llama, with 3 layers of width 2048" in text and "past_key_values.0.key and 5 like it" in text
    assert f"bytes of weights and cache {2 * parameters + cache_bytes}" in text


def test_blocks_are_listed_by_their_type(tmp_path):
    command.succeed("convert", tiny("llama"), "-o", tmp_path / "model.gguf", "--quantize", "q8_0")
    encodings = [totals["encoding"] for totals in command.inspect(tmp_path / "model.gguf")["encodings"]]
    assert encodings == ["Q8_0", "float32"]
