"""Calls libllama: `python llama_library.py PREFIX MODEL JOB RESULT.npy`. Its tools do not give logits through a cache.

The structures are those of `llama.h` in the version that `llama_cpp.py` installs."""

import ctypes
import json
import sys
from ctypes import POINTER, c_bool, c_char, c_char_p, c_float, c_int8, c_int32, c_void_p

import numpy as np

FLOAT32 = 0
NO_POOLING = 0
RANK_POOLING = 4


def fields(kind, names):
    return [(name, kind) for name in names.split()]


#: A structure this large is passed in memory, where spare room after its fields does no harm.
REST = [("rest", c_char * 128)]


class ModelParameters(ctypes.Structure):
    _fields_ = fields(c_void_p, "devices overrides") + fields(c_int32, "gpu_layers") + REST


class ContextParameters(ctypes.Structure):
    _fields_ = [
        *fields(c_int32, "context batch micro_batch sequences snapshots threads batch_threads"),
        *fields(c_int32, "kind rope_scaling pooling attention flash_attention"),
        ("rotary", c_float * 8),
        *fields(c_void_p, "on_eval eval_data"),
        *fields(c_int32, "key_type value_type"),
        *fields(c_void_p, "on_abort abort_data"),
        *fields(c_bool, "embeddings offloads_cache skips_timing offloads_ops"),
        *REST,
    ]


class Batch(ctypes.Structure):
    _fields_ = [
        ("count", c_int32),
        ("tokens", POINTER(c_int32)),
        *fields(c_void_p, "embeddings positions sequence_counts sequences"),
        ("gives_logits", POINTER(c_int8)),
    ]


def main(prefix, path, job, result):
    library = ctypes.CDLL(f"{prefix}/lib/libllama.so")

    def call(name, gives, *arguments):
        function = getattr(library, f"llama_{name}")
        function.restype = gives
        value = function(*arguments)
        return c_void_p(value) if gives is c_void_p else value

    call("backend_init", None)
    model_parameters = call("model_default_params", ModelParameters)
    model_parameters.gpu_layers = 0
    model = call("model_load_from_file", c_void_p, c_char_p(path.encode()), model_parameters)
    assert model, "the model does not load"
    is_encoder = "prompt_length" not in job
    parameters = call("context_default_params", ContextParameters)
    parameters.context = 256
    parameters.threads = parameters.batch_threads = 1
    parameters.key_type = parameters.value_type = FLOAT32
    parameters.flash_attention = parameters.offloads_ops = False
    parameters.embeddings = is_encoder
    context = call("init_from_model", c_void_p, model, parameters)
    assert context, "there is no context"

    def feed(tokens):
        count = len(tokens)
        batch = Batch(count, (c_int32 * count)(*tokens), gives_logits=(c_int8 * count)(*[1] * count))
        assert call("encode" if is_encoder else "decode", c_int32, context, batch) == 0

    def floats(name, shape, *arguments):
        return np.ctypeslib.as_array(call(name, POINTER(c_float), context, *arguments), shape).copy()

    tokens = job["tokens"]
    if is_encoder:
        feed(tokens)
        pooling = call("pooling_type", c_int32, context)
        width = call("model_n_cls_out" if pooling == RANK_POOLING else "model_n_embd", c_int32, model)
        if pooling == NO_POOLING:
            return np.save(result, floats("get_embeddings", (len(tokens), width)))
        return np.save(result, floats("get_embeddings_seq", (width,), 0))
    width = call("vocab_n_tokens", c_int32, call("model_get_vocab", c_void_p, model))
    logits = []
    for step in [tokens[: job["prompt_length"]], *([token] for token in tokens[job["prompt_length"] :])]:
        feed(step)
        logits.append(floats("get_logits", (len(step), width)))
    return np.save(result, np.concatenate(logits))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4])
