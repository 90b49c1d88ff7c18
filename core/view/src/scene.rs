//! Lays out the open groups, each on its own and from the inside out, and puts them together as one picture.

use std::collections::HashMap;

use crate::layout::{self, Block, End, Role, Wire};
use crate::outline::ROOT;
use crate::picture::{
    Curve, HEADER_HEIGHT, Label, Layer, NodeBox, Picture, ROW_HEIGHT, Rect, TEXT_ADVANCE, TITLE_ADVANCE, Text,
};
use crate::{View, shortened};

const MOST_ROWS: usize = 6;
const MOST_LABELS: usize = 3;
const LABEL_HEIGHT: f32 = 13.0;

/// One open group's members, and the wires among them.
#[derive(Default)]
struct Level {
    members: Vec<usize>,
    /// Each flow that runs here, with its giver, or `None` if it comes from outside; and likewise its users.
    flows: Vec<(usize, Option<usize>, Vec<Option<usize>>)>,
    blocks: Vec<Block>,
    curves: Vec<Curve>,
    /// Where each flow enters or leaves, from the group's centre.
    ports: HashMap<usize, f32>,
    size: [f32; 2],
    axis: f32,
}

struct Scene<'a> {
    view: &'a View,
    /// For each item, the one that is drawn for it: itself, or the outermost closed group around it.
    drawn: Vec<usize>,
    /// For each item that is drawn, the group that it is drawn in, and how many lie around that.
    homes: Vec<(usize, usize)>,
    levels: HashMap<usize, Level>,
    boxes: Vec<NodeBox>,
    labels: Vec<Vec<Text>>,
    text: String,
    texts: HashMap<String, Text>,
}

pub fn picture(view: &View) -> Picture {
    let items = &view.outline.items;
    let levels = HashMap::from([(ROOT, Level::default())]);
    let mut scene = Scene {
        view,
        drawn: (0..items.len()).collect(),
        homes: vec![(ROOT, 0); items.len()],
        levels,
        boxes: vec![NodeBox::default(); items.len()],
        labels: vec![vec![]; items.len()],
        text: String::new(),
        texts: HashMap::new(),
    };
    let groups = scene.choose_members();
    scene.add_flows();
    groups.iter().rev().for_each(|&group| scene.arrange(group));
    scene.assemble(&groups)
}

