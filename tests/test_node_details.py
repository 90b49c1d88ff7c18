"""What the graph and a node's card say of a node: roles, activations, attributes and types. Netron is the judge."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import flatbuffers
import keras
import netron
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from cases.viewer_cases import network, saved
from harness import ROOT, cache, command, corpus
from pictures import picture

SAMPLES = ROOT / "static" / "samples"
ALL_OPS = ["--layers=false", "--open-all"]
#: Netron's words for the roles that we name otherwise.
SYNONYMS = {"weights": "filter", "data": "input", "logits": "input", "X": "input"}


@pytest.fixture(scope="module")
def netron_nodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("netron")
    shutil.copytree(Path(netron.__file__).parent, folder, dirs_exist_ok=True)
    (folder / "package.json").write_text('{"type": "module"}')
    script = ["node", Path(__file__).with_name("netron_nodes.js"), folder]
    return lambda model: json.loads(subprocess.run([*script, model], capture_output=True, check=True).stdout)


def nodes(model):
    drawn = picture(model, *ALL_OPS, "--details")
    return drawn["boxes"] + drawn["frames"]


def by_location(model):
    """The nodes of a TFLite model's main graph. Those of other graphs come later in the outline."""
    boxes = sorted(nodes(model), key=lambda box: -box["item"])
    return {dict(box["detail"]["attributes"]).get("location"): box for box in boxes}


def by_name(model):
    """The nodes of a model, without its ports."""
    return {box["detail"]["link"]["name"]: box for box in nodes(model) if box["detail"]["attributes"]}


def numbers(text):
    return [float(number) for number in re.findall(r"-?\d[\d.]*(?:e-?\d+)?", text)]


def letters(text):
    return re.sub("[^a-z]", "", text.lower())


def says(ours, theirs):
    """Whether our text for a setting has all that Netron's value has."""
    if isinstance(theirs, dict):
        settings = {name: value for name, value in theirs.items() if name != "__type__"}
        return theirs.get("__type__", "") in ours and all(name in ours for name in settings)
    if isinstance(theirs, str):
        return ours.lower() == theirs.lower()
    if theirs is None or isinstance(theirs, bool):
        return ours.lower() in (str(theirs).lower(), "null" if theirs is None else str(int(theirs)))
    # Netron has no name for the values of some enumerations.
    is_named = isinstance(theirs, int) and re.fullmatch(r"\D\w*", ours)
    return is_named or numbers(ours) == pytest.approx(numbers(json.dumps(theirs)))


def missing_attributes(box, node):
    ours = dict(box["detail"]["attributes"])
    attributes = node["attributes"].items()
    return [
        (node["op"], name, value, ours.get(name))
        for name, value in attributes
        if name not in ours or not says(ours[name], value)
    ]


def check_quantization(ours, theirs):
    notes = dict(ours["notes"])
    scales = theirs["scale"]
    if len(scales) > 1:
        assert numbers(notes["scales"]) == pytest.approx(scales)
        assert f"along axis {theirs['dimension']}" in ours["quantization"]
    elif scales:
        assert numbers(ours["quantization"]) == pytest.approx([scales[0], theirs["offset"][0]])
    if theirs["min"]:
        assert numbers(notes["range"]) == pytest.approx([min(theirs["min"]), max(theirs["max"])])


TFLITE = [corpus.face_detection, corpus.okay_nabu] + (
    [corpus.resnet8_int8, corpus.micro_speech] if corpus.LOCAL else []
)


