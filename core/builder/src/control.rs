//! Builds branches and loops.
//!
//! A region is first built in place, where it sees the constants and sizes around it. Then its nodes are cut out into
//! a graph of their own, by `control_regions`, and whatever they used from before the cut becomes an operand.

use std::collections::BTreeSet;

use tensorlathe_ir::prim::{If, Prim, While, permute};
use tensorlathe_ir::{DType, Dim, Mark, Result, Symbol, Type, ValueId};

use crate::Builder;

/// Each round of typing a loop widens some carried value, and real loops settle in three or four.
const MOST_ROUNDS: usize = 24;

type Block<'a, T> = &'a dyn Fn(&[ValueId]) -> Result<T>;
type CountedTurn<'a> = &'a dyn Fn(ValueId, &[ValueId]) -> Result<Vec<ValueId>>;

/// Builds one turn of a loop from the values that it carries.
pub type Iteration<'a> = Block<'a, IterationResult>;

/// What a turn gives.
pub struct IterationResult {
    /// Whether there is another turn.
    pub again: ValueId,
    pub next: Vec<ValueId>,
    /// Values to stack. Their shapes must be the same at every turn.
    pub items: Vec<ValueId>,
}

/// What a loop gives.
pub struct Repeated {
    pub last: Vec<ValueId>,
    /// For each item, those of all turns along a new first axis.
    pub stacks: Vec<ValueId>,
}

impl Builder {
    /// Makes a scalar `bool` of a tensor that has one element.
    fn condition(&self, value: ValueId) -> Result<ValueId> {
        self.cast(self.reshape(value, vec![])?, DType::Bool)
    }

    /// The results of `then` if `condition` holds, and otherwise those of `otherwise`.
    pub fn branch(
        &self,
        condition: ValueId,
        then: &dyn Fn() -> Result<Vec<ValueId>>,
        otherwise: &dyn Fn() -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let condition = self.condition(condition)?;
        if let Some(constant) = self.splat(condition) {
            return if constant != 0.0 { then() } else { otherwise() };
        }
        let mark = self.mark();
        let before = self.contents();
        let mut then_values = self.with_contents(then()?, &before)?;
        self.restore(&before);
        let mut else_values = self.with_contents(otherwise()?, &before)?;
        self.restore(&before);
        ensure!(then_values.len() == else_values.len(), "its branches give different numbers of results");
        for (then_value, else_value) in then_values.iter_mut().zip(&mut else_values) {
            if then_value != else_value {
                [*then_value, *else_value] = self.alike(*then_value, *else_value)?;
            }
        }
        let forms = self.forms(&then_values);
        let results = self.emit_if(mark, condition, self.unbundled(&then_values), &self.unbundled(&else_values))?;
        Ok(self.without_contents(self.bundled(&forms, &results), &before))
    }

    /// Cuts the two branches built since `mark` out into an `If`. An earlier value that both give bypasses it.
    fn emit_if(
        &self,
        mark: Mark,
        condition: ValueId,
        then_values: Vec<ValueId>,
        else_values: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let is_shared = |index: usize| then_values[index] == else_values[index] && mark.had(then_values[index]);
        let count = then_values.len().min(else_values.len());
        let differing: Vec<usize> = (0..count).filter(|&index| !is_shared(index)).collect();
        let then_outputs = permute(&then_values, &differing);
        let else_outputs = permute(else_values, &differing);

        let inner_symbols = self.symbols_since(mark);
        let mut symbols = Vec::new();
        let mut types = Vec::new();
        for (&a, &b) in then_outputs.iter().zip(&else_outputs) {
            types.push(self.join_types(&self.ty(a), &self.ty(b), &inner_symbols, &mut symbols)?);
        }
        let (branches, captures) = self.cut(mark, &[], [&then_outputs, &else_outputs])?;
        let operands = [&[condition], &captures[..]].concat();
        let outputs = self.emit_all(Prim::If(If { branches, types, symbols }), &operands)?;

        let mut results = then_values;
        for (&index, output) in differing.iter().zip(outputs) {
            results[index] = output;
        }
        Ok(results)
    }

    /// A type that covers what two branches give. A size gets a fresh symbol, which is added to `symbols`, if the
    /// branches disagree on it or if it has a symbol that only they know.
    fn join_types(
        &self,
        a: &Type,
        b: &Type,
        inner_symbols: &BTreeSet<Symbol>,
        symbols: &mut Vec<Symbol>,
    ) -> Result<Type> {
        if a.dtype != b.dtype || a.rank() != b.rank() {
            unsupported!("its branches give {a} and {b}; if a size decides between them, set the input's shape");
        }
        let mut dims = Vec::new();
        for (a_size, b_size) in a.dims.iter().zip(&b.dims) {
            if a_size == b_size && !a_size.symbols().iter().any(|symbol| inner_symbols.contains(symbol)) {
                dims.push(a_size.clone());
            } else {
                dims.push(self.push_fresh_size(symbols));
                self.limit(&symbols[symbols.len() - 1], &a_size.greatest(b_size));
            }
        }
        Ok(a.with_dims(dims))
    }

