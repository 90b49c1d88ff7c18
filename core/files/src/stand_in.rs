//! Recognises stand-ins: the Git LFS pointers and error pages that a failed download leaves in a file's place.

use tensorlathe_ir::Result;

use crate::File;

/// How many of a file's first bytes show whether it is a stand-in.
const HEAD_BYTES: u64 = 64;
/// A Git LFS pointer or an error page has no more bytes than this.
const MOST_STAND_IN_BYTES: u64 = 1 << 20;

/// Refuses what a failed download leaves in a file's place, by its first bytes.
pub fn refuse_stand_in(head: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(head).trim_start_matches('\u{feff}').trim_start().to_ascii_lowercase();
    ensure!(
        !text.starts_with("version https://git-lfs"),
        "this is a Git LFS pointer, not the file; run `git lfs pull`"
    );
    let is_page = ["<!doctype", "<!--", "<html", "<head", "<?xml"].iter().any(|start| text.starts_with(start));
    ensure!(!is_page, "this is a web page, not the file; download the raw file");
    Ok(())
}

/// Refuses a file that is a stand-in. The error names it by `path`.
pub(crate) fn refuse_stand_in_file(file: &File, path: &str) -> Result<()> {
    // Even a file that is too large to be a stand-in is read from, so that its host knows it for the model's.
    let head = file.read(0, file.size().min(HEAD_BYTES))?;
    if file.size() <= MOST_STAND_IN_BYTES {
        refuse_stand_in(&head).map_err(|error| error.in_file(path))?;
    }
    Ok(())
}
