//! Finds the pickles and the storages in a file that `torch.save` or `torch.jit.save` wrote.

use std::collections::HashMap;
use std::sync::Arc;

use tensorlathe_files::{Cursor, File, Files, damage, zip_in_place};
use tensorlathe_ir::Result;

use crate::machine::unpickle;
use crate::object::{Id, Object, Objects};
use crate::torch::{StorageId, Storages};
use crate::walk::Walk;
use crate::{Contents, Risk, StoredTensor};

/// The value of the legacy form's first pickle, which is 0x1950a86a20f9469cfc6c.
const LEGACY_MAGIC: &str = "119547037146038801333356";

/// How a file holds its pickle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A zip of the pickle and the storages, as PyTorch has written since 1.6.
    Zip,
    /// The same with the model's code.
    TorchScript,
    /// Several pickles, and then the storages.
    Legacy,
    /// One pickle, which was not written by PyTorch.
    Pickle,
}

/// A file's pickle, with the storages that it refers to.
pub struct Saved {
    pub form: Form,
    objects: Objects,
    /// The value of each pickle, after the key that it is listed under.
    roots: Vec<(&'static str, Id)>,
    storages: Storages,
}

impl Saved {
    /// Reads a file of any [`Form`]. No tensor's elements are read.
    #[inline(never)]
    pub fn read(file: &File) -> Result<Self> {
        if file.read(0, file.size().min(2))? == b"PK"[..] {
            return Self::of_entries(&zip_in_place(file)?);
        }
        Self::filled(|saved| saved.read_pickles(&mut Cursor::new(file)))
    }

    /// Reads the entries of a zip.
    pub fn of_entries(entries: &Files) -> Result<Self> {
        Self::filled(|saved| saved.read_entries(entries.all()))
    }

    fn filled(fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let mut saved =
            Self { form: Form::Pickle, objects: Objects::default(), roots: vec![], storages: Storages::default() };
        fill(&mut saved).map_err(|error| error.followed_by(&saved.remark_on_danger()))?;
        Ok(saved)
    }

    /// Python runs a pickle as it reads it, so a damaged one does its harm before it fails.
    fn remark_on_danger(&self) -> String {
        let dangerous = self.globals().find(|global| Risk::of(global) == Risk::Dangerous);
        dangerous.map(|global| format!(". Do not load it in Python: it names {global}")).unwrap_or_default()
    }

    fn read_entries(&mut self, entries: &[File]) -> Result<()> {
        let pickles = entries.iter().filter(|entry| entry.name() == "data.pkl");
        let Some(pickle) = pickles.min_by_key(|entry| entry.path.len()) else {
            bail!("this zip has no data.pkl, so torch.save did not write it")
        };
        let folder = pickle.path.trim_end_matches("data.pkl");
        // PyTorch ignores letter case, and takes the first entry's folder. It must not find another pickle than this.
        let is_rival =
            |entry: &&File| entry.name().eq_ignore_ascii_case("data.pkl") && entry.path.matches('/').count() <= 1;
        ensure!(entries.iter().filter(is_rival).count() <= 1, "the zip holds several checkpoints; unpack it first");
        self.form = Form::Zip;
        self.read_entry("", pickle)?;
        for entry in entries {
            let Some(path) = entry.path.strip_prefix(folder) else { continue };
            if path == "byteorder" {
                self.storages.is_big_endian = entry.read(0, entry.size().min(3))? == b"big"[..];
            } else if path.eq_ignore_ascii_case("constants.pkl") {
                self.form = Form::TorchScript;
                self.read_constants(entry, entries)?;
            } else if let Some(key) = path.strip_prefix("data/") {
                self.storages.by_key.insert(key.into(), entry.clone());
            }
        }
        Ok(())
    }

    fn read_entry(&mut self, key: &'static str, entry: &File) -> Result<()> {
        // Reading it whole compares its checksum, and inflates it only once.
        let loaded = File::new(&entry.path, Arc::new(entry.read_all()?));
        let root = unpickle(&mut Cursor::new(&loaded), &mut self.objects).map_err(|error| error.within(&entry.path))?;
        self.roots.push((key, root));
        Ok(())
    }

