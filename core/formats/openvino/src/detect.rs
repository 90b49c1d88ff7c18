//! How an OpenVINO model is recognised and opened.

use tensorlathe_files::File;
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::{Source, refuse_signature};
use tensorlathe_format::{Evidence, Folder, Head, ModelFiles, Prominence, Reader};
use tensorlathe_ir::Result;

use crate::dialect::DIALECT;

pub struct OpenVinoReader;

impl Reader for OpenVinoReader {
    /// Many other files are XML, so only one that has its weights beside it is taken by its name.
    fn main_files<'a>(&self, folder: &Folder<'a>) -> Option<(Prominence, Vec<&'a File>)> {
        let mut graphs = folder.with_extension(&["xml"]);
        // Optimum saves a language model's tokenizer and detokenizer as further models.
        graphs
            .retain(|graph| !graph.name().ends_with("tokenizer.xml") && !folder.named(&weights_name(graph)).is_empty());
        Some((Prominence::Manifest, graphs))
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        let has_root = || head.text.split('<').any(|tag| tag.split_ascii_whitespace().next() == Some("net"));
        (head.text.starts_with('<') && has_root()).then_some(Evidence::Magic)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        refuse_signature(signature, "OpenVINO")?;
        crate::read::read(&files.bytes()?, &|| files.side_file(&weights_name(&files.main)))
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.ops()
    }

    fn has_channels_first(&self) -> bool {
        true
    }
}

/// The XML does not name its weights. They are in the file of the same name that ends in `.bin`.
fn weights_name(graph: &File) -> String {
    let name = graph.name();
    format!("{}.bin", name.rsplit_once('.').map_or(name, |(stem, _)| stem))
}
