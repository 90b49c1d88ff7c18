//! Collects a loop's items in tensors that it carries, for runtimes whose loops cannot stack.
//!
//! LiteRT and TensorFlow copy a written tensor at every turn. So the turns are split among nested loops: the innermost fills a
//! block of a few rows, the next gathers a few blocks, and only the outermost, which seldom turns, carries the whole list.

use tensorlathe_builder::{Builder, Repeated, Turn, Turned};
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};

use super::Collecting;

/// The turns of each inner loop. With three loops, the whole list is copied once in 1,024 turns.
pub const BLOCK: i64 = 32;
/// Copying this many rows at each turn costs no more than the copies of a further loop would.
const MOST_ROWS_OF_ONE_LOOP: i64 = 2 * BLOCK;

/// One of the nested loops.
enum Level {
    /// Writes each item to the next row of a tensor of this many rows, and ends when that is full.
    Rows(Dim),
    /// Joins each item to a vector, and ends after some number of turns or only with the whole loop.
    Joined(Option<i64>),
}

/// The loops for a number of turns, from the innermost out.
fn levels(turns: Option<&Dim>, collecting: Collecting) -> Vec<Level> {
    let block = || Level::Rows(BLOCK.into());
    match turns {
        Some(turns) if collecting == Collecting::InPlace => vec![Level::Rows(turns.clone())],
        Some(turns @ Dim::Known(..=MOST_ROWS_OF_ONE_LOOP)) => vec![Level::Rows(turns.clone())],
        Some(turns @ Dim::Known(count)) if *count <= BLOCK * MOST_ROWS_OF_ONE_LOOP => {
            vec![block(), Level::Rows(turns.div_ceil(BLOCK))]
        }
        Some(turns @ Dim::Known(_)) => vec![block(), block(), Level::Rows(turns.div_ceil(BLOCK * BLOCK))],
        _ => vec![block(), Level::Joined(Some(BLOCK)), Level::Joined(None)],
    }
}

/// Does what [`Builder::repeat`] does, with loops that stack nothing.
pub fn repeat(
    builder: &Builder,
    starts: ValueId,
    start: &[ValueId],
    turns: Option<&Dim>,
    turn: Turn,
    collecting: Collecting,
) -> Result<Repeated> {
    let mark = builder.mark();
    let placeholders: Vec<ValueId> = start.iter().map(|&value| builder.opaque(builder.ty(value))).collect();
    let elements: Vec<Type> = turn(&placeholders)?.items.iter().map(|&item| builder.ty(item)).collect();
    builder.undo(mark);

    let levels = levels(turns, collecting);
    if let [Level::Rows(rows)] = &levels[..] {
        return in_one_loop(builder, starts, start, turn, rows, &elements);
    }
    // The last carried value counts the turns, where that has to be done.
    let counting_turn = |state: &[ValueId]| {
        let mut turned = turn(&state[..start.len()])?;
        turned
            .next
            .extend(state[start.len()..].iter().map(|&count| builder.add(count, 1.0)).collect::<Result<Vec<_>>>()?);
        Ok(turned)
    };
    let count = turns.is_none().then(|| builder.scalar(DType::I32, 0.0)).transpose()?;
    let start_with_count: Vec<ValueId> = start.iter().copied().chain(count).collect();
    let nest = Nest { builder, turn: &counting_turn, elements: &elements };
    let Turned { next: mut last, items: lists, .. } = nest.run(&levels, starts, &start_with_count)?;

    let counted = last.split_off(start.len());
    let turns = match turns {
        Some(turns) => turns.clone(),
        None => builder.read_sizes(counted[0])?.remove(0),
    };
    let stack = |(&list, element): (&ValueId, &Type)| {
        let filled = builder.narrow(list, 0, 0, &turns * Dim::product(&element.dims))?;
        builder.reshape(filled, [std::slice::from_ref(&turns), &element.dims].concat())
    };
    Ok(Repeated { last, stacks: lists.iter().zip(&elements).map(stack).collect::<Result<_>>()? })
}

fn with_row(builder: &Builder, list: ValueId, row: ValueId, item: ValueId) -> Result<ValueId> {
    builder.scatter_rows(list, builder.reshape(row, vec![Dim::ONE])?, item, None)
}

