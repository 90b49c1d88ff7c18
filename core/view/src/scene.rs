//! Lays out the open groups, each on its own and from the inside out, and puts them together as one picture.

use std::collections::HashMap;

use crate::View;
use crate::captions::Captions;
use crate::layout::{self, Block, Curve, End, Margins, Role, Size, Wire, sort_indices};
use crate::outline::ROOT;
use crate::picture::{HEADER_HEIGHT, Label, Layer, NodeBox, Picture, Rect, TEXT_ADVANCE};

const LABEL_HEIGHT: f32 = 13.0;
/// The gap between a box and its first label.
const LABEL_GAP: f32 = 5.0;
/// The least gap between a box and the next below it.
const BOX_GAP: f32 = 44.0;
/// The Layers view is set closer, so that a block fits on a screen.
const BOX_GAP_AMONG_LAYERS: f32 = 30.0;
const PICTURE_MARGINS: Margins = Margins { side: 40.0, top: 24.0, bottom: 24.0 };
/// The margins within an open group. Where wires enter or leave it, their layers take the place of the last two.
const GROUP_MARGINS: Margins = Margins { side: 8.0, top: 22.0, bottom: 24.0 };

/// Stands for an end of a flow that lies beyond the group at hand. The root can, since it is no group's member.
const OUTSIDE: usize = ROOT;

/// The part of a flow that runs in one open group. Each end is a member of that group, or `OUTSIDE`.
struct Stretch {
    flow: usize,
    from: usize,
    to: Vec<usize>,
}

/// One open group's members, and the wires among them.
#[derive(Default)]
struct Level {
    members: Vec<usize>,
    stretches: Vec<Stretch>,
    /// A block for each member, and then one for each point where a wire enters or leaves.
    blocks: Vec<Block>,
    curves: Vec<Curve>,
    /// Where each flow enters or leaves, from the group's centre.
    ports: HashMap<usize, f32>,
    size: Size,
    /// As a `Block`'s.
    axis: f32,
}

/// The open group that an item is drawn in.
#[derive(Clone, Copy)]
struct Home {
    group: usize,
    /// How many open groups lie around the item.
    depth: usize,
}

/// A level's wires, and for each flow that enters or leaves it, the block where it does.
#[derive(Default)]
struct Wiring {
    wires: Vec<Wire>,
    port_blocks: Vec<(usize, usize)>,
}

struct Scene<'a> {
    view: &'a View,
    /// For each item, the one that is drawn for it: itself, or the outermost closed group around it. In folded
    /// blocks, it is the one that is drawn for its twin in the first.
    drawn: Vec<usize>,
    /// For each item in a run of blocks that is folded, its block. For any other, `ROOT`.
    folded_blocks: Vec<usize>,
    /// For each item that is drawn.
    homes: Vec<Home>,
    /// By open group.
    levels: HashMap<usize, Level>,
    captions: Captions<'a>,
}

pub fn picture(view: &View) -> Picture {
    let item_count = view.outline.items.len();
    let mut scene = Scene {
        view,
        drawn: (0..item_count).collect(),
        folded_blocks: vec![ROOT; item_count],
        homes: vec![Home { group: ROOT, depth: 0 }; item_count],
        levels: HashMap::from([(ROOT, Level::default())]),
        captions: Captions::new(view),
    };
    let order =
        if view.style().shows_layers { view.layers.order.clone() } else { (1..view.outline.first_layer).collect() };
    let open_groups = scene.choose_members(&order);
    scene.add_flows();
    for &group in open_groups.iter().rev() {
        scene.arrange(group);
    }
    scene.assemble(&open_groups, &order)
}

