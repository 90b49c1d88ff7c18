//! Writes a checkpoint as a safetensors file, a piece at a time.

use std::cmp::Reverse;

use serde_json::{Map, Value, json};
use tensorlathe_ir::{Error, Result};
use tensorlathe_weight_files::safetensors::{METADATA_KEY, MOST_HEADER_BYTES, code_of};

use crate::wording::{counted, some_of};
use crate::{Checkpoint, Entry, Kind};

/// The header is padded to a multiple of this, so that every tensor is aligned.
const ALIGNMENT: usize = 8;

impl Checkpoint {
    /// The name of the safetensors file that it becomes.
    pub fn converted_name(&self) -> String {
        let name = self.name().trim_end_matches(".index.json");
        format!("{}.safetensors", name.rsplit_once('.').map_or(name, |(stem, _)| stem))
    }

    /// Fails if a tensor cannot be written, and otherwise gives the warnings of a conversion.
    pub fn check_conversion(&self) -> Result<Vec<String>> {
        let refused = |cause: String| {
            let error = Error::unsupported(cause).about_file(&self.path);
            Err(error.within(format!("cannot convert {} to safetensors", self.name())))
        };
        let foreign: Vec<&Entry> = self.tensors.iter().filter(|entry| code_of(entry.dtype).is_none()).collect();
        if let Some(first) = foreign.first() {
            let names =
                some_of(foreign.iter().filter(|entry| entry.dtype == first.dtype).map(|entry| entry.name.as_str()));
            return refused(format!("that format lacks the type {} of {names}", first.dtype));
        }
        if let Some(remark) = self.remark_on_unread() {
            return refused(remark);
        }
        if self.tensors.is_empty() {
            return refused("it holds no tensors".into());
        }
        if self.tensor(METADATA_KEY).is_ok() {
            return refused(format!("no tensor of that format may be named {METADATA_KEY}"));
        }
        Ok(self.losses())
    }

    fn losses(&self) -> Vec<String> {
        let mut losses = self.warnings.clone();
        if self.format == Kind::TorchScript {
            losses.push("the model's code is dropped".into());
        }
        if self.format != Kind::Safetensors && !self.metadata.is_empty() {
            let keys = some_of(self.metadata.iter().map(|(key, _)| key.as_str()));
            losses.push(format!("what is not a tensor is dropped: {keys}"));
        }
        let tied =
            some_of(self.tensors.iter().filter(|entry| entry.tied_to.is_some()).map(|entry| entry.name.as_str()));
        if !tied.is_empty() {
            losses.push(format!("tensors cannot be tied in safetensors, so these become copies: {tied}"));
        }
        losses
    }

    /// Hands the file to `sink` in order, and gives the warnings.
    pub fn write_safetensors(
        &self,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
        progress: &dyn Fn(f32),
    ) -> Result<Vec<String>> {
        let warnings = self.check_conversion()?;
        // With the widest types first, each tensor starts at a multiple of its elements' size.
        let mut entries: Vec<&Entry> = self.tensors.iter().collect();
        entries.sort_by_key(|entry| Reverse(entry.unit_bytes()));
        sink(&self.header(&entries)?)?;
        let all_bytes: f32 = entries.iter().map(|entry| entry.bytes as f32).sum();
        let mut done_bytes = 0.0;
        for entry in entries {
            for (start, count) in entry.pieces(entry.unit_bytes()) {
                progress(done_bytes / all_bytes);
                let piece = entry.read(start, count).map_err(|error| error.in_file(&self.path))?;
                done_bytes += piece.len() as f32;
                sink(&piece)?;
            }
        }
        progress(1.0);
        Ok(warnings)
    }

    /// The header, after its length.
    fn header(&self, entries: &[&Entry]) -> Result<Vec<u8>> {
        let metadata: Map<String, Value> = match self.format {
            Kind::Safetensors => self.metadata.iter().map(|(key, text)| (key.clone(), text.as_str().into())).collect(),
            // The `transformers` package wants to know which framework's layout the weights have.
            Kind::Pth | Kind::TorchScript => Map::from_iter([("format".into(), "pt".into())]),
            _ => Map::new(),
        };
        let mut fields = Map::new();
        if !metadata.is_empty() {
            fields.insert(METADATA_KEY.into(), metadata.into());
        }
        let mut offset: u64 = 0;
        for Entry { name, dtype, shape, bytes, .. } in entries {
            let end = offset.saturating_add(*bytes);
            fields.insert(
                name.clone(),
                json!({ "dtype": code_of(dtype), "shape": shape, "data_offsets": [offset, end] }),
            );
            offset = end;
        }
        let mut text = Value::from(fields).to_string().into_bytes();
        text.resize(text.len().next_multiple_of(ALIGNMENT), b' ');
        let length = text.len() as u64;
        let names = counted(entries.len(), "name");
        ensure_limit!(length <= MOST_HEADER_BYTES, "the header for {names} is past safetensors' limit of 100 MB");
        Ok([&length.to_le_bytes()[..], &text].concat())
    }
}
