"""Saving changes nothing but the edits: whole files, judged by each format's own parser."""

import json
import struct
import zipfile

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from onnx import TensorProto, helper, numpy_helper

import tensorlathe
from edit import judges, nets, op_tables
from harness import command, corpus

OTHER_FORMATS = [corpus.mobilenet_saved_model, corpus.kws, corpus.guesslang, corpus.basic_pitch_saved_model]
OTHER_FORMATS += [corpus.emotions, corpus.resnet8]
CORPUS = [make for make in corpus.ALL if make not in OTHER_FORMATS] + ([corpus.person_detect] if corpus.LOCAL else [])


def edit(source, output, *flags):
    return command.succeed("edit", source, "-o", output, *flags).stderr


def differences(first, second):
    return json.loads(command.succeed("diff", first, second, "--json").stdout)["nodes"]


@pytest.mark.parametrize("make", CORPUS, ids=lambda make: make.__name__)
def test_no_edit_saves_an_equal_file(make, tmp_path):
    source = make().model
    edit(source, saved := tmp_path / source.name)
    is_equal = judges.parsed(saved) == judges.parsed(source)
    assert is_equal


@pytest.mark.parametrize(
    ("make", "node", "attribute", "value"),
    [
        (corpus.ppocr_cls, "HardSigmoid@0", "alpha", "0.25"),
        (corpus.face_attention, "conv2d", "fused_activation_function", "RELU"),
        (corpus.mobilenet_frozen, "MatMul", "grad_a", "true"),
    ],
)
def test_diff_shows_one_edit_alone(make, node, attribute, value, tmp_path):
    source = make().model
    if source.suffix == ".pb":
        node = next(found.name for found in judges.graph_def(source).node if found.op == node)
    edit(source, saved := tmp_path / source.name, "--set", f"{node}.{attribute}={value}")
    [difference] = differences(source, saved)
    assert (difference["status"], difference["name"], len(difference["changes"])) == ("changed", node, 1)
    assert attribute in difference["changes"][0]


def test_a_rename_changes_only_that_name(tmp_path):
    source = corpus.ppocr_cls().model
    expected = onnx.load(source)
    old_name = expected.graph.output[0].name
    edit(source, saved := tmp_path / "renamed.onnx", "--rename", f"{old_name}=angle")
    expected.graph.output[0].name = expected.graph.node[-1].output[0] = "angle"
    assert saved.read_bytes() == expected.SerializeToString()
    assert {difference["op"] for difference in differences(source, saved)} <= {"output", "Identity"}


def test_unknown_ops_and_fields_of_protobuf_are_kept(tmp_path):
    unknown = b"\xfa\x3e\x05later" + b"\xf1\x3e" + bytes(range(8))
    model = onnx.load_from_string(nets.as_onnx(nets.example()))
    model.graph.node[3].domain = "acme"
    model.opset_import.add(domain="acme", version=1)
    for message in (model, model.graph, model.graph.node[2], model.graph.initializer[0], model.graph.input[0]):
        message.MergeFromString(unknown)
    onnx.save(model, source := tmp_path / "source.onnx")
    edit(source, saved := tmp_path / "saved.onnx", "--rename", "x=image", "--set", "gate.depth=3", "--rename", "w1=w")
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[7].input[1] = "image"
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "w"
    model.graph.node[3].attribute.append(helper.make_attribute("depth", 3))
    assert onnx.load(saved) == model
    assert saved.read_bytes().count(unknown) == 5

    graph = judges.graph_def(nets.example().save(source := tmp_path / "source.pb"))
    gate = next(node for node in graph.node if node.name == "gate")
    gate.op = "Acme"
    gate.attr["_class"].list.s.append(b"loc:@z")
    gate.input.append("^z")
    for message in (graph, gate):
        message.MergeFromString(unknown)
    source.write_bytes(graph.SerializeToString())
    edit(source, saved := tmp_path / "saved.pb", "--rename", "z=mask")
    graph.node[1].name = gate.input[0] = "mask"
    gate.input[1] = "^mask"
    gate.attr["_class"].list.s[0] = b"loc:@mask"
    assert judges.graph_def(saved) == graph


class LaterTensor(schema.TensorT):
    """A tensor of a later schema, with a number and perhaps a text in slots that LiteRT's lacks."""

    note = None

    def Pack(self, builder):
        note = builder.CreateString(self.note) if self.note else 0
        name = builder.CreateString(self.name)
        shape = builder.CreateNumpyVector(np.int32(self.shape))
        builder.StartObject(22)
        for slot, offset in [(0, shape), (3, name), (21, note)]:
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        builder.PrependInt32Slot(20, 8, 0)
        return builder.EndObject()


@pytest.mark.parametrize("note", [None, "of a later schema"])
def test_unknown_fields_of_a_flatbuffer_are_kept(note, tmp_path):
    model = nets.tflite_model(nets.example())
    model.subgraphs[0].tensors[0] = later = LaterTensor(shape=[1, 4, 6], name="x")
    later.note = note
    (source := tmp_path / "source.tflite").write_bytes(nets.packed(model))
    edit(source, saved := tmp_path / "saved.tflite", "--rename", "x=image")
    tensor = schema.Model.GetRootAs(saved.read_bytes()).Subgraphs(0).Tensors(0)
    table = tensor._tab
    assert tensor.Name() == b"image"
    assert table.Get(flatbuffers.number_types.Int32Flags, table.Pos + table.Offset(4 + 2 * 20)) == 8
    if note:
        assert table.String(table.Pos + table.Offset(4 + 2 * 21)) == note.encode()
    inputs = {name: judges.drawn("x", (1, 4, 6)) for name in ("x", "image", "z")}
    judges.assert_close(judges.run(saved, inputs), judges.run(source, inputs))


