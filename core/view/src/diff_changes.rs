//! Says what differs between two matched items, a line for each thing.
//!
//! Two formats express the same work differently. So between them only ports, element types and weights compare.

use std::collections::HashMap;

use tensorlathe_format::source::{Attr, Node, Size};
use tensorlathe_ir::{Constant, DType};

use crate::diff_defaults::Defaults;
use crate::matching::Matching;
use crate::outline::{Item, Outline};
use crate::text::shortened;
use crate::weights;

/// A line names at most this many nodes of a fused layer.
const MOST_NAMED: usize = 6;

/// One of a matched pair of items.
#[derive(Clone, Copy)]
struct Side<'a> {
    outline: &'a Outline,
    item: &'a Item,
}

impl<'a> Side<'a> {
    /// A port's type. A free dimension's name is no part of the type in every format, so it counts only within one.
    fn port_type(self, is_same_format: bool) -> Option<String> {
        let flow = self.item.outputs.first().or(self.item.inputs.first())?;
        let mut info = self.outline.info(*flow);
        for size in info.shape.iter_mut().flatten() {
            if !is_same_format && matches!(size, Size::Named(_)) {
                *size = Size::Unknown;
            }
        }
        Some(info.type_text())
    }

    /// What there is to compare of an input. All of it is `None` if the node has fewer.
    fn input(self, position: usize) -> Input<'a> {
        let outline = self.outline;
        let Some(&flow) = self.item.inputs.get(position) else { return Input::default() };
        let value = outline.value(flow);
        let producer = outline.flows[flow].producer;
        let position_among_outputs =
            |item: usize| outline.items[item].outputs.iter().position(|&output| output == flow);
        Input {
            name: Some(value.name.clone()),
            weight: outline.constant(flow).map(|constant| (constant, outline.label(flow))),
            producer,
            producer_output: producer.and_then(position_among_outputs),
            quantization: value.quantization.as_ref().map(ToString::to_string),
        }
    }
}

#[derive(Default)]
struct Input<'a> {
    name: Option<String>,
    /// Its elements, and its type as text.
    weight: Option<(&'a Constant, &'a str)>,
    producer: Option<usize>,
    /// Which of the producer's outputs it is.
    producer_output: Option<usize>,
    quantization: Option<String>,
}

/// A line such as `axis: 1 → 2`, if the two differ.
fn changed(what: &str, old: Option<String>, new: Option<String>) -> Option<String> {
    if old == new {
        return None;
    }
    let shown = |text: Option<String>| shortened(text.as_deref().unwrap_or("nothing")).into_owned();
    Some(format!("{what}: {} → {}", shown(old), shown(new)))
}

/// How far apart two weights of one type are, if they differ.
fn distance(a: &Constant, b: &Constant) -> Option<String> {
    let a = a.tensor().ok()?;
    let b = b.tensor().ok()?;
    if a.bytes() == b.bytes() {
        return None;
    }
    let mut count = 0;
    let mut most = 0.0;
    for (x, y) in weights::numbers(&a).zip(weights::numbers(&b)) {
        if x.to_bits() != y.to_bits() {
            count += 1;
            most = (x - y).abs().max(most);
        }
    }
    if !a.dtype().is_numeric() {
        return Some(format!("{count} of {} strings differ", a.count()));
    }
    Some(format!("{count} of {} elements differ, by at most {most:.3e}", a.count()))
}

/// Compares the pairs of a matching.
pub struct Changes<'a> {
    matching: &'a Matching<'a>,
    /// For each side, the fused nodes of each host, in running order.
    fused: [HashMap<usize, Vec<usize>>; 2],
    defaults: Defaults,
}

impl<'a> Changes<'a> {
    pub fn new(matching: &'a Matching<'a>) -> Self {
        let fused = matching.hosts.each_ref().map(|hosts| {
            let mut fused = HashMap::<usize, Vec<usize>>::new();
            for (item, host) in hosts.iter().enumerate() {
                if let Some(host) = *host {
                    fused.entry(host).or_default().push(item);
                }
            }
            fused
        });
        Self { matching, fused, defaults: Defaults::default() }
    }

