"""Llama models of any size whose weights are all zero, in files that take no room on the disk."""

import json
import math
import struct

from language.models import with_settings


def write_shard(path, shapes):
    header = {}
    end = 0
    for name, shape in shapes.items():
        header[name] = dict(dtype="BF16", shape=shape, data_offsets=[end, end + 2 * math.prod(shape)])
        end = header[name]["data_offsets"][1]
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)


def sparse_llama(folder, layers, width, inner, vocabulary=512, shards=1):
    """Its heads have 128 features, and 8 of them are for keys. Gives the number of its parameters."""
    sizes = dict(hidden_size=width, intermediate_size=inner, vocab_size=vocabulary, num_hidden_layers=layers)
    with_settings("llama", folder, num_attention_heads=width // 128, num_key_value_heads=8, head_dim=128, **sizes)
    modules = {"input_layernorm": [width], "post_attention_layernorm": [width], "mlp.down_proj": [width, inner]}
    modules |= {f"mlp.{name}_proj": [inner, width] for name in ["gate", "up"]}
    modules |= {f"self_attn.{name}_proj": [1024 if name in "kv" else width, width] for name in "qkvo"}
    shapes = {"model.embed_tokens.weight": [vocabulary, width], "model.norm.weight": [width]}
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{module}.weight": shape for module, shape in modules.items()}
    if shards == 1:
        write_shard(folder / "model.safetensors", shapes)
    else:
        (folder / "model.safetensors").unlink()
        names = [f"model-{number + 1:05}-of-{shards:05}.safetensors" for number in range(shards)]
        weight_map = {tensor: names[position * shards // len(shapes)] for position, tensor in enumerate(shapes)}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
        for name in names:
            write_shard(folder / name, {tensor: shapes[tensor] for tensor in shapes if weight_map[tensor] == name})
    return sum(math.prod(shape) for shape in shapes.values())
