"""What the page would draw of a model, as the command tells it."""

import json

import numpy as np

from harness import command

#: The weights of a cubic curve's four points, at 33 steps along it.
STEPS = np.linspace(0, 1, 33)[:, None]
CUBIC = [1, 3, 3, 1] * STEPS ** np.arange(4) * (1 - STEPS) ** np.arange(4)[::-1]


def picture(model, *options):
    return json.loads(command.succeed("picture", model, *options).stdout)


def titles(shapes):
    """In reading order."""
    return [shape["title"] for shape in sorted(shapes, key=lambda shape: shape["rect"][1::-1])]


def rects(shapes):
    return np.array([shape["rect"] for shape in shapes]).reshape(-1, 4)


def meeting(rect, others):
    return (rect[0] < others[:, 2]) & (rect[2] > others[:, 0]) & (rect[1] < others[:, 3]) & (rect[3] > others[:, 1])


def holding(outer, inner):
    return (outer[..., :2] <= inner[..., :2]).all(-1) & (outer[..., 2:] >= inner[..., 2:]).all(-1)


def check_layout(drawn):
    """No boxes overlap, no wire crosses one, and each arrow ends on one."""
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
