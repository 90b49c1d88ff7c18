"""Tiny models of pictures, whose answers change with a wrong scaling or order of channels."""

import zipfile

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import tensorlathe
from cases.tflite_cases import save

SIDE = 16
#: The models take blue first, and these are in that order.
MEAN = [104.0, 117.0, 124.0]
STD = [57.0, 60.0, 63.0]
SCALING = {"mean": MEAN, "std": STD, "bgr": True}
FLAGS = ["--mean", "104,117,124", "--std", "57,60,63", "--bgr"]
LABELS = ["blue", "green, or grün", "red"]


def pictures(count=3):
    """RGB pictures that are mostly blue, green and red, in turn."""
    levels = np.random.default_rng(0).integers(0, 150, (count, SIDE, SIDE, 3))
    for index in range(count):
        levels[index, ..., 2 - index % 3] += 105
    return levels.astype(np.uint8)


def scaled(levels):
    """The models' input for RGB pictures, with the channels first."""
    return ((levels[..., ::-1] - np.float32(MEAN)) / np.float32(STD)).transpose(0, 3, 1, 2).astype(np.float32)


def write_onnx(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return path


def averaging_filter():
    """Each of three channels is smoothed, and takes a little of the others."""
    noise = np.random.default_rng(1).normal(0, 0.01, (3, 3, 3, 3))
    return (np.eye(3)[..., None, None] / 9 + noise).astype(np.float32)


def classifier(folder):
    text = f"""colours (float[batch, 3, {SIDE}, {SIDE}] image) => (float[batch, 3] scores) {{
        smooth = Conv<pads = [1, 1, 1, 1]>(image, filter)
        pooled = GlobalAveragePool(smooth)
        logits = Flatten(pooled)
        scores = Softmax(logits)
    }}"""
    return write_onnx(folder / "colours.onnx", text, filter=averaging_filter())


#: Top, left, bottom and right
BOXES = np.float32([[0.125, 0.25, 0.5, 0.375], [0.5, 0.5, 0.75, 1.0], [0.0, 0.625, 0.25, 0.875]])


def detector(folder):
    """It finds each colour in that colour's box, in standard ops, and has its outputs in no usual order."""
    text = f"""finder (float[1, 3, {SIDE}, {SIDE}] image)
        => (float[1, 2] confidence, float[1] found, float[1, 2, 4] boxes, float[1, 2] kinds)
        <int64[1] two = {{2}}, float[1] count = {{2}}> {{
        smooth = Conv<pads = [1, 1, 1, 1]>(image, filter)
        pooled = GlobalAveragePool(smooth)
        logits = Flatten(pooled)
        scores = Softmax(logits)
        confidence, best = TopK(scores, two)
        boxes = Gather(all_boxes, best)
        kinds = Cast<to = 1>(best)
        found = Identity(count)
    }}"""
    return write_onnx(folder / "finder.onnx", text, filter=averaging_filter(), all_boxes=BOXES)


def ssd(folder):
    """A TFLite detector of 16 anchors that takes RGB from -1 to 1, and ends in `TFLite_Detection_PostProcess`."""
    text = f"""ssd (float[1, {SIDE}, {SIDE}, 3] image) => (float[1, 16, 4] encodings, float[1, 16, 4] chances)
        <int64[3] by_anchor = {{1, 16, 4}}> {{
        planes = Transpose<perm = [0, 3, 1, 2]>(image)
        offsets = Conv<strides = [4, 4]>(planes, box_filter)
        logits = Conv<strides = [4, 4]>(planes, class_filter)
        offsets_last = Transpose<perm = [0, 2, 3, 1]>(offsets)
        logits_last = Transpose<perm = [0, 2, 3, 1]>(logits)
        encodings = Reshape(offsets_last, by_anchor)
        rows = Reshape(logits_last, by_anchor)
        chances = Sigmoid(rows)
    }}"""
    rng = np.random.default_rng(2)
    class_filter = rng.normal(0, 0.06, (4, 3, 4, 4)) + np.eye(4, 3, -1)[:, ::-1, None, None] / 6
    filters = {"box_filter": rng.normal(0, 0.2, (4, 3, 4, 4)), "class_filter": class_filter}
    head = write_onnx(folder / "head.onnx", text, **{name: array.astype(np.float32) for name, array in filters.items()})
    model = schema.ModelT.InitFromPackedBuf(tensorlathe.open(head).convert(folder / "head.tflite").path.read_bytes())
    (graph,) = model.subgraphs

    centres = (np.mgrid[:4, :4].reshape(2, -1).T + 0.5) / 4
    anchors = np.hstack([centres, np.full((16, 2), 0.25)]).astype(np.float32)
    model.buffers.append(schema.BufferT(data=anchors.ravel().view(np.uint8)))
    first = len(graph.tensors)
    graph.tensors.append(schema.TensorT([16, 4], buffer=len(model.buffers) - 1, name="anchors"))
    graph.tensors += [schema.TensorT([], name=f"PostProcess:{index}") for index in range(4)]
    results = list(range(first + 1, first + 5))
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": False}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    code = schema.OperatorCodeT(deprecatedBuiltinCode=32, customCode="TFLite_Detection_PostProcess", builtinCode=32)
    operator = schema.OperatorT(len(model.operatorCodes), [*graph.outputs, first], results)
    operator.customOptions = list(flexbuffers.Dumps(options))
    model.operatorCodes.append(code)
    graph.operators.append(operator)
    # TensorFlow 2 gives the outputs in this order.
    graph.outputs = [results[index] for index in (2, 0, 3, 1)]
    model.signatureDefs = []
    return save(model, folder / "ssd.tflite")


def bundle(path, members, padding=b"\0\0"):
    """Packs files as MediaPipe does: not compressed, and after a few zeros."""
    with path.open("wb") as file:
        file.write(padding)
        with zipfile.ZipFile(file, "w") as archive:
            for member in members:
                archive.write(member, member.name)
    return path
