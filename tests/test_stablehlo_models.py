"""Whole models from JAX in each form that it exports, and other formats' models as StableHLO."""

import subprocess
import sys

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import jax2tf
from playwright.sync_api import expect

from cases import jax_models
from harness import cache, command, corpus, xla
from harness.checks import Case, assert_close, check_conversion, check_outputs, evaluate, is_full
from harness.judges import judge_of

FORMS = ["text.mlir", "bytecode.mlirbc", "export.bin", "saved_model"]


def exported(name):
    """The export, and its inputs at each size."""
    function, inputs = jax_models.MODELS[name]
    rng = np.random.default_rng(0)
    scope = jax.export.SymbolicScope()
    draw = {
        "tokens": lambda shape: rng.integers(0, 50, shape, np.int32),
        "mask": lambda shape: np.int32(rng.random(shape) < 0.8),
    }
    floats = lambda shape: rng.uniform(-1, 1, shape).astype(np.float32)  # noqa: E731
    arrays = [[draw.get(key, floats)(shape) for shape in shapes] for key, (_, shapes) in inputs.items()]
    shapes = [jax.export.symbolic_shape(spec, scope=scope) for spec, _ in inputs.values()]
    specs = [jax.ShapeDtypeStruct(shape, by_size[0].dtype) for shape, by_size in zip(shapes, arrays, strict=True)]
    sets = [dict(zip(inputs, at_one_size, strict=True)) for at_one_size in zip(*arrays, strict=True)]
    return jax.export.export(jax.jit(function))(*specs), sets


def saved(name, form, folder):
    return cache.generated(lambda scratch: save(name, form, scratch), name, form, into=folder)


def save(name, form, folder):
    export, sets = exported(name)
    path = folder / form
    function, inputs = jax_models.MODELS[name]
    if form == "saved_model":
        converted = jax2tf.convert(
            function, polymorphic_shapes=[spec for spec, _ in inputs.values()], with_gradient=False
        )
        shapes = ([size if isinstance(size, int) else None for size in argument.shape] for argument in export.in_avals)
        specs = [
            tf.TensorSpec(shape, array.dtype, key) for shape, (key, array) in zip(shapes, sets[0].items(), strict=True)
        ]
        tf.saved_model.save(tf.Module(), path, tf.function(converted, autograph=False).get_concrete_function(*specs))
    else:
        forms = {".mlir": export.mlir_module().encode(), ".mlirbc": export.mlir_module_serialized}
        path.write_bytes(forms.get(path.suffix) or export.serialize())
    return Case(path, sets), [jax.tree.map(np.asarray, jax.jit(function)(**input_set)) for input_set in sets]


def check_report(case, expected):
    report = command.inspect(case.model)
    assert report["diagnostics"] == [] and all(map(is_full, report["values"])) and len(report["values"]) > 20
    for inputs, outputs in zip(case.input_sets, expected, strict=True):
        symbols = {
            a: b for port in report["inputs"] for a, b in zip(port["shape"], inputs[port["name"]].shape, strict=True)
        }
        shapes = {port["name"]: tuple(evaluate(size, symbols) for size in port["shape"]) for port in report["outputs"]}
        assert shapes == {name: output.shape for name, output in outputs.items()}
    return report


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", jax_models.MODELS)
def test_model(name, form, tmp_path):
    case, expected = saved(name, form, tmp_path)
    report = check_report(case, expected)
    if form == "saved_model":
        case.input_sets = [dict(sorted(inputs.items())) for inputs in case.input_sets]
    else:
        assert report["format"] == "stablehlo"
        written = [spec.split(", ") for spec, _ in jax_models.MODELS[name][1].values()]
        assert [list(map(str, port["shape"])) for port in report["inputs"]] == written
    check_outputs(case, expected, tmp_path, ("tflite", "onnx", "mlir"))


