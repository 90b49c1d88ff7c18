//! The texts in a picture: each box's title and rows, and the labels under it. They decide how large a box is.

use std::collections::HashMap;

use tensorlathe_format::lower::Roles;

use crate::layer_kind::LayerKind;
use crate::layout::Size;
use crate::picture::{FOOTER_HEIGHT, HEADER_HEIGHT, Label, NodeBox, ROW_HEIGHT, TEXT_ADVANCE, TITLE_ADVANCE, Text};
use crate::text::{clipped, short_type, shortened};
use crate::{Family, View};

const MOST_ROWS: usize = 6;
const MOST_LABELS: usize = 3;
const LONGEST_FULL_LABEL: usize = 400;
/// A row writes a constant out only if it has no more elements than this, and its text no more bytes.
const MOST_ELEMENTS: usize = 8;
const LONGEST_ELEMENTS: usize = 32;
/// The sizes that a hidden node gives may have longer names.
const LONGEST_SIZES: usize = 48;

/// The room in the header of a box with children, for the mark that opens or closes it.
const TOGGLE_WIDTH: f32 = 36.0;
const HORIZONTAL_PADDING: f32 = 22.0;
const PADDING_UNDER_ROWS: f32 = 6.0;
const NARROWEST_BOX: f32 = 64.0;

pub struct Captions<'a> {
    view: &'a View,
    /// For each item that has been described, all of its box but its place.
    pub boxes: Vec<NodeBox>,
    /// For each item, the types of its results, without their places.
    pub labels: Vec<Vec<Label>>,
    /// Every distinct text once, end to end.
    pub text: String,
    ranges: HashMap<String, Text>,
    /// By a type's full text.
    short_types: HashMap<String, Text>,
    /// What is looked up once for each op, and each op's position there.
    ops: Vec<(Family, Roles)>,
    op_positions: HashMap<&'a str, usize>,
}

impl<'a> Captions<'a> {
    pub fn new(view: &'a View) -> Self {
        let item_count = view.outline.items.len();
        Self {
            view,
            boxes: vec![NodeBox::default(); item_count],
            labels: vec![vec![]; item_count],
            text: String::new(),
            ranges: HashMap::new(),
            short_types: HashMap::new(),
            ops: vec![],
            op_positions: HashMap::new(),
        }
    }

    /// An item's results are labelled one below the other, those of the same type only once.
    pub fn add_label(&mut self, item: usize, flow: usize) {
        let full = self.view.outline.label(flow);
        let full_text = self.intern(&clipped(full, LONGEST_FULL_LABEL));
        if self.labels[item].iter().any(|label| label.full_text == full_text) {
            return;
        }
        let text = match self.short_types.get(full) {
            _ if self.labels[item].len() >= MOST_LABELS => self.intern("…"),
            Some(&text) => text,
            None => {
                let text = self.intern(&short_type(full));
                self.short_types.insert(full.into(), text);
                text
            }
        };
        self.labels[item].truncate(MOST_LABELS);
        self.labels[item].push(Label { text, full_text, ..Label::default() });
    }

    /// Fills in an item's box, and gives the size that its texts need.
    pub fn describe(&mut self, item: usize) -> Size {
        let view = self.view;
        let has_children = view.outline.items[item].has_children();
        let (family, roles) = self.family_and_roles(item);
        let row_texts = if has_children { self.group_rows(item) } else { self.operand_rows(item, roles) };
        let title = self.intern(&shortened(&view.outline.items[item].title));
        let rows = self.intern(&row_texts.join("\n"));
        let activation = view.outline.activation(item).map(|name| self.intern(&shortened(name)));
        self.boxes[item] = NodeBox {
            item: item as u32,
            title,
            rows,
            activation: activation.unwrap_or_default(),
            family: family as u8,
            severity: view.severities[item],
            has_children: has_children.into(),
            is_folded: view.is_folded(item).into(),
            ..NodeBox::default()
        };

        let title_width = self.width(title, TITLE_ADVANCE) + if has_children { TOGGLE_WIDTH } else { 0.0 };
        let rows_width = self.width(rows, TEXT_ADVANCE).max(self.width(activation.unwrap_or_default(), TEXT_ADVANCE));
        // An open group has its summary beside its title, and not under it.
        let text_width = if view.is_open(item) { title_width + rows_width } else { title_width.max(rows_width) };
        let rows_height =
            if row_texts.is_empty() { 0.0 } else { row_texts.len() as f32 * ROW_HEIGHT + PADDING_UNDER_ROWS };
        Size {
            width: (text_width + HORIZONTAL_PADDING).max(NARROWEST_BOX).ceil(),
            height: HEADER_HEIGHT + rows_height + activation.map_or(0.0, |_| FOOTER_HEIGHT),
        }
    }