@pytest.mark.parametrize("make", TFLITE)
def test_a_tflite_node_shows_all_that_netron_does(make, netron_nodes):
    model = make().model
    boxes = by_location(model)
    # The widening of a weight is drawn as that weight.
    theirs = [node for node in netron_nodes(model) if node["op"] != "Dequantize" and node["identifier"] in boxes]
    assert len(theirs) >= len(boxes) - 1 > 3
    for node in theirs:
        box = boxes[node["identifier"]]
        assert missing_attributes(box, node) == []
        assert [box["activation"].lower()] == ([name.lower() for name in node["chain"]] or [""])
        for side in ("inputs", "outputs"):
            for ours, tensor in zip(box["detail"][side], node[side], strict=True):
                notes = dict(ours["notes"])
                assert notes["tensor"] == tensor["identifier"]
                assert notes.get("description", "") == tensor["description"]
                assert letters(notes.get("content", "")) == letters(tensor["content"])
                assert ours["info"]["name"] == tensor["name"] or not tensor["name"]
                if "quantization" in tensor:
                    check_quantization(ours, tensor["quantization"])
        if "Conv" in node["op"]:
            roles = [SYNONYMS.get(tensor["role"], tensor["role"]) for tensor in node["inputs"]]
            assert [operand["role"] for operand in box["detail"]["inputs"]] == roles


def test_a_tensor_that_holds_state_is_marked_as_netron_marks_it(netron_nodes, tmp_path):
    model = tmp_path / "fused.tflite"
    keras.Sequential([keras.Input([3, 2], batch_size=1), keras.layers.LSTM(4)]).save(tmp_path / "lstm.keras")
    command.succeed("convert", tmp_path / "lstm.keras", "-o", model, "--fuse-lstm")
    (node,) = [node for node in netron_nodes(model) if "LSTM" in node["op"]]
    notes = [dict(operand["notes"]) for operand in by_location(model)[node["identifier"]]["detail"]["inputs"]]
    variables = [tensor["identifier"] for tensor in node["inputs"] if tensor["is_variable"]]
    assert [note["tensor"] for note in notes if note.get("category") == "variable"] == variables != []


def filled(options):
    """An options table in which no field has its default."""
    for position, (name, default) in enumerate(vars(options).items()):
        if isinstance(default, bool):
            value = not default
        elif isinstance(default, float):
            value = position + 0.5
        elif default is None:
            is_text = re.search("[nN]ame|container|backendConfig", name)
            value = f"text{position}" if is_text else [1] * (position + 1)
        else:
            # This is a subgraph's index and a value of each enumeration.
            value = default + 1
        setattr(options, name, value)
    return options


def with_each_table_of_options(path):
    """A TFLite model with an unknown op for each table of options in the schema."""
    operators = []
    for union, field in ((schema.BuiltinOptions, "builtinOptions"), (schema.BuiltinOptions2, "builtinOptions2")):
        for name, kind in vars(union).items():
            if hasattr(schema, f"{name}T"):
                operator = schema.OperatorT(inputs=[len(operators)], outputs=[len(operators) + 1])
                setattr(operator, f"{field}Type", kind)
                setattr(operator, field, filled(getattr(schema, f"{name}T")()))
                operators.append(operator)
    tensors = [schema.TensorT(shape=[1], name=f"t{index}") for index in range(len(operators) + 1)]
    main = schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[len(operators)], operators=operators)
    other = schema.SubGraphT(tensors=tensors[:1], inputs=[0], outputs=[0], operators=[])
    code = schema.OperatorCodeT(deprecatedBuiltinCode=127, builtinCode=9999)
    model = schema.ModelT(version=3, operatorCodes=[code], subgraphs=[main, other], buffers=[schema.BufferT()])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def test_each_option_of_tflite_that_netron_shows(netron_nodes, tmp_path):
    model = with_each_table_of_options(tmp_path / "options.tflite")
    boxes = by_location(model)
    theirs = netron_nodes(model)
    assert sum(len(node["attributes"]) for node in theirs) > 150
    assert [missing for node in theirs for missing in missing_attributes(boxes[node["identifier"]], node)] == []


