//! `tensorlathe verify`: checks one model, or compares two.

use std::path::Path;

use tensorlathe_core::{ImageLayout, Result};

use crate::args::Reading;
use crate::inside::{self, Given};
use crate::{accelerator, open_counterpart, print, progress_bar, text};

/// Checks a model on its own, against saved outputs, or against its run on the CPU. Says whether it passed.
pub async fn alone(
    path: &Path,
    reading: &Reading,
    given: &Given,
    expected: Option<&Path>,
    against_cpu: bool,
) -> Result<bool> {
    let model = reading.open(path)?;
    let (text, has_passed) = match given.input {
        _ if against_cpu => inside::against_the_cpu(&model, given).await?,
        Some(_) => inside::verify(&model, given, expected).await?,
        None => text::soundness(&model),
    };
    print(&text::printable(&text)).map(|()| has_passed)
}

/// Compares two models, of which the second may have been converted with `layout`. Says whether they agree.
pub async fn pair(paths: [&Path; 2], reading: &Reading, given: &Given, layout: Option<ImageLayout>) -> Result<bool> {
    let other = open_counterpart(paths[1], reading)?.converted_with(layout);
    let model = reading.open(paths[0])?;
    let gpu = accelerator(given.backend, false).await?;
    let check = model.compare(&other, given.inputs(&model)?, gpu, &progress_bar()).await?;
    print(&text::check(&check, [model.name(), other.name()]))?;
    Ok(check.passed)
}
