//! The list of targets and their options, from which the page, the command and Python make their choices.

use serde::{Deserialize, Serialize};
use tensorlathe_format::{BlockForm, BlockQuery, Profile, QuantizedTarget, Target, TargetOption, TextDialect};
use tensorlathe_ir::Result;
use tensorlathe_quantize::Mode;

use super::{Format, in_a_sentence};

/// One target, as plain data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetListing {
    pub format: Format,
    /// Its name in a menu. A target without one is not offered there.
    pub label: Option<String>,
    pub extension: String,
    pub options: Vec<TargetOption>,
    pub can_quantize: bool,
    /// Whether it takes only a language model's folder or GGUF file.
    pub is_for_language_models: bool,
}

impl TargetListing {
    /// The targets that this build has, in the order of the table.
    pub fn all() -> Vec<Self> {
        Format::ALL.iter().copied().filter_map(Format::listing).collect()
    }

    /// Whether a model can be quantized in this mode for it.
    #[doc(hidden)]
    pub fn takes_mode(&self, mode: Mode) -> bool {
        let leaves_activations = matches!(mode, Mode::Float16 | Mode::Int8Weights | Mode::Int4);
        self.can_quantize && (leaves_activations || !computes_only_in_floats(&self.options))
    }

    /// The first target that writes files of `extension`, and takes the options that are given.
    pub fn for_extension(extension: &str, opset: Option<i64>, dialect: Option<TextDialect>) -> Result<Self> {
        let targets = Self::all();
        let candidates: Vec<&Self> = targets.iter().filter(|target| target.extension == extension).collect();
        ensure_option!(!candidates.is_empty(), "the output's name must end in {}", extensions_of(&targets, |_| true));
        let takes_options = |target: &&Self| {
            (opset.is_none() || target.opsets().is_some())
                && dialect.is_none_or(|dialect| target.dialects().contains(&dialect))
        };
        candidates.into_iter().find(takes_options).cloned().ok_or_else(|| {
            let with_opset = extensions_of(&targets, |target| target.opsets().is_some());
            let with_dialect = extensions_of(&targets, |target| !target.dialects().is_empty());
            bad_option!("an opset is for {with_opset} files, and a dialect for {with_dialect} files")
        })
    }

    /// The opsets that it writes, if it has that option.
    pub fn opsets(&self) -> Option<std::ops::RangeInclusive<i64>> {
        self.options.iter().find_map(|option| match option {
            TargetOption::Opset { first, last } => Some(*first..=*last),
            _ => None,
        })
    }

    /// The dialects that it writes. There are none if it lacks that option.
    pub fn dialects(&self) -> &[TextDialect] {
        let listed = self.options.iter().find_map(|option| match option {
            TargetOption::Dialect(dialects) => Some(dialects.as_slice()),
            _ => None,
        });
        listed.unwrap_or_default()
    }
}

/// A target that lets the user choose its floats has no integer kernels, but it stores weights in fewer bits.
fn computes_only_in_floats(options: &[TargetOption]) -> bool {
    options.contains(&TargetOption::Precision)
}

/// As in ".tflite, .onnx or .pb".
fn extensions_of(targets: &[TargetListing], is_wanted: impl Fn(&TargetListing) -> bool) -> String {
    let wanted = targets.iter().filter(|target| is_wanted(target));
    let mut extensions: Vec<String> = wanted.map(|target| format!(".{}", target.extension)).collect();
    extensions.dedup();
    in_a_sentence(&extensions, "or")
}

impl Format {
    /// Its target as plain data, if it has one.
    pub(crate) fn listing(self) -> Option<TargetListing> {
        let target = self.target()?;
        let traits = target.traits();
        let options = target.options();
        Some(TargetListing {
            format: self,
            label: traits.label.map(String::from),
            extension: traits.extension.into(),
            can_quantize: traits.holds_quantization || computes_only_in_floats(&options),
            options,
            is_for_language_models: !target.takes_graphs(),
        })
    }

    pub(crate) fn quantizes_only_weights(self) -> bool {
        self.target().is_some_and(|target| computes_only_in_floats(&target.options()))
    }

    /// Whether it has a target that writes any graph, and not only language models.
    #[doc(hidden)]
    pub fn takes_graphs(self) -> bool {
        self.target().is_some_and(Target::takes_graphs)
    }

    /// The blocks nearest to those asked for that its runtime computes with, if it has any of so many bits.
    #[doc(hidden)]
    pub fn block_form(self, query: &BlockQuery) -> Result<Option<BlockForm>> {
        Ok(self.required_quantized_target(None)?.block_form(query))
    }

    /// Its target, or else an error that lists those there are.
    pub(crate) fn required_target(self) -> Result<&'static dyn Target> {
        let Some(target) = self.target() else { unsupported!("the targets are {}", target_names(|_| true, "and")) };
        Ok(target)
    }

    /// Refuses a profile, unless its target has such.
    #[doc(hidden)]
    pub fn check_profile(self, profile: Option<Profile>) -> Result<()> {
        let Some(profile) = profile else { return Ok(()) };
        ensure_option!(
            self.required_target()?.options().contains(&TargetOption::Profile),
            "{} runs only {} files",
            profile.runtime(),
            target_names(|target| target.options.contains(&TargetOption::Profile), "or")
        );
        Ok(())
    }

    /// Its target's integer kernels, or else an error that lists the targets that have such.
    pub(crate) fn required_quantized_target(self, profile: Option<Profile>) -> Result<&'static dyn QuantizedTarget> {
        let kernels = |target: &'static dyn Target| match profile {
            Some(profile) => target.quantized_for(profile),
            None => target.quantized(),
        };
        let Some(target) = self.target().and_then(kernels) else {
            unsupported!("quantized models are written as {}", target_names(|target| target.can_quantize, "or"))
        };
        Ok(target)
    }
}

fn target_names(is_wanted: impl Fn(&TargetListing) -> bool, conjunction: &str) -> String {
    let wanted = TargetListing::all().into_iter().filter(is_wanted);
    in_a_sentence(&wanted.map(|target| target.format.to_string()).collect::<Vec<_>>(), conjunction)
}
