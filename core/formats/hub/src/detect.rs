//! How a Hugging Face folder is recognised and opened.

use tensorlathe_architectures::DIALECT;
use tensorlathe_files::{File, outermost};
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::Source;
use tensorlathe_format::{Evidence, Folder, Head, ModelFiles, Prominence, Reader};
use tensorlathe_ir::Result;

const CONFIG: &str = "config.json";

pub struct HubReader;

impl Reader for HubReader {
    fn main_files<'a>(&self, folder: &Folder<'a>) -> Option<(Prominence, Vec<&'a File>)> {
        let mut weights = folder.with_extension(&["safetensors"]);
        weights.extend(folder.named("pytorch_model.bin"));
        weights.extend(folder.named("pytorch_model.bin.index.json"));
        let mut configs = folder.named(CONFIG);
        configs.retain(|config| weights.iter().any(|file| file.folder() == config.folder()));
        Some((Prominence::Original, outermost(configs)))
    }

    fn is_named_after_folder(&self) -> bool {
        true
    }

    /// A Keras archive has a file of the same name, which lists its layers' classes.
    fn sniff(&self, head: &Head) -> Option<Evidence> {
        let is_config = head.file.name().eq_ignore_ascii_case(CONFIG) && !head.text.contains("\"class_name\"");
        (is_config && head.text.starts_with('{')).then_some(Evidence::Magic)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        crate::read::read(files, signature)
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.ops()
    }
}
