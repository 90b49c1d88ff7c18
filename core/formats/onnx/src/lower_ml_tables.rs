//! Lowers the ops of `ai.onnx.ml` that look categories up, and those that take or give maps.
//!
//! A map that is an input has been read as two vectors, of its keys and of its values (see `read_maps`).

use tensorlathe_format::lower::Cx;
use tensorlathe_format::source::Attr;
use tensorlathe_ir::prim::Reduction;
use tensorlathe_ir::{DType, Dim, Result, Tensor, ValueId, limits};

use crate::lower_ml_scores::{class_labels, vector_among};
use crate::ml_attrs::class_names;

const DEFAULT_STRING: &str = "_Unused";
/// A warning names this many of a map's keys.
const KEYS_SHOWN: usize = 8;

fn required(c: &Cx, names: &[&str]) -> Result<Tensor> {
    vector_among(c, names)?.ok_or_else(|| invalid!("it needs the attribute {}", names.join(" or ")))
}

fn string(c: &Cx, text: &str) -> Result<ValueId> {
    Ok(c.constant(Tensor::from_strings(&[], &[text])?))
}

/// What an encoder whose values have the type `dtype` gives for a key that it lacks.
fn default_for(c: &Cx, dtype: DType) -> Result<ValueId> {
    let text = c.text("default_string", DEFAULT_STRING)?;
    let integer = c.int("default_int64", -1)?;
    let float = c.float("default_float", -0.0)?;
    match vector_among(c, &["default_tensor"])? {
        Some(tensor) => Ok(c.constant(tensor.reshaped(&[])?.cast(dtype)?)),
        None if dtype == DType::STRING => string(c, text),
        None if dtype.is_float() => c.scalar(dtype, float),
        None => Ok(c.constant(Tensor::from_ints(dtype, &[], vec![integer])?)),
    }
}

fn positions(count: usize) -> Result<Tensor> {
    Tensor::new(&[count], (0..count as i64).collect())
}

/// Maps strings to their integers, or integers to their strings, as the input's type says.
fn either_way(c: &Cx, strings: Tensor, integers: Tensor) -> Result<ValueId> {
    let x = c.x()?;
    let [keys, values] = if c.dtype(x) == DType::STRING { [strings, integers] } else { [integers, strings] };
    let default = default_for(c, values.dtype())?;
    c.look_up_any(x, &keys, values, default)
}

#[inline(never)]
pub fn category_mapper(c: &Cx) -> Result<ValueId> {
    either_way(c, required(c, &["cats_strings"])?, required(c, &["cats_int64s"])?)
}

#[inline(never)]
pub fn label_encoder(c: &Cx) -> Result<ValueId> {
    if let Some(classes) = vector_among(c, &["classes_strings"])? {
        let positions = positions(classes.count())?;
        return either_way(c, classes, positions);
    }
    // Of keys that repeat, ONNX Runtime takes the first, and a lookup the last.
    let reversed = |names: &[&str]| {
        let vector = c.reverse(c.constant(required(c, names)?), &[0])?;
        c.as_constant(vector).ok_or_else(|| invalid!("its table is too large"))?.tensor()
    };
    let keys = reversed(&["keys_strings", "keys_int64s", "keys_floats", "keys_tensor"])?;
    let values = reversed(&["values_strings", "values_int64s", "values_floats", "values_tensor"])?;
    let default = default_for(c, values.dtype())?;
    c.look_up_any(c.x()?, &keys, values, default)
}

/// Each element's position among the `categories`, or their count if it is none of them.
fn category_of(c: &Cx, x: ValueId, categories: &Tensor) -> Result<ValueId> {
    let count = categories.count();
    c.look_up_any(x, categories, positions(count)?, c.scalar(DType::I64, count as f64)?)
}

#[inline(never)]
pub fn one_hot_encoder(c: &Cx) -> Result<ValueId> {
    let categories = required(c, &["cats_strings", "cats_int64s"])?;
    if c.int("zeros", 1)? == 0 {
        c.warn("a category that it does not know gives zeros, where ONNX Runtime fails");
    }
    let x = c.x()?;
    let x = if c.dtype(x).is_float() { c.cast(x, DType::I64)? } else { x };
    let marks = [c.scalar(DType::F32, 1.0)?, c.scalar(DType::F32, 0.0)?];
    c.one_hot(category_of(c, x, &categories)?, categories.count().into(), -1, marks)
}

