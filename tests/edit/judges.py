"""Each format's own parser and runtime, as judges of an edited file."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from harness.judges import LiteRtJudge, OnnxJudge


def plain(value):
    """An object of LiteRT's schema as dicts and lists, which can be compared."""
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.dtype == np.uint8 else value.tolist()
    if isinstance(value, list):
        return list(map(plain, value))
    return {name: plain(item) for name, item in vars(value).items()} if hasattr(value, "__dict__") else value


def graph_def(path):
    import tensorflow as tf

    return tf.compat.v1.GraphDef.FromString(Path(path).read_bytes())


def parsed(path):
    """All that the format's parser finds in a file. Protobuf's messages compare their unknown fields too."""
    path = Path(path)
    if path.suffix == ".onnx":
        return onnx.load(path, load_external_data=False)
    if path.suffix == ".pb":
        return graph_def(path)
    data = path.read_bytes()
    fields = plain(schema.ModelT.InitFromPackedBuf(data, 0))
    for buffer in fields["buffers"]:
        if buffer["offset"] > 1:
            buffer["outside"] = data[buffer["offset"] :][: buffer["size"]]
            buffer["offset"] = None
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            fields["files"] = {name: archive.read(name) for name in archive.namelist()}
    return fields


def drawn(name, shape, dtype=np.float32):
    """An input's value follows from its name, so that two files with other inputs can be fed alike."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return (rng.normal(size=shape) if np.dtype(dtype).kind == "f" else rng.integers(0, 100, shape)).astype(dtype)


def run(path, inputs, outputs=()):
    """The outputs in the file's order. A frozen graph has no list of them, and needs their names."""
    path = Path(path)
    if path.suffix != ".pb":
        judge = OnnxJudge(path) if path.suffix == ".onnx" else LiteRtJudge(path)
        return list(judge.run({name: inputs[name] for name in judge.inputs}).values())
    import tensorflow as tf

    stored = graph_def(path)
    feeds = {f"{node.name}:0": inputs[node.name] for node in stored.node if node.op == "Placeholder"}
    settings = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    settings.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default():
        tf.import_graph_def(stored, name="")
        with tf.compat.v1.Session(config=settings) as session:
            return session.run([name if ":" in name else f"{name}:0" for name in outputs], feeds)


def run_model(model, path, inputs):
    """The same for a file whose outputs are those of one of our models."""
    return run(path, inputs, [port["name"] for port in model.outputs])


def assert_close(actual, expected, tolerance=1e-4):
    assert [np.shape(array) for array in actual] == [np.shape(array) for array in expected]
    for first, second in zip(actual, expected, strict=True):
        np.testing.assert_allclose(first, second, atol=tolerance * max(np.abs(np.float64(second)).max(initial=0), 1e-3))


def assert_runs_each_sample(source, edited_model, edited, samples, tolerance=1e-4):
    """The edited file gives on a batch of `samples` what the source gives on each, and those differ."""
    alone = [run_model(edited_model, source, sample) for sample in samples]
    assert not np.allclose(alone[0][0], alone[1][0], rtol=1e-3, atol=0)
    batch = {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
    assert_close(
        run_model(edited_model, edited, batch), [np.concatenate(parts) for parts in zip(*alone, strict=True)], tolerance
    )