def with_metadata(model, name, data):
    model.metadata = [*(model.metadata or []), schema.MetadataT(name=name, buffer=len(model.buffers))]
    model.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
    return model


def test_tflite_keeps_its_files_and_drops_a_stale_plan(tmp_path):
    model = nets.tflite_model(nets.example())
    count = len(model.subgraphs[0].tensors)
    with_metadata(model, "OfflineMemoryAllocation", struct.pack(f"<{3 + count}i", 0, 0, count, *[-1] * count))
    (source := tmp_path / "source.tflite").write_bytes(nets.packed(model))
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    saved = tmp_path / "saved.tflite"
    assert "Offline" not in edit(source, saved, "--rename", "x=image", "--metadata", "author=me")
    assert [entry["name"] for entry in judges.parsed(saved)["metadata"]] == [b"OfflineMemoryAllocation", b"author"]
    assert "OfflineMemoryAllocation is left out" in edit(source, saved, "--outputs", "gate")
    fields = judges.parsed(saved)
    assert (fields["metadata"], fields["files"]) == ([], {"labels.txt": b"cat\ndog\n"})
    # A reader in C takes the zip's offsets from the file's start.
    with zipfile.ZipFile(saved) as archive:
        assert struct.unpack("<I", saved.read_bytes()[-6:-2]) == (archive.start_dir,)
    assert len(fields["operatorCodes"]) == 1
    assert nets.example().weights["w1"].tobytes() not in saved.read_bytes()


def test_a_custom_ops_option_is_changed(tmp_path):
    model = nets.tflite_model(nets.example())
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=32, builtinCode=32, customCode="Acme"))
    gate = model.subgraphs[0].operators[3]
    gate.opcodeIndex = len(model.operatorCodes) - 1
    gate.customOptions = list(flexbuffers.Dumps({"limit": 10, "scale": 0.5, "mode": "fast", "is_on": True}))
    (source := tmp_path / "source.tflite").write_bytes(nets.packed(model))
    edit(source, saved := tmp_path / "saved.tflite", "--set", "gate.limit=25")
    options = judges.parsed(saved)["subgraphs"][0]["operators"][3]["customOptions"]
    assert flexbuffers.Loads(options) == {"limit": 25, "scale": 0.5, "mode": "fast", "is_on": True}


def test_weights_that_follow_a_flatbuffer_stay_there(tmp_path):
    source = tmp_path / "source.tflite"
    command.succeed("convert", corpus.magika().model, "-o", source, "--external-data")
    edit(source, saved := tmp_path / "saved.tflite")
    fields = judges.parsed(saved)
    assert any("outside" in buffer for buffer in fields["buffers"])
    assert fields == judges.parsed(source)


def wide_onnx(path, seed=0):
    weight = numpy_helper.from_array(judges.drawn(str(seed), (6, 100)), "w")
    listed = helper.make_tensor("b", TensorProto.FLOAT, [3, 100], judges.drawn("b", 300))
    nodes = [helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("Add", ["p", "b"], ["y"])]
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [3, width])] for name, width in [("x", 6), ("y", 100)]
    ]
    graph = helper.make_graph(nodes, "wide", *ports, [weight, listed])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


def test_onnx_weights_move_in_and_out(tmp_path):
    source = wide_onnx(tmp_path / "first" / "model.onnx")
    inputs = {"x": judges.drawn("x", (3, 6))}
    expected = judges.run(source, inputs)
    (tmp_path / "other").mkdir()
    steps = [
        (source, source.with_name("beside.onnx"), [], 1),
        (source, tmp_path / "other" / "model.onnx", [], 1),
        (source, tmp_path / "inside.onnx", ["--move-weights", "inside"], 0),
        (tmp_path / "inside.onnx", tmp_path / "outside.onnx", ["--move-weights", "outside"], 2),
    ]
    for start, saved, flags, external_count in steps:
        edit(start, saved, *flags)
        assert sum(weight.data_location for weight in judges.parsed(saved).graph.initializer) == external_count
        judges.assert_close(judges.run(saved, inputs), expected, 0)
    assert judges.parsed(steps[1][1]) == judges.parsed(source)
    assert (tmp_path / "outside.onnx.data").exists()


def test_another_models_side_file_is_not_replaced(tmp_path):
    source = wide_onnx(tmp_path / "first" / "model.onnx")
    other = wide_onnx(tmp_path / "second" / "model.onnx", seed=1)
    weights = other.with_name("weights.bin").read_bytes()
    with pytest.raises(command.Refused, match=r"weights\.bin: .* another file has it"):
        edit(source, other.with_name("edited.onnx"))
    assert other.with_name("weights.bin").read_bytes() == weights
    assert not other.with_name("edited.onnx").exists()


def test_subgraphs_follow_a_rename(tmp_path):
    case = corpus.silero_vad()
    model = onnx.load(case.model)
    inner_name = next(node for node in model.graph.node if node.op_type == "If").attribute[0].g.node[0].output[0]
    saved = tensorlathe.open(case.model).edit([{"edit": "rename", "name": "input", "to": inner_name}])
    saved.save(path := tmp_path / "saved.onnx")
    onnx.checker.check_model(path)
    inputs = case.input_sets[0]
    judges.assert_close(judges.run(path, inputs | {inner_name: inputs["input"]}), judges.run(case.model, inputs), 0)


def test_the_tables_of_ops_are_the_formats_own():
    assert op_tables.ONNX_TABLE.read_text().splitlines() == list(op_tables.onnx_lines())
    lines = op_tables.TENSORFLOW_TABLE.read_text().splitlines()
    assert lines == [op_tables.tensorflow_line(line.split(";")[0]) for line in lines]
