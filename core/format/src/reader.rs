//! What a format must do to be opened.

use tensorlathe_files::{File, Files};
use tensorlathe_ir::Result;

use crate::lower::{Decomposition, Dialect};
use crate::source::Source;
use crate::{Conversion, ModelFiles, TextDialect};

/// Finds a format's files, reads them into a source graph, and names the rules that lower that.
///
/// The page asks every reader the methods up to [`Reader::sniff`] before it fetches the rest of any reader's code, so
/// those should be small, and lie in the crate's `detect` module.
pub trait Reader: Sync {
    /// The extensions, in lower case, by which a model's file is picked from a folder.
    fn extensions(&self) -> &'static [&'static str] {
        &[]
    }

    /// For a format that is known by its files' names, those in `folder` that may each be a model's main file.
    fn main_files<'a>(&self, _folder: &Folder<'a>) -> Option<(Prominence, Vec<&'a File>)> {
        None
    }

    /// Whether a user knows a model by its folder's name, since its main file's is always the same.
    fn is_named_after_folder(&self) -> bool {
        false
    }

    /// How sure it is that a file that starts so is in this format.
    fn sniff(&self, head: &Head) -> Option<Evidence>;

    /// Reads the entry that `signature` names, or else the default one.
    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source>;

    /// The lowering rules for a source that this reader gave.
    fn dialect(&self, source: &Source) -> &'static Dialect;

    /// The ops that the documentation lists under this format. Those that only get their shapes end in `?`.
    fn supported_ops(&self) -> Vec<String>;

    /// Warnings of what the source holds beside its graph, and the result of `conversion` will lack.
    fn losses(&self, _conversion: &Conversion) -> Vec<String> {
        vec![]
    }

    /// Whether an image is taken to have its channels first, where nothing in the model tells.
    fn has_channels_first(&self) -> bool {
        false
    }

    /// Whether the format's runtime averages a quantized pool's integers, and rounds ties away from zero.
    fn averages_integers(&self) -> bool {
        false
    }

    /// The dialect of MLIR text that the source's ops are spelled in.
    fn text_dialect(&self, _source: &Source) -> TextDialect {
        TextDialect::Prim
    }

    /// For the format in which users write decompositions, the functions of such a text.
    fn decompositions(&self, _text: &str) -> Option<Result<Vec<Decomposition>>> {
        None
    }
}

/// The start of a file.
pub struct Head<'a> {
    pub file: &'a File,
    pub bytes: &'a [u8],
    /// The same bytes as text, without a byte order mark and leading white space.
    pub text: &'a str,
}

impl Head<'_> {
    /// How much of a file is looked at.
    pub const LENGTH: usize = 1 << 16;

    /// Shows `look` the head of `file`, which starts with `bytes`.
    pub fn with<T>(file: &File, bytes: &[u8], look: impl FnOnce(&Head) -> T) -> T {
        let bytes = &bytes[..bytes.len().min(Self::LENGTH)];
        let text = String::from_utf8_lossy(bytes);
        look(&Head { file, bytes, text: text.trim_start_matches('\u{feff}').trim_start() })
    }
}

/// What shows a file's format. Where several readers claim a file, the strongest evidence wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// The first bytes are laid out as such a file's would be. Other files may start alike by chance.
    Layout,
    /// It is text that starts with one of the format's words.
    Keyword,
    /// It has the format's magic bytes.
    Magic,
}

/// How surely a file's name marks the model of a folder. Only the files of the highest rank are considered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prominence {
    /// The graph of a training checkpoint, which often lies beside an exported model.
    Checkpoint,
    /// A list of other files.
    Manifest,
    /// What the folder's model files were exported from. It gives way to one such file, but not to several.
    Original,
    /// A file that has a model's extension.
    ModelFile,
    /// The whole folder is one model, and other model files in it are parts of that.
    WholeFolder,
}

/// The files among which a model is sought.
pub struct Folder<'a> {
    pub files: &'a Files,
    /// Those that are neither hidden nor test data.
    pub visible: Vec<&'a File>,
}

impl<'a> Folder<'a> {
    pub fn with_extension(&self, extensions: &[&str]) -> Vec<&'a File> {
        self.visible.iter().copied().filter(|file| extensions.contains(&file.extension().as_str())).collect()
    }

    /// Letter case is ignored.
    pub fn named(&self, name: &str) -> Vec<&'a File> {
        self.visible.iter().copied().filter(|file| file.name().eq_ignore_ascii_case(name)).collect()
    }
}