/// A tensor cannot be a list of maps, so the scores stay as they are.
#[inline(never)]
pub fn zip_map(c: &Cx) -> Result<ValueId> {
    let scores = c.with_rank(c.x()?, 2)?;
    let count = class_labels(c)?.count();
    let fits = matches!(&c.dims(scores)[..], [_, columns] if !columns.differs(&count.into()));
    ensure!(fits, "it has {count} labels for the scores {}", c.ty(scores));
    let mut names = class_names(c.node).unwrap_or_default();
    if names.len() > KEYS_SHOWN {
        names.truncate(KEYS_SHOWN);
        names.push("and so on".into());
    }
    c.warn(format!("its list of maps is given as a matrix, whose columns are the classes {}", names.join(", ")));
    Ok(scores)
}

/// The keys and the values of the map that is the node's input.
fn entries(c: &Cx) -> Result<[ValueId; 2]> {
    match c.args()[..] {
        [keys, values] if c.rank(keys) == 1 && c.rank(values) == 1 => Ok([keys, values]),
        _ => unsupported!("a map must be an input of the model, which only DictVectorizer and CastMap take"),
    }
}

/// A row of `length` that has each of the `values` at its place, and `blank` elsewhere. The place `length` drops one.
fn spread(c: &Cx, values: ValueId, places: ValueId, length: usize, blank: ValueId) -> Result<ValueId> {
    let numbers = c.add(c.iota(DType::I32, c.dims(places).remove(0))?, 1.0)?;
    let zeros = c.filled(DType::I32, 0.0, vec![(length + 1).into()])?;
    let sources = c.scatter_rows(zeros, c.cast(places, DType::I32)?, numbers, Some(Reduction::Max))?;
    let from_one = c.concat(&[c.with_rank(blank, 1)?, values], 0)?;
    c.gather(from_one, c.with_rank(c.narrow(sources, 0, 0, length)?, 2)?, 0, 0)
}

#[inline(never)]
pub fn dict_vectorizer(c: &Cx) -> Result<ValueId> {
    let [keys, values] = entries(c)?;
    let vocabulary = required(c, &["string_vocabulary", "int64_vocabulary"])?;
    let dtype = c.dtype(values);
    let blank = if dtype == DType::STRING { string(c, "")? } else { c.scalar(dtype, 0.0)? };
    spread(c, values, category_of(c, keys, &vocabulary)?, vocabulary.count(), blank)
}

#[inline(never)]
pub fn cast_map(c: &Cx) -> Result<ValueId> {
    let [keys, values] = entries(c)?;
    let dtype = match c.text("cast_to", "TO_FLOAT")? {
        "TO_FLOAT" => DType::F32,
        "TO_INT64" => DType::I64,
        "TO_STRING" => DType::STRING,
        other => bail!("{other} is not a type to cast to"),
    };
    if (dtype == DType::STRING) != (c.dtype(values) == DType::STRING) {
        unsupported!("casts between strings and numbers are not supported");
    }
    let values = c.cast(values, dtype)?;
    let length = c.attr("max_map").and_then(Attr::as_int).unwrap_or(1);
    match c.text("map_form", "DENSE")? {
        "DENSE" => {
            let count: Dim = c.dims(keys).remove(0);
            let [_, ascending] = c.top_k(keys, count, 0, false)?;
            c.gather(values, c.with_rank(ascending, 2)?, 0, 0)
        }
        "SPARSE" => {
            ensure!((1..limits::AXIS).contains(&length), "its max_map cannot be {length}");
            // This is how ONNX Runtime writes a missing string.
            let blank = if dtype == DType::STRING { string(c, "0.f")? } else { c.scalar(dtype, 0.0)? };
            spread(c, values, c.min(keys, length as f64)?, length as usize, blank)
        }
        other => bail!("{other} is not a form of map"),
    }
}
