"""The ops of `ai.onnx.ml` one by one, judged by ONNX Runtime."""

import dataclasses

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tensorlathe
from classical_checks import assert_same, outputs_by, saved
from classical_ops import CASES, WORDS, Op, changed, edge_rows, model_of, new_trees, strings
from harness import command
from harness.judges import judge_of

#: One case for each way of lowering, which the slower ways are tried on.
TYPICAL = ["trees_MIN", "classes_NONE", "ensemble_SUM", "svc_probabilities_5", "encoder_strings_to_strings"]


def judged(case, folder):
    model = saved(dataclasses.replace(case, attrs=case.attrs | case.for_judge).model(), folder)
    return list(judge_of(model).run(case.inputs).values())


def check(case, way, folder):
    expected = judged(case, folder)
    assert_same(outputs_by(way, saved(case.model(), folder), case.inputs, folder), expected, case.atol)


def warnings_of(case, folder):
    return command.succeed("convert", saved(case.model(), folder), "-o", folder / "warned.tflite").stderr


@pytest.mark.parametrize("way", ["cpu", "tflite", "onnx"])
@pytest.mark.parametrize("name", CASES)
def test_op(name, way, tmp_path):
    if way == "tflite" and "float64" in name:
        with pytest.raises(command.Refused, match='at "it": TFLite has no kernel for this on float64'):
            check(CASES[name], way, tmp_path)
    else:
        check(CASES[name], way, tmp_path)


@pytest.mark.parametrize("way", ["gpu", "pb"])
@pytest.mark.parametrize("name", TYPICAL)
def test_op_on_the_gpu_and_as_a_graphdef(name, way, tmp_path):
    check(CASES[name], way, tmp_path)


@pytest.mark.parametrize("name", TYPICAL)
def test_a_batch_may_be_empty(name, tmp_path):
    case = CASES[name]
    model = saved(case.model(), tmp_path)
    expected = [array[:0] for array in judge_of(model).run(case.inputs).values()]
    assert_same(outputs_by("cpu", model, {"x": case.inputs["x"][:0]}, tmp_path), expected)


def test_a_vector_is_one_row(tmp_path):
    case = CASES["trees_SUM"]
    vector = dataclasses.replace(case, inputs={"x": case.inputs["x"][0]})
    expected = [judged(case, tmp_path)[0][:1]]
    assert_same(outputs_by("cpu", saved(vector.model(), tmp_path), vector.inputs, tmp_path), expected)


def test_where_onnx_runtime_departs_from_the_specification_a_warning_says_so(tmp_path):
    base = np.float32([0.5, -1.0, 2.0])
    based = changed("trees_SUM", base_values=base.tolist())
    expected = judged(CASES["trees_SUM"], tmp_path)[0] + base
    assert_same(outputs_by("cpu", saved(based.model(), tmp_path), based.inputs, tmp_path), [expected])
    assert not np.allclose(judged(based, tmp_path)[0], expected)
    assert "whereas ONNX Runtime gives 0" in warnings_of(based, tmp_path)
    assert "ONNX Runtime swaps" in warnings_of(CASES["ensemble_SOFTMAX"], tmp_path)
    assert "ONNX Runtime" not in warnings_of(CASES["trees_based"], tmp_path)


@pytest.mark.parametrize("way", ["cpu", "tflite"])
def test_an_ensemble_of_halves(way, tmp_path):
    """ONNX Runtime has no kernel for `float16`, so it judges the same numbers as `float32`."""
    attrs = new_trees(np.float16, lambda tree, _: tree % 2, 2)
    widened = {
        name: value.astype(np.float32) if getattr(value, "dtype", None) == np.float16 else value
        for name, value in attrs.items()
    }
    expected = judge_of(saved(Op("TreeEnsemble", edge_rows(), widened, version=5).model(), tmp_path)).run(edge_rows())
    case = Op("TreeEnsemble", edge_rows(np.float16), attrs, version=5)
    actual = outputs_by(way, saved(case.model(), tmp_path), case.inputs, tmp_path)
    assert_same(actual, [expected["y"].astype(np.float16)], 2e-3)


