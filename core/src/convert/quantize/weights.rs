//! What quantizing must know of all the source's weights together: their size, their type and their checksum.

use tensorlathe_files::checksum::CHECKSUM;
use tensorlathe_ir::{Constant, Graph, Result, limits};
use tensorlathe_quantize::Mode;

use crate::model::Model;

impl Model {
    fn source_weights(&self) -> impl Iterator<Item = &Constant> {
        let constants = self.source.graph.values.iter().filter_map(|value| value.constant.as_ref());
        constants.chain(self.source.variables.iter().filter_map(|variable| variable.initial.as_ref()))
    }

    /// Refuses a result that must be too large, before any weight is read.
    pub(super) fn refuse_past_the_limit(&self, graph: &Graph, mode: Mode) -> Result<()> {
        let mut used = graph.live_nodes().into_iter().filter_map(|node| graph.constant(*node.results.first()?));
        // The graph may hold a tied weight twice, and the source may hold weights that are not used.
        let count = float_elements(&mut used).min(float_elements(&mut self.source_weights()));
        let bytes = match mode {
            Mode::Float16 => count.saturating_mul(2),
            Mode::Int4 => count / 2,
            Mode::Dynamic | Mode::Int8 | Mode::Int16x8 | Mode::Int8Weights => count,
        };
        ensure_limit!(bytes <= limits::BYTES as u64, "its weights would take {bytes} bytes, past the limit of 2 GiB");
        Ok(())
    }

    /// Whether the source's file holds any weights as bytes. Zero points, which a model may have from its training
    /// beside float weights, have at most one axis.
    pub(super) fn has_integer_weights(&self) -> bool {
        let is_bytes = |constant: &Constant| constant.dtype().is_integer() && constant.dtype().size() == 1;
        let mut weights = self.source_weights().filter(|constant| constant.shape().len() > 1);
        weights.any(|constant| is_bytes(constant) || constant.is_quantized())
    }

    /// The checksum of the source's numeric weights.
    pub(super) fn checksum(&self) -> Result<u32> {
        let mut digest = CHECKSUM.digest();
        for constant in self.source_weights() {
            if constant.dtype().is_numeric() {
                digest.update(constant.tensor()?.bytes());
            }
        }
        Ok(digest.finalize())
    }
}

fn float_elements(constants: &mut dyn Iterator<Item = &Constant>) -> u64 {
    constants.filter(|constant| constant.dtype().is_float()).map(Constant::count).fold(0, u64::saturating_add)
}
