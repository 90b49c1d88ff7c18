//! A module's functions, and the limits that all of its imported bodies share.

use std::cell::Cell;
use std::collections::HashMap;

use tensorlathe_format::source::RegionBudget;
use tensorlathe_ir::{Result, limits};
use tensorlathe_mlir_syntax::syntax::{Op, Parsed, Region};
use tensorlathe_stablehlo_ops::short_name;

pub struct Module<'a> {
    pub parsed: &'a Parsed<'a>,
    functions: HashMap<&'a str, &'a Op<'a>>,
    /// Whether it has StableHLO's ops, and none of the other dialects'.
    pub is_stablehlo: bool,
    pub(crate) budget: RegionBudget,
    /// Ops that may still be imported. A call can be inlined many times over without adding a node.
    allowance: Cell<usize>,
}

pub fn module_of<'a>(parsed: &'a Parsed<'a>) -> Module<'a> {
    let uses_any = |dialects: &[&str]| parsed.ops.iter().any(|op| op.has_dialect(dialects));
    let is_bytecode = parsed.text.is_none();
    Module {
        parsed,
        functions: functions_in(parsed).into_iter().collect(),
        is_stablehlo: (is_bytecode || uses_any(&["stablehlo", "chlo"])) && !uses_any(&["tf", "tfl", "prim"]),
        budget: RegionBudget::default(),
        allowance: Cell::new(4 * limits::NODES),
    }
}

impl<'a> Module<'a> {
    /// The `func.func` op of this name.
    pub fn definition(&self, name: &str) -> Result<&'a Op<'a>> {
        self.functions.get(name).copied().ok_or_else(|| invalid!("the function {name} is missing"))
    }

    /// The body of the function of this name.
    pub(crate) fn function(&self, name: &str) -> Result<&'a Region<'a>> {
        Ok(&self.definition(name)?.regions[0])
    }

    /// The name that an op's location gives it.
    pub(crate) fn name_of<'o>(&'o self, op: &'o Op) -> Option<&'o str> {
        let name = self.parsed.name_in(&op.location, 0)?;
        if self.is_stablehlo { short_name(name) } else { Some(name) }
    }

    /// Takes one op off the allowance.
    pub(crate) fn count_op(&self) -> Result<()> {
        let Some(left) = self.allowance.get().checked_sub(1) else {
            return Err(past_limit!("with its calls inlined, it is past the limit of {} nodes", limits::NODES));
        };
        self.allowance.set(left);
        Ok(())
    }
}

/// The `builtin.module` around a file's ops. A text may do without one.
pub fn module_op<'a>(parsed: &'a Parsed<'a>) -> Option<&'a Op<'a>> {
    match &parsed.ops[..] {
        [op] if op.name == "builtin.module" => Some(op),
        _ => None,
    }
}

/// The functions, variables and other declarations of a file.
pub fn declarations<'a>(parsed: &'a Parsed<'a>) -> &'a [Op<'a>] {
    match module_op(parsed) {
        Some(op) => op.regions.first().map_or(&[], |region| &region.ops),
        None => &parsed.ops,
    }
}

/// The functions that have a body, with their names.
pub fn functions_in<'a>(parsed: &'a Parsed<'a>) -> Vec<(&'a str, &'a Op<'a>)> {
    let defined = declarations(parsed).iter().filter(|op| op.name == "func.func" && !op.regions.is_empty());
    defined.filter_map(|op| Some((op.text("sym_name")?, op))).collect()
}
