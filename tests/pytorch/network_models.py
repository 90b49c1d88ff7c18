"""Whole Core ML neural networks for `network_layers`: pictures, classifiers, quantized weights and pipelines."""

import copy

import coremltools
import numpy as np
import torch
from coremltools.models import datatypes, pipeline
from coremltools.models.neural_network import NeuralNetworkBuilder, quantization_utils
from torch import nn

LABELS = ["ant", "bee", "cat", "dog"]
MODES = {
    "linear": coremltools.models._QUANTIZATION_MODE_LINEAR_QUANTIZATION,
    "linear_symmetric": coremltools.models._QUANTIZATION_MODE_LINEAR_SYMMETRIC,
    "linear_lut": coremltools.models._QUANTIZATION_MODE_LOOKUP_TABLE_LINEAR,
}


def converted(module, x, **options):
    program = torch.export.export(module, (x,)).run_decompositions({})
    return coremltools.convert(program, convert_to="neuralnetwork", skip_model_load=True, **options).get_spec()


def pictures(save):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(48, 4), nn.Softmax(1)).eval()
    levels = torch.randint(256, (1, 3, 5, 6)).float()
    bias = [-1.0, -0.5, 0.2]
    probabilities = module(levels / 128 + torch.tensor(bias).view(3, 1, 1))
    for order in ("RGB", "BGR"):
        picture = coremltools.ImageType("picture", levels.shape, 1 / 128, bias, order)
        spec = converted(module, levels, inputs=[picture], classifier_config=coremltools.ClassifierConfig(LABELS))
        save("classifier", spec, {"picture": levels}, {spec.description.predictedProbabilitiesName: probabilities})

    # As Caffe's converter wrote them: five axes inside, doubles outside, a mean picture, and numbers as labels.
    dense = nn.Linear(90, 4).requires_grad_(False)
    mean = torch.rand(3, 5, 6) * 255
    builder = NeuralNetworkBuilder(
        [("picture", datatypes.Array(3, 5, 6))], [("scores", datatypes.Array(4))], "classifier"
    )
    builder.add_inner_product("dense", dense.weight.numpy(), dense.bias.numpy(), 90, 4, True, "picture", "scores")
    builder.set_pre_processing_parameters(["picture"])
    builder.nn_spec.preprocessing[0].meanImage.meanImage.extend(mean.flatten().tolist())
    builder.set_class_labels([7, 8, 9, 10])
    save("old_classifier", builder.spec, {"picture": levels}, {"scores": dense((levels - mean).flatten())})


def quantized(save):
    """PyTorch gets the weights that coremltools decodes from its own codes."""
    module = nn.Sequential(nn.ConvTranspose2d(16, 12, 3), nn.Conv2d(12, 20, 3), nn.Flatten(), nn.Linear(80, 50)).eval()
    x = torch.randn(1, 16, 2, 2)
    floats = converted(module, x)
    modes = [(16, "linear"), (8, "linear"), (8, "linear_symmetric"), (6, "linear"), (4, "linear"), (3, "linear_lut")]
    for bits, mode in [*modes, (8, "linear_lut")]:
        every_layer = quantization_utils.AdvancedQuantizedLayerSelector(
            minimum_conv_kernel_channels=0, minimum_conv_weight_count=0
        )
        spec = quantization_utils._quantize_spec_weights(copy.deepcopy(floats), bits, MODES[mode], selector=every_layer)
        decoded = copy.deepcopy(spec)
        if bits != 16:
            quantization_utils._dequantize_nn_spec(decoded.neuralNetwork)
        layers = [getattr(layer, layer.WhichOneof("layer")) for layer in decoded.neuralNetwork.layers]
        stored = [field for layer in layers if hasattr(layer, "weights") for field in (layer.weights, layer.bias)]
        for parameter, field in zip(module.parameters(), stored, strict=True):
            numbers = np.float32(field.floatValue or np.frombuffer(field.float16Value, np.float16))
            parameter.data = torch.from_numpy(numbers).view_as(parameter)
        description = spec.description
        save(f"quantized_{bits}_{mode}", spec, {description.input[0].name: x}, {description.output[0].name: module(x)})


def pipelines(save):
    """A classifier after a pipeline of two networks. All have five axes inside."""
    first, second = nn.Linear(5, 6).requires_grad_(False), nn.Linear(6, 4).requires_grad_(False)
    features = {name: (name, datatypes.Array(size)) for name, size in {"x": 5, "a": 6, "b": 6, "scores": 4}.items()}

    def dense(module, source, result, mode=None):
        builder = NeuralNetworkBuilder([features[source]], [features[result]], mode)
        sizes = (module.in_features, module.out_features)
        builder.add_inner_product("layer", module.weight.numpy(), module.bias.numpy(), *sizes, True, source, result)
        return builder

    squash = NeuralNetworkBuilder([features["a"]], [features["b"]], "regressor")
    squash.add_activation("layer", "TANH", "a", "b")
    inner = pipeline.Pipeline([features["x"]], [features["b"]])
    inner.add_model(dense(first, "x", "a").spec)
    inner.add_model(squash.spec)
    x = torch.randn(5)
    save("pipeline", inner.spec, {"x": x}, {"b": first(x).tanh()})
    classifier = dense(second, "b", "scores", "classifier")
    classifier.set_class_labels(LABELS)
    outer = pipeline.PipelineClassifier([features["x"]], LABELS, ("classLabel", "scores"))
    outer.add_model(inner.spec)
    outer.add_model(classifier.spec)
    save("pipeline_classifier", outer.spec, {"x": x}, {"scores": second(first(x).tanh())})


@torch.no_grad()
def whole_models(save):
    for topic in (pictures, quantized, pipelines):
        topic(save)
