//! A model's outline, together with how it is shown: the style, and which groups are open.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use tensorlathe_core::{Diagnostic, Model, Severity};

use crate::decision_tree::Drawer;
use crate::layer_kind::LayerKind;
use crate::layers::Layers;
use crate::outline::{Item, Kind, MAIN_GRAPH, Outline, ROOT};
use crate::{Cost, Picture, scene};

/// A model of no more items than this starts with its scopes open.
const MOST_ITEMS_IN_FULL: usize = 400;
/// In a larger one they are opened level by level, for as long as the picture has no more boxes than this.
const MOST_BOXES_AT_FIRST: usize = 100;
/// A model of more nodes than this starts in the Layers view, if that has at most half as many boxes.
const MOST_NODES_WITHOUT_LAYERS: usize = 40;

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
    /// Opens a closed group, or closes an open one. To close repeated blocks is to fold them.
    Toggle(usize),
    /// Opens the groups around an item, and changes to a style that draws it.
    Reveal(usize),
    OpenAll(bool),
    Style(Style),
}

/// What the viewer knows of one model. Each vector but `diagnostics` has an entry for each item of the outline.
pub struct View {
    pub(crate) outline: Outline,
    pub(crate) layers: Layers,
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
    /// The trees of the node that was drawn last, since a large forest is slow to read.
    pub(crate) drawer: RefCell<Option<Drawer>>,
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
        let mut outline = Outline::new(model);
        let diagnostics = locate_diagnostics(model, &outline);
        let mut open = open_at_first(&outline);
        let severities = worst_severities(&outline, &diagnostics);
        let layers = Layers::find(&mut outline, &severities);
        open.resize(outline.items.len(), false);
        let mut view = Self {
            style: Style::default(),
            open,
            layers,
            severities: worst_severities(&outline, &diagnostics),
            counts: count_contents(&outline),
            alike: count_alike(&outline),
            costs: OnceCell::new(),
            drawer: RefCell::default(),
            diagnostics,
            outline,
        };
        let node_count = view.counts[ROOT].essential;
        let do_layers_help = node_count > MOST_NODES_WITHOUT_LAYERS && 2 * view.layers.box_count <= node_count;
        view.set_style(before.map_or(Style { shows_layers: do_layers_help, ..Style::default() }, View::style));
        if let Some(before) = before {
            view.arrange_like(before);
        }
        view
    }

    /// The Layers view starts with its repeated blocks in sight, and with all its layers if they are few.
    fn set_style(&mut self, style: Style) {
        if style.shows_layers && !self.style.shows_layers {
            let items = &self.outline.items;
            let are_few = self.layers.box_count <= MOST_BOXES_AT_FIRST;
            for layer in items.iter().filter(|item| item.layer.is_some_and(|kind| are_few || kind.is_block())) {
                for scope in self.outline.ancestry(layer.parent).take_while(|&group| items[group].is_scope()) {
                    self.open[scope] = true;
                }
            }
        }
        self.style = style;
    }

    /// An edit renumbers the items, so groups are recognized by name.
    fn arrange_like(&mut self, other: &View) {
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
            Rearrangement::Reveal(item) => self.reveal(item),
            Rearrangement::OpenAll(is_open) => self.open[ROOT + 1..].fill(is_open),
            Rearrangement::Style(style) => self.set_style(style),
        }
        self.style != old_style || self.open != old_open
    }

    fn reveal(&mut self, item: usize) {
        let is_layer = self.outline.items[item].layer.is_some();
        let is_among_layers = !self.layers.is_hidden[item] && !self.layers.is_dissolved[item];
        self.style.shows_layers = is_layer || (self.style.shows_layers && is_among_layers);
        self.style.hides_arithmetic &= self.counts[item].essential > 0;
        let mut member = item;
        while member != ROOT {
            let group = self.parent(member);
            // What lies in the first of some blocks is drawn while they are folded.
            if member == item || !self.is_folded(group) || self.layers.twins[member] != member {
                self.open[group] = true;
            }
            member = group;
        }
    }

    pub fn style(&self) -> Style {
        self.style
    }

    pub fn picture(&self) -> Picture {
        scene::picture(self)
    }

    /// The group that holds an item in the present style.
    pub(crate) fn parent(&self, item: usize) -> usize {
        if self.style.shows_layers { self.layers.parents[item] } else { self.outline.items[item].parent }
    }

    /// Whether an item is drawn as a frame around its members.
    pub(crate) fn is_open(&self, item: usize) -> bool {
        (self.open[item] && self.outline.items[item].has_children()) || self.is_folded(item)
    }

    /// Whether an item is a run of blocks that are all drawn as the first.
    pub(crate) fn is_folded(&self, item: usize) -> bool {
        self.outline.items[item].layer == Some(LayerKind::Repeat) && !self.open[item]
    }

    /// Whether a group's members are drawn as if they were its parent's.
    pub(crate) fn is_dissolved(&self, item: usize) -> bool {
        let items = &self.outline.items;
        let parent = items[item].parent;
        let is_name_scope = item != ROOT && items[item].is_scope() && items[parent].is_group();
        (self.style.is_flat && is_name_scope)
            || (self.style.shows_layers && self.layers.is_dissolved[item])
            || self.is_folded(parent)
    }

    pub(crate) fn is_hidden(&self, item: usize) -> bool {
        if self.style.shows_layers {
            return self.layers.is_hidden[item];
        }
        self.style.hides_arithmetic && (self.outline.items[item].is_arithmetic || self.counts[item].essential == 0)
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
    for (id, item) in outline.items[..outline.first_layer].iter().enumerate().rev() {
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