    /// Applies `body` to `start` for as long as `goes_on` holds.
    pub fn repeat_while(
        &self,
        start: &[ValueId],
        goes_on: Block<ValueId>,
        body: Block<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let starts = self.condition(goes_on(start)?)?;
        // Even a loop that never turns has to be built, if only its body tells what a list would hold.
        if self.splat(starts) == Some(0.0) && !start.iter().any(|&value| self.is_blank(value)) {
            return Ok(start.to_vec());
        }
        let turn = |state: &[ValueId]| {
            let next = body(state)?;
            ensure!(next.len() == state.len(), "its body takes {} values and gives {}", state.len(), next.len());
            Ok(IterationResult { again: self.condition(goes_on(&next)?)?, next, items: vec![] })
        };
        Ok(self.repeat(starts, start, None, &turn)?.last)
    }

    /// Takes a first turn if `starts` holds, and more while they ask for it. `turns` is their number, if that is known.
    ///
    /// The types of the carried values are found in rounds. Each builds a turn, and undoes it if a type had to change.
    pub fn repeat(&self, starts: ValueId, start: &[ValueId], turns: Option<&Dim>, turn: Iteration) -> Result<Repeated> {
        let before = self.contents();
        let mut start = self.with_contents(start.to_vec(), &before)?;
        let mut carried = Carried::new(self.unbundled(&start));
        for _ in 0..MOST_ROUNDS {
            let mark = self.mark();
            let forms = self.forms(&start);
            let parameters = carried.parameters(self);
            let state = self.bundled(&forms, &parameters);
            let mut turned = self.build_turn(&state, &before, turn)?;

            let list_changes = self.list_changes(&state, &turned.next, mark);
            if !list_changes.is_empty() {
                self.undo(mark);
                for ListChange { index, element, is_ragged } in list_changes {
                    let list = start[index];
                    start[index] = if is_ragged { self.ragged(list, &element)? } else { self.list_of(list, &element)? };
                }
                carried = Carried::new(self.unbundled(&start));
                continue;
            }
            turned.next = self.unbundled(&turned.next);
            if carried.widen(self, &parameters, &turned.next)? {
                self.undo(mark);
                continue;
            }
            if self.splat(starts) == Some(0.0) && turned.items.is_empty() {
                self.undo(mark);
                return Ok(Repeated { last: self.without_contents(start, &before), stacks: vec![] });
            }
            let Repeated { last, stacks } = self.emit_while(mark, starts, carried, &parameters, turned, turns)?;
            return Ok(Repeated { last: self.without_contents(self.bundled(&forms, &last), &before), stacks });
        }
        unsupported!("the types of the values that it carries do not settle")
    }

    /// Builds one turn from `state`. Both that and the next state end with the contents of the variables.
    fn build_turn(&self, state: &[ValueId], before: &[Option<ValueId>], turn: Iteration) -> Result<IterationResult> {
        let IterationResult { again, next, items } = turn(&self.without_contents(state.to_vec(), before))?;
        let mut next = self.with_contents(next, before)?;
        self.restore(before);
        // What comes in as a ragged list must go out as one.
        for (next, &current) in next.iter_mut().zip(state) {
            if *next != current && self.parts(current).is_some() {
                [*next, _] = self.alike(*next, current)?;
            }
        }
        Ok(IterationResult { again, next, items })
    }

    /// Cuts the turn built since `mark` out into a `While`, which carries only the values that change.
    fn emit_while(
        &self,
        mark: Mark,
        starts: ValueId,
        carried: Carried,
        parameters: &[ValueId],
        turned: IterationResult,
        turns: Option<&Dim>,
    ) -> Result<Repeated> {
        let Carried { start, types, mut symbols } = carried;
        let changing: Vec<usize> = (0..parameters.len()).filter(|&index| types[index].is_some()).collect();
        let item_types: Vec<Type> = turned.items.iter().map(|&item| self.ty(item)).collect();
        let body_results = [vec![turned.again], permute(&turned.next, &changing), turned.items].concat();
        let ([body], captures) = self.cut(mark, &permute(parameters, &changing), [&body_results])?;

        let mut types: Vec<Type> = types.into_iter().flatten().collect();
        if !item_types.is_empty() {
            let length = turns.cloned().unwrap_or_else(|| self.push_fresh_size(&mut symbols));
            for item in &item_types {
                types.push(item.with_dims([std::slice::from_ref(&length), &item.dims].concat()));
            }
        }
        let op = Prim::While(While { body, types, symbols, stacks: item_types.len() });
        let mut results = self.emit_all(op, &[vec![starts], permute(&start, &changing), captures].concat())?;

        let stacks = results.split_off(changing.len());
        let mut last = start;
        for (&index, result) in changing.iter().zip(results) {
            last[index] = result;
        }
        Ok(Repeated { last, stacks })
    }

