//! The set of files that a user gave, and finding a model's side files in it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use tensorlathe_ir::{Blob, Result};

use crate::stand_in::refuse_stand_in_file;
use crate::{File, Notes};

/// Opens a side file by its path from the model's folder.
type Finder = dyn Fn(&str) -> Option<Arc<dyn Blob>> + Send + Sync;

/// A model's files: one file, the contents of a folder, or a zip or .tar.gz of either.
#[derive(Clone, Default)]
pub struct Files {
    files: Vec<File>,
    finder: Option<Arc<Finder>>,
}

impl Files {
    /// Those of the files that `is_wanted`.
    #[doc(hidden)]
    pub fn only(&self, is_wanted: &dyn Fn(&File) -> bool) -> Self {
        let mut kept = Self::default();
        for file in self.all().iter().filter(|file| is_wanted(file)) {
            kept.add(&file.path, file.blob.clone());
        }
        kept
    }

    /// One file that is already in memory.
    pub fn from_bytes(name: &str, bytes: impl Into<Bytes>) -> Self {
        let mut files = Self::default();
        files.add(name, Arc::new(bytes.into()));
        files
    }

    /// Adds a file, by its path within the folder.
    pub fn add(&mut self, path: &str, blob: Arc<dyn Blob>) {
        let file = File { path: path.replace('\\', "/"), blob };
        let is_macos_metadata = file.path.contains("__MACOSX/") || file.name().starts_with("._");
        if !is_macos_metadata {
            self.files.push(file);
        }
    }

    /// Adds the files that were added to another set.
    #[doc(hidden)]
    pub fn append(&mut self, other: Self) {
        self.files.extend(other.files);
    }

    /// Gives a way to open side files that were not added, by their path from the model's folder.
    ///
    /// It is asked once for each path.
    pub fn find_side_files(&mut self, finder: impl Fn(&str) -> Option<Arc<dyn Blob>> + Send + Sync + 'static) {
        let answers = Mutex::new(HashMap::new());
        self.finder = Some(Arc::new(move |path: &str| {
            let mut answers = answers.lock().unwrap_or_else(PoisonError::into_inner);
            answers.entry(path.to_string()).or_insert_with(|| finder(path)).clone()
        }));
    }

    #[doc(hidden)]
    pub fn all(&self) -> &[File] {
        &self.files
    }

    /// All but the hidden files and those in hidden folders, which go into `notes`.
    #[doc(hidden)]
    pub fn visible(&self, notes: &Notes) -> Vec<&File> {
        // What all paths start with is the user's choice, and may well lie in a folder such as `.cache`.
        let chosen = self.shared_depth();
        let is_hidden = |part: &&str| part.starts_with('.') && !matches!(*part, "." | "..");
        let mut visible = Vec::new();
        for file in &self.files {
            let parts: Vec<&str> = file.path.split('/').collect();
            match parts[chosen..].iter().position(is_hidden) {
                Some(hidden) => notes.add(&parts[..=chosen + hidden].join("/"), "skipped as hidden"),
                None => visible.push(file),
            }
        }
        visible
    }

    /// How many leading parts all paths have in common.
    fn shared_depth(&self) -> usize {
        let Some(first) = self.files.first() else { return 0 };
        let shared_parts =
            |file: &File| file.path.split('/').zip(first.path.split('/')).take_while(|(a, b)| a == b).count();
        self.files.iter().map(shared_parts).min().unwrap_or_default()
    }

    /// The file at `path` from the folder of `model`. Letter case is ignored, and so are folders if the name is unique.
    #[doc(hidden)]
    pub fn beside(&self, model: &File, path: &str) -> Result<File> {
        let path = path.replace('\\', "/");
        let parts: Vec<&str> = path.split('/').filter(|part| *part != ".").collect();
        let escapes = parts.iter().any(|part| part.is_empty() || *part == ".." || part.contains(':'));
        ensure!(!escapes, "the side file \"{path}\" lies outside the model's folder");
        let path = parts.join("/");
        let Some(file) = self.added_beside(model, &path).or_else(|| self.ask_finder(&path)) else {
            let error = invalid!("{path} is missing; open the model together with its whole folder");
            return Err(error.about_file(&path));
        };
        refuse_stand_in_file(&file, &path)?;
        Ok(file)
    }

    /// The contents of that file, if it is there, without the byte order mark that an editor may have put before a text.
    #[doc(hidden)]
    pub fn read_if_beside(&self, model: &File, path: &str) -> Result<Option<Bytes>> {
        let full_path = format!("{}{path}", model.folder());
        match self.beside(model, path) {
            Ok(file) => {
                let bytes = file.read_all()?;
                Ok(Some(bytes.slice_ref(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))))
            }
            Err(error) if self.files.iter().any(|file| file.path == full_path) => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// The added file at `path` from the folder of `model`, or else the only one that has its name.
    fn added_beside(&self, model: &File, path: &str) -> Option<File> {
        let name = path.rsplit('/').next().unwrap_or_default();
        let full_path = format!("{}{path}", model.folder());
        let namesakes: Vec<&File> = self.files.iter().filter(|file| file.name().eq_ignore_ascii_case(name)).collect();
        match namesakes[..] {
            [only] => Some(only.clone()),
            _ => namesakes.into_iter().find(|file| file.path.eq_ignore_ascii_case(&full_path)).cloned(),
        }
    }

    fn ask_finder(&self, path: &str) -> Option<File> {
        let finder = self.finder.as_ref()?;
        Some(File { blob: finder(path)?, path: path.to_string() })
    }
}
