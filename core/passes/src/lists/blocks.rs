//! Collects a loop's items in tensors that it carries, for runtimes whose loops cannot stack.
//!
//! LiteRT and TensorFlow copy a written tensor at every iteration. So the iterations are split among nested loops: the
//! innermost fills a block of a few rows, the next gathers a few blocks, and only the outermost, which seldom repeats,
//! carries the whole list.

use tensorlathe_builder::{Builder, Iteration, IterationResult, Repeated};
use tensorlathe_ir::prim::Binary;
use tensorlathe_ir::{DType, Dim, Result, Type, ValueId};

use super::Collecting;

/// The iterations of each inner loop. With three loops, the whole list is copied once in 1,024 iterations.
pub const BLOCK: i64 = 32;
/// Copying this many rows at each iteration costs no more than the copies of a further loop would.
const MOST_ROWS_OF_ONE_LOOP: i64 = 2 * BLOCK;

/// One of the nested loops.
enum Level {
    /// Writes each item to the next row of a tensor of this many rows, and ends when that is full.
    Rows(Dim),
    /// Joins each item to a vector, and ends after some number of iterations or only with the whole loop.
    Joined { most_iterations: Option<i64> },
}

impl Level {
    fn row_count(&self) -> Option<&Dim> {
        match self {
            Self::Rows(count) => Some(count),
            Self::Joined { .. } => None,
        }
    }

    fn most_iterations(&self) -> Option<i64> {
        match self {
            Self::Rows(count) => count.known(),
            Self::Joined { most_iterations } => *most_iterations,
        }
    }

    /// A list to which nothing has been written, for items that are vectors of `item_length`.
    fn blank_list(&self, b: &Builder, dtype: DType, item_length: Dim) -> Result<ValueId> {
        match self {
            Self::Rows(count) => b.filled(dtype, 0.0, vec![count.clone(), item_length]),
            // A vector starts with a spare element, since LiteRT's loops cannot carry an empty tensor.
            Self::Joined { .. } => b.filled(dtype, 0.0, vec![Dim::ONE]),
        }
    }

    /// The list with the item of iteration number `row` in it.
    fn write(&self, b: &Builder, list: ValueId, row: ValueId, item: ValueId) -> Result<ValueId> {
        match self {
            Self::Rows(_) => write_row(b, list, row, item),
            Self::Joined { .. } => b.concat(&[list, item], 0),
        }
    }

    /// The elements of a finished list, without any spare one.
    fn as_vector(&self, b: &Builder, list: ValueId) -> Result<ValueId> {
        match self {
            Self::Rows(_) => b.flatten(list),
            Self::Joined { .. } => b.narrow(list, 0, 1, b.dims(list).remove(0) - 1),
        }
    }
}

/// The loops for a number of iterations, from the innermost out.
fn levels(trip_count: Option<&Dim>, collecting: Collecting) -> Vec<Level> {
    let block = || Level::Rows(BLOCK.into());
    match trip_count {
        Some(count) if collecting == Collecting::InPlace => vec![Level::Rows(count.clone())],
        Some(count @ Dim::Known(..=MOST_ROWS_OF_ONE_LOOP)) => vec![Level::Rows(count.clone())],
        Some(count @ Dim::Known(number)) if *number <= BLOCK * MOST_ROWS_OF_ONE_LOOP => {
            vec![block(), Level::Rows(count.div_ceil(BLOCK))]
        }
        Some(count @ Dim::Known(_)) => vec![block(), block(), Level::Rows(count.div_ceil(BLOCK * BLOCK))],
        _ => vec![block(), Level::Joined { most_iterations: Some(BLOCK) }, Level::Joined { most_iterations: None }],
    }
}

/// Does what [`Builder::repeat`] does, with loops that stack nothing.
pub fn repeat(
    b: &Builder,
    starts: ValueId,
    initial: &[ValueId],
    trip_count: Option<&Dim>,
    iteration: Iteration,
    collecting: Collecting,
) -> Result<Repeated> {
    let item_types = item_types(b, initial, iteration)?;
    let levels = levels(trip_count, collecting);
    if let [Level::Rows(row_count)] = &levels[..] {
        return repeat_in_one_loop(b, starts, initial, iteration, row_count, &item_types);
    }

    // If the trip count is not known, one more carried value counts the iterations.
    let mut initial_with_counter = initial.to_vec();
    if trip_count.is_none() {
        initial_with_counter.push(b.scalar(DType::I32, 0.0)?);
    }
    let counted_iteration = |state: &[ValueId]| {
        let mut outcome = iteration(&state[..initial.len()])?;
        if let Some(&counter) = state.get(initial.len()) {
            outcome.next.push(b.add(counter, 1.0)?);
        }
        Ok(outcome)
    };
    let nest = Nest { b, iteration: &counted_iteration, item_types: &item_types };
    let IterationResult { next: mut last, items: lists, .. } = nest.run(&levels, starts, &initial_with_counter)?;

    let trip_count = match trip_count {
        Some(count) => count.clone(),
        None => b.read_sizes(last.remove(initial.len()))?.remove(0),
    };
    let mut stacks = Vec::new();
    for (&list, item_type) in lists.iter().zip(&item_types) {
        let written = b.narrow(list, 0, 0, &trip_count * Dim::product(&item_type.dims))?;
        stacks.push(b.reshape(written, stack_dims(&trip_count, item_type))?);
    }
    Ok(Repeated { last, stacks })
}

