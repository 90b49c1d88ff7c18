"""What each edit does in each format, judged by that format's runtime. `test_editing.py` has the page."""

import json
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tensorlathe
from edit import judges, nets, sequences
from edit.nets import Node
from harness import ROOT, command, corpus

each_format = pytest.mark.parametrize("suffix", nets.FORMATS)
INPUTS = {name: judges.drawn(name, (1, 4, 6)) for name in ("x", "z")}


def source_in(folder, suffix, net=None):
    return (net or nets.example()).save(folder / f"source.{suffix}")


def assert_computes(saved, net, inputs=INPUTS):
    expected = judges.run(net.save(saved.with_stem("by_hand")), inputs, net.outputs)
    judges.assert_close(judges.run_model(tensorlathe.open(saved), saved, inputs), expected)


def edited(source, *flags):
    command.succeed("edit", source, "-o", saved := source.with_stem("saved"), *flags)
    return saved


def names(ports):
    return [port["name"] for port in ports]


@each_format
def test_random_sequences(suffix, tmp_path):
    results = [sequences.try_sequence(seed, suffix, tmp_path) for seed in range(20)]
    assert {kind for kinds, verdict in results if verdict == "equal" for kind in kinds} == set(sequences.KINDS)
    assert {verdict for _, verdict in results} == {"equal", "refused"}


@each_format
def test_flags_apply_in_their_order_and_are_saved_as_a_list(suffix, tmp_path):
    source = source_in(tmp_path, suffix)
    net = nets.example()
    net.weights["w2"] = judges.drawn("w2", (6, 6))
    np.save(tmp_path / "w2.npy", np.float64(net.weights["w2"]))
    flags = ["--rename", "leaky1=first", "--set", "first.alpha=0.5", "--store-shapes", "--remove", "bounded"]
    flags += ["--weight", f"w2={tmp_path / 'w2.npy'}", "--rewire", "residual.1=z", "--outputs", "scores"]
    flags += ["--insert", f"scores={nets.op_name('tanh', suffix)}", "--save-edits", tmp_path / "edits.json"]
    saved = edited(source, *flags)
    net.node("leaky1").alpha = 0.5
    net.node("residual").operands = ["dense2", "z"]
    net.nodes.append(Node("last", "tanh", ["scores"]))
    net.outputs = ["last"]
    assert_computes(saved, net)
    assert names(command.inspect(saved)["outputs"]) == ["scores"]

    listed = json.loads((tmp_path / "edits.json").read_text())
    assert (listed["version"], listed["edits"][4]["value"]) == (1, "w2.npy")
    first_bytes = saved.read_bytes()
    assert edited(source, "--edits", tmp_path / "edits.json").read_bytes() == first_bytes
    # Every other command sees the edits too.
    converted = tmp_path / ("converted.tflite" if suffix == "onnx" else "converted.onnx")
    command.succeed("convert", source, "--edits", tmp_path / "edits.json", "-o", converted)
    judges.assert_close(judges.run(converted, INPUTS), judges.run(saved, INPUTS, ["scores"]))
    command.succeed("verify", source, converted, "--edits", tmp_path / "edits.json")

    next_export = nets.example(seed=1)
    next_export.rename("bounded", "squashed")
    refusal = r'edit 4 \(remove the node "bounded"\) does not fit: .* no node "bounded"'
    with pytest.raises(command.Refused, match=refusal):
        edited(source_in(tmp_path, suffix, next_export), "--edits", tmp_path / "edits.json")


@each_format
def test_a_broken_edit_shows_on_its_node_and_is_not_saved(suffix, tmp_path):
    model = tensorlathe.open(source_in(tmp_path, suffix))
    edits = [{"edit": "replace_weight", "weight": "w2", "value": np.ones((5, 6), np.float32)}, {"edit": "store_shapes"}]
    refusal = r'edit 1 \(replace the weight "w2"\) breaks the model: \w+ "dense2"'
    with pytest.warns(tensorlathe.TensorlatheWarning, match=refusal):
        broken = model.edit(edits)
    assert [found["node"] for found in broken.inspect()["diagnostics"] if found["severity"] == "error"] == ["dense2"]
    with pytest.raises(tensorlathe.BadOptionError, match=refusal) as refused:
        broken.save(saved := tmp_path / f"saved.{suffix}")
    assert (refused.value.node, saved.exists()) == ("dense2", False)
    broken.save(saved, keep_broken=True)
    # A later edit may mend it.
    broken.edit({"edit": "replace_weight", "weight": "w2", "value": nets.example().weights["w2"]}).save(saved)
    assert_computes(saved, nets.example())


