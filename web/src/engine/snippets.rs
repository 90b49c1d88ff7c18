//! Gives the code that loads the open model's file.

use tensorlathe_core::Result;
use tensorlathe_web::requests::GetSnippets;

use crate::call::{Args, Reply};
use crate::state::State;

#[inline(never)]
pub fn snippets(state: &State, _: Args<GetSnippets>) -> Result<Reply<GetSnippets>> {
    Reply::with(&state.model()?.snippets()?)
}
