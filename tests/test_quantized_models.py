"""Published models that are already quantized."""

import copy

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import OpResolverType

from cases.tflite_cases import save
from harness import command, corpus, real_inputs
from harness.checks import assert_close
from harness.judges import LiteRtJudge, judge_of
from harness.quantizing import float_ops, op_name, read_tflite, runtimes, snr

MODELS = [corpus.okay_nabu] + ([corpus.micro_speech, corpus.resnet8_int8, corpus.person_detect] if corpus.LOCAL else [])
REFERENCE = OpResolverType.BUILTIN_REF


def repaired(make, folder):
    """Returns a copy of a model that LiteRT takes: person_detect's biases name a quantization axis that they lack."""
    model = read_tflite(make().model)
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    return save(model, folder / "model.tflite")


def samples(judge, count):
    """Makes inputs from crops of photographs, which also serve as spectrograms."""
    ((name, detail),) = judge.input_details.items()
    shape = detail["shape"]
    size = shape[1:3] if len(shape) > 2 else (49, 40)
    pixels = real_inputs.crops(count, *map(int, size), 0, "RGB" if len(shape) == 4 and shape[3] == 3 else "L")
    return [{name: (picture.astype(np.int32) - 128).astype(np.int8).reshape(shape)} for picture in pixels]


@pytest.mark.parametrize("make", MODELS)
def test_each_op_is_exact_on_the_cpu_and_within_a_step_on_the_gpu(make, tmp_path):
    path = repaired(make, tmp_path)
    judge = LiteRtJudge(path)
    model = read_tflite(path)
    options = {"experimental_op_resolver_type": REFERENCE, "experimental_preserve_all_tensors": True}
    whole = judge.invoke(samples(judge, 1)[0], **options)
    graph = model.subgraphs[0]
    tried = 0
    for at, tensor in enumerate(graph.tensors):
        tensor.name = f"t{at}"
    for op in graph.operators:
        if op_name(model, op) in ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
            continue
        fed = [at for at in op.inputs if at >= 0 and model.buffers[graph.tensors[at].buffer].data is None]
        alone = copy.copy(model)
        subgraph = copy.copy(graph)
        subgraph.operators = [op]
        subgraph.inputs = list(dict.fromkeys(fed))
        subgraph.outputs = op.outputs
        alone.subgraphs = [subgraph]
        alone.signatureDefs = None
        inputs = {f"t{at}": whole.get_tensor(at) for at in fed}
        for backend in ("cpu", "gpu") if tried % 4 == 0 else ("cpu",):
            outputs = command.run(save(alone, tmp_path / "op.tflite"), inputs, backend)[0]
            for at in op.outputs:
                assert outputs[f"t{at}"].dtype == whole.get_tensor(at).dtype
                steps = np.abs(outputs[f"t{at}"].astype(int) - whole.get_tensor(at)).max()
                assert steps <= (backend == "gpu"), op_name(model, op)
        tried += 1
    assert tried >= 4


@pytest.mark.parametrize("make", MODELS)
def test_a_model_gives_the_bytes_of_the_reference(make, tmp_path):
    path = repaired(make, tmp_path)
    judge = LiteRtJudge(path, REFERENCE)
    for inputs in samples(judge, 8):
        assert_close(command.run(path, inputs, "cpu")[0], judge.run(inputs))


def scales_of(model):
    found = (tensor.quantization for tensor in model.subgraphs[0].tensors if tensor.quantization and tensor.type == 9)
    return {float(scale) for quantization in found if quantization.scale is not None for scale in quantization.scale}


@pytest.mark.parametrize("make", MODELS)
def test_to_onnx_and_back(make, tmp_path):
    path = repaired(make, tmp_path)
    middle = tmp_path / "middle.onnx"
    back = tmp_path / "back.tflite"
    command.succeed("convert", path, "-o", middle)
    command.succeed("convert", path if make is corpus.okay_nabu else middle, "-o", back)
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(middle).graph.initializer}
    kept = {float(scale) for weight in weights.values() if weight.dtype == np.float32 for scale in weight.ravel()}
    assert scales_of(read_tflite(back)) == scales_of(read_tflite(path)) <= kept
    assert float_ops(middle) == float_ops(back) == []
    source = LiteRtJudge(path)
    inputs = samples(source, 300)

    def scores(judge):
        state = {name: weights[f"{name}_initial"] for name in judge.inputs if name not in source.inputs}
        return np.array([judge.run(sample | state)[source.outputs[0]].ravel() for sample in inputs], int)

    expected = scores(source)
    for actual in map(scores, [judge_of(middle), judge_of(back)]):
        assert (actual.argmax(1) == expected.argmax(1)).mean() >= 0.99 and np.abs(actual - expected).mean() < 1
    assert "The models agree" in command.succeed("verify", path, middle).stdout


@pytest.mark.parametrize("make", [corpus.person_detect] if corpus.LOCAL else [corpus.okay_nabu])
def test_a_bias_with_a_missing_axis_is_mended(make, tmp_path):
    model = read_tflite(make().model)
    bias = next(
        tensor for tensor in model.subgraphs[0].tensors if tensor.type == 2 and np.size(tensor.quantization.scale) > 1
    )
    bias.quantization.quantizedDimension = 3
    path = save(model, tmp_path / "bad.tflite")
    with pytest.raises(ValueError, match="quantized_dimension"):
        LiteRtJudge(path)
    assert "axis 0 is used instead" in command.succeed("convert", path, "-o", tmp_path / "result.tflite").stderr
    mended = repaired(make, tmp_path)
    for inputs in samples(LiteRtJudge(mended), 4):
        expected = LiteRtJudge(mended, REFERENCE).run(inputs)
        assert_close(LiteRtJudge(tmp_path / "result.tflite", REFERENCE).run(inputs), expected)
        assert_close(command.run(path, inputs, "cpu")[0], expected)


def test_a_filter_with_a_missing_axis_is_refused(tmp_path):
    model = read_tflite(corpus.okay_nabu().model)
    weight = next(
        tensor for tensor in model.subgraphs[0].tensors if tensor.type == 9 and np.size(tensor.quantization.scale) > 1
    )
    weight.quantization.quantizedDimension = 5
    with pytest.raises(command.Refused, match="scales run along axis 5"):
        command.succeed("convert", save(model, tmp_path / "bad.tflite"), "-o", tmp_path / "result.onnx")


def test_minilm(tmp_path):
    """One different rounding moves all later layers' scales, so runtimes differ by a part of the model's error."""
    model = corpus.minilm_quantized().model
    arrays = real_inputs.sentences()
    inputs = [{name: array[rows] for name, array in arrays.items()} for rows in (slice(0, 1), slice(1, 4))]
    expected, exact = ([judge_of(path).run(batch) for batch in inputs] for path in (model, corpus.minilm().model))
    runs = [[command.run(model, batch, backend)[0] for batch in inputs] for backend in ("cpu", "gpu")]
    for result in (tmp_path / "result.onnx", tmp_path / "result.tflite"):
        command.succeed("convert", model, "-o", result)
        assert result.stat().st_size < 1.05 * model.stat().st_size
        runs += [[judge.run(batch) for batch in inputs] for judge in runtimes(result)]
    for actual in runs:
        assert snr(exact, actual) > snr(exact, expected) - 0.5 and snr(expected, actual) > snr(exact, expected)
