//! Reads a TFLite file's metadata: named buffers, and files such as label lists in a zip that follows the model.

use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_files::File;
use tensorlathe_format::flatbuffer::{Buffer, Table};
use tensorlathe_format::source::Graph;
use tensorlathe_ir::{FileRange, Result, list};
use zip::ZipArchive;

use crate::attachments::Attachments;
use crate::metadata_labels;
use crate::metadata_schema::{self, NORMALIZATION, colour_space, content, model as described, port, subgraph, union};
use crate::schema::{metadata, model};

/// A buffer of this many bytes of text, or more, is shown only by its length.
const LONG_TEXT: usize = 256;

/// The texts of the model's description that are shown, by slot.
const TEXTS: [(usize, &str); 5] = [
    (described::NAME, "name"),
    (described::DESCRIPTION, "about"),
    (described::VERSION, "version"),
    (described::AUTHOR, "author"),
    (described::LICENSE, "license"),
];
/// The keys under which a normalization's vectors are shown, in the order of their slots.
const NORMALIZATION_KEYS: [&str; 2] = ["input mean", "input std"];

/// Gives the entries to show, and the buffers and files for a conversion to keep or to warn of.
pub fn read(root: Table, buffers: &[FileRange], file: &Bytes) -> Result<(Vec<(String, String)>, Attachments)> {
    let mut shown = vec![("description".to_string(), root.text(model::DESCRIPTION)?)];
    let mut attachments = Attachments::default();
    for table in root.tables(model::METADATA)? {
        let name = table.text(metadata::NAME)?;
        let bytes = match buffers.get(table.scalar(metadata::BUFFER, 0u32)? as usize) {
            Some(buffer) => buffer.read()?,
            None => Bytes::new(),
        };
        shown.push((name.clone(), summary(&bytes)));
        if name == metadata_schema::NAME {
            shown.extend(description_texts(&bytes));
            shown.extend(normalization(&bytes).unwrap_or_default());
        }
        attachments.buffers.push((name, bytes));
    }
    // The search for a zip reads the whole of a file that has none.
    let may_have_files =
        attachments.buffers.iter().any(|(name, _)| name == metadata_schema::NAME) || ends_like_zip(file);
    if may_have_files && let Ok(mut zip) = ZipArchive::new(File::new("", Arc::new(file.clone())).header_reader(0)) {
        attachments.file_names = zip.file_names().flatten().map(String::from).collect();
        shown.push(("files".into(), attachments.file_names.join(", ")));
        if let Some((_, bytes)) = attachments.buffers.iter().find(|(name, _)| name == metadata_schema::NAME) {
            shown.extend(metadata_labels::read(bytes, &mut zip).map(|labels| ("labels".into(), labels)));
        }
        attachments.zip = Some(file.clone());
    }
    Ok((shown, attachments))
}

/// A buffer's text if that is one short line, and else its length.
fn summary(bytes: &[u8]) -> String {
    match str::from_utf8(bytes).map(|text| text.trim_end_matches('\0')) {
        Ok(text) if text.len() < LONG_TEXT && !text.contains(char::is_control) => text.to_string(),
        _ => format!("{} bytes", bytes.len()),
    }
}

/// A model runs without its description, so a damaged one is only not shown.
fn description_texts(bytes: &Bytes) -> Vec<(String, String)> {
    let mut texts = Vec::new();
    for (slot, key) in TEXTS {
        if let Ok(root) = Buffer::new(bytes).root()
            && let Ok(text) = root.text(slot)
            && !text.is_empty()
        {
            texts.push((key.to_string(), text));
        }
    }
    texts
}

/// The mean and the deviation of the first input that has them, each as a list of numbers.
fn normalization(bytes: &[u8]) -> Result<Vec<(String, String)>> {
    let buffer = Buffer::new(bytes);
    let mut entries = Vec::new();
    let Some(subgraph) = buffer.root()?.tables(described::SUBGRAPHS)?.first().copied() else { return Ok(entries) };
    for input in subgraph.tables(subgraph::INPUTS)? {
        for unit in input.tables(port::PROCESS_UNITS)? {
            if unit.scalar(union::KIND, 0u8)? == NORMALIZATION
                && let Some(options) = unit.table(union::TABLE)?
            {
                for (slot, key) in NORMALIZATION_KEYS.into_iter().enumerate() {
                    entries.push((key.to_string(), list(&options.vector::<f32>(slot)?)));
                }
                return Ok(entries);
            }
        }
    }
    Ok(entries)
}

/// Notes on the inputs and outputs of the subgraph at `index` what the model's description says of them.
pub fn describe_ports(graph: &mut Graph, index: usize, attachments: &Attachments) -> Result<()> {
    let Some((_, bytes)) = attachments.buffers.iter().find(|(name, _)| name == metadata_schema::NAME) else {
        return Ok(());
    };
    let buffer = Buffer::new(bytes);
    let Some(subgraph) = buffer.root()?.tables(described::SUBGRAPHS)?.get(index).copied() else { return Ok(()) };
    for (ports, slot) in [(&graph.inputs, subgraph::INPUTS), (&graph.outputs, subgraph::OUTPUTS)] {
        for (port, table) in ports.iter().zip(subgraph.tables(slot)?) {
            let content = table.table(port::CONTENT)?.map(content_text).transpose()?.unwrap_or_default();
            let remarks = [("description", table.text(port::DESCRIPTION)?), ("content", content)];
            graph.values[port.value.0].remarks.extend(remarks.into_iter().filter(|(_, text)| !text.is_empty()));
        }
    }
    Ok(())
}

/// What a port holds.
fn content_text(content: Table) -> Result<String> {
    let Some(properties) = content.table(union::TABLE)? else { return Ok(String::new()) };
    Ok(match content.scalar(union::KIND, 0u8)? {
        content::FEATURE => "feature".into(),
        content::IMAGE => match properties.scalar(0, 0u8)? {
            colour_space::RGB => "image, RGB".into(),
            colour_space::GRAYSCALE => "image, grayscale".into(),
            _ => "image".into(),
        },
        content::BOUNDING_BOX => "bounding box".into(),
        content::AUDIO => {
            format!("audio, {} Hz, {} channels", properties.scalar(0, 0u32)?, properties.scalar(1, 0u32)?)
        }
        _ => String::new(),
    })
}

/// Whether a zip's last record, without a comment, ends the file.
fn ends_like_zip(file: &[u8]) -> bool {
    file.last_chunk::<22>().is_some_and(|record| record.starts_with(b"PK\x05\x06"))
}
