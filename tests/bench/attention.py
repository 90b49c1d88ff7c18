"""Times attention on one thread: a decoding step as we write it for LiteRT and ONNX Runtime, and our CPU kernel.

Each time is the least of many runs, in milliseconds. The peers are timed by their thread's clock, so that other work on
the machine does not count against them.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert.interpreter import Interpreter

from cases.onnx_cases import Graph, ints
from harness import command
from harness.checks import assert_close, random_inputs
from harness.judges import LiteRtJudge, judge_of

SECONDS = 0.3
HEADS = 8
KEY_HEADS = 2
WIDTH = 64
TOKENS = 1024
CACHE = [1, KEY_HEADS, TOKENS, WIDTH]
NEW_TOKEN = [1, KEY_HEADS, 1, WIDTH]
QUERY = [1, HEADS, 1, WIDTH]


def saved(folder, name, specs, body, opset=24):
    """A model of fixed sizes, and inputs for it."""
    inputs = random_inputs(specs)
    names = {np.dtype(np.float32): "float", np.dtype(np.int32): "int32", np.dtype(np.int64): "int64"}
    ports = ", ".join(f"{names[value.dtype]}{list(value.shape) or ''} {port}" for port, value in inputs.items())
    path = folder / f"{name}.onnx"
    onnx.save(Graph(ports, body, opset=opset).model(), path)
    return path, inputs


def timed(run):
    times = []
    deadline = time.thread_time() + SECONDS
    while (start := time.thread_time()) < deadline:
        run()
        times.append((time.thread_time() - start) * 1e3)
    return f"{min(times):7.3f}"


def in_litert(model, inputs):
    result = model.with_suffix(".tflite")
    command.succeed("convert", model, "-o", result)
    judge = LiteRtJudge(result)
    assert_close(judge.run(inputs), judge_of(model).run(inputs))
    interpreter = Interpreter(str(result), num_threads=1)
    interpreter.allocate_tensors()
    for name, detail in judge.input_details.items():
        interpreter.set_tensor(detail["index"], inputs[name])
    return timed(interpreter.invoke)


def in_onnx_runtime(model, inputs):
    session = judge_of(model).session
    return timed(lambda: session.run(None, inputs))


def in_our_kernels(model, inputs):
    assert_close(command.run(model, inputs, "cpu")[0], judge_of(model).run(inputs))
    given = model.with_suffix(".npz")
    np.savez(given, **inputs)
    done = command.succeed("bench", model, "--input", given, "--backend", "cpu", "--threads", 1, "--json")
    return f"{json.loads(done.stdout)['least_ms']:7.3f}"


def spelled_out(folder, axis=2):
    """A step as exporters write it, which copies each key head for the heads that share it.

    With the axis 1, the copies are in an order that no model has, and so stay in a conversion.
    """
    spread = [1, KEY_HEADS, TOKENS, WIDTH]
    spread.insert(axis, HEADS // KEY_HEADS)
    body = ints("axis", axis) + ints("spread", *spread)
    body += ints("merged", 1, HEADS, TOKENS, WIDTH)
    for name in "kv":
        body += (
            f"{name}1 = Unsqueeze({name}, axis) {name}2 = Expand({name}1, spread) {name}3 = Reshape({name}2, merged) "
        )
    body += (
        "t = Transpose<perm = [0,1,3,2]>(k3) scores = MatMul(q, t) weights = Softmax(scores) y = MatMul(weights, v3)"
    )
    return saved(folder, f"spelled{axis}", {"q": QUERY, "k": CACHE, "v": CACHE}, body)


def decoding_steps(folder):
    """The same step, in each of the ways that a file may keep its cache."""
    past = [1, KEY_HEADS, TOKENS - 1, WIDTH]
    new = {"q": QUERY, "k": NEW_TOKEN, "v": NEW_TOKEN}
    lengths = {"at": np.array([TOKENS - 1]), "lengths": np.array([TOKENS])}
    merged = {"q": [1, 1, HEADS * WIDTH], "k": [1, 1, KEY_HEADS * WIDTH], "v": [1, 1, KEY_HEADS * WIDTH]}
    totals = {"last": np.array([TOKENS - 1], np.int32), "total": np.array(TOKENS, np.int32)}
    return {
        "With the heads copied": spelled_out(folder, axis=1),
        "Attention": saved(folder, "whole", {"q": QUERY, "k": CACHE, "v": CACHE}, "y = Attention(q, k, v)"),
        "Spelled out": spelled_out(folder),
        "Attention with a past": saved(
            folder,
            "past",
            new | {"pk": past, "pv": past},
            "y, keys, values = Attention<is_causal = 1>(q, k, v, , pk, pv)",
        ),
        "TensorScatter and Attention": saved(
            folder,
            "scatter",
            new | {"pk": CACHE, "pv": CACHE} | lengths,
            """keys = TensorScatter(pk, k, at) values = TensorScatter(pv, v, at) nk = Identity(keys)
            nv = Identity(values) y = Attention<is_causal = 1>(q, keys, values, , , , lengths)""",
        ),
        "GroupQueryAttention": saved(
            folder,
            "grouped",
            merged | {"pk": CACHE, "pv": CACHE} | totals,
            f"y, keys, values = com.microsoft.GroupQueryAttention<num_heads = {HEADS}, kv_num_heads = {KEY_HEADS}>"
            "(q, k, v, pk, pv, last, total)",
            opset=21,
        ),
    }


def kernel_cases(folder):
    def case(name, heads, key_heads, queries, keys, width, attributes=""):
        specs = {"q": [1, heads, queries, width]} | {part: [1, key_heads, keys, width] for part in "kv"}
        return saved(folder, name, specs, f"y = Attention{attributes}(q, k, v)")

    return {
        "128 tokens, 12 heads of 32": case("encoder", 12, 12, 128, 128, 32),
        "1,024 causal tokens, 8 heads on 2": case("prompt", 8, 2, 1024, 1024, 64, "<is_causal = 1>"),
        "1 token after 8,192, 8 heads on 2": case("shared", 8, 2, 1, 8192, 64),
        "1 token after 1,024, 12 heads": case("unshared", 12, 12, 1, 1024, 64),
    }


def main(folder):
    print(f"{'One decoding step':36}{'LiteRT':18}{'ORT, the source':18}{'ORT, our result':18}Tensorlathe")
    for name, (model, inputs) in decoding_steps(folder).items():
        result = model.with_suffix(".result.onnx")
        command.succeed("convert", model, "-o", result)
        times = [in_litert(model, inputs), in_onnx_runtime(model, inputs), in_onnx_runtime(result, inputs)]
        print(f"{name:34}", *(f"{time:17}" for time in times), in_our_kernels(model, inputs), flush=True)

    print(f"\n{'Attention alone':36}{'ONNX Runtime':18}Tensorlathe")
    for name, (model, inputs) in kernel_cases(folder).items():
        print(f"{name:34} {in_onnx_runtime(model, inputs):17}", in_our_kernels(model, inputs), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
