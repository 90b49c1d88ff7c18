//! A module: all that a model's files hold, which is one or more entries over shared weights and variables.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use tensorlathe_files::{File, Files};
use tensorlathe_ir::{Constant, Result};

use crate::Reader;
use crate::source::Source;

/// Opens a file by its path from the folder of the model's main file.
pub type SideFile<'a> = &'a dyn Fn(&str) -> Result<File>;

/// A model's main file, and the files around it.
pub struct ModelFiles {
    pub main: File,
    pub all: Files,
    /// What has been read of the main file. Each entry gets these very bytes, so that its weights equal the others'.
    loaded: OnceLock<Bytes>,
    /// The size of each file that the reader has asked for, by its path.
    used_sizes: Mutex<BTreeMap<String, u64>>,
}

impl ModelFiles {
    pub fn new(main: File, all: Files) -> Self {
        let used_sizes = Mutex::new(BTreeMap::from([(main.path.clone(), main.size())]));
        Self { main, all, loaded: OnceLock::new(), used_sizes }
    }

    /// The whole main file.
    pub fn bytes(&self) -> Result<Bytes> {
        self.first_bytes(self.main.size())
    }

    /// The first `length` bytes of the main file.
    pub fn first_bytes(&self, length: u64) -> Result<Bytes> {
        if let Some(loaded) = self.loaded.get().filter(|loaded| loaded.len() as u64 == length) {
            return Ok(loaded.clone());
        }
        let bytes = self.main.read(0, length)?;
        self.loaded.get_or_init(|| bytes.clone());
        Ok(bytes)
    }

    /// The file at `path` from the main file's folder.
    pub fn side_file(&self, path: &str) -> Result<File> {
        let file = self.all.beside(&self.main, path)?;
        self.used_sizes.lock().unwrap_or_else(PoisonError::into_inner).insert(file.path.clone(), file.size());
        Ok(file)
    }

    fn side_paths(&self) -> Vec<String> {
        let used_sizes = self.used_sizes.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = &self.main.path[..self.main.path.len() - self.main.name().len()];
        let paths = used_sizes.keys().filter(|path| **path != self.main.path);
        paths.map(|path| path.strip_prefix(folder).unwrap_or(path).into()).collect()
    }

    fn read_entry(&self, reader: &dyn Reader, signature: Option<&str>) -> Result<Source> {
        let source = reader.read(self, signature).map_err(|error| error.in_file(&self.main.path))?;
        let file_bytes = self.used_sizes.lock().unwrap_or_else(PoisonError::into_inner).values().sum();
        Ok(Source { file_bytes, ..source })
    }
}

/// The entries of a model, such as a SavedModel's signatures. Each is read when it is first asked for.
///
/// Entries share what their files share. A weight is the same range of the same file in each, and so is one
/// [`Constant`]. A variable has the same name and the same initial value in each.
pub struct Module {
    pub reader: &'static dyn Reader,
    /// The paths of the further files that the first entry names, from the main file's folder.
    pub side_files: Vec<String>,
    /// They are kept only if there is another entry to read.
    files: Option<ModelFiles>,
    /// The bytes of all the files that the user gave, packed as they were.
    given_bytes: u64,
    /// The entries that have been read. The first is the one that the module was opened at.
    entries: Mutex<Vec<Arc<Source>>>,
}

impl Module {
    /// Opens a module, and gives it with the entry that `signature` names, or else the default one.
    pub fn open(
        reader: &'static dyn Reader,
        files: ModelFiles,
        given_bytes: u64,
        signature: Option<&str>,
    ) -> Result<(Self, Arc<Source>)> {
        let entry = with_size(files.read_entry(reader, signature)?, given_bytes);
        let side_files = files.side_paths();
        let files = (entry.signatures.len() > 1).then_some(files);
        Ok((Self { reader, side_files, files, given_bytes, entries: Mutex::new(vec![entry.clone()]) }, entry))
    }

    /// The entry that `signature` names. It is read now, unless it has been before.
    pub fn entry(&self, signature: &str) -> Result<Arc<Source>> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let is_wanted = |entry: &&Arc<Source>| entry.signatures.first().is_some_and(|key| key == signature);
        if let Some(entry) = entries.iter().find(is_wanted) {
            return Ok(entry.clone());
        }
        let Some(files) = &self.files else {
            let keys = entries[0].signatures.join(", ");
            return Err(bad_option!("there is no signature \"{signature}\"; the model has [{keys}]"));
        };
        let entry = with_size(files.read_entry(self.reader, Some(signature))?, self.given_bytes);
        entries.push(entry.clone());
        Ok(entry)
    }
}

/// Sets the entry's size: that of the given files, or that of its weights if they take more.
fn with_size(entry: Source, given_bytes: u64) -> Arc<Source> {
    let weights = entry.graph.values.iter().filter_map(|value| value.constant.as_ref());
    let weight_bytes = weights.map(Constant::byte_count).fold(0, u64::saturating_add);
    Arc::new(Source { size: weight_bytes.max(given_bytes), ..entry })
}
