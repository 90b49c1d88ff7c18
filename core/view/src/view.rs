//! A model's outline, together with how it is shown: the style, and which groups are open.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use tensorlathe_core::{Diagnostic, Model, Severity};

use crate::outline::{Item, Kind, MAIN_GRAPH, Outline, ROOT};
use crate::{Cost, Family, Picture, scene};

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
    /// Whether to hide arithmetic, draw each recognised layer as one box, and fold repeated blocks.
    pub shows_layers: bool,
}

/// A change that the user makes to how the graph is shown.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rearrangement {
    /// Opens a closed group, or closes an open one.
    Toggle(usize),
    /// Opens the groups around an item.
    Reveal(usize),
    OpenAll(bool),
    Style(Style),
}

/// What the viewer knows of one model. Each vector but `diagnostics` has an entry for each item of the outline.
pub struct View {
    pub(crate) outline: Outline,
    style: Style,
    pub(crate) open: Vec<bool>,
    /// Each diagnostic, with the item that it is about.
    pub(crate) diagnostics: Vec<(Option<usize>, Diagnostic)>,
    /// The worst within each item, as `NodeBox` has it.
    pub(crate) severities: Vec<u8>,
    pub(crate) counts: Vec<Counts>,
    /// For each group, how many have the same ops in the same order.
    alike: Vec<usize>,
    pub(crate) costs: OnceCell<Vec<Cost>>,
}

/// What lies within an item, itself included.
#[derive(Clone, Copy)]
pub(crate) struct Counts {
    pub nodes: usize,
    /// The nodes and ports that do more than arithmetic on sizes or constants.
    essential: usize,
}

impl View {
    /// `before` is a view of the same file before an edit. It hands on its style, and which groups are open.
    pub fn new(model: &Model, before: Option<&View>) -> Self {
        let outline = Outline::new(model);
        let diagnostics = locate_diagnostics(model, &outline);
        let mut view = Self {
            style: Style::default(),
            open: open_at_first(&outline),
            severities: worst_severities(&outline, &diagnostics),
            counts: count_contents(&outline),
            alike: count_alike(&outline),
            costs: OnceCell::new(),
            diagnostics,
            outline,
        };
        if let Some(before) = before {
            view.arrange_like(before);
        }
        view
    }

    /// An edit renumbers the items, so groups are recognized by name.
    fn arrange_like(&mut self, other: &View) {
        self.style = other.style;
        let mut was_open = HashMap::new();
        for (item, &is_open) in other.outline.items.iter().zip(&other.open) {
            if item.has_children() {
                was_open.insert(item.name.as_str(), is_open);
            }
        }
        for (item, is_open) in self.outline.items.iter().zip(&mut self.open) {
            *is_open = was_open.get(item.name.as_str()).copied().unwrap_or(*is_open);
        }
    }

    /// Applies a change, and says whether the picture has changed.
    pub fn rearrange(&mut self, change: Rearrangement) -> bool {
        let old_style = self.style;
        let old_open = self.open.clone();
        match change {
            Rearrangement::Toggle(item) | Rearrangement::Reveal(item) if item == ROOT || item >= self.open.len() => {}
            Rearrangement::Toggle(item) => self.open[item] ^= self.outline.items[item].has_children(),
            Rearrangement::Reveal(item) => {
                for group in self.outline.ancestry(item).skip(1) {
                    self.open[group] = true;
                }
                if self.counts[item].essential == 0 {
                    self.style.hides_arithmetic = false;
                }
            }
            Rearrangement::OpenAll(is_open) => self.open[ROOT + 1..].fill(is_open),
            Rearrangement::Style(style) => self.style = style,
        }
        self.style != old_style || self.open != old_open
    }

    pub fn style(&self) -> Style {
        self.style
    }

    pub fn picture(&self) -> Picture {
        scene::picture(self)
    }

    pub(crate) fn is_open(&self, item: usize) -> bool {
        self.open[item] && self.outline.items[item].has_children()
    }

    /// Whether a group's members are drawn as if they were its parent's.
    pub(crate) fn is_dissolved(&self, item: usize) -> bool {
        let items = &self.outline.items;
        self.style.is_flat && item != ROOT && items[item].is_group() && items[items[item].parent].is_group()
    }

