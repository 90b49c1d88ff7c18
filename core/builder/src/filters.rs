//! Turns the weights of convolutions, as PyTorch and ONNX store them, into the primitives' filters.

use tensorlathe_ir::{Dim, Result, ValueId};

use crate::Builder;

impl Builder {
    /// Turns `[outputs, inputs, kernel…]` into `[kernel…, inputs, outputs]`.
    pub fn conv_filter(&self, weights: ValueId) -> Result<ValueId> {
        let permutation: Vec<usize> = (2..self.rank(weights)).chain([1, 0]).collect();
        self.transpose(weights, &permutation)
    }

    /// Turns `[all inputs, outputs of a group, kernel…]` into `[kernel…, inputs of a group, all outputs]`.
    pub fn transposed_conv_filter(&self, weights: ValueId, groups: i64) -> Result<ValueId> {
        let [inputs, outputs, kernel @ ..] = &self.dims(weights)[..] else {
            bail!("{} is not a filter", self.ty(weights))
        };
        ensure!(groups > 0, "cannot have {groups} groups");
        let grouped =
            self.reshape(weights, vec![groups.into(), inputs / groups, outputs.clone(), Dim::product(kernel)])?;
        let kernel_first = self.transpose(grouped, &[3, 1, 0, 2])?;
        self.reshape(kernel_first, [kernel, &[inputs / groups, outputs * groups]].concat())
    }
}