@each_format
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rename", "x=z"], 'the name "z" is taken'),
        (["--rename", "nothing=y"], 'no tensor or node "nothing"'),
        (["--set", "leaky1.alpha=steep"], "alpha takes a number"),
        (["--set", "leaky1.slope=1"], r'no attribute "slope"; it has \[alpha\]'),
        (["--rewire", "dense1.0=scores"], "cycle"),
        (["--rewire", "gate.3=x"], "no operand 3"),
        (["--weight", "gate=1"], "not a weight"),
        (["--weight", "flat_shape=[1.5,2]"], "cannot hold 1.5"),
        (["--weight", "w1=missing.npy"], r"missing\.npy"),
        (["--constant", "x=[1,2]"], r"has the shape \[1,4,6\]"),
        (["--order-outputs", "side"], r"leaves out \[scores\]"),
        (["--insert", "x=Acme"], "not among the ops"),
        (["--dim", "length=3"], 'no input has a size named "length"'),
        (["--dtype", "x=int32"], "breaks the model"),
    ],
)
def test_refusals_name_the_edit(flags, cause, suffix, tmp_path):
    with pytest.raises(command.Refused, match=rf"source\.{suffix}: edit 2 \(.*{cause}"):
        edited(source_in(tmp_path, suffix), "--store-shapes", *flags)
    assert not list(tmp_path.glob("saved*"))


def test_what_is_no_list_or_no_such_model_is_refused(tmp_path):
    source = source_in(tmp_path, "onnx")
    lists = {
        '{"version": 2, "edits": []}': "of version 2",
        '{"version": 1, "edits": [{"edit": "paint"}]}': "edit 1: unknown variant `paint`",
        '{"version": 1, "edits": [{"edit": "add_output", "name": "x"}]}': "edit 1: unknown field `name`",
        "[]": "not a list of edits",
    }
    for text, cause in lists.items():
        (tmp_path / "edits.json").write_text(text)
        with pytest.raises(command.Refused, match=rf"edits\.json: .*{cause}"):
            edited(source, "--edits", tmp_path / "edits.json")
    for model, output, cause in [
        (source, source, "one of the inputs"),
        (source, tmp_path / "other.tflite", "editing keeps the format"),
        (ROOT / "static" / "samples" / "shapes.zip", tmp_path / "saved.pb", "cannot be edited in place"),
    ]:
        with pytest.raises(command.Refused, match=cause):
            command.succeed("edit", model, "-o", output)
    assert command.call("edit", source, "-o", tmp_path / "saved.onnx", "--set", "alpha").returncode == 2


@each_format
def test_outputs_keep_their_names_and_take_an_order(suffix, tmp_path):
    flags = ["--remove", "side", "--outputs", "side,flat", "--order-outputs", "flat,side"]
    net = nets.example()
    net.outputs = ["flat", "gated"]
    assert_computes(saved := edited(source_in(tmp_path, suffix), *flags), net)
    assert names(command.inspect(saved)["outputs"]) == ["flat", "side"]


@each_format
def test_an_inputs_type_changes_with_or_without_a_cast(suffix, tmp_path):
    source = source_in(tmp_path, suffix)
    levels = judges.drawn("z", (1, 4, 6), np.uint8) // 30
    saved = edited(source, "--cast", "z=uint8")
    expected = judges.run(source, INPUTS | {"z": np.float32(levels)}, ["scores", "side"])
    judges.assert_close(judges.run(saved, INPUTS | {"z": levels}, ["scores", "side"]), expected)

    net = nets.Net({"x": (2, 3)}, {}, [Node("twice", "add", ["x", "x"]), Node("y", "mul", ["twice", "x"])], ["y"])
    saved = edited(source_in(tmp_path, suffix, net), "--dtype", "x=int32")
    [output] = judges.run(saved, {"x": (x := judges.drawn("x", (2, 3), np.int32))}, ["y"])
    assert (output.dtype, output.tolist()) == (np.int32, (2 * x * x).tolist())


