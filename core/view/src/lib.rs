//! A model as the page shows it: plain data, laid out, in the viewer's own words.

#[macro_use]
extern crate tensorlathe_ir;

mod costs;
mod describe;
mod detail;
mod devices;
mod diff;
mod family;
mod layout;
mod matching;
mod outline;
mod picture;
mod queries;
mod scene;
mod scopes;
mod weights;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use outline::{Kind, Outline, ROOT};
use serde::{Deserialize, Serialize};
use tensorlathe_core::{Diagnostic, Model, Severity};

pub use costs::{Cost, CostRow, Costs, Measure};
pub use describe::describe;
pub use detail::{Detail, Operand, Outcome};
pub use devices::MOST_DEVICE_NAMES;
pub use diff::{Diff, Difference, Status};
pub use family::Family;
pub use picture::*;
pub use queries::{Finding, Link, Listing, Marks, PAGE, Trace};
pub use weights::{VALUES_SHOWN, Weight, npy, npy_name};

const LONGEST_TEXT: usize = 64;
/// A model of no more items than this starts with its scopes open.
const MOST_ITEMS_IN_FULL: usize = 400;
/// In a larger one they are opened level by level, for as long as the picture has no more boxes than this.
const MOST_BOXES_AT_FIRST: usize = 100;

/// How the graph is drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Style {
    /// Whether to leave name scopes out. Branches and loops are groups all the same.
    pub is_flat: bool,
    pub hides_arithmetic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rearrangement {
    Toggle(usize),
    /// Opens the groups around an item.
    Reveal(usize),
    OpenAll(bool),
    Style(Style),
}

pub struct View {
    outline: Outline,
    style: Style,
    open: Vec<bool>,
    diagnostics: Vec<(Option<usize>, Diagnostic)>,
    /// The worst within each item, as `NodeBox` has it.
    severities: Vec<u8>,
    /// How many nodes lie within each item, and how many of those do more than arithmetic on sizes or constants.
    counts: Vec<[usize; 2]>,
    /// For each group, how many have the same ops in the same order.
    alike: Vec<usize>,
    costs: OnceCell<Vec<Cost>>,
}

impl View {
    /// A view of the same file before an edit hands on its style, and which groups are open.
    pub fn new(model: &Model, before: Option<&View>) -> Self {
        let outline = Outline::new(model);
        let is_node = |item: &outline::Item| matches!(item.kind, Kind::Node(..));
        let counts = outline
            .items
            .iter()
            .map(|item| [is_node(item), item.kind != Kind::Group && !item.is_arithmetic].map(usize::from));
        let counts = outline.roll_up(counts.collect(), |a, b| [a[0] + b[0], a[1] + b[1]]);
        let mut diagnostics = vec![];
        let mut severities = vec![0; outline.items.len()];
        let found = model.diagnostics();
        let names = if found.is_empty() { HashMap::new() } else { outline.by_name() };
        let nodes: HashMap<Kind, usize> =
            outline.main.iter().filter(|_| !found.is_empty()).map(|&at| (outline.items[at].kind, at)).collect();
        for (position, diagnostic) in found {
            let item =
                position.and_then(|at| nodes.get(&Kind::Node(0, at))).or(names.get(diagnostic.node.as_str())).copied();
            item.into_iter().for_each(|at| {
                severities[at] = severities[at].max(1 + u8::from(diagnostic.severity == Severity::Error))
            });
            diagnostics.push((item, diagnostic));
        }
        let severities = outline.roll_up(severities, u8::max);
        let alike = alike(&outline);
        let open = first_open(&outline);
        let style = before.map(|view| view.style).unwrap_or_default();
        let mut view = Self { outline, style, open, diagnostics, severities, counts, alike, costs: OnceCell::new() };
        if let Some(before) = before {
            let items = before.outline.items.iter().zip(&before.open).filter(|(item, _)| !item.children.is_empty());
            let known: HashMap<&str, bool> = items.map(|(item, &is_open)| (item.name.as_str(), is_open)).collect();
            for (item, is_open) in view.outline.items.iter().zip(&mut view.open) {
                *is_open = known.get(item.name.as_str()).copied().unwrap_or(*is_open);
            }
        }
        view
    }

