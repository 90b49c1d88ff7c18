"""Where the page draws boxes and wires."""

import json

import numpy as np
import onnx
import pytest

from cases.large_graphs import residual_blocks
from harness import command, corpus

STYLES = [[], ["--open-all"], ["--flat", "--hide-arithmetic"]]
MODELS = {make.__name__: lambda make=make: make().model for make in corpus.ALL}
MODELS |= {name: lambda name=name: corpus.human(name) for name in corpus.HUMAN}
#: The weights of a cubic curve's four points, at 33 steps along it.
STEPS = np.linspace(0, 1, 33)[:, None]
CUBIC = [1, 3, 3, 1] * STEPS ** np.arange(4) * (1 - STEPS) ** np.arange(4)[::-1]


def picture(model, *options):
    return json.loads(command.succeed("picture", model, *options).stdout)


def rects(shapes):
    return np.array([shape["rect"] for shape in shapes]).reshape(-1, 4)


def meeting(rect, others):
    return (rect[0] < others[:, 2]) & (rect[2] > others[:, 0]) & (rect[1] < others[:, 3]) & (rect[3] > others[:, 1])


def holding(outer, inner):
    return (outer[..., :2] <= inner[..., :2]).all(-1) & (outer[..., 2:] >= inner[..., 2:]).all(-1)


def check(drawn):
    boxes = rects(drawn["boxes"])
    frames = rects(drawn["frames"])
    curves = np.array([curve["points"] for curve in drawn["curves"]])
    hulls = np.concatenate([curves.min(1), curves.max(1)], 1)
    everything = np.concatenate([boxes, frames])
    for box in boxes:
        assert meeting(box, boxes).sum() == 1
        for points in CUBIC @ curves[meeting(box, hulls)]:
            steps = np.concatenate([np.minimum(points[:-1], points[1:]), np.maximum(points[:-1], points[1:])], 1)
            assert not meeting(box + [0.1, 0.1, -0.1, -0.1], steps).any(), (box, points[[0, -1]])
    for frame in frames:
        near = everything[meeting(frame, everything)]
        assert (holding(frame, near) | holding(near, frame)).all()
    tips = curves[[curve["arrow"] for curve in drawn["curves"]], 3]
    assert len(tips) >= len(boxes) / 4
    for x, y in tips:
        assert ((everything[:, 1] == y) & (everything[:, 0] < x) & (x < everything[:, 2])).any()


@pytest.mark.parametrize("name", MODELS)
def test_no_boxes_overlap_and_no_wire_crosses_one(name):
    for style in STYLES:
        check(picture(MODELS[name](), *style))


def test_an_input_that_feeds_hundreds_of_nodes_is_one_line(tmp_path):
    onnx.save(residual_blocks(80), model := tmp_path / "model.onnx")
    closed = picture(model)
    flat = picture(model, "--flat")
    assert [box["rows"] for box in closed["boxes"] if box["title"] == "block7"] == ["105 nodes · 80 alike"]
    assert len(flat["boxes"]) == 8403 and rects(flat["boxes"])[:, 2].max() < 500
    check(flat)
    check(picture(model, "--open-all"))


def test_a_main_path_is_straight():
    drawn = picture(corpus.mobilenet_frozen().model, "--flat")["boxes"]
    boxes = rects([box for box in drawn if "Conv" in box["title"]])
    centres = (boxes[:, 0] + boxes[:, 2]) / 2
    assert np.mean(np.abs(centres - np.median(centres)) <= 1) > 0.9
