//! Appends the source's zip of files, such as label lists, to a written model.

use std::io::{Cursor, Seek, SeekFrom};

use bytes::Bytes;
use tensorlathe_ir::{Error, Result};
use zip::result::ZipResult;
use zip::{ZipArchive, ZipWriter};

use crate::attachments::Attachments;

pub fn append_files(model: Bytes, attachments: &Attachments) -> Result<Bytes> {
    let Some(zip) = attachments.zip.clone() else { return Ok(model) };
    copy_files(zip, model).map_err(|error| Error::new(format!("its metadata's files are damaged ({error})")))
}

/// Copies the files of `zip`, still compressed, into a new zip that follows `model`.
fn copy_files(zip: Bytes, model: Bytes) -> ZipResult<Bytes> {
    let mut archive = ZipArchive::new(Cursor::new(zip))?;
    let mut output = Cursor::new(Vec::from(model));
    output.seek(SeekFrom::End(0))?;
    let mut writer = ZipWriter::new(output);
    for index in 0..archive.len() {
        writer.raw_copy_file(archive.by_index_raw(index)?)?;
    }
    Ok(writer.finish()?.into_inner().into())
}
