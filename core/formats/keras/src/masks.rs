//! Works out which values have a mask, as Keras does when it hands masks on from layer to layer.
//!
//! See <https://keras.io/guides/understanding_masking_and_padding/>.

use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::Result;

use crate::assembler::{Assembler, is_set};

/// Layers whose result has the mask of their first input.
const KEEP_MASK: &str = "Dense TernaryDense Activation ReLU LeakyReLU PReLU ELU ThresholdedReLU Softmax Identity \
    Dropout AlphaDropout SpatialDropout1D SpatialDropout2D SpatialDropout3D GaussianDropout GaussianNoise \
    ActivityRegularization BatchNormalization LayerNormalization GroupNormalization UnitNormalization \
    MultiHeadAttention GroupedQueryAttention Attention AdditiveAttention";

impl Assembler<'_> {
    /// Gives a value its mask, if there is one.
    pub fn set_mask(&mut self, value: ValueId, mask: Option<ValueId>) {
        if let Some(mask) = mask {
            self.masks.insert(value, mask);
        }
    }

    pub fn drop_masks(&mut self, values: &[ValueId]) {
        for value in values {
            self.masks.remove(value);
        }
    }

    /// The mask of a node's first result. `input_masks` are those of its positional inputs.
    pub fn mask_after(
        &mut self,
        node: &Node,
        input_masks: &[Option<ValueId>],
        explicit_mask: Option<ValueId>,
    ) -> Result<Option<ValueId>> {
        let name = &format!("{}/mask", node.name);
        let first_input = node.inputs.first().copied().flatten();
        let keeps_mask = match node.op.as_str() {
            "Embedding" | "ReversibleEmbedding" if is_set(node, "mask_zero") && !is_set(node, "reverse") => {
                return self.add_op("MaskOfIds", name, first_input.as_slice(), vec![]).map(Some);
            }
            "Masking" => {
                let attrs = node.attrs.iter().filter(|(name, _)| name == "mask_value").cloned().collect();
                return self.add_op("MaskOfValues", name, first_input.as_slice(), attrs).map(Some);
            }
            "Add" | "Subtract" | "Multiply" | "Average" | "Maximum" | "Minimum" | "Concatenate"
                if input_masks.iter().any(Option::is_some) =>
            {
                return self.merged_mask(node, name, input_masks);
            }
            "Rescaling" | "Normalization" => self.release.major >= 3,
            op if op.starts_with("ops.") => false,
            op => is_set(node, "return_sequences") || KEEP_MASK.split_whitespace().any(|listed| listed == op),
        };
        let first_mask = explicit_mask.or(input_masks.first().copied().flatten());
        Ok(if keeps_mask { first_mask } else { None })
    }

    /// The mask after a layer that merges its inputs, of which at least one has a mask.
    fn merged_mask(&mut self, node: &Node, name: &str, input_masks: &[Option<ValueId>]) -> Result<Option<ValueId>> {
        let masks: Vec<ValueId> = input_masks.iter().flatten().copied().collect();
        let is_keras_2 = self.release.major < 3;
        let are_all_masked = masks.len() == input_masks.len();
        let are_equal = masks.iter().all(|&mask| mask == masks[0]);
        let keeps_steps = node.op != "Concatenate" || node.attr("axis") == Some(&Attr::Int(-1));
        if keeps_steps && are_equal && (are_all_masked || is_keras_2) {
            return Ok(Some(masks[0]));
        }
        let op = if node.op == "Concatenate" {
            "MaskOfParts"
        } else if is_keras_2 {
            "ops.logicaland"
        } else if are_all_masked {
            "ops.logicalor"
        } else {
            return Ok(None);
        };
        self.add_op(op, name, &masks, vec![]).map(Some)
    }
}
