//! Gives an op one spelling, whether it was parsed from a custom form, from the generic one or from bytecode.

use tensorlathe_format::source::{Attr, Attrs};
use tensorlathe_ir::DType;
use tensorlathe_mlir_syntax::syntax::{Op, Parsed};

use crate::DIALECT;

/// Dictionaries whose entries become the op's own attributes.
const FLATTENED: &str = "dimension_numbers dot_dimension_numbers scatter_dimension_numbers backend_config \
    mhlo.attributes mhlo.backend_config tf.backend_config";
/// Attributes that leave an exact result the same.
const IGNORED: &str = "precision_config result_accuracy api_version operand_layouts result_layouts result_tilings \
    output_operand_aliases known_expanding_dimensions known_nonexpanding_dimensions";

/// Normalizes all of StableHLO's ops in a module, and leaves those of other dialects alone.
pub fn normalized(mut parsed: Parsed<'_>) -> Parsed<'_> {
    let foreign_ops: Vec<&str> = DIALECT.names().filter(|name| !name.starts_with("stablehlo.")).collect();
    for op in &mut parsed.ops {
        normalize(op, &foreign_ops);
    }
    parsed
}

/// `foreign_ops` are the ops of other dialects that have a rule. A composite or a custom call may stand for one.
fn normalize(op: &mut Op, foreign_ops: &[&str]) {
    for nested in op.regions.iter_mut().flat_map(|region| &mut region.ops) {
        normalize(nested, foreign_ops);
    }
    match op.name.as_str() {
        "stablehlo.custom_call" => name_custom_call(op, foreign_ops),
        "stablehlo.composite" => resolve_composite(op, foreign_ops),
        name if name.starts_with("stablehlo.") => {}
        _ => return,
    }
    flatten_attrs(&mut op.attrs);
    if let Some(range) = narrowed_storage_range(op) {
        op.attrs.push(("storage_range".into(), range.to_vec().into()));
    }
}

/// Puts a custom call's target in its name, so that each target can have a rule.
fn name_custom_call(op: &mut Op, foreign_ops: &[&str]) {
    let Some(target) = op.text("call_target_name") else { return };
    let as_chlo = target.replace("mhlo.topk", "chlo.top_k").replace("mhlo.", "chlo.");
    op.name = if foreign_ops.contains(&as_chlo.as_str()) { as_chlo } else { format!("stablehlo.custom_call@{target}") };
}

/// A composite becomes the op that it names if that has a rule, and else a call of its decomposition.
fn resolve_composite(op: &mut Op, foreign_ops: &[&str]) {
    if let Some(name) = op.text("name")
        && foreign_ops.contains(&name)
        && op.regions.is_empty()
    {
        op.name = name.to_string();
        op.attrs.retain(|(name, _)| name == "composite_attributes");
        // Under this name, the dictionary is flattened.
        for (name, _) in &mut op.attrs {
            *name = "mhlo.attributes".into();
        }
        return;
    }
    if let Some(callee) = op.attr("decomposition").cloned() {
        op.attrs.push(("callee".into(), callee));
    }
    op.name = "func.call".into();
}

/// The range of an op's quantized result, if that is not all that its integers can hold.
fn narrowed_storage_range(op: &Op) -> Option<[i64; 2]> {
    let ty = op.types.first()?;
    let [low, high] = ty.coding.as_ref()?.range?;
    ((low as f64, high as f64) != ty.stored.dtype?.range()).then_some([low, high])
}

/// Opens sets of dimension numbers, makes plain lists of small tensors, and leaves out what says nothing.
pub fn flatten_attrs(attrs: &mut Attrs) {
    for (name, attr) in std::mem::take(attrs) {
        match attr {
            Attr::Dict(entries) if is_among(FLATTENED, &name) => attrs.extend(entries),
            attr => attrs.push((name, attr)),
        }
    }
    for (_, attr) in attrs.iter_mut().filter(|(name, _)| name != "value") {
        make_flat_list(attr);
    }
    attrs.retain(|(name, attr)| !is_among(IGNORED, name) && !is_unset(attr));
}

fn is_among(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

/// Turns a small tensor of integers, or a list of lists, into one list.
fn make_flat_list(attr: &mut Attr) {
    match attr {
        Attr::Tensor(constant) if let Some(tensor) = constant.small().filter(|tensor| !tensor.dtype().is_float()) => {
            *attr = tensor.to_ints().into();
        }
        Attr::List(rows) if rows.iter().all(|row| row.as_list().is_some()) => {
            *rows = rows.iter().filter_map(Attr::as_list).flatten().cloned().collect();
        }
        _ => {}
    }
}

/// Bytecode stores every attribute of an op. These values stand for one that the text would leave out.
fn is_unset(attr: &Attr) -> bool {
    match attr {
        Attr::List(items) => items.is_empty(),
        Attr::DType(DType::Other("unknown")) => true,
        _ => matches!(attr.as_text(), Some("" | "NOTYPE")),
    }
}

/// JAX starts a name with the functions that it was traced through, and used to end it with the op's parameters. This
/// gives what is between, if anything is.
pub fn short_name(name: &str) -> Option<&str> {
    let mut name = name.split('[').next().unwrap_or(name);
    while let Some((scope, rest)) = name.split_once('/')
        && scope.starts_with("jit(")
        && scope.ends_with(')')
    {
        name = rest;
    }
    let says_nothing = name.starts_with("jit(") || ["", "jit", "pjit"].contains(&name);
    (!says_nothing).then_some(name)
}
