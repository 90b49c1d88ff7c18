"""TFLite's single ops, its state, sparse weights and metadata, judged by LiteRT."""

import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from cases.tflite_cases import OPS, State, one_op, save
from harness import command, corpus
from harness.checks import Case, assert_close, check_outputs, random_inputs
from harness.judges import LiteRtJudge, OnnxJudge

TANH = {"fusedActivationFunction": schema.ActivationFunctionType.TANH}


def gates(coupled=False, peepholes=False, projected=False):
    """The shapes of an LSTM's weights, for 4 features and 3 cells, optionally projected to 2."""
    first = None if coupled else True
    width = 2 if projected else 3
    by_operand = [[first and shape, shape, shape, shape] for shape in ([3, 4], [3, width], [3])]
    peeps = [first and [3], [3], [3]] if peepholes else [None] * 3
    return [*by_operand[0], *by_operand[1], *peeps, *by_operand[2], *([[2, 3], [2]] if projected else [None] * 2)]


HELD = State([2, 3])
RNN = [[3, 4], [3, 3], [3], State([2, 3])]
RECURRENT = {
    "LSTM": ([[2, 4], *gates(coupled=True, peepholes=True), HELD, HELD], [[2, 3]], schema.LSTMOptionsT(**TANH)),
    "LSTM with layer normalisation": (
        [[2, 4], *gates(peepholes=True), HELD, HELD, *[[3]] * 4],
        [[2, 3]],
        schema.LSTMOptionsT(**TANH),
    ),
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
    model = one_op(tmp_path / "model.tflite", op.split()[0], *RECURRENT[op])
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


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_one_op(op, tmp_path):
    case = op.case(tmp_path)
    judge = LiteRtJudge(case.model, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    check_outputs(case, [judge.run(inputs) for inputs in case.input_sets], tmp_path)


def test_metadata_and_its_files_are_shown_and_kept(tmp_path):
    builder = flatbuffers.Builder()
    name = builder.CreateString("Ramp")
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, name, 0)
    builder.Finish(builder.EndObject(), b"M001")
    model = schema.ModelT.InitFromPackedBuf(one_op(tmp_path / "model.tflite", "RELU", [[2]], [[2]]).read_bytes())
    model.buffers.append(schema.BufferT(data=list(builder.Output())))
    model.metadata = [schema.MetadataT("TFLITE_METADATA", 1)]
    with zipfile.ZipFile(save(model, tmp_path / "model.tflite"), "a") as files:
        files.writestr("labels.txt", "cat\ndog\n")
    result = tmp_path / "result.tflite"
    command.succeed("convert", tmp_path / "model.tflite", "-o", result)
    assert {"name": "Ramp", "files": "labels.txt"}.items() <= dict(command.inspect(result)["metadata"]).items()
    written = schema.ModelT.InitFromPackedBuf(result.read_bytes())
    assert bytes(written.buffers[written.metadata[0].buffer].data) == builder.Output()
    assert zipfile.ZipFile(result).read("labels.txt") == b"cat\ndog\n"
    assert list(LiteRtJudge(result).run({"x0": np.float32([-1, 2])})["y0"]) == [0, 2]
    # The metadata describes the outputs, so cutting the model drops it.
    command.succeed("convert", tmp_path / "model.tflite", "-o", result, "--outputs", "y0")
    assert not zipfile.is_zipfile(result)


@pytest.mark.parametrize("make", [corpus.sparse_face, corpus.selfie_segmentation])
def test_sparse_weights_and_mediapipe_ops(make, tmp_path):
    """The second model has a custom op, which LiteRT's delegate implements."""
    model = make().model
    judge = LiteRtJudge(model)
    ((name, detail),) = judge.input_details.items()
    inputs = {name: corpus.portrait()[None, ::2, ::2][:, : detail["shape"][1], : detail["shape"][2]] / 255}
    check_outputs(Case(model, [inputs]), [judge.run(inputs)], tmp_path)
