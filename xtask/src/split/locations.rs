//! Takes out the files and lines that each possible panic is given. A panic in the page is a bare trap, which shows none.
//!
//! The compiler has a flag for this, but not a stable one.

use std::collections::BTreeSet;

use anyhow::Result;
use wasm_encoder::{Encode, Instruction};
use wasmparser::{FunctionBody, Operator};

use super::program::{FunctionId, Program};
use super::references::{ItemId, References};

/// A `Location` is the address and the length of a file's name, a line and a column.
const LOCATION_BYTES: usize = 16;
/// The far end of the stack, where zeros read as a location in no file.
const NOWHERE: i32 = 8;

/// Gives the new code of each function that had a location, and lets `references` forget those.
pub fn remove(program: &Program, references: &mut References) -> Result<Vec<(FunctionId, Vec<u8>)>> {
    let items = program.functions.len()..references.targets.len();
    let locations: BTreeSet<ItemId> = items.filter(|&item| is_location(program, references, item)).collect();
    let mut bodies = Vec::new();
    for (id, function) in program.functions.iter().enumerate() {
        let Some(body) = &function.body else { continue };
        let mut code = body.as_bytes().to_vec();
        let used: BTreeSet<ItemId> =
            references.targets[id].iter().copied().filter(|item| locations.contains(item)).collect();
        for &location in &used {
            let (changed, replacements) = with_address_replaced(&code, references.addresses_of(location).start)?;
            // Otherwise the function reads the location, or has a plain number that happens to equal its address.
            if replacements == references.targets[id].iter().filter(|&&target| target == location).count() {
                code = changed;
                references.targets[id].retain(|&target| target != location);
            }
        }
        if !used.is_empty() {
            bodies.push((id, code));
        }
    }
    for location in locations {
        references.optional_data.insert(location);
        references.optional_data.extend(&references.targets[location]);
    }
    Ok(bodies)
}

fn is_location(program: &Program, references: &References, item: ItemId) -> bool {
    let &[file] = &references.targets[item][..] else { return false };
    let is_name_of_source =
        || program.bytes_at(references.addresses_of(file)).is_some_and(|name| name.ends_with(b".rs\0"));
    references.addresses_of(item).len() == LOCATION_BYTES && file >= program.functions.len() && is_name_of_source()
}

/// A function's code with [`NOWHERE`] in place of each constant that is `address`, and how many those were.
fn with_address_replaced(code: &[u8], address: usize) -> Result<(Vec<u8>, usize)> {
    let mut operators = FunctionBody::new(wasmparser::BinaryReader::new(code, 0)).get_operators_reader()?;
    let mut changed = Vec::new();
    let mut copied = 0;
    let mut replacements = 0;
    while !operators.eof() {
        let (operator, start) = operators.read_with_offset()?;
        if operator == (Operator::I32Const { value: address as i32 }) {
            changed.extend(&code[copied..start]);
            Instruction::I32Const(NOWHERE).encode(&mut changed);
            copied = operators.original_position();
            replacements += 1;
        }
    }
    changed.extend(&code[copied..]);
    Ok((changed, replacements))
}
