"""Pipelines of scikit-learn and XGBoost, judged by their own predictions, and how their strings are given and shown."""

import csv
import functools
import json

import numpy as np
import onnx
import pytest

import classical_pipelines
import tensorlathe
from classical_checks import as_text, assert_same, outputs_by
from harness import cache, command
from harness.judges import judge_of

NAMES = [
    "logistic",
    "ridge",
    "decision_tree",
    "random_forest",
    "extra_trees",
    "gradient_boosting",
    "boosted_three",
    "svc",
    "svr",
    "pca_mlp",
    "naive_bayes",
    "neighbours",
    "one_hot_logistic",
    "ordinal_forest",
    "xgboost_two",
    "xgboost_three",
    "xgboost_regressor",
]


@functools.cache
def pipelines():
    found = cache.generated(classical_pipelines.written)
    assert list(found) == NAMES
    return found


def assert_predicts(outputs, predictions):
    if len(predictions) == 1:
        np.testing.assert_allclose(outputs[0].reshape(predictions[0].shape), predictions[0], rtol=1e-5, atol=1e-5)
        return
    labels, probabilities = predictions
    np.testing.assert_allclose(outputs[1], probabilities, rtol=1e-5, atol=1e-5)
    # Where a forest's votes tie, the last bit of a sum picks the class.
    second_best, best = np.sort(probabilities)[:, -2:].T
    is_clear = best - second_best > 1e-6
    assert is_clear.mean() > 0.8
    assert as_text(outputs[0])[is_clear].tolist() == labels[is_clear].tolist()


@pytest.mark.parametrize("way", ["cpu", "tflite"])
@pytest.mark.parametrize("name", NAMES)
def test_a_pipeline_gives_its_own_predictions(name, way, tmp_path):
    pipeline = pipelines()[name]
    assert_predicts(outputs_by(way, pipeline.model, pipeline.inputs, tmp_path), pipeline.predictions)


def test_a_result_with_tables_runs_and_converts_again_without_growing(tmp_path):
    pipeline = pipelines()["one_hot_logistic"]
    model = pipeline.model
    sizes = []
    for number, extension in enumerate(["tflite", "onnx", "tflite", "onnx", "tflite"]):
        result = tmp_path / f"{number}.{extension}"
        command.succeed("convert", model, "-o", result)
        assert_predicts(outputs_by("cpu", result, pipeline.inputs, tmp_path), pipeline.predictions)
        sizes.append(sum(command.inspect(result)["ops"].values()))
        model = result
    assert sizes[-1] <= sizes[2]


@pytest.mark.parametrize(("right", "wrong"), [(b"green", b"greem"), (b"setosa", b"setosb")])
def test_the_check_finds_a_changed_key_and_a_changed_label(right, wrong, tmp_path):
    model = pipelines()["one_hot_logistic"].model
    result = tmp_path / "result.tflite"
    command.succeed("convert", model, "-o", result)
    assert json.loads(command.succeed("verify", model, result, "--json").stdout)["verdict"] == "agree"
    result.write_bytes(result.read_bytes().replace(right, wrong))
    assert json.loads(command.call("verify", model, result, "--json").stdout)["verdict"] == "differ"


def test_a_target_without_strings_names_them_and_takes_the_rest(tmp_path):
    with pytest.raises(command.Refused, match=r'(?s)no strings.*OneHotEncoder at.*input at "colour", "size"'):
        command.succeed("convert", pipelines()["one_hot_logistic"].model, "-o", tmp_path / "result.mlir")
    command.succeed(
        "convert", pipelines()["logistic"].model, "-o", tmp_path / "scores.mlir", "--outputs", "output_probability"
    )


