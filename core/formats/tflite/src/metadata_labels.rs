//! Reads the labels that a model's metadata names, from the zip that follows the model.

use std::io::{Read, Seek};

use tensorlathe_format::flatbuffer::Buffer;
use tensorlathe_ir::Result;
use zip::ZipArchive;

use crate::metadata_schema::{file, model, port, subgraph};

/// A longer file is no list of labels.
const MOST_BYTES: u64 = 4 << 20;

/// The labels of the first output that has any, one to a line. A model runs without them, so damage only hides them.
#[inline(never)]
pub fn read(metadata: &[u8], zip: &mut ZipArchive<impl Read + Seek>) -> Option<String> {
    let entry = zip.by_name(&file_name(metadata).ok()??).ok()?;
    if entry.size() > MOST_BYTES {
        return None;
    }
    let mut bytes = Vec::new();
    entry.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_end().replace('\r', ""))
}

fn file_name(metadata: &[u8]) -> Result<Option<String>> {
    let buffer = Buffer::new(metadata);
    let Some(first) = buffer.root()?.tables(model::SUBGRAPHS)?.first().copied() else { return Ok(None) };
    for output in first.tables(subgraph::OUTPUTS)? {
        for mention in output.tables(port::FILES)? {
            if matches!(mention.scalar(file::KIND, 0u8)?, file::AXIS_LABELS | file::VALUE_LABELS) {
                return mention.text(file::NAME).map(Some);
            }
        }
    }
    Ok(None)
}
