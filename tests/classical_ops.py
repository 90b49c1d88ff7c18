"""Single ops of `ai.onnx.ml`, with inputs that lie on their thresholds, are missing, or are infinite."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]
FEATURES = 4
THRESHOLDS = [-1.0, 0.0, 0.5, 2.0, np.inf, -np.inf]
WORDS = ["red", "écru", "", "dark, grey", "blue"]


@dataclass
class Op:
    op: str
    inputs: dict
    attrs: dict
    version: int = 1
    constants: dict = field(default_factory=dict)
    #: The probit's formula cancels near a half, where runtimes round it differently.
    atol: float = 2e-6
    #: Attributes that ONNX Runtime must be given instead, to compute what the specification says.
    for_judge: dict = field(default_factory=dict)

    def model(self):
        outputs = ["label", "scores"] if self.op.endswith("Classifier") else ["y"]
        node = helper.make_node(self.op, [*self.inputs, *self.constants], outputs, "it", domain="ai.onnx.ml")
        node.attribute.extend(attribute(name, value) for name, value in self.attrs.items())
        return model_of([node], self.inputs, outputs, self.constants, self.version)


def attribute(name, value):
    return helper.make_attribute(name, numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value)


def port(name, array):
    """An input that takes this array, with a free batch if it has rows."""
    shape = ["rows", *array.shape[1:]] if array.ndim > 1 else array.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def model_of(nodes, inputs, outputs, constants=None, version=1, opset=17):
    """An input is an array, or else an ONNX type."""
    graph = helper.make_graph(
        nodes,
        "main",
        [port(*item) if isinstance(item[1], np.ndarray) else helper.make_value_info(*item) for item in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def strings(values):
    return np.array(values, object)


def edge_rows(dtype=np.float32):
    rng = np.random.default_rng(0)
    values = (
        [*THRESHOLDS, -0.0, 0.25, 1.0, -3.0, 3.0, np.nan, np.nan] if np.dtype(dtype).kind == "f" else [-1, 0, 1, 2, 3]
    )
    return {"x": rng.choice(values, (67, FEATURES)).astype(dtype)}


def plain_rows(dtype=np.float32, scale=1.0, offset=0.0):
    return {"x": (np.random.default_rng(1).normal(size=(23, FEATURES)) * scale + offset).astype(dtype)}


def grown(rng, depth, modes):
    """A tree as nested lists, `[mode, feature, threshold, tracks_true, if_true, if_false]`. A leaf is `None`."""
    if depth == 0 or rng.random() < 0.15:
        return None
    split = [rng.choice(modes).item(), int(rng.integers(FEATURES)), rng.choice(THRESHOLDS).item(), int(rng.integers(2))]
    return [*split, grown(rng, depth - 1, modes), grown(rng, depth - 1, modes)]


def old_trees(kind, targets_of, modes=MODES, count=6, depth=4, bounds=(-1.0, 1.0)):
    """The attributes of the older ops. `targets_of(tree, rng)` lists the targets of one of a tree's leaves."""
    rng = np.random.default_rng(2)
    nodes = []
    weights = []

    def add(tree, node, ids):
        number = next(ids)
        row = [tree, number, "LEAF", 0, 0.0, 0, 0, 0]
        nodes.append(row)
        if node is None:
            weights.extend([tree, number, int(target), rng.uniform(*bounds)] for target in targets_of(tree, rng))
        else:
            row[2:] = [*node[:4], add(tree, node[4], ids), add(tree, node[5], ids)]
        return number

    for tree in range(count):
        add(tree, grown(rng, depth, modes), itertools.count())
    names = [
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "missing_value_tracks_true",
        "truenodeids",
        "falsenodeids",
    ]
    attrs = {f"nodes_{name}": list(column) for name, column in zip(names, zip(*nodes, strict=True), strict=True)}
    columns = zip(["treeids", "nodeids", "ids", "weights"], zip(*weights, strict=True), strict=True)
    return attrs | {f"{kind}_{name}": list(column) for name, column in columns}