impl Scene<'_> {
    /// Decides what is drawn, and in which group. Gives the open groups, each after the one around it.
    fn choose_members(&mut self, order: &[usize]) -> Vec<usize> {
        let view = self.view;
        let mut open_groups = vec![ROOT];
        for &id in order {
            let parent = view.parent(id);
            self.folded_blocks[id] = if view.is_folded(parent) { id } else { self.folded_blocks[parent] };
            if self.folded_blocks[id] != ROOT && view.layers.twins[id] != id {
                self.drawn[id] = self.drawn[view.layers.twins[id]];
                continue;
            }
            let shows_members = self.drawn[parent] == parent && (view.is_open(parent) || view.is_dissolved(parent));
            if !shows_members {
                self.drawn[id] = self.drawn[parent];
                continue;
            }
            self.homes[id] = if view.is_dissolved(parent) {
                self.homes[parent]
            } else {
                Home { group: parent, depth: self.homes[parent].depth + 1 }
            };
            if view.is_dissolved(id) || view.is_hidden(id) {
                continue;
            }
            self.levels.entry(self.homes[id].group).or_default().members.push(id);
            if view.is_open(id) {
                self.levels.insert(id, Level::default());
                open_groups.push(id);
            }
        }
        open_groups
    }

    fn add_flows(&mut self) {
        let view = self.view;
        for (id, flow) in view.outline.flows.iter().enumerate() {
            let Some(producer) = flow.producer.filter(|&producer| !view.is_hidden(producer)) else { continue };
            let from = self.drawn[producer];
            for &consumer in flow.consumers.iter().filter(|&&consumer| !view.is_hidden(consumer)) {
                let to = self.drawn[consumer];
                if from != to && !self.is_folded_away(producer, consumer) {
                    self.add_path(id, from, to);
                    self.captions.add_label(from, id);
                }
            }
        }
    }

    /// Whether a wire lies within a folded run of blocks, and not wholly within the first.
    fn is_folded_away(&self, producer: usize, consumer: usize) -> bool {
        let blocks = [producer, consumer].map(|item| self.folded_blocks[item]);
        let [first, other_first] = blocks.map(|block| self.view.layers.twins[block]);
        first == other_first && blocks != [first; 2]
    }

    /// Takes a flow from its producer out to the group that also holds a consumer, and in to that consumer.
    fn add_path(&mut self, flow: usize, mut from: usize, mut to: usize) {
        loop {
            let from_home = self.homes[from];
            let to_home = self.homes[to];
            if from_home.group == to_home.group {
                self.add_stretch(from_home.group, flow, from, to);
                return;
            }
            if from_home.depth >= to_home.depth {
                self.add_stretch(from_home.group, flow, from, OUTSIDE);
                from = from_home.group;
            } else {
                self.add_stretch(to_home.group, flow, OUTSIDE, to);
                to = to_home.group;
            }
        }
    }

    /// Flows are added one at a time, so if this one already runs in the group, it is the last there.
    fn add_stretch(&mut self, group: usize, flow: usize, from: usize, to: usize) {
        let stretches = &mut self.levels.entry(group).or_default().stretches;
        match stretches.last_mut() {
            Some(last) if last.flow == flow => last.to.push(to),
            _ => stretches.push(Stretch { flow, from, to: vec![to] }),
        }
    }

    /// Lays out an open group. The open groups within it have been laid out already.
    fn arrange(&mut self, group: usize) {
        let mut level = self.levels.remove(&group).unwrap_or_default();
        level.blocks = level.members.iter().map(|&member| self.block_of(member)).collect();
        let Wiring { wires, port_blocks } = self.wire_up(&mut level);
        let margins = if group == ROOT { PICTURE_MARGINS } else { margins_around(&level.blocks) };
        let least_width = if group == ROOT { 0.0 } else { self.captions.describe(group).width };
        let gap = if self.view.style().shows_layers { BOX_GAP_AMONG_LAYERS } else { BOX_GAP };
        (level.size, level.curves) = layout::arrange(&mut level.blocks, &wires, &margins, least_width, gap);

        let from_centre = |block: usize| level.blocks[block].centre - level.size.width / 2.0;
        level.ports = port_blocks.into_iter().map(|(flow, block)| (flow, from_centre(block))).collect();
        level.axis = main_exit(&level.blocks, &wires).map_or(0.0, from_centre);
        self.levels.insert(group, level);
    }

    fn block_of(&mut self, member: usize) -> Block {
        let (size, axis) = match self.levels.get(&member) {
            Some(open_group) => (open_group.size, open_group.axis),
            None => (self.captions.describe(member), 0.0),
        };
        let labels = &self.captions.labels[member];
        let room = Size {
            width: labels.iter().map(|label| self.captions.width(label.text, TEXT_ADVANCE)).fold(size.width, f32::max),
            // The first label lies in the gap between the layers.
            height: size.height + labels.len().saturating_sub(1) as f32 * LABEL_HEIGHT,
        };
        Block { size, room, axis, ..Block::default() }
    }

    /// Makes wires of a level's stretches, and adds a block for each that enters or leaves it.
    fn wire_up(&self, level: &mut Level) -> Wiring {
        let member_blocks: HashMap<usize, usize> = level.members.iter().copied().zip(0..).collect();
        let mut wiring = Wiring::default();
        // Flows that run from the same point to the same points are a bundle, and share one wire.
        let mut port_of_bundle = HashMap::new();
        for Stretch { flow, from, mut to } in std::mem::take(&mut level.stretches) {
            sort_indices(&mut to, &|a, b| a.cmp(&b));
            to.dedup();
            let point = |&member: &usize| (member, self.port_offset(member, flow).map(f32::to_bits));
            let producer = self.drawn[self.view.outline.flows[flow].producer.unwrap_or(ROOT)];
            let bundle = (producer, point(&from), to.iter().map(point).collect::<Vec<_>>());
            let port = *port_of_bundle.entry(bundle).or_insert_with(|| {
                let port = add_port(&mut level.blocks, from, &to);
                let end = |&member: &usize| match port {
                    Some(block) if member == OUTSIDE => End { block, offset: Some(0.0) },
                    _ => End { block: member_blocks[&member], offset: self.port_offset(member, flow) },
                };
                wiring.wires.push(Wire { flow, from: end(&from), to: to.iter().map(end).collect() });
                port
            });
            wiring.port_blocks.extend(port.map(|block| (flow, block)));
        }
        wiring
    }

    /// Where a flow enters or leaves a member, if that is an open group.
    fn port_offset(&self, member: usize, flow: usize) -> Option<f32> {
        if member == OUTSIDE {
            return None;
        }
        self.levels.get(&member)?.ports.get(&flow).copied()
    }

    /// Turns each level's coordinates into the picture's, from the outside in.
    fn assemble(self, open_groups: &[usize], order: &[usize]) -> Picture {
        let mut frames = vec![];
        let mut boxes = vec![];
        let mut curves = vec![];
        let mut labels = vec![];
        let mut places = vec![Rect::default(); self.drawn.len()];
        let Size { width, height } = self.levels[&ROOT].size;
        places[ROOT] = [0.0, 0.0, width, height];
        for group in open_groups {
            let level = &self.levels[group];
            let [left, top, ..] = places[*group];
            let in_picture = |[x1, y1, x2, y2]: Rect| [x1 + left, y1 + top, x2 + left, y2 + top];
            curves.extend(level.curves.iter().map(|curve| Curve { ends: in_picture(curve.ends), ..*curve }));
            for (&member, block) in level.members.iter().zip(&level.blocks) {
                places[member] = in_picture(hanging_rect(block.centre, block.top, block.size));
                let layer = if self.levels.contains_key(&member) { &mut frames } else { &mut boxes };
                layer.push(NodeBox { rect: places[member], ..self.captions.boxes[member] });
                for (row, &label) in self.captions.labels[member].iter().enumerate() {
                    let label_top = block.top + block.size.height + LABEL_GAP + row as f32 * LABEL_HEIGHT;
                    let size = Size { width: self.captions.width(label.text, TEXT_ADVANCE), height: LABEL_HEIGHT };
                    labels.push(Label { rect: in_picture(hanging_rect(block.centre, label_top, size)), ..label });
                }
            }
        }
        self.place_undrawn_items(&mut places, order);
        Picture {
            frames: Layer::new(frames),
            boxes: Layer::new(boxes),
            curves: Layer::new(curves),
            labels: Layer::new(labels),
            places,
            text: self.captions.text,
        }
    }

    /// What is hidden, dissolved or in a closed group is found at the group around it. Outside the Layers view, a
    /// layer is found at its last node.
    fn place_undrawn_items(&self, places: &mut [Rect], order: &[usize]) {
        for &id in order {
            if places[id] == Rect::default() {
                let stand_in = if self.drawn[id] == id { self.view.parent(id) } else { self.drawn[id] };
                places[id] = places[stand_in];
            }
        }
        for layer in 1 + order.len()..places.len() {
            places[layer] = places[self.view.outline.last_node(layer)];
        }
    }
}