    fn family_and_roles(&mut self, id: usize) -> (Family, Roles) {
        let outline = &self.view.outline;
        let item = &outline.items[id];
        let Some(node) = outline.node(id) else {
            let family =
                if item.is_port() { Family::Port } else { item.layer.map_or(Family::Group, LayerKind::family) };
            return (family, Roles::default());
        };
        let position = *self.op_positions.entry(&node.op).or_insert(self.ops.len());
        if position == self.ops.len() {
            self.ops.push((Family::of(&node.op), outline.roles(id)));
        }
        let (family, roles) = self.ops[position];
        (if item.is_arithmetic { Family::Sizes } else { family }, roles)
    }

    /// The width of a text's longest line, in a font of this advance.
    pub fn width(&self, [start, end]: Text, advance: f32) -> f32 {
        let lines = self.text[start as usize..end as usize].lines();
        lines.map(|line| line.chars().count()).max().unwrap_or(0) as f32 * advance
    }

    fn intern(&mut self, text: &str) -> Text {
        if let Some(&range) = self.ranges.get(text) {
            return range;
        }
        let start = self.text.len();
        self.text.push_str(text);
        let range = [start as u32, self.text.len() as u32];
        self.ranges.insert(text.into(), range);
        range
    }

    /// What a group holds. A closed layer shows its weights, those of one type together.
    fn group_rows(&self, item: usize) -> Vec<String> {
        let view = self.view;
        if view.is_folded(item) {
            return vec!["the first is shown".into()];
        }
        if view.is_open(item) || view.outline.items[item].layer.is_none_or(LayerKind::is_block) {
            return vec![view.summary(item)];
        }
        let mut rows: Vec<String> = vec![];
        let mut counts = vec![];
        for (role, flow) in view.layers.matrices(&view.outline, item) {
            let row = format!("{role} {}", self.weight_type(flow));
            match rows.iter().position(|earlier| *earlier == row) {
                Some(position) => counts[position] += 1,
                None => {
                    rows.push(row);
                    counts.push(1_usize);
                }
            }
        }
        for (row, count) in rows.iter_mut().zip(counts).filter(|&(_, count)| count > 1) {
            row.push_str(&format!(", {count} of them"));
        }
        rows.truncate(MOST_ROWS);
        rows
    }

    /// The inputs of a node that no wire brings, each after its role.
    fn operand_rows(&self, item: usize, roles: Roles) -> Vec<String> {
        let view = self.view;
        let outline = &view.outline;
        let mut roles = outline.operand_roles(item, roles);
        let mut rows = vec![];
        for &flow in &outline.items[item].inputs {
            let role = roles.next().flatten().unwrap_or_default();
            let has_wire = outline.flows[flow].producer.is_some_and(|producer| !view.is_hidden(producer));
            if has_wire {
                continue;
            }
            if rows.len() == MOST_ROWS {
                rows.push("…".into());
                break;
            }
            let longest = if outline.flows[flow].producer.is_some() { LONGEST_SIZES } else { LONGEST_ELEMENTS };
            let contents = match outline.elements(flow, MOST_ELEMENTS) {
                Some(elements) if elements.len() <= longest => format!("= {elements}"),
                _ => self.weight_type(flow),
            };
            rows.push(shortened(format!("{role} {contents}").trim_start()).into());
        }
        rows
    }

    /// A variable is shown as its contents.
    fn weight_type(&self, flow: usize) -> String {
        let label = self.view.outline.label(flow);
        short_type(label.strip_prefix("resource<").and_then(|contents| contents.strip_suffix('>')).unwrap_or(label))
    }
}
