//! Finds the nodes that have no match because the other model does their work inside another node.
//!
//! Such a node is *fused*, and its *host* is the matched node whose counterpart has taken it in. That takes evidence: a ReLU
//! counts as fused only if the counterpart clamps, and a batch norm only if the counterpart's weights have changed.

use tensorlathe_ir::DType;

use crate::matching::{LONGEST_CHAIN, Matching};
use crate::matching_effects::{CLAMP, Effects, OTHER, PAD, RECTIFYING, RESHAPE, ROUNDING, SCALE, SHIFT, TRANSPOSE};

impl Matching<'_> {
    /// Gives each fused node its host.
    pub(crate) fn find_fused(&mut self) {
        // For each matched node, its work and that of the nodes that it hosts.
        let mut gathered = self.work.each_ref().map(|work| work.effects.clone());
        for side in [0, 1] {
            for (host, effects) in self.hosts[side].iter().zip(&self.work[side].effects) {
                if let Some(host) = *host {
                    gathered[side][host] |= effects;
                }
            }
        }
        // What one side takes in may explain a node of the other, as a quantizer does a ReLU.
        for side in [0, 1, 0, 1] {
            for item in 1..self.links[side].len() {
                if let Some(host) = self.earlier_host(side, item, &gathered[1 - side]) {
                    self.hosts[side][item] = Some(host);
                    gathered[side][host] |= self.work[side].effects[item];
                }
            }
        }
        for side in [0, 1] {
            for item in (1..self.links[side].len()).rev() {
                if let Some(host) = self.later_host(side, item) {
                    self.hosts[side][item] = Some(host);
                }
            }
        }
    }

    /// The item itself if it is matched, or else its host.
    pub fn head(&self, side: usize, item: usize) -> Option<usize> {
        self.links[side][item].map(|_| item).or(self.hosts[side][item])
    }

    fn is_loose_node(&self, side: usize, item: usize) -> bool {
        self.work[side].outline.items[item].is_node() && self.head(side, item).is_none()
    }

    /// The host of a node that works on a matched node's result. `theirs` is the work of the other side's nodes.
    fn earlier_host(&self, side: usize, item: usize, theirs: &[Effects]) -> Option<usize> {
        let work = &self.work[side];
        let effects = work.effects[item];
        if !self.is_loose_node(side, item) || work.outline.items[item].is_arithmetic || effects & OTHER != 0 {
            return None;
        }
        let host = self.nearest_head(side, item).filter(|&host| work.outline.items[host].is_node())?;
        if effects == 0 {
            // It does nothing, as a dropout does. Within one format, that it has gone is still worth telling.
            return (work.is_light(item) && !self.is_same_format).then_some(host);
        }
        let counterpart = theirs[self.links[side][host]?];
        let mut explained = (counterpart & !work.effects[host]) | ROUNDING | RECTIFYING;
        if counterpart & RECTIFYING != 0 {
            explained |= CLAMP;
        }
        if self.layers[side][host].is_some_and(|layer| !layer.has_equal_weights) {
            explained |= SCALE | SHIFT;
        }
        // A bias may be folded into one that the node had before.
        if !self.is_same_format {
            explained |= counterpart & SHIFT;
        }
        let moves = RESHAPE | TRANSPOSE;
        let to_explain = if effects & !(moves | ROUNDING | RECTIFYING) == 0 { effects } else { effects & !moves };
        (to_explain & !explained == 0).then_some(host)
    }

    /// The matched node that an item's operand comes from, by way of any light nodes.
    fn nearest_head(&self, side: usize, mut item: usize) -> Option<usize> {
        for _ in 0..LONGEST_CHAIN {
            item = self.work[side].sole_producer(item)?;
            let head = self.head(side, item);
            if head.is_some() || !self.work[side].is_light(item) {
                return head;
            }
        }
        None
    }

    /// The host of a node that prepares a matched node's weights, or pads its operand.
    fn later_host(&self, side: usize, item: usize) -> Option<usize> {
        let work = &self.work[side];
        let outline = work.outline;
        let &flow = outline.items[item].outputs.first().filter(|_| self.is_loose_node(side, item))?;
        let host = outline.flows[flow].consumers.iter().find_map(|&consumer| self.head(side, consumer))?;
        let gives_floats = outline.inferred(flow).and_then(|inferred| inferred.dtype).is_some_and(DType::is_float);
        let prepares_weights = outline.items[item].is_arithmetic && gives_floats;
        let is_padding = work.effects[item] & !(ROUNDING | RECTIFYING) == PAD
            && self.layers[side][host].is_some_and(|layer| layer.gives_as_much);
        (outline.items[host].is_node() && (prepares_weights || is_padding)).then_some(host)
    }
}
