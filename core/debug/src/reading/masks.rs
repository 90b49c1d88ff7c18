//! Reads planes as a picture, a heat map or a mask of classes.

use std::collections::BTreeMap;

use image::RgbImage;
use tensorlathe_ir::{Result, Tensor};

use super::Reading;
use super::classes::are_probabilities;
use super::pictures::{Planes, class_colour};
use super::scene::{Scene, label_or_number};
use crate::feed::batch::Medium;

/// Planes with a shorter side than this are not shown as a picture.
const LEAST_SIDE: usize = 8;
/// How much of a pixel's colour is its class's, where a mask lies over the user's picture.
const MASK_OPACITY: f32 = 0.6;
const CLASSES_NAMED: usize = 5;

/// The picture, if the output called `name` has the shape of one.
pub fn reading(scene: &Scene, name: &str, tensor: &Tensor) -> Result<Option<Reading>> {
    let is_picture = |planes: &Planes| {
        planes.height.min(planes.width) >= LEAST_SIDE && (tensor.shape().len() == 4 || planes.channels <= 3)
    };
    let Some(planes) = Planes::of(scene.setting.model, tensor).filter(is_picture) else { return Ok(None) };
    let is_from_grey = matches!(scene.medium(), Some(Medium::Picture { is_grey: true, .. }));
    let (url, caption) = match planes.channels {
        3 if !holds_probabilities(&planes) => (planes.painted(planes.colours())?, "As a picture".into()),
        1 if tensor.dtype().is_float() && is_from_grey => (planes.painted(planes.colours())?, "As a picture".into()),
        1 if tensor.dtype().is_float() => (planes.map(0)?, "From least to greatest".into()),
        _ => (mask(scene, &planes)?, format!("Each pixel's class: {}", shares(scene, name, &planes))),
    };
    Ok(Some(Reading::Picture { url, caption: scene.caption(&caption) }))
}

/// Whether three channels are those of classes, and not of colours.
fn holds_probabilities(planes: &Planes) -> bool {
    (0..planes.area()).all(|pixel| are_probabilities(&[0, 1, 2].map(|channel| planes.at(channel, pixel).into())))
}

/// A colour for each class, over the user's picture if there is one.
fn mask(scene: &Scene, planes: &Planes) -> Result<String> {
    planes.painted(|pixel| {
        let colour = class_colour(planes.class_at(pixel));
        let Some(Medium::Picture { copy, .. }) = scene.medium() else { return colour };
        let under = pixel_under(copy, planes, pixel);
        std::array::from_fn(|at| MASK_OPACITY * colour[at] + (1.0 - MASK_OPACITY) * f32::from(under[at]))
    })
}

fn pixel_under(picture: &RgbImage, planes: &Planes, pixel: usize) -> [u8; 3] {
    let x = pixel % planes.width * picture.width() as usize / planes.width;
    let y = pixel / planes.width * picture.height() as usize / planes.height;
    picture[(x as u32, y as u32)].0
}

/// The classes that cover the most pixels, each with its share of them.
fn shares(scene: &Scene, name: &str, planes: &Planes) -> String {
    let mut counts = BTreeMap::<usize, usize>::new();
    for pixel in 0..planes.area() {
        *counts.entry(planes.class_at(pixel)).or_default() += 1;
    }
    let mut counts: Vec<(usize, usize)> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));

    let setting = scene.setting;
    let names = if planes.channels > 1 { setting.class_names(name, planes.channels) } else { vec![] };
    let share = |&(class, count): &(usize, usize)| {
        let name = if planes.channels > 1 { names.get(class) } else { setting.labels().of_object(class, None) };
        format!("{} {:.0}%", label_or_number(name, class), 100.0 * count as f64 / planes.area() as f64)
    };
    counts.iter().take(CLASSES_NAMED).map(share).collect::<Vec<_>>().join(", ")
}