def write_table(path, inputs):
    """As pandas writes a table, with nothing in the place of a missing number."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["colour", "size", "amounts_0", "amounts_1"])
        for colour, size, amounts in zip(inputs["colour"], inputs["size"], inputs["amounts"], strict=True):
            writer.writerow([*colour, *size, *("" if np.isnan(amount) else amount for amount in amounts)])
    return path


def test_the_command_runs_each_row_of_a_table_and_shows_the_labels(tmp_path):
    pipeline = pipelines()["one_hot_logistic"]
    labels, probabilities = pipeline.predictions
    arguments = ["run", pipeline.model, "--input", write_table(tmp_path / "rows.csv", pipeline.inputs)]
    arguments += ["-o", tmp_path / "out.npz", "--backend", "cpu"]
    result = command.succeed(*arguments)
    assert f'output_label: "{labels[0]}", "{labels[1]}"' in result.stdout
    assert f"output_probability of row 0: {labels[0]} {probabilities[0].max():.3f}" in result.stdout
    assert "missing value" in result.stderr
    with np.load(tmp_path / "out.npz") as outputs:
        assert_predicts(list(outputs.values()), pipeline.predictions)
    assert json.loads(command.succeed(*arguments, "--json").stdout)["outputs"][0]["strings"] == labels.tolist()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("red,S,1,2\nblue,M,one,2", 'row 2: input "amounts": "one" is not a number'),
        ("red,S,1", "it has 3 fields, unlike the header"),
    ],
)
def test_a_bad_row_of_a_table_is_named(rows, cause, tmp_path):
    (tmp_path / "rows.csv").write_text(f"colour,size,amounts_0,amounts_1\n{rows}")
    with pytest.raises(command.Refused, match=f"rows.csv: {cause}"):
        model = pipelines()["one_hot_logistic"].model
        command.succeed("run", model, "--input", tmp_path / "rows.csv", "-o", tmp_path / "out.npz")


def test_python_takes_strings_in_any_form_and_gives_str():
    pipeline = pipelines()["one_hot_logistic"]
    model = tensorlathe.open(pipeline.model)
    colours = pipeline.inputs["colour"]
    for given in [colours, colours.astype(str), np.char.encode(colours.astype(str)), colours.tolist()]:
        outputs = model.run(pipeline.inputs | {"colour": given}, backend="cpu")
        assert outputs["output_label"].dtype == object
        assert outputs["output_label"].tolist() == pipeline.predictions[0].tolist()
    with pytest.raises(tensorlathe.BadOptionError, match=r'"colour".*string'):
        model.run(pipeline.inputs | {"colour": np.zeros(colours.shape)})
    with pytest.raises(tensorlathe.BadOptionError, match=r'"amounts".*float32'):
        model.run(pipeline.inputs | {"amounts": np.tile(colours, 2)})


def test_a_forest_keeps_its_size_and_its_ops_do_not_grow_with_its_trees(tmp_path):
    from sklearn.ensemble import RandomForestClassifier

    rows, score = classical_pipelines.numbers()
    forest = RandomForestClassifier(100, random_state=0).fit(rows, classical_pipelines.classes(score, 5))
    model = tmp_path / "forest.onnx"
    model.write_bytes(classical_pipelines.exported(forest, {"x": rows}).SerializeToString())
    _, probabilities = outputs_by("tflite", model, {"x": rows}, tmp_path)
    assert_same([probabilities], [forest.predict_proba(rows).astype(np.float32)])
    assert (tmp_path / "result.tflite").stat().st_size < model.stat().st_size / 2
    depth = max(tree.get_depth() for tree in forest.estimators_)
    assert sum(command.inspect(tmp_path / "result.tflite")["ops"].values()) < 8 * depth + 30


@pytest.mark.parametrize("mode", ["float16", "int8-weights", "int8"])
def test_quantizing_leaves_the_thresholds_as_they_are(mode, tmp_path):
    pipeline = pipelines()["extra_trees"]
    np.save(tmp_path / "rows.npy", pipeline.inputs["x"])
    result = tmp_path / "result.tflite"
    command.succeed("convert", pipeline.model, "-o", result, "--quantize", mode, "--calibration", tmp_path / "rows.npy")
    (expected,) = pipeline.predictions
    (actual,) = judge_of(result).run(pipeline.inputs).values()
    # A row that took a wrong turn in one of the twelve trees would be off by about a tenth.
    np.testing.assert_allclose(actual, expected, atol=0.04)


def test_weights_in_attributes_count_among_the_costs():
    model = pipelines()["svr"].model
    (machine,) = (node for node in onnx.load(model).graph.node if node.op_type == "SVMRegressor")
    sizes = {attribute.name: len(attribute.floats) for attribute in machine.attribute}
    assert command.inspect(model)["costs"]["parameters"] == sizes["support_vectors"] + sizes["coefficients"]


@pytest.mark.parametrize("extension", ["tflite", "onnx"])
def test_python_checks_strings_in_each_runtime(extension, tmp_path):
    model = tensorlathe.open(pipelines()["ordinal_forest"].model)
    with pytest.warns(tensorlathe.TensorlatheWarning, match="ZipMap"):
        result = model.convert(tmp_path / f"result.{extension}")
    assert model.verify(result, runtimes=True).verdict == "agree"
