//! A checkpoint's tensors as a tree of their names' parts, and the rows of it that are shown.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tensorlathe_view::Listing;

use crate::{Checkpoint, TensorInfo, Totals};

/// How many rows [`Tree::rows`] gives at a time.
pub const ROWS_SHOWN: usize = 500;
/// At first, as many levels are unfolded as take at most this many rows.
const FIRST_ROWS: usize = 60;
/// The rest of a name with more parts is one label.
const MOST_PARTS: usize = 24;
const ROOT: usize = 0;

/// A group of tensors, or one tensor.
#[derive(Default)]
struct Branch {
    /// Its part of a name, with the separator after it if it is a group.
    label: String,
    children: Vec<usize>,
    tensor: Option<usize>,
    totals: Totals,
}

pub struct Tree {
    branches: Vec<Branch>,
    /// Groups less deep than this are unfolded at first.
    unfolded_levels: usize,
}

/// Which groups are unfolded.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Unfolding {
    /// Whether all are or none is, if the user has said so.
    pub all: Option<bool>,
    /// The groups that the user has then clicked an odd number of times.
    pub toggled: Vec<usize>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// A group's number, by which it is toggled.
    pub branch: usize,
    pub depth: usize,
    pub label: String,
    pub is_unfolded: bool,
    pub totals: Totals,
    /// A group has none.
    pub tensor: Option<TensorInfo>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    pub listing: Listing<Row>,
    /// Those of all that was found, on any page.
    pub totals: Totals,
}

/// A row of the tree, before it is described.
struct Place {
    /// The branch that the row starts at. A group that holds just one thing shares a row with it.
    first: usize,
    last: usize,
    depth: usize,
    is_unfolded: bool,
}

impl Tree {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let mut tree = Self { branches: vec![Branch::default()], unfolded_levels: 0 };
        let mut groups = HashMap::new();
        for (position, entry) in checkpoint.tensors.iter().enumerate() {
            let mut parent = ROOT;
            let mut rest = entry.name.as_str();
            for _ in 1..MOST_PARTS {
                let Some(end) = rest.find(['.', '/']).filter(|end| end + 1 < rest.len()) else { break };
                let label = &rest[..=end];
                rest = &rest[end + 1..];
                tree.branches[parent].totals.add(entry);
                parent = *groups.entry((parent, label)).or_insert_with(|| tree.add(parent, label, None));
            }
            tree.branches[parent].totals.add(entry);
            let leaf = tree.add(parent, rest, Some(position));
            tree.branches[leaf].totals.add(entry);
        }
        let fits = |&levels: &usize| tree.places(&|_, depth| depth < levels).len() <= FIRST_ROWS;
        tree.unfolded_levels = (1..=MOST_PARTS).take_while(fits).count();
        tree
    }

    fn add(&mut self, parent: usize, label: &str, tensor: Option<usize>) -> usize {
        let branch = self.branches.len();
        self.branches.push(Branch { label: label.into(), tensor, ..Branch::default() });
        self.branches[parent].children.push(branch);
        branch
    }

    /// A branch, and then its only child for as long as there is just one.
    fn chain(&self, first: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(first), |&branch| match self.branches[branch].children[..] {
            [only] => Some(only),
            _ => None,
        })
    }

    /// The rows in order, given whether each group at each depth is unfolded.
    fn places(&self, is_unfolded: &dyn Fn(usize, usize) -> bool) -> Vec<Place> {
        let children =
            |parent: usize, depth| self.branches[parent].children.iter().rev().map(move |&child| (child, depth));
        let mut pending: Vec<(usize, usize)> = children(ROOT, 0).collect();
        let mut places = vec![];
        while let Some((first, depth)) = pending.pop() {
            let last = self.chain(first).last().unwrap_or(first);
            let is_unfolded = is_unfolded(last, depth);
            if is_unfolded {
                pending.extend(children(last, depth + 1));
            }
            places.push(Place { first, last, depth, is_unfolded });
        }
        places
    }

    /// One page of the tree's rows; or if anything is sought, of the tensors that are found, by their whole names.
    pub fn rows(&self, checkpoint: &Checkpoint, search: &str, unfolding: &Unfolding, start: usize) -> Rows {
        if !search.trim().is_empty() {
            return found_rows(checkpoint, search, start);
        }
        let places = self.places(&|branch, depth| {
            unfolding.all.unwrap_or(depth < self.unfolded_levels) != unfolding.toggled.contains(&branch)
        });
        let row = |&Place { first, last, depth, is_unfolded }: &Place| {
            let Branch { tensor, totals, .. } = self.branches[last];
            let mut label: String = self.chain(first).map(|branch| self.branches[branch].label.as_str()).collect();
            if tensor.is_none() {
                label.pop();
            }
            let tensor = tensor.map(|position| TensorInfo::of(&checkpoint.tensors[position]));
            Row { branch: last, depth, label, is_unfolded, totals, tensor }
        };
        // Folding a group may leave fewer pages.
        let start = start.min(places.len().saturating_sub(1) / ROWS_SHOWN * ROWS_SHOWN);
        let entries = places.iter().skip(start).take(ROWS_SHOWN).map(row).collect();
        Rows { listing: Listing { entries, start, total: places.len() }, totals: self.branches[ROOT].totals }
    }
}

fn found_rows(checkpoint: &Checkpoint, search: &str, start: usize) -> Rows {
    let found = checkpoint.search(search);
    let mut totals = Totals::default();
    found.iter().for_each(|&position| totals.add(&checkpoint.tensors[position]));
    let row = |&position: &usize| {
        let entry = &checkpoint.tensors[position];
        let mut totals = Totals::default();
        totals.add(entry);
        let tensor = Some(TensorInfo::of(entry));
        Row { branch: ROOT, depth: 0, label: entry.name.clone(), is_unfolded: false, totals, tensor }
    };
    let entries = found.iter().skip(start).take(ROWS_SHOWN).map(row).collect();
    Rows { listing: Listing { entries, start, total: found.len() }, totals }
}
