//! The text of StableHLO's attributes.

use tensorlathe_format::source::Attr;
use tensorlathe_ir::Dim;
use tensorlathe_mlir_syntax::write_text::joined;

/// A dense array of integers, as in `array<i64: 1, 2>`.
pub fn array<T: ToString>(items: impl IntoIterator<Item = T>) -> Attr {
    let items = joined(items, |item| item.to_string());
    Attr::Text(if items.is_empty() { "array<i64>".into() } else { format!("array<i64: {items}>") })
}

/// The dimension numbers of a `dot`, a `gather` or a `scatter`. A field with no axes is left out.
pub fn dimension_numbers(kind: &str, fields: &[(&str, Vec<usize>)], index_vector_axis: Option<usize>) -> Attr {
    let mut entries = Vec::new();
    for (name, axes) in fields.iter().filter(|(_, axes)| !axes.is_empty()) {
        entries.push(format!("{name} = [{}]", joined(axes, usize::to_string)));
    }
    if let Some(axis) = index_vector_axis {
        entries.push(format!("index_vector_dim = {axis}"));
    }
    Attr::Text(format!("#stablehlo.{kind}<{}>", entries.join(", ")))
}

/// A window's padding: a matrix with a row for each axis.
pub fn padding(pads: &[(i64, i64)]) -> Attr {
    let rows = joined(pads, |(before, after)| format!("[{before}, {after}]"));
    Attr::Text(format!("dense<[{rows}]> : tensor<{}x2xi64>", pads.len()))
}

/// The sizes as numbers, if all are fixed. Only then can an attribute hold them.
pub fn fixed(dims: &[Dim]) -> Option<Vec<i64>> {
    dims.iter().map(Dim::known).collect()
}
