//! Conversion whose result need not fit in memory.

use std::sync::Arc;

use tensorlathe_files::Files;
use tensorlathe_ir::{Blob, Result};
use tensorlathe_passes::{Change, Pipeline};

use super::{ConvertOptions, drafts};
use crate::model::Model;

/// Takes the next bytes of the file of this name.
pub type Sink<'a> = &'a mut dyn FnMut(&str, &[u8]) -> Result<()>;

impl Model {
    /// Like [`Model::convert`], but hands the result to `sink` in parts, one file after the other.
    ///
    /// Past 2 GiB, or with [`ConvertOptions::external_data`], an ONNX model gets a second file `NAME.data`, and a
    /// TFLite model appended buffers. `name` is that of the first file. Gives the result as read back.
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
        let drafts = drafts(target, &graph, &conversion, Some(&data_name))?;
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
}
