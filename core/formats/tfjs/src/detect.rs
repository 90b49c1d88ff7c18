//! How a TF.js model is recognised and opened.

use tensorlathe_files::File;
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::{OpVersion, Source};
use tensorlathe_format::{Evidence, Folder, Head, ModelFiles, Prominence, Reader};
use tensorlathe_ir::Result;

pub struct TfjsReader;

impl Reader for TfjsReader {
    fn main_files<'a>(&self, folder: &Folder<'a>) -> Option<(Prominence, Vec<&'a File>)> {
        Some((Prominence::Manifest, folder.named("model.json")))
    }

    /// It takes any JSON but a Keras archive's configuration, and says so if that is no model.
    fn sniff(&self, head: &Head) -> Option<Evidence> {
        let is_of_keras = head.file.name().eq_ignore_ascii_case("config.json");
        (head.text.starts_with('{') && !is_of_keras).then_some(Evidence::Magic)
    }

    fn read(&self, files: &ModelFiles, _signature: Option<&str>) -> Result<Source> {
        crate::read::read(files.bytes()?, &|path| files.side_file(path))
    }

    fn dialect(&self, source: &Source) -> &'static Dialect {
        // Only a layers model names a release of Keras.
        match source.version {
            OpVersion::Release(_) => &tensorlathe_keras::DIALECT,
            OpVersion::Unversioned | OpVersion::Opset(_) => &tensorlathe_tensorflow_ops::DIALECT,
        }
    }

    fn supported_ops(&self) -> Vec<String> {
        tensorlathe_tensorflow_ops::DIALECT.native_ops()
    }
}
