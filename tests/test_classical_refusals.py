"""Models of `ai.onnx.ml` whose attributes do not fit each other."""

import pytest

from classical_checks import outputs_by, saved
from classical_ops import CASES, changed
from harness import command


def with_first(name, attr, value):
    return changed(name, **{attr: [value, *CASES[name].attrs[attr][1:]]})


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (with_first("trees_SUM", "nodes_truenodeids", 0), "leads back to one of its nodes"),
        (with_first("trees_SUM", "nodes_falsenodeids", 99), "its tree 0 has no node 99"),
        (with_first("trees_SUM", "nodes_featureids", 9), "its trees need 10 features, not 4"),
        (with_first("trees_SUM", "nodes_featureids", -1), "-1 is not the position of a feature"),
        (with_first("trees_SUM", "nodes_modes", "BRANCH"), "BRANCH is not a mode"),
        (with_first("trees_SUM", "target_ids", 3), "a leaf is for target 3, of only 3"),
        (changed("trees_SUM", nodes_values=[0.5]), "nodes_values has 1 elements"),
        (changed("trees_NONE", n_targets=2**30), "past the limit"),
        (with_first("ensemble_SUM", "tree_roots", 999), "leads to node 999"),
        (changed("linear_NONE", targets=5), "12 numbers do not make 5 rows"),
        (changed("svc_RBF", vectors_per_class=[3, 1]), "does not fit its 4 classes"),
        (changed("svc_RBF", rho=[0.5]), "rho has 1 elements, and needs 6"),
        (changed("scaler_float32", scale=[1.0, 2.0]), "2 numbers for the features"),
        (changed("encoder_repeats", values_int64s=[1]), "2 keys do not fit"),
    ],
)
def test_a_broken_model_is_refused_with_its_node_and_the_cause(case, cause, tmp_path):
    with pytest.raises(command.Refused, match=f'(?s)model.onnx.*"it".*{cause}'):
        outputs_by("tflite", saved(case.model(), tmp_path), case.inputs, tmp_path)
