//! GGUF as a target. It takes no graph, but the network that the source was built from.

use std::sync::Arc;

use bytes::Bytes;
use tensorlathe_architectures::{Network, Origin};
use tensorlathe_format::draft::Draft;
use tensorlathe_format::snippet::{Snippet, Usage};
use tensorlathe_format::{Conversion, Target, TargetTraits};
use tensorlathe_ir::{Blob, Constant, DType, FileRange, Graph, Result};

use crate::write::{Layout, Request, network_of};
use crate::write_tensor::PlannedTensor;

pub struct GgufTarget;

impl Target for GgufTarget {
    fn traits(&self) -> TargetTraits {
        TargetTraits {
            label: Some("GGUF"),
            extension: "gguf",
            holds_quantization: false,
            holds_default_inputs: false,
            holds_huge_files: true,
        }
    }

    fn takes_graphs(&self) -> bool {
        false
    }

    fn snippets(&self, usage: &Usage) -> Vec<Snippet> {
        crate::target_snippets::snippets(usage)
    }

    fn check_ops(&self, _graph: &Graph, conversion: &Conversion) -> Result<()> {
        layout_of(conversion).map(drop)
    }

    fn write(&self, _graph: &Graph, conversion: &Conversion, _data_file: Option<&str>) -> Result<Vec<Draft>> {
        let Layout { header, tensors, warnings, .. } = layout_of(conversion)?;
        for warning in warnings {
            conversion.pipeline.warn(warning);
        }
        let mut draft = Draft::from(header);
        for tensor in tensors {
            let length = tensor.padded_bytes();
            let shape = [length.try_into().unwrap_or(usize::MAX)];
            let range = FileRange::Unloaded { blob: Arc::new(tensor), offset: 0, length };
            draft.push(vec![], Some(Constant::deferred(DType::U8, &shape, range)?));
        }
        Ok(vec![draft])
    }
}

#[inline(never)]
fn layout_of(conversion: &Conversion) -> Result<Layout> {
    let network = network_of(conversion.source)?;
    Layout::new(network, &Request { name: folder_name(network), ..Request::default() })
}

fn folder_name(network: &Network) -> &str {
    match &network.origin {
        Origin::Folder { config, .. } => config.path.rsplit('/').nth(1).unwrap_or(network.architecture.title),
        Origin::Gguf(_) => network.architecture.title,
    }
}

/// A draft reads each of its constants whole.
impl Blob for PlannedTensor {
    fn size(&self) -> u64 {
        self.padded_bytes()
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        let mut whole = Vec::with_capacity(length);
        self.write(&mut |bytes| {
            whole.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(Bytes::from(whole).slice(offset as usize..offset as usize + length))
    }
}
