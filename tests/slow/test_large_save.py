"""A tab renames an output in a single file of 1.5 GB, and hands the weights on without holding them."""

import mmap
import threading

import flatbuffers
import numpy as np
import onnx
import psutil
import pytest
from ai_edge_litert import schema_py_generated as schema
from playwright.sync_api import expect

from harness.judges import judge_of

ROWS = 375_000
COLUMNS = 1000
#: What the browser's processes may take beyond their size with an empty page. A copy of the weights would take 1,500.
MOST_MEGABYTES = 400


def table():
    """Each element is its row's number and a fraction for its column, so that a misplaced byte shows."""
    return np.arange(ROWS, dtype=np.float32)[:, None] + np.arange(COLUMNS, dtype=np.float32) % 8 / 8


def large_onnx(path):
    info = onnx.helper.make_tensor_value_info
    inputs = [info("ids", onnx.TensorProto.INT32, [3])]
    outputs = [info("rows", onnx.TensorProto.FLOAT, [3, COLUMNS])]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Gather", ["table", "ids"], ["rows"])], "g", inputs, outputs)
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    model.graph.initializer.add(name="table", dims=[ROWS, COLUMNS], data_type=onnx.TensorProto.FLOAT)
    model.graph.initializer[0].raw_data = table().tobytes()
    onnx.save(model, path)


def filled(part, **fields):
    for name, value in fields.items():
        setattr(part, name, value)
    return part


def large_tflite(path):
    types = schema.TensorType
    tensors = [
        filled(schema.TensorT(), name="table", shape=[ROWS, COLUMNS], type=types.FLOAT32, buffer=1),
        filled(schema.TensorT(), name="ids", shape=[3], type=types.INT32),
        filled(schema.TensorT(), name="rows", shape=[3, COLUMNS], type=types.FLOAT32),
    ]
    options = {"builtinOptionsType": schema.BuiltinOptions.GatherOptions, "builtinOptions": schema.GatherOptionsT()}
    gather = filled(schema.OperatorT(), inputs=[0, 1], outputs=[2], **options)
    code = schema.BuiltinOperator.GATHER
    model = filled(
        schema.ModelT(),
        version=3,
        operatorCodes=[filled(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=code)],
        subgraphs=[filled(schema.SubGraphT(), tensors=tensors, inputs=[1], outputs=[2], operators=[gather])],
        buffers=[schema.BufferT(), filled(schema.BufferT(), data=table().view(np.uint8).ravel())],
    )
    builder = flatbuffers.Builder(4 * ROWS * COLUMNS + 4096)
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(memoryview(builder.Bytes)[builder.Head() :])


def browser_megabytes():
    """The memory of the processes that this one has started, without the files that they map."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        try:
            memory = process.memory_info()
        except psutil.NoSuchProcess:
            continue
        total += memory.rss - memory.shared
    return total / 1e6


@pytest.mark.parametrize("backend", ["cpu"])
@pytest.mark.parametrize(("name", "write"), [("large.onnx", large_onnx), ("large.tflite", large_tflite)])
def test_a_rename(name, write, app, tmp_path):
    write(source := tmp_path / name)
    assert source.stat().st_size > 1.5e9
    samples = [browser_megabytes()]
    has_ended = threading.Event()

    def watch():
        while not has_ended.wait(0.05):
            samples.append(browser_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    try:
        app.open(source)
        app.page.get_by_label("Name of rows", exact=True).fill("embeddings")
        app.page.keyboard.press("Enter")
        expect(app.page.get_by_label("Name of embeddings", exact=True)).to_be_visible()
        app.tab("Save")
        app.button(name="Save the model").click()
        result = app.download(tmp_path)
    finally:
        has_ended.set()
    print(f"{name}: the browser grew by {max(samples) - samples[0]:.0f} MB")
    assert max(samples) - samples[0] < MOST_MEGABYTES

    source.unlink()
    ids = np.int32([0, ROWS // 2, ROWS - 1])
    expected = table()
    np.testing.assert_array_equal(judge_of(result).run({"ids": ids})["embeddings"], expected[ids])
    with result.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(expected[0].tobytes())
        assert np.array_equal(np.frombuffer(content, np.float32, expected.size, start), expected.ravel())
    result.unlink()
