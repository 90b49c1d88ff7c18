//! The texts in a picture: each box's title and rows, and the labels under it. They decide how large a box is.

use std::collections::HashMap;

use crate::View;
use crate::layout::Size;
use crate::picture::{HEADER_HEIGHT, NodeBox, ROW_HEIGHT, TEXT_ADVANCE, TITLE_ADVANCE, Text};
use crate::text::shortened;

const MOST_ROWS: usize = 6;
const MOST_LABELS: usize = 3;
/// A row writes a constant out only if it has no more elements than this, and its text no more bytes.
const MOST_ELEMENTS: usize = 8;
const LONGEST_ELEMENTS: usize = 32;

/// The room in the header of a box with children, for the mark that opens or closes it.
const TOGGLE_WIDTH: f32 = 36.0;
const HORIZONTAL_PADDING: f32 = 22.0;
const PADDING_UNDER_ROWS: f32 = 6.0;
const NARROWEST_BOX: f32 = 64.0;

pub struct Captions<'a> {
    view: &'a View,
    /// For each item that has been described, all of its box but its place.
    pub boxes: Vec<NodeBox>,
    /// For each item, the types of its results.
    pub labels: Vec<Vec<Text>>,
    /// Every distinct text once, end to end.
    pub text: String,
    ranges: HashMap<String, Text>,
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
        }
    }

    /// An item's results are labelled one below the other, those of the same type only once.
    pub fn add_label(&mut self, item: usize, flow: usize) {
        let label = self.intern(&shortened(self.view.outline.label(flow)));
        if self.labels[item].contains(&label) {
            return;
        }
        let label = if self.labels[item].len() < MOST_LABELS { label } else { self.intern("…") };
        self.labels[item].truncate(MOST_LABELS);
        self.labels[item].push(label);
    }

    /// Fills in an item's box, and gives the size that its texts need.
    pub fn describe(&mut self, item: usize) -> Size {
        let view = self.view;
        let has_children = view.outline.items[item].has_children();
        let row_texts = self.rows(item);
        let title = self.intern(&shortened(&view.outline.items[item].title));
        let rows = self.intern(&row_texts.join("\n"));
        self.boxes[item] = NodeBox {
            item: item as u32,
            title,
            rows,
            family: view.family(item) as u16,
            severity: view.severities[item],
            has_children: has_children.into(),
            ..NodeBox::default()
        };

        let title_width = self.width(title, TITLE_ADVANCE) + if has_children { TOGGLE_WIDTH } else { 0.0 };
        let rows_width = self.width(rows, TEXT_ADVANCE);
        // An open group has its summary beside its title, and not under it.
        let text_width = if view.is_open(item) { title_width + rows_width } else { title_width.max(rows_width) };
        let rows_height =
            if row_texts.is_empty() { 0.0 } else { row_texts.len() as f32 * ROW_HEIGHT + PADDING_UNDER_ROWS };
        Size { width: (text_width + HORIZONTAL_PADDING).max(NARROWEST_BOX).ceil(), height: HEADER_HEIGHT + rows_height }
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

    /// The lines under an item's title: what a group holds, or the inputs of a node that no wire brings.
    fn rows(&self, item: usize) -> Vec<String> {
        let view = self.view;
        let outline = &view.outline;
        if outline.items[item].has_children() {
            return vec![view.summary(item)];
        }
        let mut rows = vec![];
        for &flow in &outline.items[item].inputs {
            let has_wire = outline.flows[flow].producer.is_some_and(|producer| !view.is_hidden(producer));
            if has_wire {
                continue;
            }
            if rows.len() == MOST_ROWS {
                rows.push("…".into());
                break;
            }
            rows.push(match outline.elements(flow, MOST_ELEMENTS) {
                Some(elements) if elements.len() <= LONGEST_ELEMENTS => format!("= {elements}"),
                _ => shortened(outline.label(flow)).into(),
            });
        }
        rows
    }
}
