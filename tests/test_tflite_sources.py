"""TFLite files with TensorFlow's own ops in them, and with integer LSTMs."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from cases.tflite_cases import save
from harness import command
from harness.checks import Case, check_outputs, random_inputs
from harness.judges import OnnxJudge


def with_flex_ops(body, shape, path):
    function = tf.function(body).get_concrete_function(tf.TensorSpec(shape, name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter._experimental_lower_tensor_list_ops = False
    path.write_bytes(converter.convert())
    return path


def test_flex_ops_run_and_convert(tmp_path):
    """LiteRT's wheel has no Flex delegate, so TensorFlow is the judge."""

    def body(x):
        patches = tf.image.extract_patches(tf.math.erf(x), [1, 2, 2, 1], [1, 1, 2, 1], [1, 1, 1, 1], "SAME")
        return tf.scan(lambda total, row: total * 0.5 + row, tf.math.cumprod(patches, axis=2, reverse=True))

    model = with_flex_ops(body, [None, 4, 5, 2], tmp_path / "model.tflite")
    report = command.inspect(model)
    assert {"custom.FlexErf", "custom.FlexTensorListStack"} <= set(report["ops"])
    input_sets = [random_inputs({"x": [batch, 4, 5, 2]}) for batch in (1, 3)]
    expected = [{report["outputs"][0]["name"]: body(inputs["x"]).numpy()} for inputs in input_sets]
    check_outputs(Case(model, input_sets, runs_on_gpu=False), expected, tmp_path)


def test_a_flex_op_without_a_rule_or_with_damaged_options_is_named(tmp_path):
    model = with_flex_ops(tf.linalg.cholesky, [3, 3], tmp_path / "model.tflite")
    with pytest.raises(command.Refused, match=r"Flex\w+ at .*not supported"):
        command.succeed("convert", model, "-o", tmp_path / "result.onnx")
    damaged = schema.ModelT.InitFromPackedBuf(model.read_bytes())
    flex = next(op for op in damaged.subgraphs[0].operators if op.customOptions is not None)
    flex.customOptions = [*flex.customOptions[:-3], 255, 255, 255]
    with pytest.raises(command.Refused, match="options of its Flex op are damaged"):
        command.inspect(save(damaged, model))


def integer_lstm(path, is_elaborate):
    """Writes an integer LSTM of 6 cells, with layer normalisation and a projection to 3, or else with peepholes."""
    rng = np.random.default_rng(0)
    buffers = [schema.BufferT()]
    tensors = []

    def tensor(shape, dtype, scale, zero=0, peak=None, is_variable=False):
        if peak:
            buffers.append(schema.BufferT(data=rng.integers(-peak, peak, shape).astype(dtype).ravel().view(np.uint8)))
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        grid = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero])
        tensors.append(
            schema.TensorT(shape, kind, len(buffers) - 1 if peak else 0, f"t{len(tensors)}", grid, is_variable)
        )
        return len(tensors) - 1

    width = 3 if is_elaborate else 6
    step = 1 / 64
    state_grid = (0.008, 5)
    hidden_grid = (0.007, -3) if is_elaborate else state_grid
    scales = [0.004, 0.006, 0.008, 0.01]
    inputs = [tensor([2, 7, 4], np.int8, step, -10)]
    inputs += [tensor([6, size], np.int8, scale, peak=127) for size in (4, width) for scale in scales]
    inputs += [-1 if is_elaborate else tensor([6], np.int16, 2**-15, peak=20000) for _ in range(3)]
    inputs += [tensor([6], np.int32, 2**-24 if is_elaborate else step * scale, peak=9000) for scale in scales]
    projection = [tensor([3, 6], np.int8, 0.005, peak=127), tensor([3], np.int32, 0.005 * 0.007, peak=3000)]
    inputs += projection if is_elaborate else [-1, -1]
    inputs += [tensor([2, width], np.int8, *state_grid, is_variable=True)]
    inputs += [tensor([2, 6], np.int16, 2**-13, is_variable=True)]
    inputs += [tensor([6], np.int16, 2**-14, peak=20000) if is_elaborate else -1 for _ in range(4)]
    intermediates = [*(tensor([0], np.int16, 2**-12) for _ in range(4)), tensor([0], np.int8, *hidden_grid)]
    outputs = [tensor([2, 7, width], np.int8, *state_grid)]

    operator = schema.OperatorT(inputs=inputs, outputs=outputs, intermediates=intermediates)
    operator.builtinOptionsType = schema.BuiltinOptions.UnidirectionalSequenceLSTMOptions
    operator.builtinOptions = schema.UnidirectionalSequenceLSTMOptionsT(schema.ActivationFunctionType.TANH, 10.0)
    number = schema.BuiltinOperator.UNIDIRECTIONAL_SEQUENCE_LSTM
    graph = schema.SubGraphT(tensors=tensors, inputs=inputs[:1], outputs=outputs, operators=[operator])
    return save(schema.ModelT(3, [schema.OperatorCodeT(number, builtinCode=number)], [graph], buffers=buffers), path)


def runs_in_a_row(path, sequences):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    interpreter.allocate_tensors()
    for sequence in sequences:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sequence)
        interpreter.invoke()
        yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def assert_within_steps(actual, expected):
    """Allows one quantization step, since LiteRT's sigmoid and tanh are in fixed point and the state carries errors."""
    assert actual.dtype == expected.dtype
    errors = np.abs(actual.astype(int) - expected)
    assert errors.max() <= 1
    assert errors.mean() < 0.15
    assert expected.std() > 10


@pytest.mark.parametrize("is_elaborate", [False, True])
def test_int8_lstm(is_elaborate, tmp_path):
    model = integer_lstm(tmp_path / "model.tflite", is_elaborate)
    sequences = np.random.default_rng(1).integers(-128, 128, [3, 2, 7, 4]).astype(np.int8)
    expected = np.stack(list(runs_in_a_row(model, sequences)))
    for backend in ("cpu", "gpu"):
        (actual,) = command.run(model, {"t0": sequences[0]}, backend)[0].values()
        assert_within_steps(actual, expected[0])

    assert "becomes a loop on floats" in command.succeed("convert", model, "-o", tmp_path / "result.tflite").stderr
    assert_within_steps(np.stack(list(runs_in_a_row(tmp_path / "result.tflite", sequences))), expected)

    command.succeed("convert", model, "-o", tmp_path / "result.onnx")
    judge = OnnxJudge(tmp_path / "result.onnx")
    state = {value.name: np.zeros(value.shape, np.float32) for value in judge.session.get_inputs()[1:]}
    assert_within_steps(judge.run({"t0": sequences[0]} | state)[judge.outputs[0]], expected[0])


def test_an_int8_lstm_that_litert_gets_wrong_is_warned_of(tmp_path):
    path = integer_lstm(tmp_path / "model.tflite", is_elaborate=False)
    assert command.inspect(path)["diagnostics"] == []
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    graph = model.subgraphs[0]
    graph.tensors[graph.operators[0].inputs[19]].quantization.scale = [2**-16]
    (diagnostic,) = command.inspect(save(model, path))["diagnostics"]
    assert "outside the range of LiteRT's tanh" in diagnostic["message"]