    fn outline(&self, side: usize) -> &'a Outline {
        self.matching.work[side].outline
    }

    /// The nodes whose work the match of `item` has taken in.
    pub fn fused(&self, side: usize, item: usize) -> &[usize] {
        self.fused[side].get(&item).map_or(&[], Vec::as_slice)
    }

    pub fn of(&mut self, pair: [usize; 2]) -> Vec<String> {
        let sides = [0, 1].map(|side| self.outline(side));
        let [old, new] = [0, 1].map(|side| Side { outline: sides[side], item: &sides[side].items[pair[side]] });
        let (Some(old_node), Some(new_node)) = (sides[0].node(pair[0]), sides[1].node(pair[1])) else {
            return self.port_changes(old, new);
        };
        let mut changes = self.type_changes(pair);
        let has_fused = (0..2).any(|side| !self.fused(side, pair[side]).is_empty());
        // Between two formats, fusion is the rule. It is only told to explain another change.
        if has_fused && (self.matching.is_same_format || !changes.is_empty()) {
            let [old_ops, new_ops] = [0, 1].map(|side| self.ops(side, pair[side]));
            changes.extend((old_ops != new_ops).then(|| format!("nodes: {old_ops} → {new_ops}")));
        }
        if !self.matching.is_same_format {
            return changes;
        }
        changes.extend(changed("op", Some(old_node.shown_op().into()), Some(new_node.shown_op().into())));
        changes.extend(self.attribute_changes(pair, old_node, new_node));
        for position in 0..old.item.inputs.len().max(new.item.inputs.len()) {
            let what = format!("input {position}");
            let old_input = old.input(position);
            let new_input = new.input(position);
            changes.extend(self.input_change(&what, &old_input, &new_input));
            changes.extend(changed(&format!("{what}'s quantization"), old_input.quantization, new_input.quantization));
        }
        changes
    }

    /// The ops of a node and of those that it hosts, as in `Conv2D + BatchNormalization`.
    fn ops(&self, side: usize, item: usize) -> String {
        let outline = self.outline(side);
        let is_told = |&&member: &&usize| self.matching.is_same_format || !outline.items[member].is_arithmetic;
        let members = [&item].into_iter().chain(self.fused(side, item).iter().filter(is_told));
        let mut ops: Vec<_> = members.filter_map(|&member| Some(shortened(outline.node(member)?.shown_op()))).collect();
        if ops.len() > MOST_NAMED {
            ops.truncate(MOST_NAMED);
            ops.push("…".into());
        }
        ops.join(" + ")
    }

    /// How the element types of a pair's weights and results differ, and whether the weights are other ones altogether.
    fn type_changes(&self, pair: [usize; 2]) -> Vec<String> {
        let mut changes = vec![];
        if let [Some(old), Some(new)] = [0, 1].map(|side| self.matching.layers[side][pair[side]]) {
            changes.extend(old.dtype.zip(new.dtype).and_then(|(old, new)| type_change("weights", old, new)));
            if old.has_unrelated_weights && !self.matching.is_same_format {
                changes.push("weights: other values".into());
            }
        }
        // Formats differ in the integers that they use for sizes and indices.
        if let [Some(old), Some(new)] = [0, 1].map(|side| self.result_type(side, pair[side]))
            && (old.is_float() || new.is_float())
        {
            changes.extend(type_change("result", old, new));
        }
        changes
    }

    /// The element type that a node's result has, once the nodes that it hosts have quantized it.
    fn result_type(&self, side: usize, item: usize) -> Option<DType> {
        let work = &self.matching.work[side];
        let quantized = self.fused(side, item).iter().find_map(|&member| work.quantized_types[member]);
        quantized.or_else(|| work.outline.inferred(*work.outline.items[item].outputs.first()?)?.dtype)
    }

    /// Attributes whose names start with an underscore are private, and do not count. Nor does a default, spelled out.
    fn attribute_changes(&mut self, pair: [usize; 2], old: &Node, new: &Node) -> Vec<String> {
        let sides = [0, 1].map(|side| self.outline(side));
        let added = new.attrs.iter().filter(|(name, _)| old.attr(name).is_none());
        let mut changes = vec![];
        for (name, _) in old.attrs.iter().chain(added).filter(|(name, _)| !name.starts_with('_')) {
            changes.extend(match (old.attr(name), new.attr(name)) {
                (Some(Attr::Tensor(a)), Some(Attr::Tensor(b))) if a.ty() == b.ty() => {
                    distance(a, b).map(|text| format!("{name}: {text}"))
                }
                (None, Some(attr)) if self.defaults.is_default(sides[0], pair[0], name, attr) => None,
                (Some(attr), None) if self.defaults.is_default(sides[1], pair[1], name, attr) => None,
                (a, b) => changed(name, a.map(Attr::to_string), b.map(Attr::to_string)),
            });
        }
        changes
    }

    fn port_changes(&self, old: Side, new: Side) -> Vec<String> {
        let mut changes = vec![];
        let is_of_main_graph = old.item.depth == 1;
        if is_of_main_graph {
            let name = |side: Side| Some(side.item.name.trim_end_matches(":0").to_string());
            changes.extend(changed("name", name(old), name(new)));
        }
        changes.extend(changed(
            "type",
            old.port_type(self.matching.is_same_format),
            new.port_type(self.matching.is_same_format),
        ));
        changes
    }

    /// Weights compare by their elements, and other inputs by where they come from.
    fn input_change(&self, what: &str, old: &Input, new: &Input) -> Option<String> {
        if let Some((old_weight, old_type)) = old.weight
            && let Some((new_weight, new_type)) = new.weight
        {
            if old_weight.ty() != new_weight.ty() {
                return changed(&format!("weight {what}"), Some(old_type.into()), Some(new_type.into()));
            }
            return distance(old_weight, new_weight).map(|text| format!("weight {what}: {text}"));
        }
        let do_producers_match = match (old.producer, new.producer) {
            (Some(old_producer), Some(new_producer)) => {
                let counterpart = self.matching.head(0, old_producer).and_then(|head| self.matching.links[0][head]);
                counterpart.is_some() && counterpart == self.matching.head(1, new_producer)
            }
            (None, None) => true,
            _ => false,
        };
        if do_producers_match && old.producer_output == new.producer_output {
            return None;
        }
        changed(what, old.name.clone(), new.name.clone()).or_else(|| Some(format!("{what} comes from another node")))
    }
}

fn type_change(what: &str, old: DType, new: DType) -> Option<String> {
    (old != new).then(|| format!("{what}: {old} → {new}"))
}
