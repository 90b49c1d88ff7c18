//! The Layers view's tree: the outline's nodes, gathered into the layers that they spell out and into repeated blocks.
//!
//! Layers are further groups at the end of the outline, so an item has the same number in both views. A layer lies in
//! the innermost name scope that holds all its nodes, and the scopes that it takes nodes from are dissolved.

use crate::formulas::find_formulas;
use crate::grouping::Grouping;
use crate::layer_kind::LayerKind;
use crate::operations::{Operation, Operations};
use crate::outline::{Outline, ROOT};
use crate::products::find_products;
use crate::repeats::find_repeats;

/// A scope around a layer is dissolved if it has no more members than this.
const MOST_MEMBERS_DISSOLVED: usize = 2;

/// Each vector has an entry for each item.
pub struct Layers {
    operations: Operations,
    pub parents: Vec<usize>,
    /// Whether it is a fixed node, or a scope of nothing else.
    pub is_hidden: Vec<bool>,
    pub is_dissolved: Vec<bool>,
    /// For an item of a later block, the same item of the first. For any other, itself.
    pub twins: Vec<usize>,
    /// The items in running order, each after its parent.
    pub order: Vec<usize>,
    /// How many boxes there are with all scopes open, all layers closed and all blocks folded.
    pub box_count: usize,
}

impl Layers {
    /// Adds the layers to an outline. `severities` are those of its items so far.
    #[inline(never)]
    pub fn find(outline: &mut Outline, severities: &[u8]) -> Self {
        let operations = Operations::new(outline, severities);
        let holders = vec![ROOT; outline.items.len()];
        let mut grouping = Grouping { outline, operations, holders };
        find_formulas(&mut grouping);
        find_products(&mut grouping);
        find_repeats(&mut grouping, severities);

        let Grouping { operations, holders, .. } = grouping;
        let item_count = holders.len();
        let is_blank = |id: usize| outline.items[id].is_group() || operations.is_fixed[id];
        let mut layers = Self {
            is_hidden: outline.roll_up((0..item_count).map(is_blank).collect(), |a, b| a && b),
            operations,
            parents: holders,
            is_dissolved: vec![false; item_count],
            twins: (0..item_count).collect(),
            order: vec![],
            box_count: 0,
        };
        layers.arrange(outline);
        layers.count_members(outline);
        for id in outline.first_layer..item_count {
            outline.items[id].parent = layers.parents[id];
        }
        layers
    }

    /// Gives each item that no layer holds its parent, and puts all in order.
    fn arrange(&mut self, outline: &Outline) {
        let mut is_ordered = vec![false; outline.items.len()];
        for id in 1..outline.first_layer {
            if is_ordered[id] {
                continue;
            }
            let mut outermost = id;
            while self.parents[outermost] != ROOT {
                outermost = self.parents[outermost];
            }
            self.parents[outermost] =
                if outermost == id { outline.items[id].parent } else { self.scope_around(outline, outermost) };
            self.add_to_order(outline, outermost, &mut is_ordered);
        }
    }

    /// The innermost scope that holds all of a layer's nodes. Those within it that hold some are dissolved.
    fn scope_around(&mut self, outline: &Outline, layer: usize) -> usize {
        let mut common = outline.items[outline.last_node(layer)].parent;
        for node in outline.nodes_of(layer) {
            let mut scope = outline.items[node].parent;
            while scope != common {
                let inner = if scope > common { &mut scope } else { &mut common };
                self.is_dissolved[*inner] = true;
                *inner = outline.items[*inner].parent;
            }
        }
        common
    }

    fn add_to_order(&mut self, outline: &Outline, id: usize, is_ordered: &mut [bool]) {
        let item = &outline.items[id];
        is_ordered[id] = true;
        self.order.push(id);
        let Some(kind) = item.layer else { return };
        // Where a layer's members are in another order than its twin's, that twin stands for them all.
        let twin = self.twins[id];
        let twin_members = &outline.items[twin].children;
        let title = |&member: &usize| &outline.items[member].title;
        let is_in_step = item.children.iter().map(title).eq(twin_members.iter().map(title));
        for (position, &child) in item.children.iter().enumerate() {
            self.twins[child] = match kind {
                LayerKind::Repeat => item.children[0],
                _ if is_in_step => twin_members[position],
                _ => twin,
            };
            self.add_to_order(outline, child, is_ordered);
        }
    }

    /// Counts the boxes, and dissolves each scope that is little more than a layer.
    fn count_members(&mut self, outline: &Outline) {
        let mut member_counts = vec![0; outline.items.len()];
        let mut holds_layer = vec![false; outline.items.len()];
        for &id in self.order.iter().rev().filter(|&&id| !self.is_hidden[id]) {
            let item = &outline.items[id];
            let parent = self.parents[id];
            let is_region = !outline.items[parent].is_group();
            self.is_dissolved[id] |=
                item.is_scope() && !is_region && holds_layer[id] && member_counts[id] <= MOST_MEMBERS_DISSOLVED;
            if self.is_dissolved[id] {
                member_counts[parent] += member_counts[id];
                holds_layer[parent] |= holds_layer[id];
            } else if item.layer == Some(LayerKind::Repeat) {
                let length = member_counts[item.children[0]];
                member_counts[parent] += 1;
                holds_layer[parent] = true;
                self.box_count += length;
            } else {
                member_counts[parent] += 1;
                holds_layer[parent] |= item.layer.is_some();
                self.box_count += usize::from(!item.is_scope() && outline.items[parent].layer.is_none());
            }
        }
    }

    /// The weights of a layer's products and lookups, each with its role.
    pub fn matrices(&self, outline: &Outline, layer: usize) -> Vec<(&'static str, usize)> {
        let matrix_of = |node: usize| {
            let role = match self.operations.of_item[node] {
                Operation::Projection | Operation::Conv => "weights",
                Operation::Lookup => "table",
                _ => return None,
            };
            Some((role, self.operations.matrix(outline, node)?))
        };
        outline.nodes_of(layer).into_iter().filter_map(matrix_of).collect()
    }
}
