//! What was skipped or assumed while reading a user's data.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

const MOST_PATHS_NAMED: usize = 10;

/// Each remark, with the files that it holds for. Clones add to the same notes, and reading a file again adds nothing.
#[derive(Clone, Default)]
pub struct Notes(Rc<RefCell<BTreeMap<String, BTreeSet<String>>>>);

impl Notes {
    pub fn add(&self, path: &str, remark: &str) {
        self.0.borrow_mut().entry(remark.into()).or_default().insert(path.into());
    }

    /// A sentence for each remark.
    pub fn sentences(&self) -> Vec<String> {
        let sentence = |(remark, paths): (&String, &BTreeSet<String>)| {
            let named: Vec<&str> = paths.iter().take(MOST_PATHS_NAMED).map(String::as_str).collect();
            match paths.len() - named.len() {
                0 => format!("{}: {remark}.", named.join(", ")),
                more => format!("{} and {more} more: {remark}.", named.join(", ")),
            }
        };
        self.0.borrow().iter().map(sentence).collect()
    }
}