def new_trees(dtype, target_of, target_count, bounds=(-1.0, 1.0)):
    """The attributes of `TreeEnsemble`, whose mode 6 asks for a member of a set."""
    rng = np.random.default_rng(3)
    nodes = []
    leaves = []

    def add(tree, node):
        if node is None:
            leaves.append([int(target_of(tree, rng)), rng.uniform(*bounds)])
            return [len(leaves) - 1, 1]
        row = node[:4]
        nodes.append(row)
        number = len(nodes) - 1
        row += [*add(tree, node[4]), *add(tree, node[5])]
        return [number, 0]

    trees = [[0, 0, 0.5, 1, grown(rng, 3, range(7)), grown(rng, 3, range(7))] for _ in range(6)]
    roots = [add(tree, node)[0] for tree, node in enumerate(trees)]
    modes, features, splits, *columns = map(list, zip(*nodes, strict=True))
    sets = [[*rng.choice([0, 1, 2, 3], rng.integers(1, 4), replace=False), np.nan] for mode in modes if mode == 6]
    names = ["missing_value_tracks_true", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"]
    return {f"nodes_{name}": column for name, column in zip(names, columns, strict=True)} | {
        "nodes_modes": np.array(modes, np.uint8),
        "nodes_featureids": features,
        "nodes_splits": np.array(splits, dtype),
        "membership_values": np.concatenate(sets).astype(dtype),
        "leaf_targetids": [target for target, _ in leaves],
        "leaf_weights": np.array([weight for _, weight in leaves], dtype),
        "tree_roots": roots,
        "n_targets": target_count,
    }


def some_of_three(_tree, rng):
    return np.flatnonzero(rng.random(3) < 0.4).tolist() or [2]


def as_doubles(attrs, *names):
    """The lists of these names as tensors, with thresholds that no `float32` holds."""
    kept = {name: value for name, value in attrs.items() if name not in names}
    return kept | {f"{name}_as_tensor": np.array(attrs[name]) * (1 + 1e-12) for name in names}


def tolerance_of(transform):
    return 1e-3 if transform == "PROBIT" else Op.atol


def regression_trees():
    def case(attrs, inputs=None, **options):
        return Op("TreeEnsembleRegressor", inputs or edge_rows(), attrs, **options)

    def first(_tree, _rng):
        return [0]

    single = old_trees("target", first) | {"n_targets": 1, "base_values": [0.25]}
    for mode in MODES:
        yield f"trees_{mode}", case(old_trees("target", first, [mode]) | {"n_targets": 1})
    for aggregate in AGGREGATES:
        sparse = old_trees("target", some_of_three, count=3) | {"n_targets": 3}
        yield f"trees_{aggregate}", case(sparse | {"aggregate_function": aggregate})
        yield f"trees_single_{aggregate}", case(single | {"aggregate_function": aggregate})
    shares = old_trees("target", lambda tree, _: [tree // 2], bounds=(0.01, 0.45)) | {"n_targets": 3}
    for transform in TRANSFORMS:
        yield f"trees_{transform}", case(shares | {"post_transform": transform}, atol=tolerance_of(transform))
    yield "trees_single_LOGISTIC", case(single | {"post_transform": "LOGISTIC"})
    yield "trees_stumps", case(old_trees("target", first, depth=0) | {"n_targets": 1})
    yield "trees_based", case(shares | {"base_values": [0.5, -1.0, 0.0]})
    yield "trees_float64", case(as_doubles(single, "nodes_values", "target_weights"), edge_rows(np.float64), version=3)


def classifying_trees():
    def case(attrs, labels, **options):
        kind = "strings" if isinstance(labels[0], str) else "int64s"
        return Op("TreeEnsembleClassifier", edge_rows(), attrs | {f"classlabels_{kind}": labels}, **options)

    for transform in TRANSFORMS[:4]:
        attrs = old_trees("class", some_of_three, count=2) | {"post_transform": transform}
        yield f"classes_{transform}", case(attrs, WORDS[:3])
    yield (
        "classes_based",
        case(old_trees("class", lambda tree, _: [tree % 3]) | {"base_values": [0.1, 0.2, 0.3]}, [7, 5, 6]),
    )
    attrs = old_trees("class", some_of_three) | {"classlabels_int64s": [0, 1, 2]}
    yield "classes_of_int64", Op("TreeEnsembleClassifier", edge_rows(np.int64), attrs)
    for ids, bounds, base, transform in itertools.product(
        [[0], [1], [0, 1]], [(0.0, 0.2), (-1.0, 1.0)], [[], [0.1], [0.1, -0.3]], ["NONE", "LOGISTIC"]
    ):
        attrs = old_trees("class", lambda *_, ids=ids: ids, depth=2, bounds=bounds) | {"post_transform": transform}
        name = f"two_classes_{''.join(map(str, ids))}_from_{bounds[0]}_{len(base)}_bases_{transform}"
        yield (
            name,
            case(attrs | ({"base_values": base} if base else {}), WORDS[:2] if transform == "NONE" else [10, 20]),
        )


def ensembles():
    for number, aggregate in enumerate(AGGREGATES):
        attrs = new_trees(np.float32, lambda _, rng: rng.integers(3), 3) | {"aggregate_function": number}
        yield f"ensemble_{aggregate}", Op("TreeEnsemble", edge_rows(), attrs, version=5)
    for number, transform in enumerate(TRANSFORMS):
        attrs = new_trees(np.float32, lambda tree, _: tree % 2, 2, (0.01, 0.3)) | {"post_transform": number}
        # ONNX Runtime has the numbers of the softmax and the logistic the other way round.
        options = {"atol": tolerance_of(transform), "for_judge": {"post_transform": {1: 2, 2: 1}.get(number, number)}}
        yield f"ensemble_{transform}", Op("TreeEnsemble", edge_rows(), attrs, version=5, **options)
    yield (
        "ensemble_float64",
        Op("TreeEnsemble", edge_rows(np.float64), new_trees(np.float64, lambda *_: 0, 1), version=5),
    )


def weights(*shape, scale=1.0, offset=0.0):
    return (np.random.default_rng(sum(shape)).normal(size=shape) * scale + offset).ravel().tolist()


def linear_models():
    def linear(count):
        return {
            "coefficients": weights(count, FEATURES, scale=0.05),
            "intercepts": weights(count, scale=0.05, offset=0.5),
        }

    for transform in TRANSFORMS:
        options = {"atol": tolerance_of(transform)}
        common = {"post_transform": transform}
        yield f"linear_{transform}", Op("LinearRegressor", plain_rows(), linear(3) | common | {"targets": 3}, **options)
        attrs = linear(3) | common | {"classlabels_strings": WORDS[:3], "multi_class": 1}
        yield f"linear_classes_{transform}", Op("LinearClassifier", plain_rows(), attrs, **options)
    for transform in TRANSFORMS[:3]:
        attrs = {"coefficients": weights(FEATURES), "intercepts": [0.1], "post_transform": transform}
        yield f"linear_single_{transform}", Op("LinearRegressor", plain_rows(), attrs)
        yield f"linear_two_{transform}", Op("LinearClassifier", plain_rows(), attrs | {"classlabels_ints": [4, 2]})
    yield "linear_int32", Op("LinearClassifier", edge_rows(np.int32), linear(2) | {"classlabels_ints": [0, 1]})


def machines():
    def machine(kernel, sizes, gamma=0.3, scale=1.0, offset=0.0):
        count = sum(sizes)
        return {
            "kernel_type": kernel,
            "kernel_params": [gamma, 0.5, 3.0],
            "support_vectors": weights(count, FEATURES, scale=scale, offset=offset),
            "coefficients": weights(max(len(sizes) - 1, 1), count, scale=0.3),
            "rho": weights(max(len(sizes) * (len(sizes) - 1) // 2, 1), scale=0.2),
        }

    def classifier(kernel, sizes, **more):
        attrs = machine(kernel, sizes) | {"vectors_per_class": sizes, "classlabels_strings": WORDS[: len(sizes)]}
        return Op("SVMClassifier", plain_rows(), attrs | more, atol=2e-5)

    for kernel in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
        yield f"svr_{kernel}", Op("SVMRegressor", plain_rows(), machine(kernel, [7]) | {"n_supports": 7}, atol=2e-5)
        yield f"svc_{kernel}", classifier(kernel, [3, 1, 4, 2])
    far = machine("RBF", [7], offset=1000.0) | {"n_supports": 7}
    yield "svr_far_from_zero", Op("SVMRegressor", plain_rows(offset=1000.0), far, atol=2e-5)
    narrow = machine("RBF", [7], gamma=50.0, scale=10.0) | {"n_supports": 7}
    near_vectors = np.float32(narrow["support_vectors"]).reshape(7, FEATURES) + np.float32(0.05)
    yield "svr_narrow_kernel", Op("SVMRegressor", {"x": near_vectors}, narrow)
    yield "svr_one_class", Op("SVMRegressor", plain_rows(), machine("RBF", [7]) | {"n_supports": 7, "one_class": 1})
    plain = {"coefficients": weights(FEATURES), "rho": [0.3], "kernel_params": [0.0, 0.0, 0.0]}
    yield "svr_without_vectors", Op("SVMRegressor", plain_rows(), plain)
    for transform in TRANSFORMS[:3]:
        yield f"svc_two_{transform}", classifier("RBF", [3, 4], post_transform=transform)
    for sizes in [[3, 4], [3, 0, 4, 2, 2]]:
        pairs = len(sizes) * (len(sizes) - 1) // 2
        sigmoids = {"prob_a": weights(pairs, offset=-4.0), "prob_b": weights(pairs, scale=0.3)}
        yield f"svc_probabilities_{len(sizes)}", classifier("RBF", sizes, **sigmoids)
    for count in [2, 3]:
        attrs = plain | {"coefficients": weights(count, FEATURES), "classlabels_ints": [9, 3, 5][:count]}
        yield f"svc_without_vectors_{count}", Op("SVMClassifier", plain_rows(), attrs)


def preparations():
    signed = {"x": np.float32([[1, -2, 3, 0], [0, 0, 0, 0], [-1, -4, -2, -8]])}
    for norm in ["MAX", "L1", "L2"]:
        yield f"normalizer_{norm}", Op("Normalizer", signed, {"norm": norm})
    yield "normalizer_of_a_vector", Op("Normalizer", {"x": np.int64([3, -4])}, {"norm": "L2"})
    for dtype in ["float32", "float64", "int32", "int64"]:
        attrs = {"offset": weights(FEATURES), "scale": weights(FEATURES, offset=2.0)}
        yield f"scaler_{dtype}", Op("Scaler", plain_rows(dtype, 3), attrs)
    yield "scaler_of_missing", Op("Scaler", edge_rows(), {"offset": [1.0], "scale": [-2.0]})
    yield "binarizer", Op("Binarizer", signed, {"threshold": -1.0})
    for name, replaced in {"nan": np.nan, "half": 0.5}.items():
        attrs = {"imputed_value_floats": weights(FEATURES), "replaced_value_float": replaced}
        yield f"imputer_{name}", Op("Imputer", edge_rows(), attrs)
    yield (
        "imputer_int64",
        Op("Imputer", edge_rows(np.int64), {"imputed_value_int64s": [2**40], "replaced_value_int64": -1}),
    )
    picks = {"constants": {"picks": np.int64([[2, 0], [0, 1]])}}
    table = strings([WORDS[:3], WORDS[2:]])
    for name, x in {"rows": signed["x"], "vector": np.int64([4, 5, 6]), "strings": table}.items():
        yield f"extractor_of_{name}", Op("ArrayFeatureExtractor", {"x": x}, {}, **picks)
    parts = {"a": signed["x"], "b": -signed["x"][:, :2], "c": signed["x"][:, :1]}
    yield "feature_vectorizer", Op("FeatureVectorizer", parts, {"inputdimensions": [3, 4, 1]})


def encoders():
    columns = {
        "strings": (strings([["blue", "mauve", ""], ["écru", "red", "Red"]]), WORDS, "string", "none"),
        "int64s": (np.int64([[3, -7, 2**40], [0, 5, 3]]), [2**40, 3, -7, 4, 9], "int64", 77),
        "floats": (np.float32([[0.5, np.nan, -0.0], [7, -np.inf, 2]]), [2.0, np.nan, 0.0, 0.5, -np.inf], "float", 1.5),
    }
    for (keys_kind, (x, keys, *_)), (values_kind, (_, values, default_kind, default)) in itertools.product(
        columns.items(), repeat=2
    ):
        attrs = {f"keys_{keys_kind}": keys, f"values_{values_kind}": values, f"default_{default_kind}": default}
        yield f"encoder_{keys_kind}_to_{values_kind}", Op("LabelEncoder", {"x": x}, attrs, version=4)
    words, numbers = ({"x": columns[kind][0]} for kind in ["strings", "int64s"])
    tensors = {
        "keys_tensor": strings(WORDS),
        "values_tensor": np.int16([5, 4, 3, 2, 1]),
        "default_tensor": np.int16([9]),
    }
    yield "encoder_of_tensors", Op("LabelEncoder", words, tensors, version=4)
    yield (
        "encoder_repeats",
        Op("LabelEncoder", words, {"keys_strings": ["red"] * 2, "values_int64s": [1, 2]}, version=2),
    )
    categories = {"cats_strings": WORDS, "cats_int64s": columns["int64s"][1]}
    for name, inputs in {"strings": words, "integers": numbers}.items():
        yield f"first_encoder_of_{name}", Op("LabelEncoder", inputs, {"classes_strings": WORDS})
        yield (
            f"mapper_of_{name}",
            Op("CategoryMapper", inputs, categories | {"default_int64": 8, "default_string": "?"}),
        )
    yield "one_hot_strings", Op("OneHotEncoder", words, {"cats_strings": WORDS})
    yield "one_hot_integers", Op("OneHotEncoder", numbers, {"cats_int64s": categories["cats_int64s"]})
    yield "one_hot_floats", Op("OneHotEncoder", {"x": np.float32([1.7, 3, -2, 8])}, {"cats_int64s": [3, 1, -2]})


FAMILIES = [regression_trees, classifying_trees, ensembles, linear_models, machines, preparations, encoders]
CASES = dict(itertools.chain.from_iterable(family() for family in FAMILIES))


def changed(name, **attrs):
    return replace(CASES[name], attrs=CASES[name].attrs | attrs)
