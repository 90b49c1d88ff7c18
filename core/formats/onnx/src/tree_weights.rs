//! Moves an ONNX model's weights into its file and out of it. <https://onnx.ai/onnx/repo-docs/ExternalData.html>

use tensorlathe_files::{File, Files};
use tensorlathe_format::draft::SMALLEST_EXTERNAL_BYTES;
use tensorlathe_ir::Result;
use tensorlathe_tree::protobuf::{Message, Value};
use tensorlathe_tree::{Piece, PieceWriter, SavedFile};

use crate::codes::EXTERNAL_LOCATION;
use crate::tree_fields::{DATA_FIELDS, attribute, entry, function, graph, model, node, sparse, tensor};
use crate::tree_records::position_of;
use crate::tree_subgraphs::{Change, update_subgraphs};

/// A weight starts at a multiple of this, which suits every vector instruction.
const ALIGNMENT: u64 = 64;

/// Finds the files beside a model's.
pub struct SideFiles {
    pub main: File,
    pub all: Files,
}

/// Lets `change` alter every tensor of a model, also those of attributes, subgraphs and functions.
fn update_tensors(record: &mut Message, change: Change) -> Result<()> {
    record.update(model::GRAPH, &mut |main| update_in_graph(main, 0, change))?;
    record
        .update(model::FUNCTION, &mut |body| body.update(function::NODE, &mut |inner| update_in_node(inner, 0, change)))
}

fn update_in_graph(record: &mut Message, depth: usize, change: Change) -> Result<()> {
    record.update(graph::NODE, &mut |inner| update_in_node(inner, depth, change))?;
    record.update(graph::INITIALIZER, change)?;
    record.update(graph::SPARSE, &mut |parts| update_in_sparse(parts, change))
}

fn update_in_sparse(record: &mut Message, change: Change) -> Result<()> {
    record.update(sparse::VALUES, change)?;
    record.update(sparse::INDICES, change)
}

fn update_in_node(record: &mut Message, depth: usize, change: Change) -> Result<()> {
    record.update(node::ATTRIBUTE, &mut |attr| {
        for (dense, sparse) in [(attribute::TENSOR, attribute::SPARSE), (attribute::TENSORS, attribute::SPARSES)] {
            attr.update(dense, change)?;
            attr.update(sparse, &mut |parts| update_in_sparse(parts, change))?;
        }
        Ok(())
    })?;
    update_subgraphs(record, depth, &mut |subgraph| update_in_graph(subgraph, depth + 1, change))
}

/// An entry of a tensor's `external_data`, if its data is external.
fn external_entry(record: &Message, key: &str) -> Result<Option<String>> {
    if record.number(tensor::LOCATION) != Some(EXTERNAL_LOCATION.into()) {
        return Ok(None);
    }
    let entries = record.messages(tensor::EXTERNAL)?;
    position_of(&entries, entry::KEY, key)?.map(|position| entries[position].text(entry::VALUE)).transpose()
}

impl SideFiles {
    /// The files that a model's tensors name, as they are.
    pub fn referred_to(&self, record: &mut Message) -> Result<Vec<SavedFile>> {
        let mut files: Vec<SavedFile> = Vec::new();
        update_tensors(record, &mut |weight| {
            if let Some(name) = external_entry(weight, "location")?
                && files.iter().all(|file| file.name != name)
            {
                files.push(SavedFile { pieces: Piece::whole(&self.all.beside(&self.main, &name)?).into(), name });
            }
            Ok(())
        })?;
        Ok(files)
    }

    /// Gives a tensor its external data as raw data, which is still a range of the side file.
    fn take_in(&self, weight: &mut Message) -> Result<()> {
        let Some(location) = external_entry(weight, "location")? else { return Ok(()) };
        let file = self.all.beside(&self.main, &location)?;
        let number = |key: &str| {
            let parse = |text: String| text.parse::<u64>().map_err(|_| invalid!("a weight's {key} is \"{text}\""));
            external_entry(weight, key)?.map(parse).transpose()
        };
        let offset = number("offset")?.unwrap_or(0);
        let length = number("length")?.unwrap_or(file.size().saturating_sub(offset));
        DATA_FIELDS.into_iter().for_each(|field| weight.remove(field));
        weight.set(tensor::RAW, Value::Delimited(Piece::range(&file, offset, length)?));
        Ok(())
    }

    pub fn move_inside(&self, record: &mut Message) -> Result<()> {
        update_tensors(record, &mut |weight| self.take_in(weight))
    }

    /// Puts all large weights into the one file `name`, and gives it unless there are none.
    pub fn move_outside(&self, record: &mut Message, name: &str) -> Result<Option<SavedFile>> {
        let mut data = PieceWriter::default();
        update_tensors(record, &mut |weight| {
            self.take_in(weight)?;
            // Packed floats are the very bytes of raw data.
            let runs: Vec<Value> = weight.all(tensor::RAW).chain(weight.all(tensor::FLOATS)).take(2).cloned().collect();
            if let [Value::Delimited(bytes)] = &runs[..]
                && bytes.length() >= SMALLEST_EXTERNAL_BYTES
            {
                let offset = data.size().next_multiple_of(ALIGNMENT);
                data.pad_to(offset);
                data.push(bytes);
                DATA_FIELDS.into_iter().for_each(|field| weight.remove(field));
                let entries =
                    [("location", name.into()), ("offset", offset.to_string()), ("length", bytes.length().to_string())];
                for (key, text) in entries {
                    let entry = Message::of(entry::KEY, key.into()).with(entry::VALUE, text.as_str().into());
                    weight.push(tensor::EXTERNAL, entry.into());
                }
                weight.set(tensor::LOCATION, i64::from(EXTERNAL_LOCATION).into());
            }
            Ok(())
        })?;
        Ok((data.size() > 0).then(|| SavedFile { name: name.into(), pieces: data.finish() }))
    }
}