    /// A traced or frozen module keeps tensors in a second pickle. Its storages are numbered from 0 again.
    fn read_constants(&mut self, pickle: &File, entries: &[File]) -> Result<()> {
        let first_object = self.objects.table.len();
        self.read_entry("constants", pickle)?;
        let folder = &pickle.path[..pickle.path.len() - ".pkl".len()];
        for entry in entries {
            if let Some(key) = entry.path.strip_prefix(folder).filter(|key| key.starts_with('/')) {
                self.storages.by_key.insert(key.into(), entry.clone());
            }
        }
        let key_of = |object: &Object| match object {
            Object::Persistent(id) => self.objects.sequence(*id)?.get(2).copied(),
            _ => None,
        };
        let keys: Vec<Id> = self.objects.table[first_object..].iter().filter_map(key_of).collect();
        for key in keys {
            if let Object::Text(key) = &mut self.objects.table[key.0 as usize]
                && !key.starts_with('/')
            {
                key.insert(0, '/');
            }
        }
        Ok(())
    }

    fn read_pickles(&mut self, input: &mut Cursor) -> Result<()> {
        let first = unpickle(input, &mut self.objects)?;
        if !matches!(&self.objects[first], Object::LongInt(number) if number == LEGACY_MAGIC) {
            let surplus = input.file.size() - input.position;
            if surplus > 0 {
                unsupported!("{surplus} bytes follow the pickle, and torch.save did not write them");
            }
            self.roots.push(("", first));
            return Ok(());
        }
        self.form = Form::Legacy;
        let _version = unpickle(input, &mut self.objects)?;
        let _system = unpickle(input, &mut self.objects)?;
        self.roots.push(("", unpickle(input, &mut self.objects)?));
        let keys = unpickle(input, &mut self.objects)?;
        self.read_legacy_storages(input, keys)
    }

    /// Each storage is its number of elements, and then those. Only the references to it tell their type.
    fn read_legacy_storages(&mut self, input: &mut Cursor, keys: Id) -> Result<()> {
        let objects = &self.objects;
        let mut element_bytes = HashMap::new();
        for storage in objects.table.iter().filter_map(|object| StorageId::of(objects, object)) {
            element_bytes.entry(storage.key).or_insert(storage.element.bytes as u64);
        }
        let damaged = || damage::damaged("the file", &"its list of storages does not fit its tensors");
        for &key in objects.sequence(keys).ok_or_else(damaged)? {
            let key = objects.text(key).ok_or_else(damaged)?;
            let length = input.unsigned(8)?.saturating_mul(*element_bytes.get(key).ok_or_else(damaged)?);
            self.storages.by_key.insert(key.into(), input.skip(length)?);
        }
        Ok(())
    }

    /// All that Python would import, as `module.name` and in alphabetical order.
    pub fn globals(&self) -> impl Iterator<Item = &str> {
        self.objects.globals.iter().map(String::as_str)
    }

    /// Whether the pickle is of a whole module, and not of its state dict.
    pub fn is_module(&self) -> bool {
        let Some(Object::Call(call)) = self.roots.first().map(|&(_, root)| &self.objects[root]) else { return false };
        call.state.is_some_and(|state| self.objects.field(state, "_modules").is_some())
    }

    /// Whether the pickle is of a dict that has another under `key`.
    pub fn has_dict_under(&self, key: &str) -> bool {
        let Some(value) = self.roots.first().and_then(|&(_, root)| self.objects.field(root, key)) else { return false };
        matches!(self.objects[value], Object::Dict(_))
            || matches!(self.objects.call(value), Some(("collections.OrderedDict", _)))
    }

    /// The tensors and the other values. A module's tensors have the names that its state dict would give them.
    #[inline(never)]
    pub fn contents(&self) -> Result<Contents> {
        let mut walk = Walk::new(&self.objects, &self.storages);
        for &(key, root) in &self.roots {
            walk.child(key, root).map_err(|error| error.followed_by(&self.remark_on_danger()))?;
        }
        Ok(walk.contents)
    }

    /// The tensors by their dotted paths. It fails if any is stored in a way that is not read.
    pub fn tensors(&self) -> Result<Vec<(String, StoredTensor)>> {
        let contents = self.contents()?;
        if let Some(name) = contents.unread.first() {
            unsupported!("the tensor \"{name}\" has no elements, or is stored in a way that is not supported");
        }
        Ok(contents.tensors)
    }
}
