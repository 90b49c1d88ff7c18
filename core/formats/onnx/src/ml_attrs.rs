//! Reads the attributes of `ai.onnx.ml`, whose weights are lists, or in later versions tensors.

use tensorlathe_format::source::{Attr, Node};
use tensorlathe_ir::{Result, Tensor};

/// The attributes that may hold a node's class labels.
pub const LABELS: [&str; 3] = ["classlabels_strings", "classlabels_int64s", "classlabels_ints"];

/// An attribute's elements as a vector: strings, `int64`, `float32`, or whatever type its tensor has.
pub fn vector_of(attr: &Attr) -> Result<Tensor> {
    let items = match attr {
        Attr::Tensor(constant) => return constant.tensor()?.reshaped(&[constant.count() as usize]),
        Attr::List(items) => items.as_slice(),
        scalar => std::slice::from_ref(scalar),
    };
    let shape = [items.len()];
    if let Some(ints) = items.iter().map(Attr::as_int).collect::<Option<Vec<_>>>() {
        Tensor::new(&shape, ints)
    } else if let Some(floats) = items.iter().map(Attr::as_float).collect::<Option<Vec<_>>>() {
        Tensor::new(&shape, floats)
    } else if let Some(texts) = items.iter().map(Attr::as_text).collect::<Option<Vec<_>>>() {
        Tensor::from_strings(&shape, &texts)
    } else {
        bail!("a list holds neither numbers nor strings")
    }
}

/// The first of these attributes that has any elements.
pub fn first_vector(node: &Node, names: &[&str]) -> Result<Option<Tensor>> {
    for attr in names.iter().filter_map(|name| node.attr(name)) {
        let vector = vector_of(attr)?;
        if vector.count() > 0 {
            return Ok(Some(vector));
        }
    }
    Ok(None)
}

/// The numbers of an attribute, or of its twin whose name ends in `_as_tensor`. There are none if both are missing.
pub fn numbers(node: &Node, name: &str) -> Result<Vec<f64>> {
    let Some(vector) = first_vector(node, &[name, &format!("{name}_as_tensor")])? else { return Ok(vec![]) };
    ensure!(vector.dtype().is_numeric(), "its attribute {name} must be numbers");
    Ok(vector.to_floats())
}

/// The names of a classifier's or a `ZipMap`'s classes.
#[inline(never)]
pub fn class_names(node: &Node) -> Option<Vec<String>> {
    // Without probabilities, this op scores pairs of classes.
    if node.op.ends_with("SVMClassifier") && node.attr("prob_a").is_none() {
        return None;
    }
    let mut lists = LABELS.iter().filter_map(|name| node.attr(name)?.as_list());
    Some(lists.find(|labels| !labels.is_empty())?.iter().map(Attr::to_string).collect())
}
