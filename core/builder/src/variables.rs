//! Variables. The builder keeps each one's current value, so reads and writes leave no op behind.

use std::collections::HashMap;
use std::sync::Arc;

use tensorlathe_ir::{Constant, DType, Result, Type, ValueId};

use crate::Builder;

#[derive(Clone)]
pub struct Variable {
    pub name: Arc<str>,
    /// What it holds before the first run.
    pub initial: Option<Constant>,
    /// What it holds when a run starts.
    pub first: Option<ValueId>,
    /// What it holds after the ops built so far.
    pub current: Option<ValueId>,
}

#[derive(Default)]
pub(crate) struct Variables {
    /// In ascending order. Each is the handle of the variable at the same index of `declared`.
    handles: Vec<ValueId>,
    declared: Vec<Variable>,
    handle_by_name: HashMap<Arc<str>, ValueId>,
}

impl Builder {
    /// All variables must be declared before any branch or loop is built.
    pub fn declare_variable(&self, name: &str, initial: Option<Constant>, first: Option<ValueId>) {
        let handle = self.opaque(Type::new(DType::RESOURCE, vec![]));
        let name = Arc::<str>::from(name);
        let variables = &mut *self.variables.borrow_mut();
        variables.handle_by_name.insert(name.clone(), handle);
        variables.handles.push(handle);
        variables.declared.push(Variable { name, initial, first, current: first });
    }

    /// The value by which ops refer to the variable of this name.
    pub fn handle(&self, name: &str) -> Option<ValueId> {
        self.variables.borrow().handle_by_name.get(name).copied()
    }

    fn position_of(&self, handle: ValueId) -> Option<usize> {
        self.variables.borrow().handles.binary_search(&handle).ok()
    }

    pub fn variable(&self, handle: ValueId) -> Option<Variable> {
        Some(self.variables.borrow().declared[self.position_of(handle)?].clone())
    }

    pub fn all_variables(&self) -> Vec<Variable> {
        self.variables.borrow().declared.clone()
    }

    /// What the variable holds now, if `value` is a handle. Otherwise `value` itself.
    pub fn read(&self, value: ValueId) -> Result<ValueId> {
        let Some(Variable { name, current, .. }) = self.variable(value) else { return Ok(value) };
        current.ok_or_else(|| invalid!("the variable \"{name}\" has no value"))
    }

    pub fn write(&self, handle: ValueId, value: ValueId) -> Result<()> {
        let Some(position) = self.position_of(handle) else {
            unsupported!("it writes to a variable that has no value")
        };
        self.variables.borrow_mut().declared[position].current = Some(value);
        Ok(())
    }

    /// Runs `initialize`, whose writes happen once and before any run.
    pub fn initialize_variables(&self, initialize: impl FnOnce() -> Result<Vec<ValueId>>) -> Result<()> {
        let before = self.contents();
        initialize()?;
        for (variable, before) in self.variables.borrow_mut().declared.iter_mut().zip(before) {
            if variable.initial.is_some() {
                variable.current = before;
            } else if let Some(value) = variable.current {
                variable.initial = self.as_constant(value);
                variable.first = Some(value);
            }
        }
        Ok(())
    }

    /// Every variable's current value.
    pub fn contents(&self) -> Vec<Option<ValueId>> {
        self.variables.borrow().declared.iter().map(|variable| variable.current).collect()
    }

    /// Gives the variables the values that [`Self::contents`] gave earlier.
    pub fn restore(&self, contents: &[Option<ValueId>]) {
        for (variable, &value) in self.variables.borrow_mut().declared.iter_mut().zip(contents) {
            variable.current = value;
        }
    }
}
