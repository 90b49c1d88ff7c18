//! Puts a wasm module's functions in an order that gzip packs well.
//!
//! Copies of one generic function have much the same code, but gzip only sees repeats within 32 KB.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::path::Path;

use anyhow::Result;
use wasm_encoder::reencode::{Error, Reencode};
use wasm_encoder::{CodeSection, FunctionSection, Module};
use wasmparser::{Operator, Parser, Payload, TypeRef};

type Outcome<T = ()> = Result<T, Error<Infallible>>;

/// Functions with this many callers go first, so that calls to them look alike.
const OFTEN: usize = 40;

struct Order {
    /// The old position of each function that has a body, in the new order.
    old: Vec<usize>,
    /// Each function's new index, by its old one. Imports come first, and stay.
    new: Vec<u32>,
}

/// Gives the bodies' positions, each followed by the one that shares most with the last few.
fn by_likeness(bodies: &[&[u8]]) -> Vec<usize> {
    // A quarter of all runs of 8 bytes stand for the rest.
    let sample =
        |run: &[u8; 8]| Some(u64::from_le_bytes(*run).wrapping_mul(0x9e37_79b9_7f4a_7c15)).filter(|h| h >> 62 == 0);
    let runs: Vec<BTreeSet<u64>> =
        bodies.iter().map(|body| body.array_windows().filter_map(sample).collect()).collect();
    let mut holders: HashMap<u64, Vec<usize>> = HashMap::new();
    for (at, own) in runs.iter().enumerate() {
        own.iter().for_each(|&run| holders.entry(run).or_default().push(at));
    }
    let mut left: BTreeSet<usize> = (0..bodies.len()).collect();
    let mut order = vec![];
    let mut scores: BTreeMap<usize, f32> = BTreeMap::new();
    while let Some(&first) = left.first() {
        let next = scores.iter().max_by(|a, b| a.1.total_cmp(b.1)).map_or(first, |(&at, _)| at);
        left.remove(&next);
        order.push(next);
        scores.values_mut().for_each(|score| *score *= 0.8);
        scores.retain(|&at, score| at != next && *score > 0.01);
        let sharing = runs[next].iter().map(|run| &holders[run]).filter(|all| all.len() <= 400).flatten();
        for &at in sharing.filter(|at| left.contains(at)) {
            *scores.entry(at).or_default() += 1.0 / (runs[at].len() + 8) as f32;
        }
    }
    order
}

impl Order {
    fn of(bytes: &[u8]) -> Result<Self> {
        let mut imported = 0;
        let mut bodies = vec![];
        let mut calls: HashMap<usize, usize> = HashMap::new();
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        imported += usize::from(matches!(import?.ty, TypeRef::Func(_)));
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    bodies.push(body.as_bytes());
                    for operator in body.get_operators_reader()? {
                        if let Operator::Call { function_index } = operator? {
                            *calls.entry(function_index as usize).or_default() += 1;
                        }
                    }
                }
                _ => {}
            }
        }
        let mut old = by_likeness(&bodies);
        old.sort_by_key(|at| calls.get(&(imported + at)).is_none_or(|&count| count < OFTEN));
        let mut new: Vec<u32> = (0..(imported + old.len()) as u32).collect();
        old.iter().enumerate().for_each(|(to, from)| new[imported + from] = (imported + to) as u32);
        Ok(Self { old, new })
    }
}

impl Reencode for Order {
    type Error = Infallible;

    fn function_index(&mut self, old: u32) -> Outcome<u32> {
        Ok(self.new[old as usize])
    }

    fn parse_function_section(&mut self, to: &mut FunctionSection, from: wasmparser::FunctionSectionReader) -> Outcome {
        let types = from.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.old.iter().for_each(|&at| _ = to.function(types[at]));
        Ok(())
    }

    fn parse_code_section(&mut self, to: &mut CodeSection, from: wasmparser::CodeSectionReader) -> Outcome {
        let bodies = from.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.old.clone().into_iter().try_for_each(|at| self.parse_function_body(to, bodies[at].clone()))
    }
}

pub fn rewrite(path: &Path) -> Result<()> {
    let bytes = std::fs::read(path)?;
    let mut module = Module::new();
    Order::of(&bytes)?.parse_core_module(&mut module, Parser::new(0), &bytes)?;
    Ok(std::fs::write(path, module.finish())?)
}