@pytest.mark.parametrize("labels", [{"classlabels_strings": WORDS[:3]}, {"classlabels_int64s": [7, 3, 5]}])
def test_zip_map_gives_the_matrix_and_says_so(labels, tmp_path):
    case = Op("ZipMap", {"x": np.float32([[0.1, 0.2, 0.7], [0.5, 0.4, 0.1]])}, labels)
    model = saved(onnx.shape_inference.infer_shapes(case.model()), tmp_path)
    (classes,) = labels.values()
    expected = np.float32([[row[label] for label in classes] for row in judge_of(model).run(case.inputs)["y"]])
    for way in ["cpu", "tflite"]:
        assert_same(outputs_by(way, model, case.inputs, tmp_path), [expected])
    told = command.succeed("convert", model, "-o", tmp_path / "told.onnx")
    assert f"whose columns are the classes {', '.join(map(str, classes))}" in told.stdout + told.stderr


MAPS = {
    "words": ("DictVectorizer", {"blue": 2.5, "mauve": 9.0, "écru": -1.0}, {"string_vocabulary": WORDS}),
    "counts": ("DictVectorizer", {"red": 2**40}, {"string_vocabulary": WORDS}),
    "names": ("DictVectorizer", {5: "five", 1: "one"}, {"int64_vocabulary": [1, 3, 5]}),
    "dense": ("CastMap", {7: 0.5, -2: 1.5, 3: 2.5}, {}),
    "sparse": ("CastMap", {3: 2.5, 0: -1.5, 9: 4.0}, {"map_form": "SPARSE", "max_map": 5, "cast_to": "TO_INT64"}),
    "sparse_names": ("CastMap", {2: "two"}, {"map_form": "SPARSE", "max_map": 3, "cast_to": "TO_STRING"}),
}
#: ONNX Runtime's Python binding cannot take maps of these types, so these answers are written out.
SPECIFIED = {
    "counts": np.int64([[2**40, 0, 0, 0, 0]]),
    "names": strings([["one", "", "five"]]),
    "sparse_names": strings([["0.f", "0.f", "two"]]),
}


@pytest.mark.parametrize("name", MAPS)
def test_a_map_is_given_as_its_keys_and_its_values(name, tmp_path):
    op, entries, attrs = MAPS[name]
    kinds = {
        str: (TensorProto.STRING, object),
        int: (TensorProto.INT64, np.int64),
        float: (TensorProto.FLOAT, np.float32),
    }
    (key_code, key_type), (value_code, value_type) = (kinds[type(part)] for part in next(iter(entries.items())))
    map_type = helper.make_map_type_proto(key_code, helper.make_tensor_type_proto(value_code, []))
    model = saved(Op(op, {"x": map_type}, attrs).model(), tmp_path)
    expected = [SPECIFIED[name]] if name in SPECIFIED else list(judge_of(model).run({"x": entries}).values())
    vectors = {"x.keys": np.array(list(entries), key_type), "x.values": np.array(list(entries.values()), value_type)}
    for way in ["cpu", "onnx"] if value_type is object else ["cpu", "onnx", "tflite"]:
        assert_same(outputs_by(way, model, vectors, tmp_path), expected)
    assert tensorlathe.open(model).run({"x": entries})["y"].tolist() == expected[0].tolist()


@pytest.mark.parametrize("way", ["cpu", "tflite", "onnx", "pb"])
def test_strings_are_moved_and_compared_on_their_way_to_a_table(way, tmp_path):
    inputs = {"a": strings([["red"], ["mauve"], [""]]), "b": strings([["blue", "écru"], ["red", "red"], ["?", "blue"]])}
    nodes = [
        helper.make_node("Concat", ["a", "b"], ["joined"], axis=1),
        helper.make_node("Gather", ["joined", "picks"], ["picked"], axis=1),
        helper.make_node("OneHotEncoder", ["picked"], ["marks"], domain="ai.onnx.ml", cats_strings=WORDS),
        helper.make_node("Transpose", ["b"], ["turned"]),
        helper.make_node("Constant", [], ["red"], value_string="red"),
        helper.make_node("Equal", ["turned", "red"], ["is_red"]),
    ]
    model = saved(
        model_of(nodes, inputs, ["marks", "turned", "is_red"], {"picks": np.int64([-1, 0])}, opset=19), tmp_path
    )
    assert_same(outputs_by(way, model, inputs, tmp_path), list(judge_of(model).run(inputs).values()))
