//! What any kind of checkpoint is read into.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::Result;

use crate::Entry;

/// A kind of file that holds weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Safetensors,
    /// What `torch.save` writes, whatever its extension.
    Pth,
    /// Its code is not read.
    TorchScript,
    /// A pickle that PyTorch did not write.
    Pickle,
    Gguf,
    Npz,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Safetensors => "safetensors",
            Self::Pth => "PyTorch checkpoint",
            Self::TorchScript => "TorchScript",
            Self::Pickle => "pickle",
            Self::Gguf => "GGUF",
            Self::Npz => "NumPy archive",
        })
    }
}

/// How Python would load the weights.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Loading {
    #[default]
    StateDict,
    /// The state dict lies under this key, beside an optimizer's state or the like.
    Within(&'static str),
    /// The file holds the module itself.
    Module,
    /// With its folder, as the `transformers` package does.
    Pretrained,
}

/// Named tensors, and what their files hold besides.
pub struct Checkpoint {
    /// The path of its file, or of its index or its first shard.
    pub(crate) path: String,
    pub format: Kind,
    pub tensors: Vec<Entry>,
    pub(crate) metadata: Vec<(String, String)>,
    /// All that its pickles name, in alphabetical order.
    pub(crate) globals: Vec<String>,
    /// The names of the tensors that have no elements in the file, or have them in a form that is not read.
    pub(crate) unread: Vec<String>,
    pub(crate) warnings: Vec<String>,
    pub(crate) loading: Loading,
    /// Why no graph was built, if the files name an architecture.
    pub refusal: Option<String>,
    pub(crate) file_bytes: u64,
}

impl Checkpoint {
    pub(crate) fn new(format: Kind) -> Self {
        Self {
            path: String::new(),
            format,
            tensors: vec![],
            metadata: vec![],
            globals: vec![],
            unread: vec![],
            warnings: vec![],
            loading: Loading::default(),
            refusal: None,
            file_bytes: 0,
        }
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn tensor(&self, name: &str) -> Result<&Entry> {
        let entry = self.tensors.iter().find(|entry| entry.name == name);
        entry.ok_or_else(|| bad_option!("there is no tensor \"{name}\"").in_file(&self.path))
    }

    /// Notes each tensor that is the very same elements as an earlier one.
    pub(crate) fn find_ties(&mut self) {
        let mut first_at = HashMap::new();
        for position in 0..self.tensors.len() {
            let Some(place) = self.tensors[position].place() else { continue };
            let first = *first_at.entry(place).or_insert(position);
            if first != position {
                self.tensors[position].tied_to = Some(self.tensors[first].name.clone());
            }
        }
    }
}
