//! The usual ways in which a picture's levels, from 0 to 255, become the numbers that a model takes.

use serde::{Deserialize, Serialize};

use crate::Images;

/// Two scalings count as one if they put every level within this share of the whole range of each other. It allows for
/// the likes of 128 in place of 127.5.
const SLACK: f32 = 0.01;

/// A scaling that has a name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    ZeroToOne,
    MinusOneToOne,
    ZeroTo255,
    /// By the mean and the deviation of each channel in ImageNet's pictures.
    ImageNet,
}

impl Scaling {
    pub const ALL: [Self; 4] = [Self::ZeroToOne, Self::MinusOneToOne, Self::ZeroTo255, Self::ImageNet];

    pub fn label(self) -> &'static str {
        match self {
            Self::ZeroToOne => "0 to 1",
            Self::MinusOneToOne => "−1 to 1",
            Self::ZeroTo255 => "0 to 255",
            Self::ImageNet => "ImageNet",
        }
    }

    pub fn mean(self) -> Vec<f32> {
        match self {
            Self::ZeroToOne | Self::ZeroTo255 => vec![0.0],
            Self::MinusOneToOne => vec![127.5],
            Self::ImageNet => vec![123.675, 116.28, 103.53],
        }
    }

    pub fn std(self) -> Vec<f32> {
        match self {
            Self::ZeroToOne => vec![255.0],
            Self::MinusOneToOne => vec![127.5],
            Self::ZeroTo255 => vec![1.0],
            Self::ImageNet => vec![58.395, 57.12, 57.375],
        }
    }

    /// The scaling whose very numbers `images` has. It is `None` for a custom one.
    pub fn of(images: &Images) -> Option<Self> {
        let are_equal = |given: &[f32], named: &[f32]| {
            let mut channels = 0..given.len().max(named.len());
            !given.is_empty() && channels.all(|channel| of_channel(given, channel) == of_channel(named, channel))
        };
        let is_given =
            |scaling: &Self| are_equal(&images.mean, &scaling.mean()) && are_equal(&images.std, &scaling.std());
        Self::ALL.into_iter().find(is_given)
    }
}

/// The scaling that a model suggests for its pictures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScalingHint {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
    /// What in the model suggests it, as a clause such as "its input's scale covers 0 to 255".
    pub reason: String,
}

impl ScalingHint {
    pub fn new(scaling: Scaling, reason: String) -> Self {
        Self { mean: scaling.mean(), std: scaling.std(), reason }
    }

    /// Whether `images` gives the model much the same numbers as this scaling does.
    pub fn is_met_by(&self, images: &Images) -> bool {
        let channel_agrees = |channel: usize| {
            let scaled = |level: f32, mean, std| (level - of_channel(mean, channel)) / of_channel(std, channel);
            let slack = SLACK * 255.0 / of_channel(&self.std, channel).abs();
            let gap = |level| scaled(level, &self.mean, &self.std) - scaled(level, &images.mean, &images.std);
            gap(0.0).abs() <= slack && gap(255.0).abs() <= slack
        };
        (0..3).all(channel_agrees)
    }

    /// Words that follow "scaled", such as "from 0 to 1".
    pub fn description(&self) -> String {
        match Scaling::ALL.into_iter().find(|scaling| scaling.mean() == self.mean && scaling.std() == self.std) {
            Some(Scaling::ImageNet) => "as for ImageNet".into(),
            Some(scaling) => format!("from {}", scaling.label()),
            None => {
                let scaled = |level: f32| (level - of_channel(&self.mean, 0)) / of_channel(&self.std, 0);
                format!("from about {:.1} to {:.1}", scaled(0.0), scaled(255.0))
            }
        }
    }

    /// The command's flags for it.
    pub fn flags(&self) -> String {
        let joined = |numbers: &[f32]| numbers.iter().map(f32::to_string).collect::<Vec<_>>().join(",");
        // A list that starts with a minus sign would be taken for another flag.
        let separator = if self.mean.first().is_some_and(|&mean| mean < 0.0) { '=' } else { ' ' };
        format!("--mean{separator}{} --std {}", joined(&self.mean), joined(&self.std))
    }
}

/// One number serves all channels. An empty list gives NaN, which equals nothing.
fn of_channel(numbers: &[f32], channel: usize) -> f32 {
    numbers.get(channel % numbers.len().max(1)).copied().unwrap_or(f32::NAN)
}
