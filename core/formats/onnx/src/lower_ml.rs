//! The rules of `ai.onnx.ml`, which are specified at <https://onnx.ai/onnx/operators/index.html#ai-onnx-ml>.
//!
//! This file has the linear models and the ops that prepare numbers.

use tensorlathe_format::lower::{Cx, MultiRule, Rule};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::{Gather, Reduction, Unary};
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId};

use crate::lower_ml_scores::{
    Complement, Transform, best_label, class_labels, feature_rows, float_list, floats, label_by, products, vector_among,
};
use crate::ml_attrs::vector_of;
use crate::{lower_ml_svm, lower_ml_tables, lower_ml_trees};

pub const RULES: &[(&str, Rule)] = &[
    ("ai.onnx.ml.ArrayFeatureExtractor", extract_features),
    ("ai.onnx.ml.Binarizer", binarize),
    ("ai.onnx.ml.CastMap", lower_ml_tables::cast_map),
    ("ai.onnx.ml.CategoryMapper", lower_ml_tables::category_mapper),
    ("ai.onnx.ml.DictVectorizer", lower_ml_tables::dict_vectorizer),
    ("ai.onnx.ml.FeatureVectorizer", join_features),
    ("ai.onnx.ml.Imputer", impute),
    ("ai.onnx.ml.LabelEncoder", lower_ml_tables::label_encoder),
    ("ai.onnx.ml.LinearRegressor", linear_regressor),
    ("ai.onnx.ml.Normalizer", normalize),
    ("ai.onnx.ml.OneHotEncoder", lower_ml_tables::one_hot_encoder),
    ("ai.onnx.ml.SVMRegressor", lower_ml_svm::regressor),
    ("ai.onnx.ml.Scaler", scale),
    ("ai.onnx.ml.TreeEnsemble", lower_ml_trees::ensemble),
    ("ai.onnx.ml.TreeEnsembleRegressor", lower_ml_trees::regressor),
    ("ai.onnx.ml.ZipMap", lower_ml_tables::zip_map),
];

pub const MULTI_RULES: &[(&str, MultiRule)] = &[
    ("ai.onnx.ml.LinearClassifier", linear_classifier),
    ("ai.onnx.ml.SVMClassifier", lower_ml_svm::classifier),
    ("ai.onnx.ml.TreeEnsembleClassifier", lower_ml_trees::classifier),
];

/// The first input, which must be numbers and have an axis of features.
fn features(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    ensure!(c.dtype(x).is_numeric() && c.rank(x) > 0, "needs features that are numbers, not {}", c.ty(x));
    Ok(x)
}

/// A vector with one number for all the features of `x`, or one for each, in the type of `x`.
fn per_feature(c: &Cx, x: ValueId, vector: Tensor) -> Result<ValueId> {
    let count = vector.count();
    let fits = count == 1 || c.dims(x).last().is_some_and(|features| !features.differs(&count.into()));
    ensure!(fits, "it has {count} numbers for the features of {}", c.ty(x));
    Ok(c.constant(vector.cast(c.dtype(x))?))
}

/// A vector gives one row.
fn extract_features(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let picked = c.emit(Gather { axis: c.axis(x, -1)?, wraps: false }, &[x, c.flatten(c.arg(1)?)?])?;
    c.with_rank(picked, 2)
}

fn binarize(c: &Cx) -> Result<ValueId> {
    let x = c.x()?;
    let compared = if c.dtype(x).is_float() { x } else { c.cast(x, DType::F32)? };
    c.cast(c.less(c.float("threshold", 0.0)?, compared)?, c.dtype(x))
}

/// Each input's rows are cut or padded to their stated length.
fn join_features(c: &Cx) -> Result<ValueId> {
    let inputs = c.args();
    let lengths = c.ints("inputdimensions")?.unwrap_or_default();
    ensure!(lengths.len() == inputs.len(), "it has {} inputdimensions for {} inputs", lengths.len(), inputs.len());
    let mut parts = Vec::new();
    for (input, length) in inputs.into_iter().zip(lengths) {
        let input = c.with_rank(c.cast(input, DType::F32)?, 2)?;
        let dims = c.dims(input);
        let rows = c.reshape(input, vec![dims[0].clone(), Dim::product(&dims[1..])])?;
        parts.push(c.fit(rows, 1, &length.into())?);
    }
    c.concat(&parts, 1)
}

