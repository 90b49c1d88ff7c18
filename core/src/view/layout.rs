//! A layered layout, top to bottom.
//!
//! Boxes get layers by longest path. A value that skips layers gets one trunk of waypoints, which all its users
//! branch from, so an input that feeds hundreds of nodes stays one line. Layers are ordered by barycentre sweeps, and
//! each is then placed as near to its neighbours as its order allows.

use super::{Picture, TEXT_ADVANCE};

const LAYER_GAP: f32 = 50.0;
const LABEL_HEIGHT: f32 = 13.0;
const BOX_GAP: f32 = 24.0;
const TRUNK_WIDTH: f32 = 2.0;
const MARGIN: f32 = 40.0;
const SWEEPS: usize = 8;
/// Past this many waypoints, further wires go straight to their ends.
const MOST_WAYPOINTS: usize = 1_000_000;

/// A box or a waypoint.
#[derive(Clone, Default)]
struct Item {
    layer: usize,
    width: f32,
    /// The position in its layer while ordering, and then its centre.
    x: f32,
    above: Vec<usize>,
    below: Vec<usize>,
}

/// The boxes must come in an order in which wires lead to later ones, except where they close a cycle.
pub fn arrange(mut picture: Picture) -> Picture {
    let count = picture.boxes.len();
    let mut items: Vec<Item> =
        picture.boxes.iter().map(|node| Item { width: node.frame[2], ..Item::default() }).collect();
    assign_layers(&picture, &mut items);
    let trunks = connect(&picture, &mut items);
    let mut layers = order(&mut items, count);
    place(&mut layers, &mut items, count);

    let left = items.iter().map(|item| item.x - item.width / 2.0).fold(f32::INFINITY, f32::min) - MARGIN;
    let (mut spans, mut heights) = (Vec::new(), picture.boxes.iter().map(|node| node.frame[3]).collect::<Vec<_>>());
    // A box's results are labelled one below the other, those of the same type only once.
    let mut labels = vec![Vec::<String>::new(); count];
    for wire in &mut picture.wires {
        let own = &mut labels[wire.from];
        let row = own.iter().position(|label| *label == wire.label).unwrap_or(own.len());
        own.extend((row == own.len()).then(|| wire.label.clone()));
        wire.label_at[1] = picture.boxes[wire.from].frame[3] + row as f32 * LABEL_HEIGHT;
        heights[wire.from] = heights[wire.from].max(wire.label_at[1]);
    }
    for layer in &layers {
        let top = spans.last().map_or(MARGIN, |&(_, bottom)| bottom + LAYER_GAP);
        spans.push((top, top + layer.iter().filter_map(|&at| heights.get(at).copied()).fold(0.0, f32::max)));
    }
    items.iter_mut().for_each(|item| item.x = (item.x - left).round());
    for (node, item) in picture.boxes.iter_mut().zip(&items) {
        (node.frame[0], node.frame[1]) = (item.x - node.frame[2] / 2.0, spans[item.layer].0);
    }
    picture.width = items.iter().map(|item| item.x + item.width / 2.0).fold(0.0, f32::max) + MARGIN;
    picture.height = spans.last().map_or(0.0, |&(_, bottom)| bottom) + MARGIN;
    route(&mut picture, &items, &trunks, &spans);
    picture
}

fn assign_layers(picture: &Picture, items: &mut [Item]) {
    let (mut before, mut after) = (vec![0; items.len()], vec![vec![]; items.len()]);
    for wire in &picture.wires {
        for &to in wire.to.iter().filter(|&&to| to > wire.from) {
            before[to] += 1;
            after[wire.from].push(to);
        }
    }
    for at in 0..items.len() {
        after[at].iter().for_each(|&to| items[to].layer = items[to].layer.max(items[at].layer + 1));
    }
    // A box with no more wires in than out sinks to its first user, which shortens the wires on the whole.
    for at in (0..items.len()).rev().filter(|&at| before[at] <= after[at].len()) {
        if let Some(first_user) = after[at].iter().map(|&to| items[to].layer).min() {
            items[at].layer = first_user - 1;
        }
    }
}

/// Links the items, and gives each wire's trunk: its source, then one waypoint for each layer that it crosses.
fn connect(picture: &Picture, items: &mut Vec<Item>) -> Vec<Vec<usize>> {
    fn link(items: &mut [Item], upper: usize, lower: usize) {
        items[upper].below.push(lower);
        items[lower].above.push(upper);
    }
    let mut trunks = Vec::new();
    for wire in &picture.wires {
        let source = &mut items[wire.from];
        source.width = source.width.max(wire.label.chars().count() as f32 * TEXT_ADVANCE);
        let (first, mut trunk) = (source.layer, vec![wire.from]);
        let last =
            wire.to.iter().map(|&to| items[to].layer).max().filter(|_| items.len() < MOST_WAYPOINTS).unwrap_or(0);
        for layer in first + 1..last {
            trunk.push(items.len());
            items.push(Item { layer, width: TRUNK_WIDTH, ..Item::default() });
            link(items, trunk[trunk.len() - 2], trunk[trunk.len() - 1]);
        }
        for &to in &wire.to {
            if let Some(&branch) = items[to].layer.checked_sub(first + 1).and_then(|skipped| trunk.get(skipped)) {
                link(items, branch, to);
            }
        }
        trunks.push(trunk);
    }
    trunks
}

