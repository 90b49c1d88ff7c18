//! The steps of the modes that round weights and leave activations in float.

use tensorlathe_ir::{Result, list};
use tensorlathe_rounding::Feedback;

use crate::causes::MOST_NAMED;
use crate::forms::{self, Form, Former};
use crate::inventory::{self, Weight};
use crate::layers::Layers;
use crate::measured::Measured;
use crate::mix::Mixer;
use crate::naming::main_node;
use crate::probe::Bench;
use crate::quantizer::Quantizer;
use crate::weights::Replacements;
use crate::{Cause, Mode, Precision, Tradeoff, Work, compensate};

/// The weights as they are to be written, and what there is to say of them.
#[derive(Default)]
pub struct RoundedWeights {
    pub replacements: Replacements,
    pub curve: Vec<Tradeoff>,
    pub causes: Vec<Cause>,
}

impl Work<'_> {
    /// Rounds the weights, and notes in `measured` what was chosen.
    pub(crate) async fn round_weights(
        &self,
        layers: &Layers<'_>,
        measured: &mut Measured,
        bench: Option<&Bench<'_>>,
    ) -> Result<RoundedWeights> {
        let recipe = self.recipe;
        let weights = inventory::of(layers, &self.kept)?;
        let former = Former {
            scheme: layers.scheme,
            block_size: recipe.block_size(),
            coarsest: if recipe.mode == Mode::Int4 { Precision::Int4 } else { Precision::Int8 },
            mixes: recipe.max_size.is_some(),
        };
        let real_samples = bench.filter(|_| self.fits_rounding);
        measured.is_compensated = real_samples.is_some() && weights.iter().any(compensate::applies_to);
        let all_forms = self.all_forms(layers, &weights, &former, real_samples).await?;

        let mut curve = vec![];
        let mut chosen: Vec<&Form> = all_forms.iter().filter_map(|forms| forms.last()).collect();
        if let Some(max_size) = recipe.max_size {
            let nothing_measured = Measured::default();
            let quantizer = Quantizer::new(layers, &nothing_measured, &self.kept);
            let mixer =
                Mixer { quantizer: &quantizer, weights: &weights, forms: &all_forms, size_of: self.size_of, bench };
            let (mix, tradeoffs) = mixer.choose(max_size, &measured.precisions).await?;
            curve = tradeoffs;
            chosen = all_forms.iter().zip(mix).map(|(forms, index)| &forms[index]).collect();
            measured.precisions =
                weights.iter().zip(&chosen).map(|(weight, form)| (weight.name.clone(), form.precision)).collect();
        }
        let causes = self.causes_of(&weights, &chosen, real_samples.is_some());
        Ok(RoundedWeights { replacements: forms::replacements(&weights, &chosen)?, curve, causes })
    }

    /// The forms of each weight. Only one weight's floats are in memory at a time.
    async fn all_forms(
        &self,
        layers: &Layers<'_>,
        weights: &[Weight],
        former: &Former,
        bench: Option<&Bench<'_>>,
    ) -> Result<Vec<Vec<Form>>> {
        let forms_of = |weight: &Weight, feedback: Option<&Feedback>| {
            former.forms(weight, feedback).map_err(|error| error.at_node(&weight.layers[0]))
        };
        let mut all_forms: Vec<Vec<Form>> = weights.iter().map(|_| vec![]).collect();
        if let Some(bench) = bench {
            let passes = compensate::passes(weights);
            bench.expect(passes.len() * bench.samples.count + weights.len());
            for groups in passes {
                for (group, moments) in groups.iter().zip(compensate::moments(layers, &groups, bench).await?) {
                    let feedback = compensate::feedback(weights, group, moments)?;
                    for &index in &group.members {
                        all_forms[index] = forms_of(&weights[index], feedback.as_ref())?;
                        bench.count_run();
                    }
                }
            }
        }
        for (index, forms) in all_forms.iter_mut().enumerate().filter(|(_, forms)| forms.is_empty()) {
            *forms = forms_of(&weights[index], None)?;
            match bench {
                Some(bench) => bench.count_run(),
                None if self.samples.is_none() => (self.progress)(index as f32 / weights.len() as f32),
                None => {}
            }
        }
        Ok(all_forms)
    }

    /// Says which weights are not stored as the recipe asks.
    fn causes_of(&self, weights: &[Weight], chosen: &[&Form], has_real_samples: bool) -> Vec<Cause> {
        let recipe = self.recipe;
        let mut causes = vec![];
        let mut note = |kind: &str, applies: &dyn Fn(&Weight, &Form) -> bool, what: &str| {
            let affected = weights.iter().zip(chosen).filter(|(weight, form)| applies(weight, form));
            let mut names: Vec<&str> =
                affected.map(|(weight, _)| main_node(&self.main_nodes, &weight.layers[0])).collect();
            let count = names.len();
            names.dedup();
            if count > 0 {
                let examples = list(&names[..names.len().min(MOST_NAMED)]);
                let message = format!("{count} of {} weights, as in {examples}, {what}.", weights.len());
                causes.push(Cause::new(kind, None, message));
            }
        };
        if recipe.mode == Mode::Int4 && recipe.max_size.is_none() {
            let what = "have 8 bits, since the target's runtime has no 4-bit kernel for their op, shape or magnitude";
            note("bits", &|_, form| form.precision == Precision::Int8, what);
        }
        if let Some(block_size) = recipe.block_size {
            let has_other_blocks = |_: &Weight, form: &Form| {
                let actual = form.constant.blocks().map(|blocks| blocks.matrix.block_size);
                form.precision >= Precision::Int8 && actual != Some(block_size)
            };
            let what = format!("are not in blocks of {block_size}, which the target's runtime does not take for them");
            note("blocks", &has_other_blocks, &what);
        }
        if has_real_samples {
            let is_left_out = |weight: &Weight, form: &Form| {
                let is_plain_matmul = weight.is_multiplied && !weight.is_table;
                is_plain_matmul && form.precision == Precision::Int4 && !compensate::applies_to(weight)
            };
            let what = format!(
                "were rounded without the samples, since they lie in a branch or a loop, or have over {} inputs",
                compensate::MOST_COLUMNS
            );
            note("nearest", &is_left_out, &what);
        }
        if recipe.max_size.is_some() {
            if weights.iter().zip(chosen).all(|(weight, form)| form.constant == weight.floats) {
                causes.push(Cause::new("size", None, "The model fits the size as it is, so no weight was rounded."));
            } else if self.samples.is_none() {
                let message = "Without samples, the precisions were chosen by the errors of the weights, and not by \
                               what those do to the outputs. Give calibration data for a better mix.";
                causes.push(Cause::new("size", None, message));
            }
        }
        causes
    }
}
