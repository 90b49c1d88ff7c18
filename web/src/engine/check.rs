//! Checks a conversion's result, or any other model, against the open one.

use tensorlathe_core::{Error, ErrorKind, Model, OpenOptions, Result};
use tensorlathe_language::{attention, decoder, encoders};
use tensorlathe_web::requests::Verify;

use crate::call::{Args, PendingReply, Progress, Reply};
use crate::open::open_model;
use crate::state::State;

/// 1.5 GiB. A check holds two models and their packed weights, in the 4 GiB that wasm has.
const MOST_CHECKED_BYTES: u64 = 3 << 29;

pub fn refuse_if_too_large(model: &Model) -> Result<()> {
    if model.size() > MOST_CHECKED_BYTES {
        let message = "the model is too large to check in a browser; use `tensorlathe verify`";
        return Err(Error::of_kind(ErrorKind::Limit, message.into()).about_file(model.name()));
    }
    Ok(())
}

#[inline(never)]
pub fn verify<'a>(state: &'a mut State, args: Args<Verify>, progress: Progress<'a>) -> PendingReply<'a, Verify> {
    Box::pin(async move {
        let model = state.model()?;
        let Verify { files, backend, scaled_inside } = args.parse()?;
        refuse_if_too_large(&model)?;
        let other = match files {
            Some(files) => open_model(files, &OpenOptions::default())?.scaling_inside(scaled_inside),
            None => state.converted.take().ok_or_else(|| Error::new("nothing has been converted"))?,
        };
        let gpu = state.accelerator(backend, None).await?;
        let inputs = decoder::inputs_to_check(&model, &other)?;
        // Only a network is asked about, so that no other model's check fetches the code of language models.
        let is_network = attention::layer_count(&model) > 0;
        let (model, notes) = if is_network { encoders::source_to_check(&model, &other)? } else { (model, vec![]) };
        let mut check = model.compare(&other, inputs, gpu, progress).await?;
        check.notes.extend(notes);
        Reply::with(&check)
    })
}