fn order(items: &mut [Item], boxes: usize) -> Vec<Vec<usize>> {
    let mut layers = vec![vec![]; items.iter().map(|item| item.layer + 1).max().unwrap_or(0)];
    // A depth-first walk keeps each branch together to begin with.
    let (mut seen, mut stack) = (vec![false; items.len()], (0..boxes).rev().collect::<Vec<_>>());
    while let Some(at) = stack.pop() {
        if !std::mem::replace(&mut seen[at], true) {
            items[at].x = layers[items[at].layer].len() as f32;
            layers[items[at].layer].push(at);
            stack.extend(items[at].above.iter().chain(items[at].below.iter().rev()));
        }
    }
    for (layer, downward) in sweeps(layers.len()) {
        let centre = |at: usize| match neighbours(&items[at], downward) {
            [] => items[at].x,
            others => others.iter().map(|&other| items[other].x).sum::<f32>() / others.len() as f32,
        };
        let mut keyed: Vec<(f32, usize)> = layers[layer].iter().map(|&at| (centre(at), at)).collect();
        keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (position, (_, at)) in keyed.into_iter().enumerate() {
            (layers[layer][position], items[at].x) = (at, position as f32);
        }
    }
    layers
}

/// Each layer in turn, up and then down, ending on a downward sweep.
fn sweeps(layers: usize) -> impl Iterator<Item = (usize, bool)> {
    (0..SWEEPS).flat_map(move |sweep| {
        (0..layers).map(move |step| if sweep % 2 == 1 { (step, true) } else { (layers - 1 - step, false) })
    })
}

fn neighbours(item: &Item, downward: bool) -> &[usize] {
    if downward { &item.above } else { &item.below }
}

fn place(layers: &mut [Vec<usize>], items: &mut [Item], boxes: usize) {
    items.iter_mut().for_each(|item| item.x = 0.0);
    for (layer, downward) in sweeps(layers.len()) {
        let wish = |&at: &usize| {
            // Boxes follow boxes, and waypoints follow waypoints, which keeps both main paths and trunks straight.
            let all = neighbours(&items[at], downward);
            let alike: Vec<usize> = all.iter().copied().filter(|&other| (other < boxes) == (at < boxes)).collect();
            let mut xs: Vec<f32> =
                if alike.is_empty() { all } else { &alike }.iter().map(|&other| items[other].x).collect();
            xs.sort_by(f32::total_cmp);
            let median = if xs.is_empty() { items[at].x } else { (xs[xs.len() / 2] + xs[(xs.len() - 1) / 2]) / 2.0 };
            let weight = match (at < boxes, alike.is_empty()) {
                (true, false) => 1000.0,
                (false, false) => 10.0,
                (_, true) => 0.1,
            };
            (median, weight, items[at].width + BOX_GAP)
        };
        let centres = nearest_in_order(&layers[layer].iter().map(wish).collect::<Vec<_>>());
        layers[layer].iter().zip(centres).for_each(|(&at, x)| items[at].x = x);
    }
}

/// For `(wished centre, weight, width)` in order, the centres that do not overlap and are nearest in least squares.
fn nearest_in_order(wishes: &[(f32, f32, f32)]) -> Vec<f32> {
    let (mut offsets, mut end) = (Vec::new(), 0.0);
    // Runs that touch, as (position, weight, length). A run that would overlap the one before merges with it.
    let mut runs: Vec<(f32, f32, usize)> = Vec::new();
    for &(wish, weight, width) in wishes {
        offsets.push(end + width / 2.0);
        let mut run = (wish - end - width / 2.0, weight, 1);
        end += width;
        while let Some(before) = runs.pop_if(|before| before.0 > run.0) {
            run = ((before.0 * before.1 + run.0 * run.1) / (before.1 + run.1), before.1 + run.1, before.2 + run.2);
        }
        runs.push(run);
    }
    runs.into_iter()
        .flat_map(|(position, _, length)| std::iter::repeat_n(position, length))
        .zip(offsets)
        .map(|(position, offset)| position + offset)
        .collect()
}

fn route(picture: &mut Picture, items: &[Item], trunks: &[Vec<usize>], spans: &[(f32, f32)]) {
    for (wire, trunk) in picture.wires.iter_mut().zip(trunks) {
        let (source, [_, top, _, height]) = (&items[wire.from], picture.boxes[wire.from].frame);
        let exit = |at: usize| [items[at].x, spans[items[at].layer].1];
        let mut curves = vec![[source.x, top + height, source.x, spans[source.layer].1]];
        for pair in trunk.windows(2) {
            let ([x1, y1], x2, (y2, y3)) = (exit(pair[0]), items[pair[1]].x, spans[items[pair[1]].layer]);
            curves.extend([[x1, y1, x2, y2], [x2, y2, x2, y3]]);
        }
        for &to in &wire.to {
            let branch = trunk[items[to].layer.saturating_sub(source.layer + 1).min(trunk.len() - 1)];
            let ([x1, y1], [left, y2, width, _]) = (exit(branch), picture.boxes[to].frame);
            // A wire from the side arrives off centre, so that two into one box stay apart.
            let x2 = if items[to].above.len() > 1 {
                x1.clamp(left + width * 0.25, left + width * 0.75)
            } else {
                items[to].x
            };
            curves.push([x1, y1, x2, y2]);
            wire.arrows.push([x2, y2]);
        }
        wire.label_at = [source.x, top + wire.label_at[1] + LABEL_HEIGHT];
        for curve in curves.into_iter().filter(|curve| curve[1] != curve[3]) {
            match wire.curves.last_mut() {
                Some(last) if last[0] == last[2] && [curve[0], curve[1], curve[2]] == [last[2], last[3], last[2]] => {
                    last[3] = curve[3]
                }
                _ => wire.curves.push(curve),
            }
        }
    }
}
