//! A TFLite file's metadata: named buffers, and files such as label lists in a zip that follows the model.

use std::io::{Cursor, Seek, SeekFrom};

use bytes::Bytes;
use tensorlathe_format::flatbuffer::{Buffer, Table};
use tensorlathe_ir::{Error, FileRange, Result};
use zip::{ZipArchive, ZipWriter};

use crate::header::Attachments;
use crate::schema::{metadata, model};

/// The buffer that describes the model and its inputs and outputs, and its texts by slot.
const DESCRIPTION: &str = "TFLITE_METADATA";
const TEXTS: [(usize, &str); 5] = [(0, "name"), (1, "about"), (2, "version"), (4, "author"), (5, "license")];

/// Gives the entries to show, and the buffers and files for a conversion to keep or to warn of.
pub fn read(root: Table, buffers: &[FileRange], file: &Bytes) -> Result<(Vec<(String, String)>, Attachments)> {
    let mut shown = vec![("description".to_string(), root.text(model::DESCRIPTION)?)];
    let mut kept = Attachments::default();
    for table in root.tables(model::METADATA)? {
        let name = table.text(metadata::NAME)?;
        let bytes =
            buffers.get(table.scalar(metadata::BUFFER, 0u32)? as usize).map_or(Ok(Bytes::new()), FileRange::read)?;
        let text = str::from_utf8(&bytes).map(|text| text.trim_end_matches('\0')).ok();
        let text = text.filter(|text| text.len() < 256 && !text.contains(char::is_control));
        shown.push((name.clone(), text.map_or(format!("{} bytes", bytes.len()), String::from)));
        if name == DESCRIPTION {
            // A model runs without its description, so a damaged one is only not shown.
            let text =
                |&(slot, key): &(usize, &str)| Some((key.into(), Buffer::new(&bytes).root().ok()?.text(slot).ok()?));
            shown.extend(TEXTS.iter().filter_map(text).filter(|(_, text)| !text.is_empty()));
        }
        kept.buffers.push((name, bytes));
    }
    // The search for a zip reads the whole of a file that has none.
    let may_have_files = kept.buffers.iter().any(|(name, _)| name == DESCRIPTION) || ends_like_zip(file);
    if let Some(Ok(zip)) = may_have_files.then(|| ZipArchive::new(Cursor::new(file.clone()))) {
        shown.push(("files".into(), zip.file_names().flatten().collect::<Vec<_>>().join(", ")));
        kept.zip = Some(file.clone());
    }
    Ok((shown, kept))
}

/// Whether a zip's last record, without a comment, ends the file.
fn ends_like_zip(file: &[u8]) -> bool {
    file.last_chunk::<22>().is_some_and(|record| record.starts_with(b"PK\x05\x06"))
}

pub fn append_files(model: Bytes, attachments: &Attachments) -> Result<Bytes> {
    let Some(zip) = attachments.zip.clone() else { return Ok(model) };
    let append = || {
        let mut files = ZipArchive::new(Cursor::new(zip))?;
        let mut end = Cursor::new(Vec::from(model));
        end.seek(SeekFrom::End(0))?;
        let mut writer = ZipWriter::new(end);
        (0..files.len()).try_for_each(|index| writer.raw_copy_file(files.by_index_raw(index)?))?;
        writer.finish()
    };
    Ok(append().map_err(|error| Error::new(format!("its metadata's files are damaged ({error})")))?.into_inner().into())
}
