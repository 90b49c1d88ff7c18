//! Conversion whose result need not fit in memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use tensorlathe_files::Files;
use tensorlathe_format::draft::{Draft, Outline, data_chunk_name};
use tensorlathe_ir::{Blob, Result};
use tensorlathe_passes::{Change, Pipeline};

use super::ConvertOptions;
use crate::model::Model;

/// Takes the next bytes of the file of this name.
pub type Sink<'a> = &'a mut dyn FnMut(&str, &[u8]) -> Result<()>;

/// What is known of a result that was never held whole.
pub struct Streamed {
    pub warnings: Vec<String>,
    /// The names of its first entry's ops.
    pub ops: BTreeSet<String>,
    /// How many files of weights follow the first file.
    pub data_files: usize,
}

impl Model {
    /// Like [`Model::convert`], but hands the result to `sink` in parts, one file after the other.
    ///
    /// Past 2 GiB, or with [`ConvertOptions::external_data`], an ONNX model gets a second file `NAME.data`, and a
    /// TFLite model appended buffers. `name` is that of the first file. Gives the result as read back.
    ///
    /// A result that is one file below 2 GiB comes in one part.
    #[inline(never)]
    pub fn convert_into(
        &self,
        options: &ConvertOptions,
        name: Option<&str>,
        sink: Sink,
        progress: &dyn Fn(f32),
    ) -> Result<(Model, Vec<Change>)> {
        let pipeline = &options.plain_pipeline();
        let written = self.write_into(options, pipeline, name, sink, progress);
        let model = written.map_err(|error| self.cannot("convert", options.to, error))?;
        Ok((model, pipeline.finish()))
    }

    /// Reads the result back before the sink gets any of it, so that nothing is written of a faulty one.
    fn write_into(
        &self,
        options: &ConvertOptions,
        pipeline: &Pipeline,
        name: Option<&str>,
        sink: Sink,
        progress: &dyn Fn(f32),
    ) -> Result<Model> {
        let target = options.to.required_target()?;
        let name = match name {
            Some(name) => name.to_string(),
            None => self.result_name(options, None)?,
        };
        let data_name = format!("{name}.data");
        let (lowered, graph) = self.prepared(options, pipeline)?;
        let conversion = self.conversion(&lowered, options, pipeline);
        let drafts = self.drafts(&graph, &conversion, options, Some(&data_name))?;
        if let [only] = &drafts[..]
            && (only.fits_in_memory() || !target.traits().holds_huge_files)
        {
            let bytes = target.finish(only.finish(progress)?, &conversion)?;
            let model = self.read_back(graph, options, pipeline, &Files::from_bytes(&name, bytes.clone()))?;
            sink(&name, &bytes)?;
            return Ok(model);
        }

        // A draft can be read like a file, without being put together in memory.
        let drafts: Vec<_> = drafts.into_iter().map(Arc::new).collect();
        let mut files = Files::default();
        files.add(&name, drafts[0].clone());
        let data_draft = drafts.get(1).cloned();
        files.find_side_files(move |_| Some(data_draft.clone()? as Arc<dyn Blob>));
        let model = self.read_back(graph, options, pipeline, &files)?;

        for (index, (name, draft)) in [&name, &data_name].into_iter().zip(&drafts).enumerate() {
            let is_last = index + 1 == drafts.len();
            let progress = if is_last { progress } else { &|_| {} };
            draft.stream(&mut |bytes| sink(name, bytes), progress)?;
        }
        Ok(model)
    }

    /// Like [`Model::convert_into`], but never holds more than one weight, and computes each just once. So the weights
    /// keep the types that they have, and only the result's graph is read back.
    ///
    /// With `chunks_data`, weights that lie outside go into `NAME_data`, `NAME_data_1` and so on.
    #[doc(hidden)]
    #[inline(never)]
    pub fn stream_into(
        &self,
        options: &ConvertOptions,
        name: &str,
        chunks_data: bool,
        sink: Sink,
        progress: &dyn Fn(f32),
    ) -> Result<Streamed> {
        let mut stream = || -> Result<Streamed> {
            let pipeline = &options.plain_pipeline();
            let (lowered, graph) = self.prepared(options, pipeline)?;
            let mut conversion = self.conversion(&lowered, options, pipeline);
            conversion.options.chunks_data = chunks_data;
            let data_name = format!("{name}{}data", if chunks_data { '_' } else { '.' });
            let drafts = match self.further_entries[..] {
                [] => options.to.required_target()?.write(&graph, &conversion, Some(&data_name))?,
                _ => self.drafts_of_entries(&graph, &conversion, options)?,
            };
            let names = [name.into()].into_iter().chain((0..).map(|chunk| data_chunk_name(&data_name, chunk)));
            let files: Vec<(String, Arc<Draft>)> = names.zip(drafts.into_iter().map(Arc::new)).collect();
            let outline = self.read_back(graph, options, pipeline, &outlines_of(&files))?;

            let all_bytes: f32 = files.iter().map(|(_, draft)| draft.size() as f32).sum();
            let mut done_bytes = 0.0;
            for (name, draft) in &files {
                let file_bytes = draft.size() as f32;
                let progress = |share: f32| progress((done_bytes + share * file_bytes) / all_bytes);
                draft.stream(&mut |bytes| sink(name, bytes), &progress)?;
                done_bytes += file_bytes;
            }
            let ops = outline.source.graph.nodes.iter().map(|node| node.op.clone()).collect();
            Ok(Streamed { warnings: outline.conversion_warnings, ops, data_files: files.len() - 1 })
        };
        stream().map_err(|error| self.cannot("convert", options.to, error))
    }
}

/// The files with zeros for their weights. The first is the model's.
fn outlines_of(drafts: &[(String, Arc<Draft>)]) -> Files {
    let mut files = Files::default();
    let (name, first) = &drafts[0];
    files.add(name, Arc::new(Outline(first.clone())));
    let side_files = drafts[1..].to_vec();
    files.find_side_files(move |path| {
        let (_, draft) = side_files.iter().find(|(name, _)| name == path)?;
        Some(Arc::new(Outline(draft.clone())) as Arc<dyn Blob>)
    });
    files
}
