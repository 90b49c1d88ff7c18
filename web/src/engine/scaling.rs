//! Tells how the model wants its pictures scaled.

use tensorlathe_core::Result;
use tensorlathe_web::requests::{GetScaling, PictureNeeds};

use crate::call::{Args, Reply};
use crate::state::State;

#[inline(never)]
pub fn picture_needs(state: &State, _: Args<GetScaling>) -> Result<Reply<GetScaling>> {
    let model = state.model()?;
    Reply::with(&PictureNeeds { takes_pictures: model.takes_pictures(), hint: model.scaling_hint() })
}
