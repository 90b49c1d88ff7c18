//! Gives the values of a program their names, each of which is an identifier and differs from all others.

use std::collections::HashMap;

use crate::proto::Block;

/// The words of the program's text form.
const RESERVED: &str = "any bf16 bool dict false fp16 fp32 fp64 func int8 int16 int32 int64 list program state string \
    tensor true tuple uint8 uint16 uint32 uint64";

pub fn identifier(name: &str) -> String {
    let mut spelled: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    if !spelled.starts_with(|c: char| c.is_ascii_alphabetic()) {
        spelled.insert_str(0, if spelled.starts_with('_') { "var" } else { "var_" });
    }
    if RESERVED.split(' ').any(|word| word == spelled) {
        spelled.push_str("_value");
    }
    spelled
}

/// Holds for each name that is taken the last count that was put after it.
#[derive(Default)]
pub struct Names(HashMap<String, usize>);

impl Names {
    pub fn fresh(&mut self, stem: &str) -> String {
        let stem = identifier(stem);
        let mut name = stem.clone();
        while self.0.contains_key(&name) {
            let count = self.0.entry(stem.clone()).or_default();
            *count += 1;
            name = format!("{stem}_{count}");
        }
        self.0.insert(name.clone(), 0);
        name
    }
}

/// Gives values their new names, in a block and in those inside it.
pub fn rename(block: &mut Block, new_names: &HashMap<String, String>) {
    let rename_one = |name: &mut String| {
        if let Some(new_name) = new_names.get(name) {
            name.clone_from(new_name);
        }
    };
    block.outputs.iter_mut().for_each(rename_one);
    for operation in &mut block.operations {
        let arguments = operation.parameters.iter_mut().filter_map(|parameter| parameter.argument.as_mut());
        arguments.flat_map(|argument| &mut argument.bindings).for_each(|binding| rename_one(&mut binding.name));
        operation.outputs.iter_mut().for_each(|output| rename_one(&mut output.name));
        for inner in &mut operation.blocks {
            rename(inner, new_names);
        }
    }
}
