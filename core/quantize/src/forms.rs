//! Stores one weight in one precision, in a form that the target's runtime computes with.

use tensorlathe_builder::{floats_of, quantized_form, transposed};
use tensorlathe_format::{BlockForm, BlockQuery};
use tensorlathe_ir::{BlockMatrix, Constant, DType, Result, StoredForm, Tensor};
use tensorlathe_rounding::{Feedback, IntegerGrid};

use crate::Precision;
use crate::inventory::Weight;
use crate::scheme::Scheme;
use crate::weights::{self, Replacements};

/// A weight in some precision.
pub struct Form {
    pub precision: Precision,
    /// What stands for [`Weight::floats`].
    pub constant: Constant,
}

impl Form {
    /// The squared error, as a share of the weight's energy.
    pub fn error(&self, weight: &Weight) -> Result<f64> {
        if self.constant == weight.floats {
            return Ok(0.0);
        }
        let exact = weight.floats.tensor()?;
        let rough = self.constant.tensor()?;
        let mut energy = f64::MIN_POSITIVE;
        let mut error = 0.0;
        for (&exact, &rough) in exact.words::<f32>().iter().zip(rough.words::<f32>()) {
            energy += f64::from(exact).powi(2);
            error += f64::from(exact - rough).powi(2);
        }
        Ok(error / energy)
    }
}

/// What makes the forms of weights.
pub struct Former {
    pub scheme: Scheme,
    pub block_size: usize,
    pub coarsest: Precision,
    /// Whether the finer precisions are wanted too.
    pub mixes: bool,
}

impl Former {
    /// A weight's forms, from the finest to the coarsest.
    pub fn forms(&self, weight: &Weight, feedback: Option<&Feedback>) -> Result<Vec<Form>> {
        let floats = weight.floats.tensor()?;
        let mut forms = if self.mixes { float_forms(weight)? } else { vec![] };
        let in_4_bits = match self.coarsest {
            Precision::Int4 => self.in_blocks(weight, &floats, 4, feedback)?,
            _ => None,
        };
        if self.mixes || in_4_bits.is_none() {
            let constant = match self.in_blocks(weight, &floats, 8, feedback)? {
                Some(constant) => constant,
                None => self.by_channel(weight)?,
            };
            forms.push(Form { precision: Precision::Int8, constant });
        }
        forms.extend(in_4_bits.map(|constant| Form { precision: Precision::Int4, constant }));
        Ok(forms)
    }

    /// Gives `None` if the target has no kernel for such blocks.
    fn in_blocks(
        &self,
        weight: &Weight,
        floats: &Tensor,
        bits: usize,
        feedback: Option<&Feedback>,
    ) -> Result<Option<Constant>> {
        let Some(columns) = weight.columns() else { return Ok(None) };
        let query = BlockQuery {
            bits,
            columns,
            block_size: self.block_size,
            is_multiplied: weight.is_multiplied,
            suits_float16_scales: IntegerGrid::float16_scales_suit(bits, floats.words()),
        };
        let Some(form) = self.scheme.target.block_form(&query) else { return Ok(None) };
        let BlockForm { block_size, has_zero_points, has_float16_scales, is_hybrid } = form;
        let matrix = IntegerGrid { bits, block_size, has_zero_points, has_float16_scales }.matrix(floats, feedback)?;
        Constant::of_blocks(DType::F32, BlockMatrix { is_hybrid, ..matrix }).map(Some)
    }

    fn by_channel(&self, weight: &Weight) -> Result<Constant> {
        let scales = weights::scales_for_peaks(&weight.floats, weight.axis)?;
        floats_of(quantized_form(&weight.floats, weights::quantization(scales, weight.axis, self.scheme))?)
    }
}

/// A weight as it is, and in `float16` if that is narrower and holds it.
fn float_forms(weight: &Weight) -> Result<Vec<Form>> {
    if weight.floats.stored_form().is_some() {
        return Ok(vec![Form { precision: Precision::Float16, constant: weight.floats.clone() }]);
    }
    let mut forms = vec![Form { precision: Precision::Float32, constant: weight.floats.clone() }];
    if !weights::overflows_float16(&weight.floats) {
        let constant = floats_of(StoredForm::plain(weight.floats.cast(DType::F16)?))?;
        forms.push(Form { precision: Precision::Float16, constant });
    }
    Ok(forms)
}

/// What puts each weight in the form that goes with it.
pub fn replacements(weights: &[Weight], forms: &[&Form]) -> Result<Replacements> {
    let mut replacements = Replacements::default();
    for (weight, form) in weights.iter().zip(forms) {
        for (operand, is_transposed) in &weight.operands {
            let constant = if *is_transposed { transposed(&form.constant, &[1, 0])? } else { form.constant.clone() };
            replacements.constants.insert(operand.clone(), constant);
        }
        for layer in &weight.layers {
            let coarsest = replacements.precisions.entry(layer.clone()).or_insert(form.precision);
            *coarsest = form.precision.max(*coarsest);
        }
    }
    Ok(replacements)
}
