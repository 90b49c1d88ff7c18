//! Saves a model with its edits. What they leave alone is a slice of the user's file, and is never read.

use std::sync::Arc;

use tensorlathe_core::Result;
use tensorlathe_edit::Piece;
use tensorlathe_ir::FileRange;
use tensorlathe_web::edit_requests::{Save, Saved};
use tensorlathe_web::requests::Open;

use crate::call::{Args, Progress, Reply};
use crate::editing::{parse, tree_with, whole_list};
use crate::files::{self, Entry, WrittenFiles};

/// The host's file that a piece is a range of, with the range's offset and length.
///
/// It goes by identity, since a file in an archive, or of a model that was joined, may have the path of another.
fn place_of<'a>(piece: &Piece, entries: &'a [Arc<Entry>]) -> Option<(&'a Entry, u64, u64)> {
    let &Piece::Kept { ref file, offset, length } = piece else { return None };
    let range = file.range(offset, length).ok()?;
    let holds = |entry: &&Arc<Entry>| range == FileRange::Unloaded { blob: Arc::<Entry>::clone(entry), offset, length };
    Some((entries.iter().find(holds)?, offset, length))
}

#[inline(never)]
pub fn save(args: Args<Save>, progress: Progress) -> Result<Reply<Save>> {
    let Save { opening: Open { files: source, mut options, edits }, name } = args.parse()?;
    let list = parse(&whole_list(Some(&edits), &mut options)?)?;
    let source = files::entries_of(source)?;
    let given = edits.files.map(files::entries_of).transpose()?.unwrap_or_default();
    let tree =
        tree_with(&files::files_of(&source), options.signature.as_deref(), &list, &files::files_of(&given), None)?;
    let saved = tree.save(&name)?;

    let entries = [source, given].concat();
    let count: usize = saved.files.iter().map(|file| file.pieces.iter().count()).sum();
    let mut done = 0;
    let mut written = WrittenFiles::default();
    for file in &saved.files {
        // A file with no bytes is made too.
        written.append(&file.name, &[]);
        for piece in file.pieces.iter() {
            let place = place_of(piece, &entries);
            if !place.is_some_and(|(entry, offset, length)| written.append_range(&file.name, entry, offset, length)) {
                piece.stream(&mut |bytes: &[u8]| {
                    written.append(&file.name, bytes);
                    Ok(())
                })?;
            }
            done += 1;
            progress(done as f32 / count as f32);
        }
    }
    Reply::with(&Saved { files: written.finish(), warnings: saved.warnings })
}
