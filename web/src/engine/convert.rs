//! Converts the model, and streams the result out of the engine's memory.

use tensorlathe_core::{ConvertOptions, Result};
use tensorlathe_web::requests::{Convert, ConvertWith, Converted, Extras, Firmware};

use crate::call::{Args, Progress, Reply};
use crate::files::WrittenFiles;
use crate::state::State;

pub fn options_of(request: Convert) -> ConvertOptions {
    let mut options = ConvertOptions::new(request.to);
    options.opset = request.opset;
    options.dialect = request.dialect.unwrap_or_default();
    options.layout = request.layout;
    options.profile = request.profile;
    options.fuse_lstm = request.fuse_lstm.unwrap_or_default();
    options.external_data = request.external_data.unwrap_or_default();
    options.ios = request.ios;
    options.precision = request.precision;
    options
}

pub fn options_with(request: Convert, Extras { app, bounds }: Extras) -> ConvertOptions {
    let mut options = options_of(request);
    options.app = app;
    options.bounds = bounds;
    options
}

#[inline(never)]
pub fn convert(state: &mut State, args: Args<Convert>, progress: Progress) -> Result<Reply<Convert>> {
    Reply::with(&converted(state, options_of(args.parse()?), progress)?)
}

#[inline(never)]
pub fn convert_with(state: &mut State, args: Args<ConvertWith>, progress: Progress) -> Result<Reply<ConvertWith>> {
    let ConvertWith { target, extras } = args.parse()?;
    Reply::with(&converted(state, options_with(target, extras), progress)?)
}

fn converted(state: &mut State, options: ConvertOptions, progress: Progress) -> Result<Converted> {
    let model = state.model()?;
    let mut written = WrittenFiles::default();
    let mut firmware = None;
    let mut sink = |name: &str, bytes: &[u8]| {
        written.append(name, bytes);
        // A microcontroller's file comes in one part.
        firmware = firmware_of(&options, name, bytes)?;
        Ok(())
    };
    let (converted, changes) = model.convert_into(&options, None, &mut sink, progress)?;
    let warnings = converted.conversion_warnings().to_vec();
    let fit = converted.conversion_fit().cloned();
    state.converted = Some(converted);
    Ok(Converted { files: written.finish(), changes, warnings, fit, firmware })
}

/// What comes with a file that was written with these options, if it is for a microcontroller.
pub fn firmware_of(options: &ConvertOptions, name: &str, file: &[u8]) -> Result<Option<Firmware>> {
    let Some(footprint) = options.footprint(file)? else { return Ok(None) };
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    // The source includes its header by name, which a browser must therefore save unchanged.
    let plain_stem = stem.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    let mut sources = WrittenFiles::default();
    for source in options.cpp_sources(file, &format!("{plain_stem}.cc"))? {
        sources.append(&source.name, source.text.as_bytes());
    }
    Ok(Some(Firmware { footprint, sources: sources.finish() }))
}
