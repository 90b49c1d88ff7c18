"""Trees and strings, in the page and from JavaScript."""

import numpy as np
import pytest
from playwright.sync_api import expect

from classical_checks import assert_same, saved
from classical_ops import CASES, WORDS, Op
from harness.judges import judge_of

pytestmark = pytest.mark.parametrize("backend", ["cpu"])


def ladder_and_stump():
    """The first tree asks whether `x[0]` is at most 0, 1, 2, 3 and 4 in turn. The second is a single leaf."""
    splits = [[0, 2 * step, "BRANCH_LEQ", float(step), 2 * step + 1, 2 * step + 2, int(step == 0)] for step in range(5)]
    leaves = [[0, node] for node in [1, 3, 5, 7, 9, 10]] + [[1, 0]]
    nodes = sorted(splits + [[*leaf, "LEAF", 0.0, 0, 0, 0] for leaf in leaves])
    names = ["treeids", "nodeids", "modes", "values", "truenodeids", "falsenodeids", "missing_value_tracks_true"]
    attrs = {f"nodes_{name}": list(column) for name, column in zip(names, zip(*nodes, strict=True), strict=True)} | {
        "nodes_featureids": [0] * len(nodes),
        "class_treeids": [tree for tree, _ in leaves],
        "class_nodeids": [node for _, node in leaves],
        "class_ids": [number % 3 for number in range(len(leaves))],
        "class_weights": [number + 0.5 for number in range(len(leaves))],
        "classlabels_strings": ["low", "middle", "high"],
    }
    return Op("TreeEnsembleClassifier", {"x": np.zeros((1, 1), np.float32)}, attrs)


def test_a_tree_is_drawn_and_can_be_walked(app, tmp_path):
    app.open(saved(ladder_and_stump().model(), tmp_path))
    app.find("TreeEnsemble")
    tree = app.panel("Tree")
    lines = tree.get_by_label("Splits and leaves").locator("code")
    expect(tree.get_by_role("status")).to_have_text("Tree 1 of 2, 5 deep")
    top = ["x[0] ≤ 0.0", "or missing", "low: 0.5", "x[0] ≤ 1.0", "middle: 1.5", "x[0] ≤ 2.0", "high: 2.5", "x[0] ≤ 3.0"]
    expect(lines).to_have_text(top)

    tree.get_by_role("button", name="2 deeper…").click()
    expect(lines).to_have_text(["x[0] ≤ 3.0", "low: 3.5", "x[0] ≤ 4.0", "middle: 4.5", "high: 5.5"])
    way = tree.get_by_label("The way from the root").get_by_role("button")
    expect(way).to_have_text(["x[0] ≤ 0.0 or missing: no", "x[0] ≤ 1.0: no", "x[0] ≤ 2.0: no"])
    way.first.click()
    expect(lines).to_have_text(top)

    tree.get_by_label("Tree number").fill("9")
    tree.get_by_label("Tree number").press("Enter")
    expect(tree.get_by_role("status")).to_have_text("Tree 2 of 2, 0 deep")
    expect(lines).to_have_text(["low: 6.5"])


def test_strings_are_typed_or_dropped_and_shown(app, tmp_path):
    attrs = {"keys_strings": WORDS, "values_strings": [f"not {word}" for word in WORDS], "default_string": "none"}
    app.open(saved(Op("LabelEncoder", {"x": np.array([["red"]], object)}, attrs, version=2).model(), tmp_path))
    app.tab("Run")
    app.page.get_by_label("Values of x").fill('écru, "dark, grey", mauve')
    app.page.get_by_label("Values of x").press("Enter")
    strings = app.view_of_run("Outputs").get_by_role("definition")
    expect(strings).to_have_text(['"not écru"', '"not dark, grey"', '"none"'])

    app.page.get_by_label("Values of x").fill("")
    app.page.get_by_label("Values of x").press("Enter")
    (tmp_path / "rows.csv").write_text("x\nblue\nred\n")
    app.run(tmp_path / "rows.csv")
    expect(strings).to_have_text(['"not blue"', '"not red"'])

    app.convert("TFLite")
    assert app.verdict() == "Check passed on the CPU"


def test_strings_in_javascript(app, site, tmp_path):
    script = """async ([address, bytes, x]) => {
        const { open } = await import(address);
        const model = await open(new File([new Uint8Array(bytes)], "model.onnx"));
        const refusal = await model.run({ x: { ...x, data: x.data.map(() => 1) } }).catch((error) => error.message);
        return [(await model.run({ x })).y, refusal];
    }"""
    case = CASES["encoder_strings_to_strings"]
    model = saved(case.model(), tmp_path)
    x = {"data": case.inputs["x"].ravel().tolist(), "shape": case.inputs["x"].shape}
    y, refusal = app.page.evaluate(script, [f"{site}tensorlathe.js", list(model.read_bytes()), x])
    assert y["dtype"] == "string"
    assert_same([np.reshape(y["data"], y["shape"])], list(judge_of(model).run(case.inputs).values()))
    assert '"x" is string, and needs an array of strings' in refusal
