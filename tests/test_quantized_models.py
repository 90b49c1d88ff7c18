"""Published models that are already quantized."""

import copy

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import OpResolverType

from cases.tflite_cases import save
from harness import command, corpus, real_inputs
from harness.judges import LiteRtJudge, judge_of
from harness.quantizing import float_ops, op_name, read_tflite, runtimes, snr

MODELS = [corpus.okay_nabu] + ([corpus.micro_speech, corpus.resnet8_int8, corpus.person_detect] if corpus.LOCAL else [])
REFERENCE = OpResolverType.BUILTIN_REF


def repaired(make, folder):
    """person_detect's biases say that their scales run along an axis that they lack."""
    model = read_tflite(make().model)
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    return save(model, folder / "model.tflite")


def samples(judge, count):
    """Parts of photographs, which also do for spectrograms."""
    ((name, detail),) = judge.input_details.items()
    shape = detail["shape"]
    size = shape[1:3] if len(shape) > 2 else (49, 40)
    pixels = real_inputs.crops(count, *map(int, size), 0, "RGB" if len(shape) == 4 and shape[3] == 3 else "L")
    return [{name: (own.astype(np.int32) - 128).astype(np.int8).reshape(shape)} for own in pixels]


@pytest.mark.parametrize("make", MODELS)
def test_each_op_is_within_a_step_of_the_reference(make, tmp_path):
    path = repaired(make, tmp_path)
    judge, model = LiteRtJudge(path), read_tflite(path)
    options = {"experimental_op_resolver_type": REFERENCE, "experimental_preserve_all_tensors": True}
    whole, graph, tried = judge.invoke(samples(judge, 1)[0], **options), model.subgraphs[0], 0
    for at, tensor in enumerate(graph.tensors):
        tensor.name = f"t{at}"
    for op in graph.operators:
        if op_name(model, op) in ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
            continue
        fed = [at for at in op.inputs if at >= 0 and model.buffers[graph.tensors[at].buffer].data is None]
        alone, own = copy.copy(model), copy.copy(graph)
        own.operators, own.inputs, own.outputs = [op], list(dict.fromkeys(fed)), op.outputs
        alone.subgraphs, alone.signatureDefs = [own], None
        inputs = {f"t{at}": whole.get_tensor(at) for at in fed}
        for backend in ("cpu", "gpu") if tried % 4 == 0 else ("cpu",):
            outputs = command.run(save(alone, tmp_path / "op.tflite"), inputs, backend)[0]
            for at in op.outputs:
                assert outputs[f"t{at}"].dtype == whole.get_tensor(at).dtype
                assert np.abs(outputs[f"t{at}"].astype(int) - whole.get_tensor(at)).max() <= 1, op_name(model, op)
        tried += 1
    assert tried >= 4


def scales_of(model):
    found = (own.quantization for own in model.subgraphs[0].tensors if own.quantization and own.type == 9)
    return {float(scale) for own in found if own.scale is not None for scale in own.scale}


@pytest.mark.parametrize("make", MODELS)
def test_to_onnx_and_back(make, tmp_path):
    path, middle, back = repaired(make, tmp_path), tmp_path / "middle.onnx", tmp_path / "back.tflite"
    command.succeed("convert", path, "-o", middle)
    command.succeed("convert", path if make is corpus.okay_nabu else middle, "-o", back)
    weights = {own.name: onnx.numpy_helper.to_array(own) for own in onnx.load(middle).graph.initializer}
    kept = {float(scale) for own in weights.values() if own.dtype == np.float32 for scale in own.ravel()}
    assert scales_of(read_tflite(back)) == scales_of(read_tflite(path)) <= kept
    assert float_ops(middle) == float_ops(back) == []
    source = LiteRtJudge(path)
    inputs = samples(source, 300)

    def scores(judge):
        state = {name: weights[f"{name}_initial"] for name in judge.inputs if name not in source.inputs}
        return np.array([judge.run(own | state)[source.outputs[0]].ravel() for own in inputs], int)

    expected = scores(source)
    for actual in map(scores, [judge_of(middle), judge_of(back)]):
        assert (actual.argmax(1) == expected.argmax(1)).mean() >= 0.99 and np.abs(actual - expected).mean() < 1
    assert "The models agree" in command.succeed("verify", path, middle).stdout


@pytest.mark.parametrize("make", [corpus.person_detect] if corpus.LOCAL else [corpus.okay_nabu])
def test_scales_along_a_missing_axis_are_named(make, tmp_path):
    model = read_tflite(make().model)
    bias = next(own for own in model.subgraphs[0].tensors if own.type == 2 and np.size(own.quantization.scale) > 1)
    bias.quantization.quantizedDimension = 3
    with pytest.raises(command.Refused, match="scales run along axis 3"):
        command.succeed("convert", save(model, tmp_path / "bad.tflite"), "-o", tmp_path / "result.onnx")


def test_minilm(tmp_path):
    """One flipped step moves the scales of all later layers, so runtimes differ by some of the model's error."""
    model, arrays = corpus.minilm_quantized().model, real_inputs.sentences()
    inputs = [{name: own[rows] for name, own in arrays.items()} for rows in (slice(0, 1), slice(1, 4))]
    expected, exact = ([judge_of(own).run(each) for each in inputs] for own in (model, corpus.minilm().model))
    runs = [[command.run(model, own, backend)[0] for own in inputs] for backend in ("cpu", "gpu")]
    for result in (tmp_path / "result.onnx", tmp_path / "result.tflite"):
        command.succeed("convert", model, "-o", result)
        assert result.stat().st_size < 1.05 * model.stat().st_size
        runs += [[judge.run(own) for own in inputs] for judge in runtimes(result)]
    for actual in runs:
        assert snr(exact, actual) > snr(exact, expected) - 0.5 and snr(expected, actual) > snr(exact, expected)
