//! Draws an explanation over the picture that it is about.

use tensorlathe_ir::Result;

use crate::feed::batch::row_of;
use crate::reading::pictures::{Planes, heat};
use crate::{Explained, Reading, Trial};

/// One in this many of a map's pixels may be past the top of the colour ramp. A few outliers would leave all else dark.
const OUTLIERS_ONE_IN: usize = 200;
/// How much of an overlay's colour is the map's, and how much the picture's grey.
const MAP_OPACITY: f32 = 0.7;
const PICTURE_OPACITY: f32 = 0.3;

impl Trial {
    /// The map's magnitudes as heat over the first input that is a picture, or else as a plot.
    pub fn overlay(&self, explained: &Explained) -> Result<Reading> {
        let size = self.batch_size();
        let of_row = row_of(&explained.map, explained.row % size, size).filter(|_| explained.has_batch);
        let of_row = of_row.as_ref().unwrap_or(&explained.map);
        let Some(map) = Planes::of(&self.model, of_row) else {
            let magnitudes: Vec<f64> = of_row.to_floats().into_iter().map(f64::abs).collect();
            return Ok(Reading::plot(&magnitudes));
        };
        let magnitude = |pixel| (0..map.channels).map(|channel| map.at(channel, pixel).abs()).fold(0.0, f32::max);
        let magnitudes: Vec<f32> = (0..map.area()).map(magnitude).collect();
        let top = greatest_but_outliers(magnitudes.clone());

        let inputs = self.fed.turn(explained.row / size).iter();
        let rows = inputs.filter_map(|(_, input)| row_of(input, explained.row % size, size));
        let mut pictures = rows.filter_map(|input| Planes::of(&self.model, &input));
        let picture = pictures.find(|picture| picture.area() >= map.area());
        let picture = picture.as_ref().unwrap_or(&map);
        let colours = picture.colours();
        let url = picture.painted(|pixel| {
            // The map is stretched over the picture by bilinear interpolation.
            let mut magnitude = 0.0;
            for (row, row_weight) in neighbours(pixel / picture.width, picture.height, map.height) {
                for (column, column_weight) in neighbours(pixel % picture.width, picture.width, map.width) {
                    magnitude += magnitudes[row * map.width + column] * row_weight * column_weight;
                }
            }
            let grey = colours(pixel).iter().sum::<f32>() / 3.0;
            heat((magnitude / top).min(1.0)).map(|component| MAP_OPACITY * component + PICTURE_OPACITY * grey)
        })?;
        let row = self.row_name(explained.row).map(|name| format!(", for {name}")).unwrap_or_default();
        let caption = format!("Element {} of {}, by {}{row}", explained.element, explained.of, explained.by);
        Ok(Reading::Picture { url, caption })
    }
}

/// The magnitude that gets the hottest colour. It is above 0.
fn greatest_but_outliers(mut magnitudes: Vec<f32>) -> f32 {
    let rank = magnitudes.len() - 1 - magnitudes.len() / OUTLIERS_ONE_IN;
    let (_, magnitude, _) = magnitudes.select_nth_unstable_by(rank, f32::total_cmp);
    magnitude.max(f32::MIN_POSITIVE)
}

/// The two indices on an axis of the map between which a pixel of the picture lies, each with its weight.
fn neighbours(index: usize, picture_length: usize, map_length: usize) -> [(usize, f32); 2] {
    let position = (index as f32 + 0.5) * map_length as f32 / picture_length as f32 - 0.5;
    let position = position.clamp(0.0, (map_length - 1) as f32);
    [(position as usize, 1.0 - position.fract()), (position.ceil() as usize, position.fract())]
}
