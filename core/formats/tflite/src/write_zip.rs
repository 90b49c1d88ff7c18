//! Appends a zip to a written model, with the source's files and any new labels.

use std::io::{Cursor, Seek, SeekFrom, Write};

use bytes::Bytes;
use tensorlathe_format::Conversion;
use tensorlathe_ir::{Error, Result};
use zip::result::ZipResult;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipArchive, ZipWriter};

use crate::attachments::kept_attachments;
use crate::write_metadata::Metadata;

type Writer = ZipWriter<Cursor<Vec<u8>>>;

pub fn append_files(model: Bytes, conversion: &Conversion) -> Result<Bytes> {
    let kept_zip = kept_attachments(conversion).zip;
    let labels = &conversion.app.labels;
    let metadata = if labels.is_empty() { None } else { Some(Metadata::new(conversion)?) };
    if kept_zip.is_none() && metadata.is_none() {
        return Ok(model);
    }
    let append = || -> ZipResult<Bytes> {
        let mut output = Cursor::new(Vec::from(model));
        output.seek(SeekFrom::End(0))?;
        let mut writer = ZipWriter::new(output);
        if let Some(zip) = kept_zip {
            copy_files(zip, metadata.as_ref().map_or(&[], |metadata| &metadata.replaced_files), &mut writer)?;
        }
        if let Some(name) = metadata.and_then(|metadata| metadata.labels_file) {
            add_labels(name, labels, &mut writer)?;
        }
        Ok(writer.finish()?.into_inner().into())
    };
    append().map_err(|error| Error::new(format!("its metadata's files are damaged ({error})")))
}

/// Copies the files of `zip`, still compressed, but for those that are `left_out`.
fn copy_files(zip: Bytes, left_out: &[String], writer: &mut Writer) -> ZipResult<()> {
    let mut archive = ZipArchive::new(Cursor::new(zip))?;
    for index in 0..archive.len() {
        let file = archive.by_index_raw(index)?;
        if !file.name().is_ok_and(|name| left_out.iter().any(|other| *other == name)) {
            writer.raw_copy_file(file)?;
        }
    }
    Ok(())
}

/// MediaPipe reads only files that are not compressed.
#[inline(never)]
fn add_labels(name: String, labels: &[String], writer: &mut Writer) -> ZipResult<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    writer.start_file(name, options.last_modified_time(DateTime::default()))?;
    for label in labels {
        writeln!(writer, "{label}")?;
    }
    Ok(())
}