def save_keras_layers(folder):
    layers = keras.layers
    image = keras.Input([8, 8, 3])
    x = layers.Conv2D(4, 3, activation="relu", kernel_regularizer="l2")(image)
    x = layers.SeparableConv2D(4, 3, padding="same")(layers.BatchNormalization(scale=False)(x))
    x = layers.Reshape([9, 4])(layers.MaxPooling2D()(layers.Activation("swish")(layers.PReLU()(x))))
    x = layers.LSTM(4)(layers.LayerNormalization()(layers.Dropout(0.25)(x)))
    model = keras.Model(image, layers.Dense(2, "softmax")(x))
    model.save(folder / "layers.keras")
    model.save(folder / "layers.h5")
    return {layer.name: [weight.name for weight in layer.weights] for layer in model.layers[1:]}


@pytest.mark.parametrize("name", ["layers.keras", "layers.h5", "emotions"])
def test_a_keras_node_shows_all_that_netron_does(name, netron_nodes):
    model = corpus.emotions().model if name == "emotions" else cache.entry(save_keras_layers) / "files" / name
    boxes = by_name(model)
    theirs = [node for node in netron_nodes(model) if node["op"] != "InputLayer"]
    assert len(theirs) == len(boxes)
    assert [missing for node in theirs for missing in missing_attributes(boxes[node["name"]], node)] == []
    for node in theirs:
        box = boxes[node["name"]]
        assert node["chain"] in ([], [box["activation"]])
        weights = [operand["info"]["shape"] for operand in box["detail"]["inputs"] if operand["weight"] is not None]
        # Netron does not find a recurrent layer's weights in an archive.
        assert [tensor["shape"] for tensor in node["inputs"] if tensor["is_weight"]] in (weights, [])


@pytest.mark.parametrize("name", ["layers.keras", "layers.h5"])
def test_the_weights_of_a_keras_layer_have_the_names_that_keras_gives_them(name):
    expected = cache.generated(save_keras_layers)
    boxes = by_name(cache.entry(save_keras_layers) / "files" / name)
    assert {name: [row.split()[0] for row in boxes[name]["rows"].splitlines()] for name in expected} == expected


@pytest.mark.parametrize(
    ("model", "target", "title", "rows"),
    [
        ("denoiser.tflite", None, "CONV_2D", "filter 8×3×3×1\nbias 8"),
        ("denoiser.tflite", "onnx", "Conv", "filter 8×1×3×3\nbias 8"),
        ("denoiser.tflite", "pb", "Conv2D", "filter 3×3×1×8"),
        ("denoiser.tflite", "mlir", "stablehlo.convolution", "filter 3×3×1×8"),
        ("shapes.zip", None, "Conv2D", "filter 3×3×1×8"),
        ("attention.onnx", None, "LayerNormalization", "scale 16\nbias 16"),
    ],
)
def test_weights_carry_their_roles(model, target, title, rows, tmp_path):
    path = SAMPLES / model
    if target:
        command.succeed("convert", path, "-o", path := tmp_path / f"model.{target}")
    found = [box["rows"] for box in picture(path, *ALL_OPS)["boxes"] if box["title"] == title]
    # A few small weights are written out.
    assert rows in [re.sub(r"= \[(.*)\]", lambda match: str(match[1].count(",") + 1), text) for text in found], found


def test_activations_are_found_by_search():
    for model, query, expected in [
        (SAMPLES / "denoiser.tflite", "conv_2d relu", ["CONV_2D"] * 2),
        (cache.entry(save_keras_layers) / "files" / "layers.keras", "softmax", ["Dense"]),
        (cache.entry(save_keras_layers) / "files" / "layers.keras", "tanh", ["LSTM"]),
    ]:
        assert [link["title"] for link in picture(model, "--find", query)["matches"]["entries"]] == expected


def test_labels_are_short_and_keep_their_full_form(tmp_path):
    models = [saved(network(), tmp_path / "net.onnx"), corpus.minilm().model]
    labels = {label["full_text"]: label["text"] for model in models for label in picture(model, *ALL_OPS)["labels"]}
    assert labels["float32[n,4,8,8]"] == "n×4×8×8"
    assert labels["int64[]"] == "int64 scalar"
    assert labels["int64[batch_size,sequence_length]"] == "int64 batch_size×sequence…"
    assert np.max([len(text) for text in labels.values()]) <= 36
