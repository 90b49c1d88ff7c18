//! Wrappers that decide when a component's property counts as changed. Yew finds that out by comparing it.

use std::ops::Deref;
use std::rc::Rc;

/// A shared value that equals only itself, so that large ones are not compared.
pub struct Shared<T>(Rc<T>);

impl<T> Shared<T> {
    pub fn of_rc(value: Rc<T>) -> Self {
        Self(value)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Rc::new(value))
    }
}

/// A value that equals any other. It is for what a task carries along, but its result does not depend on.
#[derive(Clone, Default)]
pub struct Incidental<T>(pub T);

impl<T> PartialEq for Incidental<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A value with the number of times that it was set, so that asking for the same thing twice is a change too.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Counted<T> {
    pub count: usize,
    pub value: T,
}

impl<T> Counted<T> {
    pub fn set(&mut self, value: T) {
        self.count += 1;
        self.value = value;
    }
}
