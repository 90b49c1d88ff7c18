"""Common pipelines of scikit-learn and XGBoost, as ONNX files with their own libraries' predictions."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

FEATURES = 6
TRAINING_ROWS = 240
TEST_ROWS = 60
COLOURS = ["red", "green", "blue", "dark grey", "écru"]
SIZES = ["S", "M", "L"]
SPECIES = np.array(["setosa", "versicolor", "virginica", "sibirica"])


@dataclass
class Pipeline:
    model: Path
    inputs: dict
    #: What the library predicts, in the order of the file's outputs.
    predictions: list


def numbers(missing=False):
    """Rows of features, and a score that depends on them."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(TRAINING_ROWS + TEST_ROWS, FEATURES)).astype(np.float32)
    score = rows[:, 0] - 0.7 * rows[:, 1] + rows[:, 2] * rows[:, 3] + 0.3 * rng.normal(size=len(rows))
    if missing:
        rows[rng.random(rows.shape) < 0.1] = np.nan
    return rows, score


def classes(score, count):
    return np.digitize(score, np.quantile(score, np.linspace(0, 1, count + 1)[1:-1]))


def table():
    """Two columns of numbers and two of strings. The last row has a colour that training has not seen."""
    rng = np.random.default_rng(1)
    rows, score = numbers(missing=True)
    colours = rng.choice(COLOURS, len(rows)).astype(object)
    sizes = rng.choice(SIZES, len(rows)).astype(object)
    score = score + 2 * (colours == "red") - (colours == "écru") + (sizes == "L")
    colours[-1] = "mauve"
    return np.column_stack([rows[:, :2].astype(object), colours, sizes]), score


def estimators():
    """By name: an estimator, its rows and its targets."""
    from sklearn import compose, decomposition, ensemble, impute, linear_model, naive_bayes, neighbors, svm, tree
    from sklearn import preprocessing as prepare
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline as chain
    from xgboost import XGBClassifier, XGBRegressor

    def by_column(encoder):
        scaled = chain(impute.SimpleImputer(strategy="median"), prepare.StandardScaler())
        return compose.ColumnTransformer([("numbers", scaled, [0, 1]), ("strings", encoder, [2, 3])])

    rows, score = numbers()
    holed, _ = numbers(missing=True)
    mixed, mixed_score = table()
    one_hot = prepare.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    ordinal = prepare.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    forest = {"n_estimators": 12, "random_state": 0}
    two, three, four = (classes(score, count) for count in (2, 3, 4))
    return {
        "logistic": (chain(prepare.StandardScaler(), linear_model.LogisticRegression()), rows, SPECIES[three]),
        "ridge": (chain(prepare.PolynomialFeatures(2), prepare.MinMaxScaler(), linear_model.Ridge()), rows, score),
        "decision_tree": (tree.DecisionTreeClassifier(max_depth=6, random_state=0), rows, SPECIES[four]),
        "random_forest": (chain(impute.SimpleImputer(), ensemble.RandomForestClassifier(**forest)), holed, two),
        "extra_trees": (ensemble.ExtraTreesRegressor(**forest), rows, np.column_stack([score, rows[:, 4]])),
        "gradient_boosting": (ensemble.GradientBoostingClassifier(**forest), rows, two),
        "boosted_three": (ensemble.GradientBoostingClassifier(**forest), rows, three),
        "svc": (chain(prepare.RobustScaler(), svm.SVC(probability=True, random_state=0)), rows, SPECIES[four]),
        "svr": (chain(prepare.Normalizer(), svm.SVR()), rows, score),
        "pca_mlp": (chain(decomposition.PCA(4), MLPClassifier((8,), max_iter=40, random_state=0)), rows, three),
        "naive_bayes": (chain(prepare.Binarizer(), naive_bayes.BernoulliNB()), rows, SPECIES[two]),
        "neighbours": (neighbors.KNeighborsClassifier(3), rows, three),
        "one_hot_logistic": (
            chain(by_column(one_hot), linear_model.LogisticRegression()),
            mixed,
            SPECIES[classes(mixed_score, 2)],
        ),
        "ordinal_forest": (
            chain(by_column(ordinal), ensemble.RandomForestClassifier(**forest)),
            mixed,
            SPECIES[classes(mixed_score, 3)],
        ),
        "xgboost_two": (XGBClassifier(n_estimators=15, max_depth=4, n_jobs=1), holed, two),
        "xgboost_three": (XGBClassifier(n_estimators=8, max_depth=4, n_jobs=1), holed, three),
        "xgboost_regressor": (XGBRegressor(n_estimators=15, max_depth=4, n_jobs=1), holed, score),
    }


def as_inputs(rows):
    if rows.dtype != object:
        return {"x": rows}
    return {"amounts": rows[:, :2].astype(np.float32), "colour": rows[:, 2:3], "size": rows[:, 3:4]}


def exported(estimator, inputs):
    """The ONNX model that each library's usual converter gives, with its defaults."""
    if type(estimator).__module__.startswith("xgboost"):
        import onnxmltools
        from onnxmltools.convert.common.data_types import FloatTensorType

        return onnxmltools.convert_xgboost(estimator, initial_types=[("x", FloatTensorType([None, FEATURES]))])
    import skl2onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType

    def type_of(array):
        return (StringTensorType if array.dtype == object else FloatTensorType)([None, array.shape[1]])

    return skl2onnx.convert_sklearn(estimator, initial_types=[(name, type_of(array)) for name, array in inputs.items()])


def written(folder):
    """Trains each pipeline, and saves it in a folder."""
    pipelines = {}
    for name, (estimator, rows, targets) in estimators().items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            estimator.fit(rows[:TRAINING_ROWS], targets[:TRAINING_ROWS])
            unseen = rows[TRAINING_ROWS:]
            predictions = [estimator.predict(unseen)]
            if hasattr(estimator, "predict_proba"):
                predictions.append(estimator.predict_proba(unseen))
            path = folder / f"{name}.onnx"
            path.write_bytes(exported(estimator, as_inputs(unseen)).SerializeToString())
        pipelines[name] = Pipeline(path, as_inputs(unseen), predictions)
    return pipelines
