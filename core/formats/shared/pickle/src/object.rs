//! The objects that a pickle describes.

use std::collections::BTreeSet;
use std::ops::Index;

use tensorlathe_files::File;
use tensorlathe_ir::limits;

/// A position in a pickle's table of objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(pub u32);

pub enum Object {
    None,
    Bool(bool),
    Int(i64),
    /// An integer past 64 bits, as it is shown.
    LongInt(String),
    Float(f64),
    Text(String),
    /// Bytes, which stay in the file.
    Bytes(Box<File>),
    /// A tuple, a list or a set.
    Sequence(Vec<Id>),
    /// Keys and values, in turn.
    Dict(Vec<Id>),
    /// What Python would import, as `module.name`.
    Global(String),
    Call(Box<Call>),
    /// A reference to something outside the pickle, such as a tensor's storage.
    Persistent(Id),
}

/// A call that Python would make, and what the pickle would then do to its result.
pub struct Call {
    pub callable: Id,
    pub arguments: Vec<Id>,
    /// What `__setstate__` would get, which is most often a dict of attributes.
    pub state: Option<Id>,
    /// What would be appended.
    pub items: Vec<Id>,
    /// The keys and values, in turn, that would be set.
    pub entries: Vec<Id>,
}

/// Objects refer to each other by position. So sharing and cycles cost nothing, and no nesting overflows the stack.
#[derive(Default)]
pub struct Objects {
    pub table: Vec<Object>,
    pub globals: BTreeSet<String>,
}

impl Index<Id> for Objects {
    type Output = Object;

    fn index(&self, id: Id) -> &Object {
        &self.table[id.0 as usize]
    }
}

impl Objects {
    pub fn text(&self, id: Id) -> Option<&str> {
        if let Object::Text(text) = &self[id] { Some(text) } else { None }
    }

    pub fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self[id] { Some(items) } else { None }
    }

    pub fn global(&self, id: Id) -> Option<&str> {
        if let Object::Global(name) = &self[id] { Some(name) } else { None }
    }

    /// A call of a global, with that global's name.
    pub fn call(&self, id: Id) -> Option<(&str, &Call)> {
        let Object::Call(call) = &self[id] else { return None };
        Some((self.global(call.callable)?, call))
    }

    /// An integer that is not negative.
    pub fn size(&self, id: Id) -> Option<u64> {
        if let Object::Int(number) = self[id] { u64::try_from(number).ok() } else { None }
    }

    /// A tuple of sizes, or a `torch.Size`.
    pub fn sizes(&self, id: Id) -> Option<Vec<u64>> {
        let tuple = match self.call(id) {
            Some(("torch.Size", call)) => *call.arguments.first()?,
            _ => id,
        };
        // One size past the limit is enough for the tensor to be refused.
        self.sequence(tuple)?.iter().take(limits::RANK + 1).map(|&size| self.size(size)).collect()
    }

    /// The value that a dict has for a text.
    pub fn field(&self, dict: Id, key: &str) -> Option<Id> {
        let Object::Dict(entries) = &self[dict] else { return None };
        entries.chunks_exact(2).rfind(|entry| self.text(entry[0]) == Some(key)).map(|entry| entry[1])
    }
}
