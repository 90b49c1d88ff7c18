//! Gradients of branches and loops. Their regions run again on the way back.
//!
//! A loop becomes three: one counts the turns, one records the values that each turn starts from, and one goes back.

use std::collections::HashSet;

use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::{If, Prim, While};
use tensorlathe_ir::{DType, Dim, Graph, Result, Symbol, ValueId};

use crate::{Gradients, Step, through, zeros};

/// Copies a region into `b`, to run it again.
fn inline(b: &Builder, region: &Graph, args: &[ValueId]) -> Result<Vec<ValueId>> {
    if region.live_nodes().iter().any(|node| matches!(node.op, Prim::Random(_))) {
        unsupported!("random numbers in a branch or a loop have no gradient");
    }
    b.inline(region, args)
}

/// Gives the `wanted` operands, after the condition, the gradients in turn.
fn dealt(s: &Step, wanted: &[bool], found: Vec<ValueId>) -> Gradients {
    let mut found = found.into_iter();
    let all = [&false].into_iter().chain(wanted).map(|&is_wanted| is_wanted.then(|| found.next())?);
    all.take(s.x.len()).collect()
}

pub fn branch(s: &Step, op: &If) -> Result<Gradients> {
    let back = |at: usize| {
        let found = through(s, &s.x[1..], &s.wanted[1..], s.given, &|args| inline(s, &op.branches[at].0, args))?;
        Ok(found.into_iter().flatten().collect())
    };
    Ok(dealt(s, &s.wanted[1..], s.branch(s.x[0], &|| back(0), &|| back(1))?))
}

/// How many turns the loop takes. Only what decides that is carried, which for a counted loop is its counter.
fn turns(s: &Step, body: &Graph, carried: usize) -> Result<Dim> {
    let mut decides = vec![false; carried];
    let mut roots = vec![body.outputs[0].value];
    loop {
        let nodes = body.needed_since(Default::default(), &roots);
        let used: HashSet<ValueId> = nodes.iter().flat_map(|node| &node.operands).chain(&roots).copied().collect();
        let symbols: HashSet<Symbol> = nodes.iter().flat_map(|node| body.symbols_of(node)).collect();
        let changes_size = |at: usize| {
            let before = body.ty(body.inputs[at].value);
            let after = body.ty(body.outputs[at + 1].value);
            before != after && before.dims.iter().flat_map(Dim::symbols).any(|own| symbols.contains(&own))
        };
        let is_new = |&at: &usize| !decides[at] && (used.contains(&body.inputs[at].value) || changes_size(at));
        let Some(at) = (0..carried).find(is_new) else { break };
        decides[at] = true;
        roots.push(body.outputs[at + 1].value);
    }
    let turn = |state: &[ValueId]| {
        let next = inline(s, body, &[&state[2..], &s.x[1 + carried..]].concat())?;
        let kept = (0..carried).map(|at| if decides[at] { next[at + 1] } else { state[at + 2] });
        Ok([s.add(state[0], 1.0)?, next[0]].into_iter().chain(kept).collect())
    };
    let start = [&[s.scalar(DType::I32, 0.0)?], &s.x[..=carried]].concat();
    Ok(s.read_sizes(s.repeat_while(&start, &|state| Ok(state[1]), &turn)?[0])?.remove(0))
}

pub fn repeat(s: &Step, op: &While) -> Result<Gradients> {
    let body = &*op.body.0;
    let carried = op.types.len();
    let (start, fixed) = s.x[1..].split_at(carried);
    let is_float = |at: usize| s.dtype(s.x[at + 1]).is_float();
    let wanted: Vec<bool> = (0..s.x.len() - 1).map(|at| is_float(at) && (at < carried || s.wanted[at + 1])).collect();
    let floats = wanted[..carried].iter().filter(|&&own| own).count();

    // `sums` has the gradients of the carried floats after a turn, and then what the others have gathered so far.
    let back = |state: &[ValueId], sums: &[ValueId]| {
        let mut seeds = sums.iter().copied();
        let given: Gradients =
            [false].iter().chain(&wanted[..carried]).map(|&own| own.then(|| seeds.next())?).collect();
        let found = through(s, &[state, fixed].concat(), &wanted, &given, &|args| inline(s, body, args))?;
        let gathered = |(at, own): (usize, ValueId)| if at < floats { Ok(own) } else { s.add(sums[at], own) };
        found.into_iter().flatten().enumerate().map(gathered).collect::<Result<Vec<_>>>()
    };
    let last = |at: usize| match s.results.get(at) {
        Some(&result) => s.given[at].map_or_else(|| zeros(s, result), Ok),
        None => zeros(s, s.x[at + 1]),
    };
    let sums = (0..wanted.len()).filter(|&at| wanted[at]).map(last).collect::<Result<Vec<_>>>()?;

    // A trial shows which values the way back reads. A list of outputs is usually not among them.
    let mark = s.mark();
    let trial: Vec<ValueId> = s.results.iter().map(|&own| s.opaque(s.ty(own))).collect();
    let read: HashSet<ValueId> = s.sources_since(mark, &back(&trial, &sums)?);
    let is_kept = |&at: &usize| read.contains(&trial[at]) || s.ty(start[at]) != op.types[at];
    let kept: Vec<usize> = (0..carried).filter(is_kept).collect();
    s.undo(mark);

    let count = turns(s, body, carried)?;
    let record = |turn, state: &[ValueId]| {
        let next = inline(s, body, &[&state[..carried], fixed].concat())?;
        let tapes = kept.iter().zip(&state[carried..]).map(|(&at, &tape)| s.list_set(tape, turn, state[at], false));
        next[1..].iter().map(|&own| Ok(own)).chain(tapes).collect()
    };
    let blank = kept.iter().map(|_| s.blank_list(count.greatest(1)));
    let tapes = s.repeat_counted(&count, &start.iter().copied().chain(blank).collect::<Vec<_>>(), &record)?;
    let unwind = |turn, sums: &[ValueId]| {
        let turn = s.sub(s.sizes(DType::I32, &[], vec![&count - 1])?, turn)?;
        let mut state = start.to_vec();
        for (&at, &tape) in kept.iter().zip(&tapes[carried..]) {
            state[at] = s.list_get(tape, turn)?;
        }
        back(&state, sums)
    };
    Ok(dealt(s, &wanted, s.repeat_counted(&count, &sums, &unwind)?))
}