impl Scene<'_> {
    /// Gives the open groups, each after the one around it.
    fn choose_members(&mut self) -> Vec<usize> {
        let view = self.view;
        let mut groups = vec![ROOT];
        for (at, item) in view.outline.items.iter().enumerate().skip(1) {
            let parent = item.parent;
            if self.drawn[parent] != parent || !(view.is_open(parent) || view.is_dissolved(parent)) {
                self.drawn[at] = self.drawn[parent];
                continue;
            }
            self.homes[at] =
                if view.is_dissolved(parent) { self.homes[parent] } else { (parent, self.homes[parent].1 + 1) };
            if !view.is_dissolved(at) && !view.is_hidden(at) {
                self.levels.entry(self.homes[at].0).or_default().members.push(at);
                if view.is_open(at) {
                    self.levels.insert(at, Level::default());
                    groups.push(at);
                }
            }
        }
        groups
    }

    /// Takes each flow from its giver out to the group that also holds a user, and in to that user.
    fn add_flows(&mut self) {
        let view = self.view;
        for (at, flow) in view.outline.flows.iter().enumerate() {
            let Some(giver) = flow.giver.filter(|&giver| !view.is_hidden(giver)) else { continue };
            for &user in flow.users.iter().filter(|&&user| !view.is_hidden(user)) {
                let mut from = self.drawn[giver];
                let mut to = self.drawn[user];
                let mut steps = vec![];
                if from == to {
                    continue;
                }
                while self.homes[from].0 != self.homes[to].0 {
                    if self.homes[from].1 >= self.homes[to].1 {
                        steps.push((self.homes[from].0, Some(from), None));
                        from = self.homes[from].0;
                    } else {
                        steps.push((self.homes[to].0, None, Some(to)));
                        to = self.homes[to].0;
                    }
                }
                for (group, from, to) in steps.into_iter().chain([(self.homes[from].0, Some(from), Some(to))]) {
                    let flows = &mut self.levels.entry(group).or_default().flows;
                    match flows.last_mut().filter(|last| last.0 == at) {
                        Some(last) => last.2.push(to),
                        None => flows.push((at, from, vec![to])),
                    }
                }
                self.add_label(self.drawn[giver], at);
            }
        }
    }

    fn intern(&mut self, text: &str) -> Text {
        if let Some(&known) = self.texts.get(text) {
            return known;
        }
        self.text.push_str(text);
        let range = [self.text.len() - text.len(), self.text.len()].map(|end| end as u32);
        self.texts.insert(text.into(), range);
        range
    }

    /// A block's results are labelled one below the other, those of the same type only once.
    fn add_label(&mut self, item: usize, flow: usize) {
        let label = self.intern(&shortened(self.view.outline.label(flow)));
        if !self.labels[item].contains(&label) {
            let label = if self.labels[item].len() < MOST_LABELS { label } else { self.intern("…") };
            self.labels[item].truncate(MOST_LABELS);
            self.labels[item].push(label);
        }
    }

    fn width(&self, [start, end]: Text, advance: f32) -> f32 {
        let lines = self.text[start as usize..end as usize].lines();
        lines.map(|line| line.chars().count()).max().unwrap_or(0) as f32 * advance
    }

    fn rows(&self, item: usize) -> Vec<String> {
        let view = self.view;
        let outline = &self.view.outline;
        if !outline.items[item].children.is_empty() {
            return vec![view.summary(item)];
        }
        let is_inline = |&&flow: &&usize| outline.flows[flow].giver.is_none_or(|giver| view.is_hidden(giver));
        let row = |(at, &flow): (usize, &usize)| match outline.elements(flow, 8).filter(|text| text.len() <= 32) {
            _ if at == MOST_ROWS => "…".into(),
            Some(elements) => format!("= {elements}"),
            None => shortened(outline.label(flow)).into(),
        };
        outline.items[item].takes.iter().filter(is_inline).take(MOST_ROWS + 1).enumerate().map(row).collect()
    }

    /// Fills in all of an item's box but its place, and gives its size if it is not open.
    fn describe(&mut self, item: usize) -> [f32; 2] {
        let view = self.view;
        let own = &self.view.outline.items[item];
        let rows = self.rows(item);
        let title = self.intern(&shortened(&own.title));
        let lines = self.intern(&rows.join("\n"));
        let has_children = !own.children.is_empty();
        self.boxes[item] = NodeBox {
            item: item as u32,
            title,
            rows: lines,
            family: view.family(item) as u16,
            severity: view.severities[item],
            has_children: has_children.into(),
            ..NodeBox::default()
        };
        let title = self.width(title, TITLE_ADVANCE) + if has_children { 36.0 } else { 0.0 };
        let lines = self.width(lines, TEXT_ADVANCE);
        let width = if view.is_open(item) { title + lines } else { title.max(lines) };
        [
            (width + 22.0).max(64.0).ceil(),
            HEADER_HEIGHT + if rows.is_empty() { 0.0 } else { rows.len() as f32 * ROW_HEIGHT + 6.0 },
        ]
    }

    fn arrange(&mut self, group: usize) {
        let mut level = self.levels.remove(&group).unwrap_or_default();
        let mut numbers = HashMap::new();
        for &member in &level.members {
            let size = self.levels.get(&member).map(|own| own.size).unwrap_or_else(|| self.describe(member));
            let labels = &self.labels[member];
            let width = labels.iter().map(|&label| self.width(label, TEXT_ADVANCE)).fold(size[0], f32::max);
            let room = [width, size[1] + labels.len().saturating_sub(1) as f32 * LABEL_HEIGHT];
            numbers.insert(member, level.blocks.len());
            let axis = self.levels.get(&member).map_or(0.0, |own| own.axis);
            level.blocks.push(Block { size, room, axis, ..Block::default() });
        }
        // Flows that run from the same point to the same points share one wire.
        let mut wires = Vec::new();
        let mut bundles = HashMap::new();
        let mut ports = Vec::new();
        for (flow, from, mut to) in std::mem::take(&mut level.flows) {
            to.sort_unstable();
            to.dedup();
            let offset = |item: Option<usize>| self.levels.get(&item?)?.ports.get(&flow).copied();
            let key = |&item: &Option<usize>| (item, offset(item).map(f32::to_bits));
            let bundle = (
                self.drawn[self.view.outline.flows[flow].giver.unwrap_or(ROOT)],
                key(&from),
                to.iter().map(key).collect::<Vec<_>>(),
            );
            let port = *bundles.entry(bundle).or_insert_with(|| {
                let port = level.blocks.len();
                let blocks = &mut level.blocks;
                let mut end = |item: Option<usize>, role| -> End {
                    blocks.extend(item.is_none().then(|| Block { role, ..Block::default() }));
                    item.map_or((port, Some(0.0)), |own| (numbers[&own], offset(item)))
                };
                let from = end(from, Role::Entry);
                wires.push(Wire { flow, from, to: to.iter().map(|&item| end(item, Role::Exit)).collect() });
                (port < level.blocks.len()).then_some(port)
            });
            ports.extend(port.map(|port| (flow, port)));
        }
        let has = |role| level.blocks.iter().any(|block| block.role == role);
        let margins =
            [8.0, HEADER_HEIGHT + if has(Role::Entry) { 0.0 } else { 22.0 }, if has(Role::Exit) { 0.0 } else { 24.0 }];
        let (margins, least_width) = if group == ROOT { ([40.0; 3], 0.0) } else { (margins, self.describe(group)[0]) };
        (level.size, level.curves) = layout::arrange(&mut level.blocks, &wires, margins, least_width);
        level.ports =
            ports.into_iter().map(|(flow, port)| (flow, level.blocks[port].at[0] - level.size[0] / 2.0)).collect();
        let exits =
            wires.iter().flat_map(|wire| wire.to.iter().map(|end| [&level.blocks[wire.from.0], &level.blocks[end.0]]));
        let lowest = exits.filter(|[_, to]| to.role == Role::Exit).max_by(|a, b| a[0].at[1].total_cmp(&b[0].at[1]));
        level.axis = lowest.map_or(0.0, |[_, exit]| exit.at[0] - level.size[0] / 2.0);
        self.levels.insert(group, level);
    }

    fn assemble(self, groups: &[usize]) -> Picture {
        let [mut frames, mut boxes] = [vec![], vec![]];
        let mut curves = vec![];
        let mut labels = vec![];
        let mut places = vec![Rect::default(); self.drawn.len()];
        let [width, height] = self.levels[&ROOT].size;
        places[ROOT] = [0.0, 0.0, width, height];
        for group in groups {
            let level = &self.levels[group];
            let [left, top, ..] = places[*group];
            let moved = |[x1, y1, x2, y2]: Rect| [x1 + left, y1 + top, x2 + left, y2 + top];
            curves.extend(level.curves.iter().map(|curve| Curve { ends: moved(curve.ends), ..*curve }));
            for (&member, &Block { size, at: [x, y], .. }) in level.members.iter().zip(&level.blocks) {
                places[member] = moved([x - size[0] / 2.0, y, x + size[0] / 2.0, y + size[1]]);
                let list = if self.levels.contains_key(&member) { &mut frames } else { &mut boxes };
                list.push(NodeBox { rect: places[member], ..self.boxes[member] });
                for (row, &text) in self.labels[member].iter().enumerate() {
                    let half = self.width(text, TEXT_ADVANCE) / 2.0;
                    let y = y + size[1] + 5.0 + row as f32 * LABEL_HEIGHT;
                    labels.push(Label { rect: moved([x - half, y, x + half, y + LABEL_HEIGHT]), text });
                }
            }
        }
        // What is hidden or dissolved is found at the group around it.
        for (at, item) in self.view.outline.items.iter().enumerate().skip(1) {
            if places[at] == Rect::default() {
                places[at] = places[if self.drawn[at] == at { item.parent } else { self.drawn[at] }];
            }
        }
        let text = self.text;
        Picture {
            frames: Layer::new(frames),
            boxes: Layer::new(boxes),
            curves: Layer::new(curves),
            labels: Layer::new(labels),
            places,
            text,
        }
    }
}