/// The types of the items that an iteration gives. They are found by building one, which is then undone.
fn item_types(b: &Builder, initial: &[ValueId], iteration: Iteration) -> Result<Vec<Type>> {
    let mark = b.mark();
    let placeholders: Vec<ValueId> = initial.iter().map(|&value| b.opaque(b.ty(value))).collect();
    let types = iteration(&placeholders)?.items.iter().map(|&item| b.ty(item)).collect();
    b.undo(mark);
    Ok(types)
}

fn stack_dims(count: &Dim, item_type: &Type) -> Vec<Dim> {
    [std::slice::from_ref(count), &item_type.dims].concat()
}

fn write_row(b: &Builder, list: ValueId, row: ValueId, item: ValueId) -> Result<ValueId> {
    b.scatter_rows(list, b.reshape(row, vec![Dim::ONE])?, item, None)
}

/// For a loop that takes exactly `trip_count` iterations. After its own values, it carries the number of the row to
/// write, and the stacks.
fn repeat_in_one_loop(
    b: &Builder,
    starts: ValueId,
    initial: &[ValueId],
    iteration: Iteration,
    trip_count: &Dim,
    item_types: &[Type],
) -> Result<Repeated> {
    let row_position = initial.len();
    let first_stack_position = row_position + 1;
    let writing_iteration = |state: &[ValueId]| {
        let row = state[row_position];
        let IterationResult { again, mut next, items } = iteration(&state[..row_position])?;
        next.push(b.add(row, 1.0)?);
        for (&stack, item) in state[first_stack_position..].iter().zip(items) {
            next.push(write_row(b, stack, row, item)?);
        }
        Ok(IterationResult { again, next, items: vec![] })
    };

    let blank_stack = |item_type: &Type| b.filled(item_type.dtype, 0.0, stack_dims(trip_count, item_type));
    let blank_stacks = item_types.iter().map(blank_stack).collect::<Result<Vec<_>>>()?;
    let first_row = b.scalar(DType::I32, 0.0)?;
    let state = [initial, &[first_row], &blank_stacks].concat();
    let results = b.repeat(starts, &state, None, &writing_iteration)?.last;
    Ok(Repeated { last: results[..row_position].to_vec(), stacks: results[first_stack_position..].to_vec() })
}

/// What all levels of the nested loops share.
struct Nest<'a> {
    b: &'a Builder,
    /// One iteration of the original loop.
    iteration: Iteration<'a>,
    item_types: &'a [Type],
}

impl Nest<'_> {
    /// Runs the outermost of `levels`, as if that were one iteration. Each item is a vector that starts with the
    /// elements of the iterations taken. Only the last block of the whole loop can have unused rows.
    fn run(&self, levels: &[Level], starts: ValueId, initial: &[ValueId]) -> Result<IterationResult> {
        let b = self.b;
        let Some((level, inner_levels)) = levels.split_last() else {
            let outcome = (self.iteration)(initial)?;
            let items = outcome.items.iter().map(|&item| b.flatten(item)).collect::<Result<_>>()?;
            return Ok(IterationResult { items, ..outcome });
        };

        // After the original loop's values come whether that goes on, the number of this level's iteration, and the
        // lists.
        let condition_position = initial.len();
        let row_position = condition_position + 1;
        let first_list_position = row_position + 1;
        let level_iteration = |state: &[ValueId]| {
            let row = state[row_position];
            let always = b.scalar(DType::Bool, 1.0)?;
            let IterationResult { again, mut next, items } =
                self.run(inner_levels, always, &state[..condition_position])?;
            let next_row = b.add(row, 1.0)?;
            next.extend([again, next_row]);
            for (&list, item) in state[first_list_position..].iter().zip(items) {
                next.push(level.write(b, list, row, item)?);
            }
            let again = match level.most_iterations() {
                Some(most) => b.binary(Binary::And, again, b.less(next_row, most as f64)?)?,
                None => again,
            };
            Ok(IterationResult { again, next, items: vec![] })
        };

        let inner_row_count = Dim::product(inner_levels.iter().filter_map(Level::row_count));
        let mut blank_lists = Vec::new();
        for item_type in self.item_types {
            blank_lists.push(level.blank_list(b, item_type.dtype, &inner_row_count * Dim::product(&item_type.dims))?);
        }
        let first_row = b.scalar(DType::I32, 0.0)?;
        let state = [initial, &[starts, first_row], &blank_lists].concat();
        let results = b.repeat(starts, &state, None, &level_iteration)?.last;

        let items =
            results[first_list_position..].iter().map(|&list| level.as_vector(b, list)).collect::<Result<_>>()?;
        Ok(IterationResult { again: results[condition_position], next: results[..condition_position].to_vec(), items })
    }
}
