//! How a Keras model is recognised and opened. A `.keras` file is a zip, which has been unpacked by now.

use tensorlathe_files::File;
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::source::{Source, refuse_signature};
use tensorlathe_format::{Evidence, Folder, Head, ModelFiles, Prominence, Reader};
use tensorlathe_ir::Result;

use crate::DIALECT;
use crate::read::{read_archive, read_hdf5};

const HDF5_MAGIC: &[u8] = b"\x89HDF";

pub struct KerasReader;

impl Reader for KerasReader {
    fn extensions(&self) -> &'static [&'static str] {
        &["keras", "h5", "hdf5"]
    }

    fn main_files<'a>(&self, folder: &Folder<'a>) -> Option<(Prominence, Vec<&'a File>)> {
        let has_weights = !folder.named("model.weights.h5").is_empty();
        has_weights.then(|| (Prominence::WholeFolder, folder.named("config.json")))
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        let is_configuration = head.text.starts_with('{') && head.file.name().eq_ignore_ascii_case("config.json");
        (head.bytes.starts_with(HDF5_MAGIC) || is_configuration).then_some(Evidence::Magic)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        let bytes = files.bytes()?;
        refuse_signature(signature, "Keras")?;
        if bytes.starts_with(HDF5_MAGIC) {
            read_hdf5(bytes)
        } else {
            read_archive(bytes, &|path| files.side_file(path))
        }
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.ops()
    }
}