@pytest.mark.parametrize(("suffix", "op"), list(zip(nets.FORMATS, ["Floor", "FLOOR", "Floor"], strict=True)))
def test_an_op_is_refused_a_type_that_its_format_denies_it(suffix, op, tmp_path):
    source = source_in(tmp_path, suffix, nets.Net({"x": (2, 3)}, {}, [Node("y", "add", ["x", "x"])], ["y"]))
    with pytest.raises(command.Refused, match=r"edit 2 .* breaks the model: .* does not take int32"):
        edited(source, "--insert", f"y={op}", "--dtype", "x=int32")


@each_format
def test_two_models_are_joined(suffix, tmp_path):
    first = source_in(tmp_path, suffix)
    second = nets.example(seed=1).save(tmp_path / f"second.{suffix}")
    saved = edited(first, "--join", second, "--wire", "side=x", "--batch", "n")
    model = tensorlathe.open(saved)
    assert (names(model.inputs), names(model.outputs)) == (
        ["x", "z", "joined/z"],
        ["scores", "joined/scores", "joined/side"],
    )
    scores, side = judges.run(first, INPUTS, ["scores", "side"])
    expected = [scores, *judges.run(second, {"x": side, "z": INPUTS["x"]}, ["scores", "side"])]
    judges.assert_close(judges.run_model(model, saved, INPUTS | {"joined/z": INPUTS["x"]}), expected)
    with pytest.raises(command.Refused, match=r'"scores" is float32\[1,5\], and the input "x" takes float32\[1,4,6\]'):
        edited(first, "--join", second)


def test_onnx_metadata_and_stored_shapes(tmp_path):
    model = onnx.load_from_string(nets.as_onnx(nets.example()))
    expected_shapes = list(model.graph.value_info)
    del model.graph.value_info[:]
    helper.set_model_props(model, {"license": "MIT", "old": "1"})
    onnx.save(model, source := tmp_path / "source.onnx")
    flags = ["--metadata", "license=a=b", "--remove-metadata", "old", "--metadata", "model_version=7", "--store-shapes"]
    saved = onnx.load(edited(source, *flags, "--metadata", "doc_string=A net", "--rename-node", "gate=opening"))
    assert [(entry.key, entry.value) for entry in saved.metadata_props] == [("license", "a=b")]
    assert (saved.model_version, saved.doc_string) == (7, "A net")
    assert (saved.graph.node[3].name, saved.graph.node[3].output) == ("opening", ["gate"])
    assert list(saved.graph.value_info) == expected_shapes


def test_a_frozen_graph_stores_shapes_that_tensorflow_takes(tmp_path):
    saved = edited(source_in(tmp_path, "pb"), "--store-shapes", "--batch", "n")
    scores = next(node for node in judges.graph_def(saved).node if node.name == "scores")
    assert [dim.size for dim in scores.attr["_output_shapes"].list.shape[0].dim] == [-1, 5]
    assert_computes(saved, nets.example())


def test_an_old_onnx_file_lists_its_new_weights(tmp_path):
    model = onnx.load_from_string(nets.as_onnx(nets.example()))
    model.ir_version = 3
    model.opset_import[0].version = 8
    model.graph.input.extend(
        helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in model.graph.initializer
    )
    onnx.save(model, source := tmp_path / "source.onnx")
    doubled = json.dumps({"edit": "insert", "op": "Mul", "after": "side", "operands": [{"constant": 2}]})
    saved = edited(source, "--constant", "z=0.5", "--edit", doubled, "--make-input", "bias")
    onnx.checker.check_model(saved, full_check=True)
    scores, side = judges.run(source, INPUTS | {"z": np.full((1, 4, 6), 0.5, np.float32)})
    judges.assert_close(judges.run(saved, INPUTS | {"bias": nets.example().weights["bias"]}), [scores, 2 * side])


