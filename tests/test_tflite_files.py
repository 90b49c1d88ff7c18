"""TFLite's ops that keep state, its sparse weights and its custom ops, judged by LiteRT."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

from harness import command, corpus
from harness.checks import Case, assert_close, check_outputs, random_inputs
from harness.judges import LiteRtJudge, OnnxJudge

TANH = {"fusedActivationFunction": schema.ActivationFunctionType.TANH}


class State(list):
    """The shape of a variable tensor."""


def one_op(path, op, inputs, outputs, options=None, fed=1):
    """Each input is a shape, for weights, or a `State`, an array or None. The first `fed` are the model's."""
    rng, buffers, tensors = np.random.default_rng(0), [schema.BufferT()], []

    def tensor(name, spec, has_data):
        if has_data:
            data = spec if isinstance(spec, np.ndarray) else rng.uniform(-1, 1, spec)
            buffers.append(schema.BufferT(data=data.astype(np.float32).ravel().view(np.uint8)))
        shape, buffer = getattr(spec, "shape", spec), len(buffers) - 1 if has_data else 0
        tensors.append(schema.TensorT(shape=list(shape), buffer=buffer, name=name, isVariable=isinstance(spec, State)))
        return len(tensors) - 1

    taken = [
        -1 if spec is None else tensor(f"x{at}", spec, at >= fed and not isinstance(spec, State))
        for at, spec in enumerate(inputs)
    ]
    given = [tensor(f"y{at}", shape, False) for at, shape in enumerate(outputs)]
    operator, number = schema.OperatorT(inputs=taken, outputs=given), getattr(schema.BuiltinOperator, op, 32)
    code = schema.OperatorCodeT(builtinCode=number, deprecatedBuiltinCode=number)
    if isinstance(options, dict):
        code.customCode, operator.customOptions = op, list(flexbuffers.Dumps(options))
    else:
        operator.builtinOptions = options
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
    graph = schema.SubGraphT(tensors=tensors, inputs=taken[:fed], outputs=given, operators=[operator])
    builder = flatbuffers.Builder()
    builder.Finish(schema.ModelT(3, [code], [graph], buffers=buffers).Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def gates(coupled=False, peepholes=False, projected=False):
    """For 4 features and 3 cells, projected to 2."""
    first, width = None if coupled else True, 2 if projected else 3
    each = [[first and shape, shape, shape, shape] for shape in ([3, 4], [3, width], [3])]
    peeps = [first and [3], [3], [3]] if peepholes else [None] * 3
    return [*each[0], *each[1], *peeps, *each[2], *([[2, 3], [2]] if projected else [None] * 2)]


HELD, RNN = State([2, 3]), [[3, 4], [3, 3], [3], State([2, 3])]
RECURRENT = {
    "LSTM": ([[2, 4], *gates(coupled=True, peepholes=True), HELD, HELD], [[2, 3]], schema.LSTMOptionsT(**TANH)),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (
        [[2, 5, 4], *gates(peepholes=True, projected=True), State([2, 2]), HELD],
        [[2, 5, 2]],
        schema.UnidirectionalSequenceLSTMOptionsT(cellClip=0.5, projClip=0.8, **TANH),
    ),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (
        [[5, 2, 4], *gates(), *gates(peepholes=True), *[HELD] * 4, *[None] * 9],
        [[5, 2, 6]],
        schema.BidirectionalSequenceLSTMOptionsT(mergeOutputs=True, **TANH),
    ),
    "RNN": ([[2, 4], *RNN], [[2, 3]], schema.RNNOptionsT(**TANH)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": ([[5, 2, 4], *RNN], [[5, 2, 3]], schema.SequenceRNNOptionsT(True, **TANH)),
    "BIDIRECTIONAL_SEQUENCE_RNN": (
        [[2, 5, 4], *RNN, *RNN, *[None] * 3],
        [[2, 5, 3]] * 2,
        schema.BidirectionalSequenceRNNOptionsT(**TANH),
    ),
    "SVDF": ([[2, 4], [6, 4], [6, 3], [3], State([2, 18])], [[2, 3]], schema.SVDFOptionsT(2, **TANH)),
}


def runs_in_a_row(path, input_sets):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    interpreter.allocate_tensors()
    for inputs in input_sets:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], inputs["x0"])
        interpreter.invoke()
        details = interpreter.get_output_details()
        yield {f"y{at}": interpreter.get_tensor(detail["index"]) for at, detail in enumerate(details)}


@pytest.mark.parametrize("op", RECURRENT)
def test_recurrent_ops_keep_their_state(op, tmp_path):
    model = one_op(tmp_path / "model.tflite", op, *RECURRENT[op])
    input_sets = [random_inputs({"x0": RECURRENT[op][0][0]}, seed) for seed in range(3)]
    expected = list(runs_in_a_row(model, input_sets))
    assert_close(command.run(model, input_sets[0], "cpu")[0], expected[0])
    for target in ("tflite", "onnx"):
        command.succeed("convert", model, "-o", tmp_path / f"result.{target}")
    for actual, wanted in zip(runs_in_a_row(tmp_path / "result.tflite", input_sets), expected, strict=True):
        assert_close(actual, wanted)
    judge = OnnxJudge(tmp_path / "result.onnx")
    state = {value.name: np.zeros(value.shape, np.float32) for value in judge.session.get_inputs()[1:]}
    for inputs, wanted in zip(input_sets, expected, strict=True):
        actual = judge.run(inputs | state)
        state = {name: actual.pop(f"{name}_next") for name in state}
        assert_close(actual, wanted)


def test_detection_post_processing(tmp_path):
    options = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": False}
    options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    anchors = np.random.default_rng(1).uniform(0.2, 0.8, [40, 4])
    inputs, outputs = [[1, 40, 4], [1, 40, 4], anchors], [[1, 6, 4], [1, 6], [1, 6], [1]]
    model = one_op(tmp_path / "model.tflite", "TFLite_Detection_PostProcess", inputs, outputs, options, fed=2)
    input_sets = [random_inputs({"x0": [1, 40, 4], "x1": [1, 40, 4]}, seed) for seed in range(2)]
    expected = [LiteRtJudge(model).run(inputs) for inputs in input_sets]
    check_outputs(Case(model, input_sets, runs_on_gpu=False), expected, tmp_path)


@pytest.mark.parametrize("make", [corpus.sparse_face, corpus.selfie_segmentation])
def test_sparse_weights_and_mediapipe_ops(make, tmp_path):
    """LiteRT's delegate knows the custom op of the second."""
    model = make().model
    judge = LiteRtJudge(model)
    ((name, detail),) = judge.input_details.items()
    inputs = {name: corpus.portrait()[None, ::2, ::2][:, : detail["shape"][1], : detail["shape"][2]] / 255}
    check_outputs(Case(model, [inputs]), [judge.run(inputs)], tmp_path)