fn impute(c: &Cx) -> Result<ValueId> {
    let x = features(c)?;
    let Some(imputed) = vector_among(c, &["imputed_value_floats", "imputed_value_int64s"])? else {
        bail!("it has no values to impute")
    };
    let replaced_float = c.float("replaced_value_float", 0.0)?;
    let replaced_integer = vector_of(&Attr::Int(c.int("replaced_value_int64", 0)?))?;
    let is_kept = if !c.dtype(x).is_float() {
        c.not_equal(x, per_feature(c, x, replaced_integer)?)?
    } else if replaced_float.is_nan() {
        c.equal(x, x)?
    } else {
        c.not_equal(x, replaced_float)?
    };
    c.select(is_kept, x, per_feature(c, x, imputed)?)
}

/// The features in the type that they are computed in. The result is `float32` in any case.
fn float_features(c: &Cx) -> Result<ValueId> {
    let x = features(c)?;
    if c.dtype(x) == DType::F64 { Ok(x) } else { c.cast(x, DType::F32) }
}

fn normalize(c: &Cx) -> Result<ValueId> {
    let x = float_features(c)?;
    let over_row = |kind, x| c.reduce(kind, x, &[-1], true);
    let norm = match c.text("norm", "MAX")? {
        "MAX" => over_row(Reduction::Max, x)?,
        "L1" => over_row(Reduction::Sum, c.unary(Unary::Abs, x)?)?,
        "L2" => c.unary(Unary::Sqrt, over_row(Reduction::Sum, c.square(x)?)?)?,
        other => bail!("{other} is not a norm"),
    };
    c.cast(c.div(x, c.select(c.equal(norm, 0.0)?, 1.0, norm)?)?, DType::F32)
}

fn scale(c: &Cx) -> Result<ValueId> {
    let mut x = float_features(c)?;
    if let Some(offset) = vector_among(c, &["offset"])? {
        x = c.sub(x, per_feature(c, x, offset)?)?;
    }
    if let Some(scale) = vector_among(c, &["scale"])? {
        x = c.mul(x, per_feature(c, x, scale)?)?;
    }
    c.cast(x, DType::F32)
}

/// `count` scores for each row.
fn linear_scores(c: &Cx, count: usize) -> Result<ValueId> {
    let scores = products(c, feature_rows(c, DType::F32)?, &float_list(c, "coefficients")?, count)?;
    let intercepts = float_list(c, "intercepts")?;
    if intercepts.is_empty() {
        return Ok(scores);
    }
    ensure!(intercepts.len() == count, "it has {} intercepts for {count} targets", intercepts.len());
    c.add(scores, floats(c, DType::F32, &[count], &intercepts)?)
}

fn linear_regressor(c: &Cx) -> Result<ValueId> {
    let count = usize::try_from(c.int("targets", 1)?).unwrap_or(0);
    Transform::named(c)?.of_regression(c, linear_scores(c, count)?)
}

fn linear_classifier(c: &Cx) -> Result<Vec<ValueId>> {
    // It only tells how the model was trained.
    c.attr("multi_class");
    let labels = class_labels(c)?;
    let transform = Transform::named(c)?;
    let count = Some(float_list(c, "intercepts")?.len()).filter(|&count| count > 0).unwrap_or(labels.count());
    let scores = linear_scores(c, count)?;
    if count > 1 {
        ensure!(labels.count() >= count, "it has {} labels for {count} classes", labels.count());
        return Ok(vec![best_label(c, scores, labels)?, transform.apply(c, scores)?]);
    }
    let is_second = c.less(0.0, scores)?;
    if labels.count() == 2 {
        return Ok(vec![label_by(c, is_second, labels)?, transform.of_two_classes(c, scores, Complement::FromOne)?]);
    }
    // Without two labels for its one score, ONNX Runtime answers no or yes.
    let answers = match labels.dtype() {
        DType::STRING => Tensor::from_strings(&[2], &["0", "1"])?,
        _ => Tensor::new(&[2], vec![0i64, 1])?,
    };
    Ok(vec![label_by(c, is_second, answers)?, transform.of_regression(c, scores)?])
}
