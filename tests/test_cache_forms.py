"""The rarer forms of attention's caches and inputs, and of rotary embedding. The source's runtime or NumPy judges."""

import json

import numpy as np
import onnx
import pytest

from cases.onnx_cases import Graph, ints
from encoded_models import LiteModel, floats
from harness import command
from harness.checks import assert_close, check_conversion, check_run
from harness.judges import judge_of
from transformer_cases import BUFFERED_STEPS, TABLES, Model, grouped_query, int32, multi_head


def results_of(case, folder):
    """Our own run of a model, and its conversions in their runtimes, each as a function of the inputs."""
    runs = [lambda inputs: command.run(case.model, inputs, "cpu")[0]]
    for result in (folder / "result.onnx", folder / "result.tflite"):
        command.succeed("convert", case.model, "-o", result)
        runs.append(judge_of(result).run)
    return runs


def kernels_of(model, inputs, folder):
    np.savez(folder / "inputs.npz", **inputs)
    report = command.succeed("bench", model, "--backend", "cpu", "--input", folder / "inputs.npz", "--json")
    return {step["kernel"] for step in json.loads(report.stdout)["profile"]}


def quantized(model, mode, bits):
    """Gives a model of `grouped_query` a quantized cache. Its inputs must end with `ks, vs`."""
    dtype, width = ("int8", 32) if bits == 8 else ("uint8", 16)
    count = 1 if mode == "PER_TENSOR" else 64
    model.graph.inputs = model.graph.inputs.replace("float[n,2,p,32]", f"{dtype}[n,2,p,{width}]")
    model.graph.inputs += f", float[{count}] ks, float[{count}] vs"
    attributes = f'k_quant_type = "{mode}", v_quant_type = "{mode}", kv_cache_bit_width = {bits}, '
    model.graph.body = model.graph.body.replace("num_heads", attributes + "num_heads", 1)
    for specs in model.runs:
        limits = np.iinfo(dtype)
        specs |= {name: ([*specs[name].shape[:3], width], dtype, limits.min, limits.max) for name in ("pk", "pv")}
        specs |= {name: ([count], np.float32, 2 / 2**bits, 4 / 2**bits) for name in ("ks", "vs")}
    return model


def windowed(further=", cos, sin, , bias", capacity=6, lengths=((4, [4, 4]), (1, [6, 7]), (1, [10, 12]), (20, [28]))):
    """The steps are a prompt, tokens before and after the first eviction, and a chunk that is longer than the cache."""
    attributes = ", sliding_window_cache = 1, local_window_size = 4, do_rotary = 1"
    return grouped_query(attributes, further, [(count, capacity, ends) for count, ends in lengths], weights=TABLES)


def padded_chunks():
    model = windowed(", cos, sin, , bias, , , , , , counts", lengths=[(5, [13, 3])])
    model.graph.inputs += ", int32[n] counts"
    model.runs[0]["counts"] = int32(2, 3)
    return model


def shared_cache():
    model = grouped_query(", do_rotary = 1", ", cos, sin", BUFFERED_STEPS[1:], weights=TABLES)
    model.graph.inputs = model.graph.inputs.replace("float[n,s,64]", "float[n,0,64]")
    for specs in model.runs:
        batch = len(specs["last"])
        specs |= {name: [batch, 0, 64] for name in "kv"} | {name: [batch, 2, 80, 32] for name in ("pk", "pv")}
    return model


SCALES = ", cos, sin, , , , ks, vs"
GROUPED = {
    "int8": lambda: quantized(grouped_query(", do_rotary = 1", SCALES, weights=TABLES), "PER_TENSOR", 8),
    "int4": lambda: quantized(
        grouped_query(", do_rotary = 1", SCALES, BUFFERED_STEPS, weights=TABLES), "PER_CHANNEL", 4
    ),
    "window": windowed,
    "window_without_slack": lambda: windowed(capacity=4),
    "window_of_int8": lambda: quantized(windowed(SCALES), "PER_CHANNEL", 8),
    "window_of_padded_chunks": padded_chunks,
    "shared": shared_cache,
}