def test_a_quantized_model_is_edited_only_where_its_scales_hold(tmp_path):
    source = tmp_path / "source.tflite"
    command.succeed(
        "convert", source_in(tmp_path, "onnx"), "-o", source, "--quantize", "int8", "--random-calibration", 8
    )
    model = tensorlathe.open(source)
    fields = judges.parsed(source)["subgraphs"][0]
    last, first = (
        fields["tensors"][fields["operators"][at][end][0]]["name"].decode()
        for at, end in [(-1, "inputs"), (0, "outputs")]
    )
    with pytest.raises(tensorlathe.BadOptionError, match="would need a scale of its own"):
        model.edit({"edit": "insert", "op": "TANH", "after": last})
    with pytest.raises(tensorlathe.BadOptionError, match="is not quantized as"):
        model.edit({"edit": "remove_node", "node": first})
    model.edit({"edit": "insert", "op": "RELU", "after": last}).save(saved := tmp_path / "saved.tflite")
    old, new = judges.run(source, INPUTS), judges.run(saved, INPUTS)
    [changed] = [at for at in range(2) if not np.array_equal(old[at], new[at])]
    judges.assert_close([new[changed]], [np.maximum(old[changed], 0)])


def test_python_takes_arrays_and_the_options_of_opening(tmp_path):
    source = source_in(tmp_path, "onnx")
    net = nets.example()
    net.weights["w3"] = judges.drawn("w3", (24, 5))
    net.outputs = ["scores"]
    model = tensorlathe.open(source, outputs="scores", renames={"scores": "y"})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = model.edit({"edit": "replace_weight", "weight": "w3", "value": net.weights["w3"]})
    assert [edit["edit"] for edit in model.edits] == ["cut", "rename", "replace_weight"]
    model.save(saved := tmp_path / "saved.onnx")
    assert_computes(saved, net)
    judges.assert_close([model.run(INPUTS, backend="cpu")["y"]], judges.run(saved, INPUTS))
    assert model.verify(model.convert(tmp_path / "converted.tflite"), runtimes=True).passed
    model.save_edits(tmp_path / "edits.json")
    tensorlathe.open(source).edit(tmp_path / "edits.json").save(again := tmp_path / "again.onnx")
    assert again.read_bytes() == saved.read_bytes()


@pytest.mark.parametrize("make", [corpus.face_detection, corpus.hand_landmarks, corpus.palm_detection])
def test_published_models_take_a_batch(make, tmp_path):
    source = make().model
    model = tensorlathe.open(source)
    [port] = model.inputs
    command.succeed("edit", source, "-o", saved := tmp_path / source.name, "--batch", "batch")
    samples = [{port["name"]: judges.drawn(str(seed), port["shape"]) / 4} for seed in range(3)]
    judges.assert_runs_each_sample(source, model, saved, samples, 1e-3)


