//! Converts a language model, and streams the result out of the engine's memory.

use tensorlathe_core::{Error, Files, Result, TargetListing};
use tensorlathe_language::convert::{self, Options};
use tensorlathe_web::language_requests::{ConvertLanguage, ConvertedLanguage};

use crate::call::{Args, Progress, Reply};
use crate::convert::options_of;
use crate::files::{self, WrittenFiles};
use crate::state::State;

#[inline(never)]
pub fn convert_language(
    state: &State,
    args: Args<ConvertLanguage>,
    progress: Progress,
) -> Result<Reply<ConvertLanguage>> {
    let model = state.model()?;
    let request = args.parse()?;
    let listing = TargetListing::all().into_iter().find(|listing| listing.format == request.target.to);
    let listing = listing.ok_or_else(|| Error::bad_option(format!("{} is no target", request.target.to)))?;
    if request.as_folder && !ConvertLanguage::has_folders(&listing) {
        return Err(Error::bad_option(format!("{} has no folder", listing.format)));
    }
    let name = request.result_name(model.name(), &listing);

    let ConvertLanguage { target, precision, block_size, context, calibration, calibration_text, .. } = request;
    let mut calibration = calibration.map(files::gather).transpose()?;
    if let Some(text) = calibration_text {
        calibration.get_or_insert_default().append(Files::from_bytes(ConvertLanguage::TEXT_FILE, text));
    }
    let options = Options { target: options_of(target), precision, block_size, context, calibration };
    let mut written = WrittenFiles::default();
    let mut sink = |name: &str, bytes: &[u8]| {
        written.append(name, bytes);
        Ok(())
    };
    let report = convert::convert(&model, &options, &name, &mut sink, progress)?;
    Reply::with(&ConvertedLanguage { files: written.finish(), report })
}