@pytest.fixture(scope="module")
def keras_export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    subprocess.run([sys.executable, jax_models.__file__, folder], check=True)
    with np.load(folder / "run.npz") as run:
        return Case(folder / "model", [{"image": run["image"]}]), [{"output_0": run["output_0"]}]


def ops_of(model, result, *options):
    command.succeed("convert", model, "-o", result, *options)
    return command.inspect(result)["ops"]


def test_keras_on_jax(keras_export, tmp_path):
    assert check_report(*keras_export)["ops"]["XlaCallModule"] == 1
    check_outputs(*keras_export, tmp_path, ("tflite", "onnx"))
    ops = ops_of(keras_export[0].model, tmp_path / "again.onnx")
    assert {"AveragePool", "LayerNormalization", "Sigmoid", "Softmax"} <= set(ops) and "Exp" not in ops, ops


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_the_cnn_is_as_compact_as_its_keras_twin(target, tmp_path):
    jax_models.keras_twin(keras).save(tmp_path / "twin.keras")
    result = tmp_path / f"result.{target}"
    theirs = ops_of(tmp_path / "twin.keras", result)
    for form in FORMS:
        ours = ops_of(saved("cnn", form, tmp_path)[0].model, result)
        assert sum(ours.values()) <= sum(theirs.values()), (ours, theirs)


def test_spelled_out_layers_become_one_op_each(tmp_path):
    ops = ops_of(saved("transformer", FORMS[1], tmp_path)[0].model, tmp_path / "result.onnx", "--opset", "23")
    assert [ops.get(op) for op in ("LayerNormalization", "Attention", "Gelu", "LogSoftmax")] == [2, 1, 1, 1], ops
    ops = ops_of(saved("lstm", FORMS[1], tmp_path)[0].model, tmp_path / "result.onnx")
    assert "LSTM" in ops and "Loop" not in ops, ops


def test_what_is_only_nearly_a_layer_stays_as_it_is(tmp_path):
    def nearly(x):
        cubic = 0.5 * x * (1 + jax.numpy.tanh(0.7979 * (x + 0.0448 * x**3)))
        across = (x - x.mean(0, keepdims=True)) * jax.lax.rsqrt(x.var(1, keepdims=True) + 1e-5)
        return cubic, across, jax.numpy.exp(x) / jax.numpy.exp(x).sum(1), x.sum(1) / 5

    x = np.random.default_rng(0).uniform(-3, 3, (4, 4)).astype(np.float32)
    (tmp_path / "nearly.mlir").write_text(jax.jit(nearly).lower(x).as_text())
    ops = ops_of(tmp_path / "nearly.mlir", tmp_path / "result.onnx", "--opset", "23")
    assert not {"Gelu", "LayerNormalization", "Softmax"} & set(ops)
    expected = {f"output_{at}": np.asarray(output) for at, output in enumerate(nearly(x))}
    assert_close(judge_of(tmp_path / "result.onnx").run({"arg0": x}), expected, 1e-5)


@pytest.mark.parametrize("make", corpus.DISTINCT)
def test_a_real_model_runs_in_jax(make, tmp_path):
    case = make()
    judge = judge_of(case.model)
    check_conversion(case, judge, [judge.run(inputs) for inputs in case.input_sets], tmp_path / "result.mlir")


def test_the_page(app, keras_export, tmp_path):
    models = [
        saved(name, form, tmp_path)[0].model for name, form in zip(("cnn", "lstm", "transformer"), FORMS, strict=False)
    ]
    for model in (keras_export[0].model, *models):
        app.open(model)
        app.menu("View", "Open all")
        assert app.texts() and not [text for text in app.texts() if "?" in text]
        app.convert("ONNX")
        assert app.verdict().startswith("Check passed")
    app.find("dot_general")
    expect(app.page.get_by_text("abc,cd->abd").first).to_be_visible()
    app.convert("StableHLO")
    assert app.verdict().startswith("Check passed")
    assert xla.JaxJudge(app.download(tmp_path)).inputs == ["tokens", "mask"]
