"""Where the page draws boxes and wires."""

import numpy as np
import onnx
import pytest

from cases.large_graphs import residual_blocks
from harness import corpus
from pictures import check_layout, picture, rects

ALL_OPS = "--layers=false"
STYLES = [[ALL_OPS], [ALL_OPS, "--open-all"], [ALL_OPS, "--flat", "--hide-arithmetic"], ["--layers=true"]]
MODELS = {make.__name__: lambda make=make: make().model for make in corpus.ALL}
MODELS |= {name: lambda name=name: corpus.human(name) for name in corpus.HUMAN}


@pytest.mark.parametrize("name", MODELS)
def test_no_boxes_overlap_and_no_wire_crosses_one(name):
    for style in STYLES:
        check_layout(picture(MODELS[name](), *style))


def test_an_input_that_feeds_hundreds_of_nodes_is_one_line(tmp_path):
    onnx.save(residual_blocks(80), model := tmp_path / "model.onnx")
    closed = picture(model, ALL_OPS)
    flat = picture(model, ALL_OPS, "--flat")
    assert [box["rows"] for box in closed["boxes"] if box["title"] == "block7"] == ["105 nodes · 80 alike"]
    assert len(flat["boxes"]) == 8403 and rects(flat["boxes"])[:, 2].max() < 500
    check_layout(flat)
    check_layout(picture(model, ALL_OPS, "--open-all"))


def test_a_main_path_is_straight():
    drawn = picture(corpus.mobilenet_frozen().model, ALL_OPS, "--flat")["boxes"]
    boxes = rects([box for box in drawn if "Conv" in box["title"]])
    centres = (boxes[:, 0] + boxes[:, 2]) / 2
    assert np.mean(np.abs(centres - np.median(centres)) <= 1) > 0.9