    /// Applies `body` to `start` `count` times. It gets the number of the turn, as an `int32`.
    pub fn repeat_counted(&self, count: &Dim, start: &[ValueId], body: CountedTurn) -> Result<Vec<ValueId>> {
        let count = self.sizes(DType::I32, &[], vec![count.clone()])?;
        let turn = |state: &[ValueId]| Ok([vec![self.add(state[0], 1.0)?], body(state[0], &state[1..])?].concat());
        let start = [&[self.scalar(DType::I32, 0.0)?], start].concat();
        Ok(self.repeat_while(&start, &|state| self.less(state[0], count), &turn)?.split_off(1))
    }

    /// The lists that a turn shows to need another form.
    fn list_changes(&self, state: &[ValueId], next: &[ValueId], mark: Mark) -> Vec<ListChange> {
        let inner_symbols = self.symbols_since(mark);
        let mut changes = Vec::new();
        for (index, &current) in state.iter().enumerate() {
            let next = next[index];
            if self.is_blank(next) {
                continue;
            }
            let Some(element) = self.element_type(next) else { continue };
            let shape_varies = element.dims.iter().flat_map(Dim::symbols).any(|symbol| inner_symbols.contains(&symbol));
            let becomes_ragged = self.dtype(next) == DType::VARIANT && self.parts(current).is_none();
            if self.is_blank(current) || becomes_ragged {
                changes.push(ListChange { index, element, is_ragged: shape_varies || becomes_ragged });
            }
        }
        changes
    }

    /// `values`, and then the contents of the variables that had some `before`.
    fn with_contents(&self, mut values: Vec<ValueId>, before: &[Option<ValueId>]) -> Result<Vec<ValueId>> {
        let contents = self.contents();
        if contents.iter().flatten().count() != before.iter().flatten().count() {
            unsupported!("it gives a variable its first value, which is not supported in a branch or loop");
        }
        values.extend(contents.into_iter().flatten());
        Ok(values)
    }

    /// Undoes `with_contents`, and gives the variables those contents.
    fn without_contents(&self, mut values: Vec<ValueId>, before: &[Option<ValueId>]) -> Vec<ValueId> {
        let mut contents = values.split_off(values.len() - before.iter().flatten().count()).into_iter();
        self.restore(&before.iter().map(|had| had.and_then(|_| contents.next())).collect::<Vec<_>>());
        values
    }

    /// A new symbolic size, whose symbol is added to `symbols`.
    fn push_fresh_size(&self, symbols: &mut Vec<Symbol>) -> Dim {
        symbols.push(self.fresh(Symbol::size));
        symbols[symbols.len() - 1].clone().into()
    }
}

/// The form that the carried list at `index` must have before the loop starts.
struct ListChange {
    index: usize,
    element: Type,
    is_ragged: bool,
}

/// What a loop carries. A value is taken to stay as it is, until a turn shows that it does not. It then gets a type.
struct Carried {
    start: Vec<ValueId>,
    types: Vec<Option<Type>>,
    /// The sizes in those types that change from turn to turn.
    symbols: Vec<Symbol>,
}

impl Carried {
    fn new(start: Vec<ValueId>) -> Self {
        Self { types: vec![None; start.len()], start, symbols: vec![] }
    }

    /// The values that a turn starts from.
    fn parameters(&self, b: &Builder) -> Vec<ValueId> {
        let parameter = |(&start, ty): (&ValueId, &Option<Type>)| match ty {
            Some(ty) => b.opaque(ty.clone()),
            None => start,
        };
        self.start.iter().zip(&self.types).map(parameter).collect()
    }

    /// Makes the types cover those of `next`. Says whether any had to change.
    fn widen(&mut self, b: &Builder, parameters: &[ValueId], next: &[ValueId]) -> Result<bool> {
        let mut has_changed = false;
        for index in (0..next.len()).filter(|&index| next[index] != parameters[index]) {
            let current = b.ty(parameters[index]);
            let next = b.ty(next[index]);
            if (current.dtype, current.rank()) != (next.dtype, next.rank()) {
                unsupported!("a value that it carries changes from {current} to {next}");
            }
            let widen_size = |(size, next_size): (&Dim, &Dim)| {
                let covers = size == next_size || size.symbol().is_some_and(|symbol| self.symbols.contains(symbol));
                if covers { size.clone() } else { b.push_fresh_size(&mut self.symbols) }
            };
            let widened = Some(current.with_dims(current.dims.iter().zip(&next.dims).map(widen_size).collect()));
            has_changed |= std::mem::replace(&mut self.types[index], widened.clone()) != widened;
        }
        Ok(has_changed)
    }
}
