"""A small picture classifier, and pictures for it, with which the page's tabs are tried."""

import numpy as np
import onnx
from PIL import Image

from harness.judges import judge_of

from .onnx_cases import Graph

CLASSES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay"]
SIDE = 8


def classifier(path, seed=0):
    """Its batch is free. Each seed gives other weights."""
    body = """a = Conv(x, first) r = Relu(a) b = Conv(r, second) s = Relu(b) g = GlobalAveragePool(s) f = Flatten(g)
        m = MatMul(f, dense) y = Softmax(m)"""
    model = Graph(f"float[n,3,{SIDE},{SIDE}] x", body).model()
    rng = np.random.default_rng(seed)
    for name, shape in {"first": [16, 3, 3, 3], "second": [16, 16, 3, 3], "dense": [16, len(CLASSES)]}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(0, 0.2, shape).astype(np.float32), name))
    onnx.save(model, path)
    return path


def picture(path, seed):
    rng = np.random.default_rng(seed)
    pixels = rng.uniform(0, 1, [SIDE, SIDE, 3]) * rng.uniform(0, 255, 3)
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)
    return path


def pictures(folder, count):
    for seed in range(count):
        picture(folder / f"{seed}.png", seed)
    return folder


def scores(model, path, mean=0, deviation=255):
    """What ONNX Runtime makes of a picture."""
    pixels = np.asarray(Image.open(path), np.float32).transpose(2, 0, 1)[None]
    return judge_of(model).run({"x": (pixels - np.float32(mean)) / np.float32(deviation)})["y"][0]
