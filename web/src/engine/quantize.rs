//! Quantizes the model, and previews the pictures that it would be calibrated on.

use tensorlathe_core::Result;
use tensorlathe_quantize::Recipe;
use tensorlathe_web::requests::{Converted, PreviewPictures, Quantize, Quantized};

use crate::call::{Args, PendingReply, Progress, Reply};
use crate::convert::{firmware_of, options_with};
use crate::files::{self, WrittenFiles};
use crate::state::State;

#[inline(never)]
pub fn quantize<'a>(state: &'a mut State, args: Args<Quantize>, progress: Progress<'a>) -> PendingReply<'a, Quantize> {
    Box::pin(async move {
        let model = state.model()?;
        let Quantize { target, extras, recipe, data, backend } = args.parse()?;
        let data = data.map(files::gather).transpose()?;
        let recipe = Recipe::from_json(&recipe)?;
        let gpu = state.accelerator(backend, None).await?;
        let options = options_with(target, extras);
        let quantized = model.quantize(&options, &recipe, data.as_ref(), gpu, progress).await?;

        let result = quantized.converted;
        let mut written = WrittenFiles::default();
        written.append(result.model.name(), &result.bytes);
        let warnings = result.model.conversion_warnings().to_vec();
        let fit = result.model.conversion_fit().cloned();
        let firmware = firmware_of(&options, result.model.name(), &result.bytes)?;
        let converted = Converted { files: written.finish(), changes: result.changes, warnings, fit, firmware };
        Reply::with(&Quantized { converted, report: quantized.report, recipe: quantized.recipe.to_json()? })
    })
}

#[inline(never)]
pub fn preview_pictures(state: &State, args: Args<PreviewPictures>) -> Result<Reply<PreviewPictures>> {
    let model = state.model()?;
    let PreviewPictures { data, images } = args.parse()?;
    Reply::with(&model.previews(&files::gather(data)?, &images)?)
}
