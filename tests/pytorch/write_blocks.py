"""Writes GGUF files of random blocks with the `gguf` package, and the floats that it makes of them.

It runs in PyTorch's environment, which has that package.
"""

import sys
from pathlib import Path

import gguf
import numpy as np

ROWS = 70
COLUMNS = 1024


def random_blocks(kind: gguf.GGMLQuantizationType, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Blocks of random bytes whose elements are all finite, with those elements."""
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    count = ROWS * COLUMNS // elements
    blocks = rng.integers(0, 256, (2 * count, size), np.uint8)
    with np.errstate(all="ignore"):
        if kind.name == "Q8_K":
            # The package does not decode this type: a float32, and then the signed bytes that it scales.
            values = blocks[:, :4].copy().view(np.float32) * blocks[:, 4:260].view(np.int8)
        else:
            values = gguf.dequantize(blocks, kind)
    finite = np.flatnonzero(np.isfinite(values).all(axis=1))[:count]
    return blocks[finite].reshape(ROWS, -1), values[finite].reshape(ROWS, COLUMNS)


def write(path: Path, tensors: dict[str, tuple[np.ndarray, gguf.GGMLQuantizationType | None]]) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    for name, (array, kind) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(folder: Path, names: list[str]) -> None:
    rng = np.random.default_rng(0)
    kinds = {name: gguf.GGMLQuantizationType[name] for name in names}
    drawn = {name: random_blocks(kind, rng) for name, kind in kinds.items()}
    write(folder / "random.gguf", {name: (blocks, kinds[name]) for name, (blocks, _) in drawn.items()})
    expected = {name: values for name, (_, values) in drawn.items()}

    weights = rng.normal(size=(ROWS, COLUMNS)).astype(np.float32)
    write(folder / "float.gguf", {"weights": (weights, None)})
    expected["float.gguf"] = weights
    for name, kind, source in [("a", "Q4_0", weights), ("b", "Q4_0", weights.round(1)), ("c", "Q8_0", weights)]:
        blocks = gguf.quantize(source, kinds[kind])
        write(folder / f"{name}.gguf", {"weights": (blocks, kinds[kind])})
        expected[f"{name}.gguf"] = gguf.dequantize(blocks, kinds[kind])
    np.savez(folder / "expected.npz", **expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
