//! Conversion whose result need not fit in memory.

use std::sync::Arc;

use tensorlathe_files::Files;
use tensorlathe_ir::{Blob, Result};
use tensorlathe_passes::Change;

use super::{ConvertOptions, drafts};
use crate::model::Model;

/// Takes the next bytes of the file of this name.
pub type Sink<'a> = &'a mut dyn FnMut(&str, &[u8]) -> Result<()>;

impl Model {
    /// Like [`Model::convert`], but hands the result to `sink` in parts, one file after the other.
    ///
    /// Past 2 GiB, or with [`ConvertOptions::external_data`], an ONNX model gets a second file `NAME.data`, and a
    /// TFLite model appended buffers. `name` is that of the first file. Gives the result as read back.
    pub fn convert_into(
        &self,
        options: &ConvertOptions,
        name: Option<&str>,
        sink: Sink,
        progress: &dyn Fn(f32),
    ) -> Result<(Model, Vec<Change>)> {
        let pipeline = &options.plain_pipeline();
        let mut write = || {
            let target = options.to.required_target()?;
            let name = name.map_or_else(|| self.result_name(options, None), |name| Ok(name.into()))?;
            let (lowered, graph) = self.prepared(options, pipeline)?;
            let names = [name.clone(), format!("{name}.data")];
            let conversion = self.conversion(&lowered, options, pipeline);
            let drafts = drafts(target, &graph, &conversion, Some(&names[1]))?;
            if let [only] = &drafts[..]
                && (only.fits_in_memory() || !target.traits().holds_huge_files)
            {
                let bytes = target.finish(only.finish(progress)?, &conversion)?;
                let model = self.read_back(graph, options, pipeline, &Files::from_bytes(&name, bytes.clone()))?;
                return sink(&name, &bytes).map(|()| model);
            }
            let drafts: Vec<_> = drafts.into_iter().map(Arc::new).collect();
            let mut files = Files::default();
            files.add(&name, drafts[0].clone());
            let data = drafts.get(1).cloned();
            files.find_side_files(move |_| Some(data.clone()? as Arc<dyn Blob>));
            let model = self.read_back(graph, options, pipeline, &files)?;
            for (at, (name, draft)) in names.iter().zip(&drafts).enumerate() {
                draft
                    .stream(&mut |bytes| sink(name, bytes), if at + 1 == drafts.len() { progress } else { &|_| {} })?;
            }
            Ok(model)
        };
        let model = write().map_err(|error| self.cannot("convert", options.to, error))?;
        Ok((model, pipeline.finish()))
    }
}
