//! What an input's type says of the pictures that it takes.

use tensorlathe_ir::{Result, Type};

/// An input with a shorter side than this is unlikely to be meant for pictures.
const LEAST_SIDE: i64 = 4;

pub struct PictureLayout {
    /// `None` where the input leaves it free.
    pub height: Option<i64>,
    pub width: Option<i64>,
    pub channels: usize,
    pub are_channels_last: bool,
}

impl PictureLayout {
    /// The layout in which a picture can be given to an input of type `ty`.
    pub fn of(ty: &Type) -> Result<Self> {
        let sizes: Vec<Option<i64>> = ty.dims.iter().map(|dim| dim.known()).collect();
        match sizes[..] {
            [.., height, width, Some(channels @ (1 | 3))] if ty.rank() <= 4 => {
                Ok(Self { height, width, channels: channels as usize, are_channels_last: true })
            }
            [.., Some(channels @ (1 | 3)), height, width] if ty.rank() <= 4 => {
                Ok(Self { height, width, channels: channels as usize, are_channels_last: false })
            }
            // A batch of grey pictures may have no axis of channels.
            [None, height @ Some(_), width @ Some(_)] => {
                Ok(Self { height, width, channels: 1, are_channels_last: false })
            }
            _ => bail!("the input is {ty}, and a picture needs one with a height, a width, and 1 or 3 channels"),
        }
    }

    /// The same, but only if the input looks as if it were meant for pictures.
    pub fn if_likely(ty: &Type) -> Option<Self> {
        let layout = Self::of(ty).ok()?;
        let has_area = [layout.height, layout.width].iter().flatten().all(|&side| side >= LEAST_SIDE);
        // Sound, sequences and clouds of points have three axes too.
        let is_plausible = match (ty.rank(), layout.channels) {
            (3, 1) => layout.height.is_some() && layout.height == layout.width,
            (3, _) => layout.height.is_some() == layout.width.is_some(),
            _ => true,
        };
        (has_area && is_plausible).then_some(layout)
    }
}
