//! The options of `convert` that take back what a recipe sets.

use clap::Args;
use serde::Deserialize;
use tensorlathe_core::ConvertOptions;
use tensorlathe_quantize::Recipe;

#[derive(Args, Default, Deserialize)]
#[command(next_help_heading = "Undoing what a recipe sets")]
#[serde(default, deny_unknown_fields)]
pub struct Undoing {
    /// Use the default opset
    #[arg(long, requires = "asked", conflicts_with = "opset")]
    no_opset: bool,
    /// Keep the source's layout
    #[arg(long, requires = "asked", conflicts_with = "layout")]
    no_layout: bool,
    /// Convert for no runtime in particular
    #[arg(long = "no-for", requires = "asked", conflicts_with = "profile")]
    no_profile: bool,
    /// Do not use TFLite's fused LSTM
    #[arg(long, requires = "asked", conflicts_with = "fuse_lstm")]
    no_fuse_lstm: bool,
    /// Keep only the nodes that --keep-float names here
    #[arg(long, requires = "asked")]
    no_keep_float: bool,
    /// Do not search for layers to keep in float
    #[arg(long, requires = "asked", conflicts_with = "min_snr")]
    no_min_snr: bool,
    /// Give all weights the mode's precision, whatever the size
    #[arg(long, requires = "asked", conflicts_with = "max_size")]
    no_max_size: bool,
    /// Quantize only the matmuls and tables of a transformer
    #[arg(long, requires = "asked", conflicts_with = "whole_integer")]
    no_whole_integer: bool,
    /// Leave the channels' ranges as they are
    #[arg(long, requires = "asked", conflicts_with = "equalise", alias = "no-equalize")]
    no_equalise: bool,
    /// Move each layer's mean error into its bias
    #[arg(long, requires = "asked", conflicts_with = "no_bias_correction")]
    bias_correction: bool,
    /// The model takes red first
    #[arg(long, requires = "asked", conflicts_with = "bgr")]
    no_bgr: bool,
    /// Pictures keep their size, where the input's is free
    #[arg(long, requires = "asked", conflicts_with = "image_size")]
    no_image_size: bool,
    /// Sound keeps its rate
    #[arg(long, requires = "asked", conflicts_with = "sample_rate")]
    no_sample_rate: bool,
}

impl Undoing {
    /// Puts the settings that are named back to their defaults. The recipe's target stays, as a record of what its
    /// calibration is for.
    pub fn reset_settings(&self, recipe: &mut Recipe) {
        if self.no_keep_float {
            recipe.keep_float.clear();
        }
        recipe.min_snr.take_if(|_| self.no_min_snr);
        recipe.max_size.take_if(|_| self.no_max_size);
        recipe.whole_integer &= !self.no_whole_integer;
        recipe.equalise &= !self.no_equalise;
        recipe.bias_correction |= self.bias_correction;
        recipe.images.bgr &= !self.no_bgr;
        recipe.images.size.take_if(|_| self.no_image_size);
        recipe.sample_rate.take_if(|_| self.no_sample_rate);
    }

    /// Takes each option of the recipe's target that is neither given nor undone.
    pub fn fill_in_target(&self, recipe: &Recipe, options: &mut ConvertOptions) {
        let Some(saved) = &recipe.target else { return };
        if !self.no_layout {
            options.layout = options.layout.or(saved.image_layout());
        }
        // The other options mean nothing to another format.
        if saved.format == options.recipe_target().format {
            options.opset = options.opset.or(saved.opset.filter(|_| !self.no_opset));
            options.profile = options.profile.or(saved.profile.filter(|_| !self.no_profile));
            options.fuse_lstm |= saved.fuse_lstm && !self.no_fuse_lstm;
        }
    }
}
