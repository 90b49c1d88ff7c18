//! Drops each function whose code a part that is loaded with it has already.
//!
//! Each crate gets its own copy of the generic and inline functions that it uses, and linking merges few of them.

use std::collections::HashMap;
use std::hash::Hash;

use anyhow::Result;
use wasmparser::Operator;

use super::placement::Placement;
use super::plan::Plan;
use super::program::{Function, FunctionId, Program};
use super::references::References;

/// Sets each copy's `original`, and makes all that referred to the copy refer to that.
pub fn merge(plan: &Plan, placement: &Placement, program: &mut Program, references: &mut References) -> Result<()> {
    let classes = classes_of_equal_code(plan, placement, program, references)?;
    let mut functions: Vec<FunctionId> = (0..program.functions.len()).collect();
    functions.sort_by_key(|&function| placement.parts[function]);
    let mut kept_of_class: HashMap<usize, Vec<FunctionId>> = HashMap::new();
    for function in functions {
        let kept = kept_of_class.entry(classes[function]).or_default();
        let is_at_hand = |&other: &FunctionId| plan.is_loaded_with(placement.parts[other], placement.parts[function]);
        let original = kept.iter().copied().find(is_at_hand).filter(|_| !references.roots.contains(&function));
        program.functions[function].original = original;
        if original.is_none() {
            kept.push(function);
        } else {
            references.callees[function].clear();
            references.targets[function].clear();
        }
    }
    let uses = references.callees.iter_mut().chain(&mut references.targets).flatten();
    for used in uses.chain(program.slots.iter_mut().flatten()) {
        *used = program.functions.get(*used).and_then(|function| function.original).unwrap_or(*used);
    }
    Ok(())
}

/// A number for each function. Two have the same if their code is the same, and so is that of all that they call.
fn classes_of_equal_code(
    plan: &Plan,
    placement: &Placement,
    program: &Program,
    references: &References,
) -> Result<Vec<usize>> {
    let mut keys = Vec::new();
    for (id, function) in program.functions.iter().enumerate() {
        // In a part's twin, the same code may come to mean something else.
        let is_like_no_other = function.body.is_none() || plan.parts[placement.parts[id]].has_relaxed_twin;
        keys.push((is_like_no_other.then_some(id), function.type_index, code_without_callees(function)?));
    }
    let mut classes = numbered(keys.into_iter());
    loop {
        let with_callees = |(&class, callees): (&usize, &Vec<FunctionId>)| {
            (class, callees.iter().map(|&callee| classes[callee]).collect::<Vec<_>>())
        };
        let finer = numbered(classes.iter().zip(&references.callees).map(with_callees));
        if finer == classes {
            return Ok(classes);
        }
        classes = finer;
    }
}

/// For each key, the position of the first that equals it.
fn numbered<Key: Eq + Hash>(keys: impl Iterator<Item = Key>) -> Vec<usize> {
    let mut first_positions = HashMap::new();
    keys.enumerate().map(|(position, key)| *first_positions.entry(key).or_insert(position)).collect()
}

/// The stretches of a function's bytes between its calls.
fn code_without_callees<'a>(function: &Function<'a>) -> Result<Vec<&'a [u8]>> {
    let Some(body) = &function.body else { return Ok(vec![]) };
    let mut operators = body.get_operators_reader()?;
    let mut stretches = Vec::new();
    let mut stretch_start = 0;
    while !operators.eof() {
        if let (Operator::Call { .. }, start) = operators.read_with_offset()? {
            stretches.push(&body.as_bytes()[stretch_start..start - body.range().start]);
            stretch_start = operators.original_position() - body.range().start;
        }
    }
    stretches.push(&body.as_bytes()[stretch_start..]);
    Ok(stretches)
}
