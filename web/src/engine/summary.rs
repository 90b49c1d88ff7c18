//! Sums a language model up.

use tensorlathe_core::Result;
use tensorlathe_language::summary::Summary;
use tensorlathe_web::language_requests::Summarize;

use crate::call::{Args, Reply};
use crate::state::State;

#[inline(never)]
pub fn summarize(state: &State, _: Args<Summarize>) -> Result<Reply<Summarize>> {
    Reply::with(&Summary::of(&state.model()?))
}
