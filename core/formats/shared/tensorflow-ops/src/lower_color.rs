//! Lowers TensorFlow's ops that adjust an image's colours. The channels are the last axis.

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_ir::prim::{Binary, Reduction};
use tensorlathe_ir::{Result, ValueId};

pub const RULES: &[(&str, Rule)] = &[
    ("AdjustContrastv2", |c| {
        let mean = c.reduce(Reduction::Mean, c.x()?, &[-3, -2], true)?;
        c.add(c.mul(c.sub(c.x()?, mean)?, c.arg(1)?)?, mean)
    }),
    ("RGBToHSV", |c| c.stack(&to_hsv(c, c.x()?)?, -1)),
    ("HSVToRGB", |c| {
        let channels = c.unstack(c.x()?, -1, 3)?;
        to_rgb(c, [channels[0], channels[1], channels[2]])
    }),
    ("AdjustHue", |c| {
        let [hue, saturation, value] = to_hsv(c, c.x()?)?;
        to_rgb(c, [c.add(hue, c.arg(1)?)?, saturation, value])
    }),
    ("AdjustSaturation", |c| {
        let [hue, saturation, value] = to_hsv(c, c.x()?)?;
        to_rgb(c, [hue, c.clamp(c.mul(saturation, c.arg(1)?)?, 0.0, 1.0)?, value])
    }),
];

/// The hue, the saturation and the value. A hue is a fraction of the colour circle.
fn to_hsv(c: &Cx, image: ValueId) -> Result<[ValueId; 3]> {
    let channels = c.unstack(image, -1, 3)?;
    let value = c.reduce(Reduction::Max, image, &[-1], false)?;
    let chroma = c.sub(value, c.reduce(Reduction::Min, image, &[-1], false)?)?;

    // Red, green and blue lie two sixths of the circle apart. The hue is near the largest, moved by the other two.
    let sixths_near = |channel: usize| {
        let difference = c.sub(channels[(channel + 1) % 3], channels[(channel + 2) % 3])?;
        c.add(c.div(difference, chroma)?, 2.0 * channel as f64)
    };
    let has_color = c.less(0.0, chroma)?;
    let mut sixths = sixths_near(2)?;
    for channel in [1, 0] {
        sixths = c.select(c.equal(channels[channel], value)?, sixths_near(channel)?, sixths)?;
    }
    let hue = c.select(has_color, c.div(sixths, 6.0)?, 0.0)?;
    let hue = c.binary(Binary::FloorMod, hue, 1.0)?;
    let saturation = c.select(c.less(0.0, value)?, c.div(chroma, value)?, 0.0)?;
    Ok([hue, saturation, value])
}

/// The formula is at <https://en.wikipedia.org/wiki/HSL_and_HSV#HSV_to_RGB_alternative>.
fn to_rgb(c: &Cx, [hue, saturation, value]: [ValueId; 3]) -> Result<ValueId> {
    let channel = |offset: f64| {
        let sector = c.binary(Binary::FloorMod, c.add(c.mul(hue, 6.0)?, offset)?, 6.0)?;
        let dimming = c.clamp(c.min(sector, c.sub(4.0, sector)?)?, 0.0, 1.0)?;
        c.mul(value, c.sub(1.0, c.mul(saturation, dimming)?)?)
    };
    c.stack(&[channel(5.0)?, channel(3.0)?, channel(1.0)?], -1)
}
