"""Fills the cache with the published models and ONNX's operator tests, so that no test waits for them."""

from . import corpus, onnx_operators

if __name__ == "__main__":
    for make in corpus.ALL:
        make()
    onnx_operators.by_op()
