"""The Layers view: which nodes are drawn as one layer, and which blocks are folded."""

import onnx
import pytest

import layer_cases
from cases.large_graphs import residual_blocks
from cases.viewer_cases import saved
from harness import cache, corpus
from pictures import check_layout, picture, titles

BERT_BLOCK = ["Attention", "Add", "LayerNorm", "Dense", "GELU", "Dense", "Add", "LayerNorm"]
GELU = "a = Div(x, root) e = Erf(a) b = Add(e, one) c = Mul(x, b) y = Mul(c, half)"
CENTRED = "m = ReduceMean<axes = [@]>(x) d = Sub(x, m) "
SCALED = "s = Pow(d, two) n = ReduceMean<axes = [@]>(s) p = Add(n, tiny) r = Sqrt(p) q = Div(d, r) y = Mul(q, v)"
ATTENTION = "q = MatMul(x, w) t = Transpose<perm = [0,2,1]>(x) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, x)"


def layers(model, *options):
    return picture(model, "--layers=true", *options)


def drawn_for(body, folder, **options):
    """The titles of the boxes between a small graph's input and its first output."""
    found = titles(layers(saved(layer_cases.parsed(body, **options), folder / "model.onnx"))["boxes"])
    return [title for title in found if title not in ("x", "y")]


@pytest.mark.parametrize("make", [corpus.minilm, corpus.minilm_quantized])
def test_minilm_starts_as_one_block_that_fits_a_screen(make):
    drawn = picture(make().model)
    assert titles(drawn["frames"]) == ["Block ×6"]
    assert titles(drawn["boxes"])[3:] == ["Embedding", "Mask", "LayerNorm", *BERT_BLOCK, "last_hidden_state"]
    width, height = drawn["size"]
    # The page shows a graph whole if it fits at a zoom of 0.7.
    assert min(1060 / width, 780 / height) > 0.8
    check_layout(drawn)


def test_names_play_no_part(tmp_path):
    nameless = layer_cases.without_names(onnx.load(corpus.minilm().model))
    drawn = picture(saved(nameless, tmp_path / "model.onnx"))
    assert titles(drawn["boxes"]) == titles(picture(corpus.minilm().model)["boxes"])


@pytest.mark.parametrize(
    "name",
    [
        "keras2.pb",
        "keras2.tflite",
        "keras2.onnx",
        "keras3",
        "keras3.pb",
        "keras3.tflite",
        "jax.mlirbc",
        "jax_free.mlirbc",
    ],
)
def test_each_exporter_gives_the_same_layers(name):
    export = layer_cases.export_from_jax if name.startswith("jax") else layer_cases.export_from_tensorflow
    drawn = layers(cache.entry(export) / "files" / name)
    (frame,) = drawn["frames"]
    _, top, _, bottom = frame["rect"]
    block = titles(box for box in drawn["boxes"] if top < box["rect"][1] < bottom)
    assert frame["title"] == f"Block ×{layer_cases.BLOCKS}"
    assert [block.count(title) for title in ("Attention", "LayerNorm", "GELU")] == [1, 2, 1]
    assert len(block) == len(BERT_BLOCK)
    check_layout(drawn)


@pytest.mark.parametrize(
    ("body", "title"),
    [
        (GELU, "GELU"),
        (GELU.replace("Add", "Sum"), "GELU"),
        ("a = Mul(x, quick) s = Sigmoid(a) y = Mul(x, s)", "QuickGELU"),
        ("s = Sigmoid(x) y = Mul(x, s)", "SiLU"),
        ((CENTRED + SCALED).replace("@", "-1"), "LayerNorm"),
        ((CENTRED + SCALED).replace("@", "1"), "Normalization"),
        (SCALED.replace("@", "-1").replace("(d,", "(x,"), "RMSNorm"),
        ("p = MatMul(x, w) y = Add(p, v)", "Dense"),
        (ATTENTION, "Attention"),
    ],
)
def test_a_layer_is_one_box(body, title, tmp_path):
    assert drawn_for(body, tmp_path) == [title]


