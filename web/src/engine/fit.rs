//! Tells what a device's runtime would do with the model.

use tensorlathe_core::Result;
use tensorlathe_web::requests::GetFit;

use crate::call::{Args, Reply};
use crate::convert::options_of;
use crate::state::State;

#[inline(never)]
pub fn fit(state: &State, args: Args<GetFit>) -> Result<Reply<GetFit>> {
    let GetFit { target } = args.parse()?;
    Reply::with(&state.model()?.fit(&options_of(target))?)
}