def specified(outputs, inputs, is_windowed):
    """The parts of `GroupQueryAttention`'s outputs that its specification does not leave open."""
    capacity = outputs["keys"].shape[2]
    parts = {}
    for sequence, length in enumerate(inputs["last"] + 1):
        if is_windowed and length > capacity:
            block = capacity - 4 + 1
            length -= block * -((capacity - length) // block)
        parts[f"y{sequence}"] = outputs["y"][sequence, : inputs["counts"][sequence] if "counts" in inputs else None]
        parts |= {f"{name}{sequence}": outputs[name][sequence, :, :length] for name in ("keys", "values")}
    return parts


@pytest.mark.parametrize("name", GROUPED)
def test_group_query_attention(name, tmp_path):
    case = GROUPED[name]().case(tmp_path)
    judge = judge_of(case.model)
    runs = results_of(case, tmp_path)
    for inputs in case.input_sets:
        expected = specified(judge.run(inputs), inputs, "window" in name)
        for run in runs:
            assert_close(specified(run(inputs), inputs, "window" in name), expected)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (grouped_query(", sliding_window_cache = 1"), "cannot hold a window of -1"),
        (grouped_query(', k_quant_type = "PER_TENSOR"'), "4 or 8 bits"),
    ],
)
def test_a_cache_that_is_half_described_is_refused(model, cause, tmp_path):
    with pytest.raises(command.Refused, match=cause):
        command.succeed("convert", model.case(tmp_path).model, "-o", tmp_path / "result.onnx")


@pytest.mark.parametrize("packs_queries", [True, False])
def test_packed_multi_head_attention(packs_queries, tmp_path):
    """ONNX Runtime has no CPU kernel for packed inputs, so it judges a twin whose inputs NumPy has taken apart."""
    shapes = {"packed": [2, 5, 2, 3, 8]} if packs_queries else {"q": [2, 3, 16], "packed": [2, 5, 2, 2, 8]}
    ports = ", ".join(f"float{shape} {name}" for name, shape in shapes.items()) + ", int32[2] mask"
    specs = shapes | {"mask": int32(5, 3)}
    case = multi_head(ports, "packed, , , , mask" if packs_queries else "q, packed, , , mask", specs).case(tmp_path)
    [inputs] = case.input_sets
    parts = np.moveaxis(inputs["packed"], 3, 0).reshape(-1, 2, 5, 16)
    apart = dict(zip("qkv", parts if packs_queries else [inputs["q"], *parts], strict=True))
    ports = ", ".join(f"float{list(part.shape)} {name}" for name, part in apart.items()) + ", int32[2] mask"
    (tmp_path / "twin").mkdir()
    twin = multi_head(ports, "q, k, v, , mask", apart | {"mask": inputs["mask"]}).case(tmp_path / "twin")
    expected = judge_of(twin.model).run(twin.input_sets[0])
    for run in results_of(case, tmp_path):
        assert_close(run(inputs), expected)


@pytest.mark.parametrize(
    ("sizes", "kernel"),
    [
        ((2, 3, 2, 4), "cache_write"),
        ((2, 3, 9, 1), "cache_write"),
        ((1, 3, 9, 4), "cache_write"),
        ((1, 3, 2, 4), "scatter"),
    ],
)
def test_a_slice_of_a_cache_is_updated_by_a_kernel_that_works_in_place(sizes, kernel, tmp_path):
    model = LiteModel()
    shape = (2, 3, 9, 4)
    operands = [model.tensor("float32", shape, name="x"), model.tensor("float32", sizes, name="new")]
    operands.append(model.tensor("int32", [4], name="at"))
    model.op("DYNAMIC_UPDATE_SLICE", operands, model.tensor("float32", shape, name="y"))
    case = model.case(tmp_path, floats(*shape), new=floats(*sizes), at=int32(1, 0, 3, 2))
    case.input_sets.append(case.input_sets[0] | {"at": int32(-1, 5, 99, 99)})
    judge = judge_of(case.model)
    expected = [judge.run(inputs) for inputs in case.input_sets]
    for backend in ("cpu", "gpu"):
        check_run(case, expected, backend)
    for target in ("onnx", "tflite"):
        check_conversion(case, judge, expected, tmp_path / f"result.{target}")
    assert kernel in kernels_of(case.model, case.input_sets[0], tmp_path)


