//! Variables. The builder keeps each one's current value, so reads and writes leave no op behind.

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
    pub current: Option<ValueId>,
}

#[derive(Default)]
pub(crate) struct Variables {
    /// In the order of their handles.
    all: Vec<(ValueId, Variable)>,
    by_name: std::collections::HashMap<Arc<str>, ValueId>,
}

impl Builder {
    /// All variables must be declared before any branch or loop is built.
    pub fn declare_variable(&self, name: &str, initial: Option<Constant>, first: Option<ValueId>) {
        let handle = self.opaque(Type::new(DType::RESOURCE, vec![]));
        let name = Arc::<str>::from(name);
        let variables = &mut *self.variables.borrow_mut();
        variables.by_name.insert(name.clone(), handle);
        variables.all.push((handle, Variable { name, initial, first, current: first }));
    }

    pub fn handle(&self, name: &str) -> Option<ValueId> {
        self.variables.borrow().by_name.get(name).copied()
    }

    fn position_of(&self, handle: ValueId) -> Option<usize> {
        self.variables.borrow().all.binary_search_by_key(&handle, |(own, _)| *own).ok()
    }

    pub fn variable(&self, handle: ValueId) -> Option<Variable> {
        Some(self.variables.borrow().all[self.position_of(handle)?].1.clone())
    }

    pub fn all_variables(&self) -> Vec<Variable> {
        self.variables.borrow().all.iter().map(|(_, variable)| variable.clone()).collect()
    }

    /// What the variable holds now, if `value` is a handle. Otherwise `value` itself.
    pub fn read(&self, value: ValueId) -> Result<ValueId> {
        let Some(Variable { name, current, .. }) = self.variable(value) else { return Ok(value) };
        current.ok_or_else(|| invalid!("the variable \"{name}\" has no value"))
    }

    pub fn write(&self, handle: ValueId, value: ValueId) -> Result<()> {
        let Some(at) = self.position_of(handle) else { unsupported!("it writes to a variable that has no value") };
        self.variables.borrow_mut().all[at].1.current = Some(value);
        Ok(())
    }

    /// Runs `initialize`, whose writes happen once and before any run.
    pub fn initialize_variables(&self, initialize: impl FnOnce() -> Result<Vec<ValueId>>) -> Result<()> {
        let before = self.contents();
        initialize()?;
        for ((_, variable), before) in self.variables.borrow_mut().all.iter_mut().zip(before) {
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
        self.variables.borrow().all.iter().map(|(_, variable)| variable.current).collect()
    }

    pub fn restore(&self, contents: &[Option<ValueId>]) {
        self.variables.borrow_mut().all.iter_mut().zip(contents).for_each(|((_, own), &value)| own.current = value);
    }
}