/// If a wire with these ends enters or leaves its group, adds a block for the point where it does.
fn add_port(blocks: &mut Vec<Block>, from: usize, to: &[usize]) -> Option<usize> {
    let role = if from == OUTSIDE {
        Role::Entry
    } else if to.contains(&OUTSIDE) {
        Role::Exit
    } else {
        return None;
    };
    blocks.push(Block { role, ..Block::default() });
    Some(blocks.len() - 1)
}

fn margins_around(blocks: &[Block]) -> Margins {
    let has = |role| blocks.iter().any(|block| block.role == role);
    Margins {
        side: GROUP_MARGINS.side,
        top: HEADER_HEIGHT + if has(Role::Entry) { 0.0 } else { GROUP_MARGINS.top },
        bottom: if has(Role::Exit) { 0.0 } else { GROUP_MARGINS.bottom },
    }
}

/// The block where a group's main path leaves it: the exit of the wire that starts lowest.
fn main_exit(blocks: &[Block], wires: &[Wire]) -> Option<usize> {
    let mut lowest_start = f32::NEG_INFINITY;
    let mut exit = None;
    for wire in wires {
        let start = blocks[wire.from.block].top;
        if start >= lowest_start
            && let Some(end) = wire.to.iter().find(|end| blocks[end.block].role == Role::Exit)
        {
            lowest_start = start;
            exit = Some(end.block);
        }
    }
    exit
}

/// The rectangle of this size whose top edge has its middle at `centre` and `top`.
fn hanging_rect(centre: f32, top: f32, size: Size) -> Rect {
    [centre - size.width / 2.0, top, centre + size.width / 2.0, top + size.height]
}