def test_so_is_a_cache_in_stablehlo(tmp_path):
    cache, new, index = "tensor<2x9x4xf32>", "tensor<2x3x4xf32>", "tensor<i32>"
    (model := tmp_path / "model.mlir").write_text(
        f"""func.func @main(%cache: {cache}, %new: {new}, %at: {index}) -> {cache} {{
          %zero = stablehlo.constant dense<0> : {index}
          %written = stablehlo.dynamic_update_slice %cache, %new, %zero, %at, %zero
              : ({cache}, {new}, {index}, {index}, {index}) -> {cache}
          return %written : {cache}
        }}"""
    )
    arrays = [floats(2, 9, 4), floats(2, 3, 4), np.array(5, np.int32)]
    inputs = {port["name"]: array for port, array in zip(command.inspect(model)["inputs"], arrays, strict=True)}
    [actual] = command.run(model, inputs, "cpu")[0].values()
    np.testing.assert_array_equal(actual, np.concatenate([arrays[0][:, :5], arrays[1], arrays[0][:, 8:]], 1))
    assert "cache_write" in kernels_of(model, inputs, tmp_path)


def every_other(name, start):
    return ints(f"{name}_start", start) + f"{name} = Slice(q, {name}_start, eight, last, two) "


def rotated_neighbours(negated="odd", repeat_axis=4):
    """As GPT-J is exported: `x * cos + rotate_every_two(x) * sin`, with each angle twice."""
    kept = "even" if negated == "odd" else "odd"
    body = every_other("even", 0) + every_other("odd", 1) + ints("axis", repeat_axis) + ints("row", 1, 1, 6, 8)
    body += ints("twice", *([1, 1, 1, 1, 2] if repeat_axis == 4 else [1, 1, 1, 2, 1]))
    return f"""{body} minus = Neg({negated}) a = Unsqueeze(minus, last) b = Unsqueeze({kept}, last)
        stack = Concat<axis = -1>(a, b) turned = Reshape(stack, whole)
        column = Unsqueeze(angles, axis) both = Expand(column, twice) repeated = Reshape(both, row)
        cos = Cos(repeated) sin = Sin(repeated) straight = Mul(q, cos) crossed = Mul(turned, sin)
        y = Add(straight, crossed)"""


def stacked_parts(members, order="a, b"):
    """As the first Llama is exported: each member of the pairs is rotated, and the two are stacked."""
    return f"""{members} cos = Cos(angles) sin = Sin(angles) ec = Mul(even, cos) os = Mul(odd, sin) es = Mul(even, sin)
        oc = Mul(odd, cos) real = Sub(ec, os) imaginary = Add(oc, es) a = Unsqueeze(real, last)
        b = Unsqueeze(imaginary, last) stack = Concat<axis = -1>({order}) y = Reshape(stack, whole)"""


SLICED = every_other("even", 0) + every_other("odd", 1)
GATHERED = ints("in_pairs", 1, 2, 6, 4, 2) + (
    """pairs = Reshape(q, in_pairs) first = Constant<value = int64 {0}>() second = Constant<value = int64 {1}>()
    even = Gather<axis = -1>(pairs, first) odd = Gather<axis = -1>(pairs, second) """
)
ROTATIONS = {
    "rotated": (rotated_neighbours(), 1),
    "sliced": (stacked_parts(SLICED), 1),
    "gathered": (stacked_parts(GATHERED), 1),
    "other_sign": (rotated_neighbours(negated="even"), 0),
    "angles_in_halves": (rotated_neighbours(repeat_axis=3), 0),
    "other_order": (stacked_parts(SLICED, "b, a"), 0),
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_a_rotation_of_neighbours_that_is_spelled_out(name, tmp_path):
    rotation, count = ROTATIONS[name]
    constants = {"last": ints("last", -1), "eight": ints("eight", 8), "two": ints("two", 2)}
    body = "".join(text for constant, text in constants.items() if constant in rotation) + ints("whole", 1, 2, 6, 8)
    body += "q = RMSNormalization(x, g) scores = MatMul(x, k) weights = Softmax(scores) z = MatMul(weights, x) "
    shapes = {"x": [1, 2, 6, 8], "k": [1, 2, 8, 6], "angles": [1, 1, 6, 4]}
    ports = ", ".join(f"float{shape} {port}" for port, shape in shapes.items())
    case = Model(Graph(ports, body + rotation, {"g": [8]}, opset=23), [shapes]).case(tmp_path)
    judge = judge_of(case.model)
    expected = [judge.run(case.input_sets[0])]
    check_run(case, expected, "cpu")
    check_conversion(case, judge, expected, tmp_path / "result.onnx", "--opset", 23)
    nodes = onnx.load(tmp_path / "result.onnx").graph.node
    rotations = [node for node in nodes if node.op_type == "RotaryEmbedding"]
    assert [onnx.helper.get_node_attr_value(node, "interleaved") for node in rotations] == [1] * count