    pub(crate) fn is_hidden(&self, item: usize) -> bool {
        self.style.hides_arithmetic && (self.outline.items[item].is_arithmetic || self.counts[item].essential == 0)
    }

    pub(crate) fn family(&self, id: usize) -> Family {
        let item = &self.outline.items[id];
        if item.is_group() {
            Family::Group
        } else if item.is_arithmetic {
            Family::Sizes
        } else {
            self.outline.node(id).map_or(Family::Port, |node| Family::of(&node.op))
        }
    }

    /// What a group holds, in a few words.
    pub(crate) fn summary(&self, item: usize) -> String {
        // A branch or a loop is itself a node, which is not among what it holds.
        let count = self.counts[item].nodes - usize::from(!self.outline.items[item].is_group());
        let plural = if count == 1 { "" } else { "s" };
        let repeats = if self.alike[item] > 1 { format!(" · {} alike", self.alike[item]) } else { String::new() };
        format!("{count} node{plural}{repeats}")
    }
}

fn count_contents(outline: &Outline) -> Vec<Counts> {
    let count_itself = |item: &Item| Counts {
        nodes: usize::from(item.is_node()),
        essential: usize::from(!item.is_group() && !item.is_arithmetic),
    };
    let add = |a: Counts, b: Counts| Counts { nodes: a.nodes + b.nodes, essential: a.essential + b.essential };
    outline.roll_up(outline.items.iter().map(count_itself).collect(), add)
}

/// Finds each diagnostic's item: by its node's position in the main graph, or failing that by its name.
fn locate_diagnostics(model: &Model, outline: &Outline) -> Vec<(Option<usize>, Diagnostic)> {
    let diagnostics = model.diagnostics();
    if diagnostics.is_empty() {
        return vec![];
    }
    let by_name = outline.by_name();
    let by_kind: HashMap<Kind, usize> = outline.main.iter().map(|&item| (outline.items[item].kind, item)).collect();
    let mut located = vec![];
    for (position, diagnostic) in diagnostics {
        let item = position.and_then(|position| by_kind.get(&Kind::Node { graph: MAIN_GRAPH, position }));
        let item = item.or(by_name.get(diagnostic.node.as_str())).copied();
        located.push((item, diagnostic));
    }
    located
}

fn worst_severities(outline: &Outline, diagnostics: &[(Option<usize>, Diagnostic)]) -> Vec<u8> {
    let mut severities = vec![0; outline.items.len()];
    for (item, diagnostic) in diagnostics {
        if let Some(item) = *item {
            let severity = if diagnostic.severity == Severity::Error { 2 } else { 1 };
            severities[item] = severities[item].max(severity);
        }
    }
    outline.roll_up(severities, u8::max)
}

/// For each group, how many groups have the same hash of their ops.
fn count_alike(outline: &Outline) -> Vec<usize> {
    let mut hashes = vec![0; outline.items.len()];
    let mut counts = HashMap::<u64, usize>::new();
    // Children come after their parent, so going backwards hashes them first.
    for (id, item) in outline.items.iter().enumerate().rev() {
        let mut hasher = DefaultHasher::new();
        item.is_node().then_some(&item.title).hash(&mut hasher);
        for &child in &item.children {
            hasher.write_u64(hashes[child]);
        }
        hashes[id] = hasher.finish();
        if item.has_children() {
            *counts.entry(hashes[id]).or_default() += 1;
        }
    }
    hashes.iter().map(|hash| counts.get(hash).copied().unwrap_or(1)).collect()
}

/// Which items start open. Branches and loops start closed, though their regions are open once they are.
fn open_at_first(outline: &Outline) -> Vec<bool> {
    let items = &outline.items;
    let mut open: Vec<bool> = items.iter().map(|item| !items[item.parent].is_group()).collect();
    open[ROOT] = true;
    let mut level = vec![ROOT];
    let mut box_count = items[ROOT].children.len();
    while !level.is_empty() {
        let children = level.iter().flat_map(|&group| &items[group].children);
        level = children.copied().filter(|&child| items[child].is_group()).collect();
        // Opening a group replaces its one box with those of its members.
        box_count += level.iter().map(|&group| items[group].children.len().saturating_sub(1)).sum::<usize>();
        if box_count > MOST_BOXES_AT_FIRST && items.len() > MOST_ITEMS_IN_FULL {
            break;
        }
        for &group in &level {
            open[group] = true;
        }
    }
    open
}
