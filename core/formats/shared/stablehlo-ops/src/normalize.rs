//! Gives an op one spelling, whether it was parsed from a custom form, from the generic one or from bytecode.

use tensorlathe_format::source::{Attr, Attrs};
use tensorlathe_ir::DType;
use tensorlathe_mlir_syntax::syntax::{Op, Parsed};

use crate::DIALECT;

/// Dictionaries whose entries become the op's own attributes.
const OPENED: &str = "dimension_numbers dot_dimension_numbers scatter_dimension_numbers backend_config \
    mhlo.attributes mhlo.backend_config tf.backend_config";
/// Attributes that leave an exact result the same.
const IDLE: &str = "precision_config result_accuracy api_version operand_layouts result_layouts result_tilings \
    output_operand_aliases known_expanding_dimensions known_nonexpanding_dimensions";

pub fn normalized(mut parsed: Parsed<'_>) -> Parsed<'_> {
    let known: Vec<&str> = DIALECT.names().filter(|name| !name.starts_with("stablehlo.")).collect();
    parsed.ops.iter_mut().for_each(|op| normalize(op, &known));
    parsed
}

/// `known` are the ops that a composite or a custom call may stand for.
fn normalize(op: &mut Op, known: &[&str]) {
    op.regions.iter_mut().flat_map(|region| &mut region.ops).for_each(|inner| normalize(inner, known));
    if !op.name.starts_with("stablehlo.") {
        return;
    }
    let known = |name: &str| known.iter().find(|own| **own == name).map(|own| own.to_string());
    match (op.name.as_str(), op.text("call_target_name"), op.text("name").and_then(known)) {
        ("stablehlo.custom_call", Some(target), _) => {
            let as_chlo = target.replace("mhlo.topk", "chlo.top_k").replace("mhlo.", "chlo.");
            op.name = known(&as_chlo).unwrap_or(format!("stablehlo.custom_call@{target}"));
        }
        ("stablehlo.composite", _, Some(name)) if op.regions.is_empty() => {
            op.attrs.retain(|(name, _)| name == "composite_attributes");
            op.attrs.iter_mut().for_each(|(name, _)| *name = "mhlo.attributes".into());
            op.name = name;
        }
        ("stablehlo.composite", ..) => {
            let callee = op.attr("decomposition").cloned();
            op.attrs.extend(callee.map(|callee| ("callee".into(), callee)));
            op.name = "func.call".into();
        }
        _ => {}
    }
    flatten_attrs(&mut op.attrs);
    let coding = op.types.first().and_then(|ty| Some((ty.coding.as_ref()?.range?, ty.stored.dtype?.range())));
    if let Some((range, _)) = coding.filter(|([low, high], whole)| (*low as f64, *high as f64) != *whole) {
        op.attrs.push(("storage_range".into(), range.to_vec().into()));
    }
}

/// Opens sets of dimension numbers, makes plain lists of small tensors, and leaves out what says nothing.
pub fn flatten_attrs(attrs: &mut Attrs) {
    let is_among = |names: &str, name: &str| names.split_whitespace().any(|own| own == name);
    let opened = |(name, attr): (String, Attr)| match attr {
        Attr::Dict(entries) if is_among(OPENED, &name) => entries,
        attr => vec![(name, attr)],
    };
    *attrs = std::mem::take(attrs).into_iter().flat_map(opened).collect();
    for (_, attr) in attrs.iter_mut().filter(|(name, _)| name != "value") {
        match attr {
            Attr::Tensor(own) if let Some(small) = own.small().filter(|own| !own.dtype().is_float()) => {
                *attr = small.to_ints().into();
            }
            Attr::List(rows) if rows.iter().all(|row| row.as_list().is_some()) => {
                *rows = rows.iter().filter_map(Attr::as_list).flatten().cloned().collect();
            }
            _ => {}
        }
    }
    attrs.retain(|(name, attr)| match attr {
        Attr::List(items) if items.is_empty() => false,
        Attr::DType(DType::Other("unknown")) => false,
        _ => !is_among(IDLE, name) && !matches!(attr.as_text(), Some("" | "NOTYPE")),
    });
}

/// JAX starts a name with the functions that it was traced through, and used to end it with the op's parameters.
pub fn short_name(name: &str) -> Option<&str> {
    let mut name = name.split('[').next().unwrap_or(name);
    while let Some((first, rest)) = name.split_once('/').filter(|(first, _)| first.starts_with("jit(")) {
        name = if first.ends_with(')') { rest } else { break };
    }
    Some(name).filter(|name| !name.is_empty() && !name.starts_with("jit(") && !["jit", "pjit"].contains(name))
}