    /// Says whether the picture has changed.
    pub fn rearrange(&mut self, change: Rearrangement) -> bool {
        let before = (self.style, self.open.clone());
        match change {
            Rearrangement::Toggle(item) | Rearrangement::Reveal(item) if item == ROOT || item >= self.open.len() => {}
            Rearrangement::Toggle(item) => self.open[item] ^= !self.outline.items[item].children.is_empty(),
            Rearrangement::Reveal(item) => {
                self.outline.ancestry(item).skip(1).for_each(|group| self.open[group] = true);
                self.style.hides_arithmetic &= self.counts[item][1] > 0;
            }
            Rearrangement::OpenAll(is_open) => self.open[1..].fill(is_open),
            Rearrangement::Style(style) => self.style = style,
        }
        (self.style, &self.open) != (before.0, &before.1)
    }

    pub fn style(&self) -> Style {
        self.style
    }

    pub fn picture(&self) -> Picture {
        scene::picture(self)
    }

    fn is_open(&self, item: usize) -> bool {
        self.open[item] && !self.outline.items[item].children.is_empty()
    }

    /// Whether a group's members are drawn as if they were its parent's.
    fn is_dissolved(&self, item: usize) -> bool {
        let kind = |at: usize| self.outline.items[at].kind;
        self.style.is_flat
            && item != ROOT
            && kind(item) == Kind::Group
            && kind(self.outline.items[item].parent) == Kind::Group
    }

    fn is_hidden(&self, item: usize) -> bool {
        let own = &self.outline.items[item];
        self.style.hides_arithmetic && (own.is_arithmetic || self.counts[item][1] == 0)
    }

    fn family(&self, item: usize) -> Family {
        match &self.outline.items[item] {
            own if own.kind == Kind::Group => Family::Group,
            own if own.is_arithmetic => Family::Sizes,
            _ => self.outline.node(item).map_or(Family::Port, |node| Family::of(&node.op)),
        }
    }

    /// What a group holds, in a few words.
    fn summary(&self, item: usize) -> String {
        let count = self.counts[item][0] - usize::from(self.outline.items[item].kind != Kind::Group);
        let repeats = if self.alike[item] > 1 { format!(" · {} alike", self.alike[item]) } else { String::new() };
        format!("{count} node{}{repeats}", if count == 1 { "" } else { "s" })
    }
}

fn alike(outline: &Outline) -> Vec<usize> {
    let mut hashes = vec![0; outline.items.len()];
    let mut counts = HashMap::<u64, usize>::new();
    for (at, item) in outline.items.iter().enumerate().rev() {
        let mut hasher = DefaultHasher::new();
        matches!(item.kind, Kind::Node(..)).then_some(&item.title).hash(&mut hasher);
        item.children.iter().for_each(|&child| hasher.write_u64(hashes[child]));
        hashes[at] = hasher.finish();
        if !item.children.is_empty() {
            *counts.entry(hashes[at]).or_default() += 1;
        }
    }
    hashes.iter().map(|hash| counts.get(hash).copied().unwrap_or(1)).collect()
}

/// Branches and loops start closed, though their regions are open once they are.
fn first_open(outline: &Outline) -> Vec<bool> {
    let items = &outline.items;
    let mut open = HashSet::from([ROOT]);
    let mut level = vec![ROOT];
    let mut boxes = items[ROOT].children.len();
    while !level.is_empty() {
        level = level
            .iter()
            .flat_map(|&group| &items[group].children)
            .copied()
            .filter(|&at| items[at].kind == Kind::Group)
            .collect();
        boxes += level.iter().map(|&group| items[group].children.len().saturating_sub(1)).sum::<usize>();
        open.extend(level.iter().filter(|_| boxes <= MOST_BOXES_AT_FIRST || items.len() <= MOST_ITEMS_IN_FULL));
    }
    (0..items.len()).map(|at| open.contains(&at) || items[items[at].parent].kind != Kind::Group).collect()
}

fn shortened(text: &str) -> Cow<'_, str> {
    clipped(text, LONGEST_TEXT)
}

/// At most `most` characters of a text, on one line.
fn clipped(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most && !text.contains(char::is_control) {
        return text.into();
    }
    let kept = text.chars().take(most).map(|c| if c.is_control() { ' ' } else { c });
    kept.chain(text.chars().nth(most).map(|_| '…')).collect::<String>().into()
}