def sized_onnx(path, shape, body, **constants):
    """A model from ONNX's text form, whose input is x and whose output is y."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> g (float{shape} x) => (y) {{ {body} }}')
    for name, value in constants.items():
        array = np.int64(value) if isinstance(value, list) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


BUILT_IN_SIZES = {
    # As PyTorch's attention does, with the batch after the length and then merged with the heads.
    "heads": (
        [1, 5, 8],
        "t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, rows) p = MatMul(r, w) h = Reshape(p, heads) "
        "q = Transpose<perm=[1,0,2]>(h) s = Softmax<axis=1>(q) b = Reshape(s, apart) y = Reshape(b, flat)",
        {"rows": [5, 8], "w": judges.drawn("w", (8, 8)), "heads": [5, 2, 4], "apart": [1, 2, 5, 4], "flat": [1, -1]},
    ),
    "class_token": ([1, 3, 4], "y = Concat<axis=1>(token, x)", {"token": judges.drawn("token", (1, 1, 4))}),
    "resize": ([1, 2, 3, 3], 'y = Resize(x, "", "", sizes)', {"sizes": [1, 2, 5, 6]}),
    "slice": ([1, 6], "y = Slice(x, starts, ends)", {"starts": [0, 1], "ends": [1, 4]}),
    "strided_view": (
        [1, 6],
        "f = Reshape(x, flat) y = Gather(f, places)",
        {"flat": [-1], "places": [[[5, 1], [0, 2]]]},
    ),
    "dropped_reshape": ([1, 3, 3], "m = ReduceMean<axes=[1], keepdims=0>(x) y = Mul(x, m)", {}),
    "shared_target": (
        [1, 6],
        "a = Reshape(x, target) b = Reshape(w, target) y = Add(a, b)",
        {"target": [1, 2, 3], "w": judges.drawn("w", 6)},
    ),
}


@pytest.mark.parametrize("size", ["batch", "3"])
@pytest.mark.parametrize("name", BUILT_IN_SIZES)
def test_sizes_in_constants_follow_the_batch(name, size, tmp_path):
    shape, body, constants = BUILT_IN_SIZES[name]
    source = sized_onnx(tmp_path / "source.onnx", shape, body, **constants)
    saved = edited(source, "--shape", "x=" + ",".join([size, *map(str, shape[1:])]))
    onnx.checker.check_model(saved, full_check=True)
    samples = [{"x": judges.drawn(str(seed), shape)} for seed in range(3)]
    judges.assert_runs_each_sample(source, tensorlathe.open(source), saved, samples)


def test_a_reshape_follows_other_sizes_too(tmp_path):
    source = sized_onnx(tmp_path / "source.onnx", [1, 2, 3, 4], "y = Reshape(x, target)", target=[1, 2, 12])
    x = judges.drawn("x", (2, 2, 5, 7))
    judges.assert_close(judges.run(edited(source, "--shape", "x=n,2,h,w"), {"x": x}), [x.reshape(2, 2, 35)])


def test_a_batch_whose_samples_mix_is_refused_or_warned_of(tmp_path):
    body = "r = Reshape(x, rows) s = Softmax<axis=0>(r) y = Reshape(s, back)"
    source = sized_onnx(tmp_path / "source.onnx", [1, 4, 3], body, rows=[4, 3], back=[1, 4, 3])
    with pytest.raises(command.Refused, match=r'edit 1 \(set the batch to n\) breaks the model: .* "y" differs'):
        edited(source, "--batch", "n")
    source = sized_onnx(source, [1, 4], "y = Gather(x, first)", first=np.array(0))
    with pytest.raises(command.Refused, match="does not hold each sample's result"):
        edited(source, "--batch", "n")
    source = sized_onnx(source, [1, 4], "m = ReduceMax(x) y = Sub(x, m)")
    assert '"y" differs' in command.succeed("edit", source, "-o", tmp_path / "saved.onnx", "--batch", "n").stderr


def test_a_batch_passes_an_unknown_op_with_a_warning(tmp_path):
    model = onnx.load_from_string(nets.as_onnx(nets.example()))
    model.graph.node[6].domain = "acme"
    model.opset_import.add(domain="acme", version=1)
    onnx.save(model, source := tmp_path / "source.onnx")
    told = command.succeed("edit", source, "-o", saved := tmp_path / "saved.onnx", "--batch", "n").stderr
    assert "the shapes after acme.Tanh cannot be inferred" in told
    assert "is not checked" in told
    model = onnx.load(saved)
    model.graph.node[6].domain = ""
    onnx.save(model, saved)
    samples = [{name: judges.drawn(f"{name}{seed}", (1, 4, 6)) for name in INPUTS} for seed in range(3)]
    judges.assert_runs_each_sample(source_in(tmp_path, "onnx"), tensorlathe.open(saved), saved, samples)


def test_a_conversion_keeps_the_names_of_sizes_that_the_edited_format_cannot_hold(tmp_path):
    source = ROOT / "static" / "samples" / "edges.pb"
    (port,) = command.inspect(source)["inputs"]
    edit = {"edit": "set_shapes", "shapes": {port["name"]: [1, "rows", "columns", port["shape"][3]]}}
    command.succeed("convert", source, "--edit", json.dumps(edit), "-o", tmp_path / "result.onnx")
    (declared,) = onnx.load(tmp_path / "result.onnx").graph.input
    assert [dim.dim_param for dim in declared.type.tensor_type.shape.dim] == ["", "rows", "columns", ""]