/// The loop takes exactly `rows` turns.
fn in_one_loop(
    builder: &Builder,
    starts: ValueId,
    start: &[ValueId],
    turn: Turn,
    rows: &Dim,
    elements: &[Type],
) -> Result<Repeated> {
    let blank =
        |element: &Type| builder.filled(element.dtype, 0.0, [std::slice::from_ref(rows), &element.dims].concat());
    let lists = elements.iter().map(blank).collect::<Result<Vec<_>>>()?;
    let writing_turn = |state: &[ValueId]| {
        let row = state[start.len()];
        let Turned { again, mut next, items } = turn(&state[..start.len()])?;
        next.push(builder.add(row, 1.0)?);
        for (&list, item) in state[start.len() + 1..].iter().zip(items) {
            next.push(with_row(builder, list, row, item)?);
        }
        Ok(Turned { again, next, items: vec![] })
    };
    let state = [start, &[builder.scalar(DType::I32, 0.0)?], &lists].concat();
    let mut last = builder.repeat(starts, &state, None, &writing_turn)?.last;
    let stacks = last.split_off(start.len() + 1);
    last.pop();
    Ok(Repeated { last, stacks })
}

struct Nest<'a> {
    builder: &'a Builder,
    turn: Turn<'a>,
    elements: &'a [Type],
}

impl Nest<'_> {
    /// Runs the outermost of `levels`, as if that were one turn. Each item is a vector that starts with the elements
    /// of the turns taken. Only the last block of the whole loop can have unused rows.
    fn run(&self, levels: &[Level], starts: ValueId, start: &[ValueId]) -> Result<Turned> {
        let builder = self.builder;
        let Some((level, inner)) = levels.split_last() else {
            let turned = (self.turn)(start)?;
            let items = turned.items.iter().map(|&item| builder.flatten(item)).collect::<Result<_>>()?;
            return Ok(Turned { items, ..turned });
        };
        let rows_of_item = Dim::product(inner.iter().filter_map(|level| match level {
            Level::Rows(rows) => Some(rows),
            Level::Joined(_) => None,
        }));
        let blank = |element: &Type| match level {
            Level::Rows(rows) => {
                builder.filled(element.dtype, 0.0, vec![rows.clone(), &rows_of_item * Dim::product(&element.dims)])
            }
            // A vector starts with a spare element, since LiteRT's loops cannot carry an empty tensor.
            Level::Joined(_) => builder.filled(element.dtype, 0.0, vec![Dim::ONE]),
        };
        let most_turns = match level {
            Level::Rows(rows) => rows.known(),
            Level::Joined(most) => *most,
        };

        // After the loop's own values come whether it goes on, this level's turn, and the lists.
        let carried = start.len();
        let level_turn = |state: &[ValueId]| {
            let row = state[carried + 1];
            let Turned { again, mut next, items } =
                self.run(inner, builder.scalar(DType::Bool, 1.0)?, &state[..carried])?;
            let next_row = builder.add(row, 1.0)?;
            next.extend([again, next_row]);
            for (&list, item) in state[carried + 2..].iter().zip(items) {
                next.push(match level {
                    Level::Rows(_) => with_row(builder, list, row, item)?,
                    Level::Joined(_) => builder.concat(&[list, item], 0)?,
                });
            }
            let again = match most_turns {
                Some(most) => builder.binary(Binary::And, again, builder.less(next_row, most as f64)?)?,
                None => again,
            };
            Ok(Turned { again, next, items: vec![] })
        };
        let lists = self.elements.iter().map(blank).collect::<Result<Vec<_>>>()?;
        let state = [start, &[starts, builder.scalar(DType::I32, 0.0)?], &lists].concat();
        let mut last = builder.repeat(starts, &state, None, &level_turn)?.last;

        let as_vector = |&list: &ValueId| match level {
            Level::Rows(_) => builder.flatten(list),
            Level::Joined(_) => builder.narrow(list, 0, 1, builder.dims(list).remove(0) - 1),
        };
        let items = last[carried + 2..].iter().map(as_vector).collect::<Result<_>>()?;
        let again = last[carried];
        last.truncate(carried);
        Ok(Turned { again, next: last, items })
    }
}