@pytest.mark.parametrize(
    ("body", "absent"),
    [
        (GELU.replace("root", "two"), "GELU"),
        (GELU.replace("Add(e, one)", "Add(e, v)"), "GELU"),
        (GELU.replace("c = Mul(x, b)", "z = Relu(x) c = Mul(z, b)"), "GELU"),
        ((CENTRED + SCALED).replace("@", "-1").replace("Div(d, r)", "Div(d, p)"), "LayerNorm"),
        ((CENTRED + SCALED).replace("@", "-1").replace("Sub(x, m)", "Add(x, m)"), "LayerNorm"),
        ("p = MatMul(x, w) y = Add(p, x)", "Dense"),
        (ATTENTION.replace("Softmax", "Relu"), "Attention"),
        ("s = MatMul(x, w) p = Softmax(s) y = MatMul(p, w)", "Attention"),
    ],
)
def test_what_is_only_nearly_a_layer_is_not_called_one(body, absent, tmp_path):
    found = drawn_for(body, tmp_path)
    assert absent not in found and len(found) > 1


def test_a_formula_whose_inside_is_used_stays_open(tmp_path):
    assert "Erf" in drawn_for(GELU, tmp_path, outputs="float[2,4,8] y, float[2,4,8] e")


def chain(blocks):
    """Blocks in which `#` is the last one's result, and `@` ends each name."""
    results = ["x", *(f"z{index}" for index in range(len(blocks)))]
    texts = [block.replace("#", results[index]).replace("@", str(index)) for index, block in enumerate(blocks)]
    return " ".join([*texts, f"y = Neg({results[-1]})"])


BLOCK = "a@ = LeakyRelu<alpha = 0.1>(#) b@ = Cos(a@) z@ = Sub(b@, #)"


@pytest.mark.parametrize(
    ("last", "count"),
    [(BLOCK, 4), (BLOCK.replace("0.1", "0.2"), 3), (BLOCK.replace("Sub(b@, #)", "Sub(b@, a@)"), 3)],
    ids=["alike", "another setting", "other wiring"],
)
def test_only_blocks_that_are_alike_are_folded(last, count, tmp_path):
    model = saved(layer_cases.parsed(chain([BLOCK] * 3 + [last])), tmp_path / "model.onnx")
    assert titles(layers(model)["frames"]) == [f"Block ×{count}"]


def test_branches_side_by_side_are_not_folded(tmp_path):
    branches = " ".join(BLOCK.replace("#", "x").replace("@", str(index)) for index in range(4))
    assert drawn_for(f"{branches} y = Sum(z0, z1, z2, z3)", tmp_path).count("Cos") == 4


def test_a_node_that_is_out_of_sight_is_found():
    model = corpus.minilm().model
    for query, frames, shows_layers in [
        ("layer.0/attention/self/Softmax", ["Block ×6", "Attention"], True),
        ("layer.4/attention/self/Softmax", ["Block ×6", "Block 5", "Attention"], True),
        ("gelu", ["Block ×6"], True),
        ("layer.2/attention/self/Shape_1", None, False),
    ]:
        drawn = picture(model, "--find", query)
        assert drawn["matches"]["entries"][0]["item"] in [box["item"] for box in drawn["boxes"]]
        assert drawn["style"]["shows_layers"] == shows_layers
        assert frames in (None, titles(drawn["frames"]))
        check_layout(drawn)


def test_opening_everything_shows_each_node_that_computes():
    model = corpus.minilm().model
    opened, hidden = layers(model, "--open-all"), picture(model, "--layers=false", "--open-all", "--hide-arithmetic")
    items = [{box["item"] for box in drawn["boxes"]} for drawn in (opened, hidden)]
    assert titles(opened["boxes"]).count("Softmax") == 6
    # Besides, only the slice of the positions follows from sizes alone.
    assert items[0] <= items[1] and titles(box for box in hidden["boxes"] if box["item"] not in items[0]) == ["Slice"]


def test_a_layer_has_the_costs_and_the_operands_of_its_nodes():
    boxes = picture(corpus.minilm().model, "--details")["boxes"]
    (attention,) = (box for box in boxes if box["title"] == "Attention")
    assert attention["rows"] == "weights 384×384, 4 of them"
    assert attention["detail"]["is_layer"] and attention["detail"]["parent"]["title"] == "Block ×6"
    assert attention["detail"]["cost"][0] == 4 * (384 * 384 + 384) + 1
    assert len(attention["detail"]["outputs"]) == 1


def test_it_is_the_default_only_where_it_helps(tmp_path):
    small = saved(layer_cases.parsed(GELU), tmp_path / "small.onnx")
    long = saved(residual_blocks(20, scoped=False), tmp_path / "long.onnx")
    models = [small, corpus.face_detection().model, long]
    assert [picture(model)["style"]["shows_layers"] for model in models] == [False, False, True]
    assert titles(picture(long)["frames"]) == ["Block ×100"]
