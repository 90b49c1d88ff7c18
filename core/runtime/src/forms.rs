//! Works out the element types and shapes of a task's results, from those that its operands have in one run.

use std::collections::HashMap;

use tensorlathe_cpu::{ConcreteType, Program, Task, concrete_results};
use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{DType, Result, Symbol, Type, ValueId, element_count, list};

use crate::plan::Step;
use crate::store::Store;

/// A step whose operands have been checked, with the sizes at which that was done.
pub struct Checked {
    /// The step's task with its symbols replaced, if it has any.
    pub task: Option<Box<Task>>,
    /// It is `None` if only running the task tells its results' sizes.
    pub forms: Option<Vec<ConcreteType>>,
    /// Whether the result has its operand's elements in their order.
    pub only_reshapes: bool,
    /// The operands that are no constants, each with its rank unless its slot is empty, and all their sizes.
    computed: Vec<(ValueId, Option<usize>)>,
    shapes: Vec<usize>,
    sizes: Vec<(Symbol, Option<i64>)>,
}

impl Checked {
    pub fn new(step: &Step, store: &Store, symbols: &HashMap<Symbol, i64>) -> Result<Self> {
        let used_symbols = step.task.op().map_or(vec![], Prim::used_symbols);
        let task = match &step.task {
            Task::Op(op) if !used_symbols.is_empty() => {
                Some(Box::new(Task::Op(op.substitute(&|symbol| symbols.get(symbol).map(|&size| size.into())))))
            }
            _ => None,
        };
        let types: Vec<Type> = step.operands.iter().map(|&value| store.ty(value)).collect();
        let forms = result_forms(task.as_deref().unwrap_or(&step.task), &types)?;
        let computed = step.operands.iter().filter(|&&value| store.graph.constant(value).is_none());
        Ok(Self {
            task,
            forms,
            only_reshapes: only_reshapes(&step.task, &types),
            computed: computed.clone().map(|&value| (value, store.shape(value).map(<[usize]>::len))).collect(),
            shapes: computed.filter_map(|&value| store.shape(value)).flatten().copied().collect(),
            sizes: used_symbols.iter().map(|symbol| (symbol.clone(), symbols.get(symbol).copied())).collect(),
        })
    }

    /// Whether the operands' shapes, and the symbols that the op uses, are what they were.
    pub fn still_holds(&self, store: &Store, symbols: &HashMap<Symbol, i64>) -> bool {
        let mut sizes = self.shapes.iter();
        let is_as_it_was = |&(value, rank): &(ValueId, Option<usize>)| {
            let shape = store.shape(value);
            shape.map(<[usize]>::len) == rank && shape.into_iter().flatten().all(|size| sizes.next() == Some(size))
        };
        self.computed.iter().all(is_as_it_was)
            && self.sizes.iter().all(|(symbol, size)| symbols.get(symbol) == size.as_ref())
    }
}

/// A transpose that moves only axes of one element does, as those of heads do in a decoding step.
fn only_reshapes(task: &Task, operands: &[Type]) -> bool {
    match task {
        Task::Op(Prim::Reshape(_)) => true,
        Task::Op(Prim::Transpose(op)) => op.perm.iter().filter(|&&axis| !operands[0].dims[axis].is(1)).is_sorted(),
        _ => false,
    }
}

/// Checks the operands. Gives `None` if only running the task tells its results' sizes.
fn result_forms(task: &Task, operands: &[Type]) -> Result<Option<Vec<ConcreteType>>> {
    let forms = match task {
        Task::Op(op @ (Prim::NonZero(_) | Prim::Unique(_) | Prim::Suppress(_))) => {
            op.infer(&operands.iter().collect::<Vec<_>>())?;
            return Ok(None);
        }
        Task::Op(op) => concrete_results(op, operands)?,
        Task::Elementwise(program) => vec![(DType::F32, broadcast_shape(program, operands.to_vec())?)],
        Task::WithEpilogue { op, arity, epilogue } => {
            let (op_operands, epilogue_operands) = operands.split_at(*arity);
            let results = op.infer(&op_operands.iter().collect::<Vec<_>>())?;
            let shape = broadcast_shape(epilogue, [&results, epilogue_operands].concat())?;
            // The epilogue works in place, so it cannot broadcast the product.
            let product = &results[0];
            ensure!(product.shape().as_ref() == Some(&shape), "{product} cannot be widened to {}", list(&shape));
            vec![(DType::F32, shape)]
        }
    };
    Ok(Some(forms))
}

/// The shape that a program's operands broadcast to, once they are padded.
fn broadcast_shape(program: &Program, mut operands: Vec<Type>) -> Result<Vec<usize>> {
    for &(operand, length) in &program.padded {
        if let Some(last) = operands[operand].dims.last_mut() {
            *last = length.into();
        }
    }
    // Every binary op broadcasts alike, so `Add` stands for them all.
    let mut result = operands[0].clone();
    for operand in &operands[1..] {
        result = Prim::from(Binary::Add).infer(&[&result, operand])?.remove(0);
    }
    let shape = result.shape().ok_or_else(|| invalid!("the shape {} is not known", list(&result.dims)))?;
    for &(operand, _) in &program.padded {
        ensure!(operands[operand].dims == result.dims, "a padded operand cannot be widened to {}", list(&shape));
    }
    element_count(result.dtype, &shape)?;
    Ok(shape)
}
