//! Checks another decoder against the open one, by their predictions on a text.

use tensorlathe_core::{Model, OpenOptions};
use tensorlathe_language::divergence;
use tensorlathe_web::language_requests::CheckOnText;

use crate::call::{Args, PendingReply, Progress, Reply};
use crate::check::refuse_if_too_large;
use crate::files;
use crate::state::State;

#[inline(never)]
pub fn check_on_text<'a>(
    state: &'a mut State,
    args: Args<CheckOnText>,
    progress: Progress<'a>,
) -> PendingReply<'a, CheckOnText> {
    Box::pin(async move {
        let model = state.model()?;
        let CheckOnText { files, options, backend } = args.parse()?;
        refuse_if_too_large(&model)?;
        let other_files = files::gather(files)?;
        let other = Model::open(&other_files, &OpenOptions::default())?;
        refuse_if_too_large(&other)?;
        let gpu = state.accelerator(backend, None).await?;
        let sides = [(&model, state.files()?), (&other, &other_files)];
        Reply::with(&divergence::compare(sides, &options, gpu, progress).await?)
    })
}
