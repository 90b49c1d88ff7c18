//! Lists what a pickle holds, each thing under the dotted path of the keys that lead to it.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use tensorlathe_ir::{Result, limits};

use crate::object::{Call, Id, Object, Objects};
use crate::torch::{self, StorageId, Storages};
use crate::{StoredTensor, numpy};

/// An object is listed once for each path to it, so sharing can multiply a small pickle past any size.
const MOST_VISITS: usize = 8_000_000;
const SCANS_IN_A_VISIT: usize = 16;
const MOST_LISTED: usize = 1_000_000;
const MOST_NAME_BYTES: usize = 1 << 27;
/// A module within a module takes three levels.
const MOST_DEPTH: usize = 3 * limits::NESTING;
const SHOWN_ITEMS: usize = 32;
const SHOWN_LETTERS: usize = 2000;
/// The attributes of a module whose keys follow its name directly, as in its state dict.
const MODULE_TABLES: [&str; 3] = ["_parameters", "_buffers", "_modules"];

/// What a pickle holds, in its order.
#[derive(Default)]
pub struct Contents {
    pub tensors: Vec<(String, StoredTensor)>,
    /// Numbers, texts, short lists of those, and the classes of objects, as they are shown.
    pub values: Vec<(String, String)>,
    /// The paths of the tensors that are stored in a way that is not read.
    pub unread: Vec<String>,
}

pub struct Walk<'a> {
    objects: &'a Objects,
    storages: &'a Storages,
    pub contents: Contents,
    path: String,
    /// The objects that are being visited. One that is met again within itself is passed over.
    open: Vec<Id>,
    /// The containers in which no tensor was found, and which need not be listed again.
    barren: HashSet<Id>,
    /// Arrays are kept, since some are decoded from text.
    arrays: HashMap<Id, StoredTensor>,
    /// Whether this is among a module's attributes, which are many and tell little.
    hides_values: bool,
    visits: usize,
    /// The items that have been looked at to tell whether their list is one of scalars.
    scanned: Cell<usize>,
    name_bytes: usize,
}

impl<'a> Walk<'a> {
    pub fn new(objects: &'a Objects, storages: &'a Storages) -> Self {
        Self {
            objects,
            storages,
            contents: Contents::default(),
            path: String::new(),
            open: vec![],
            barren: HashSet::new(),
            arrays: HashMap::new(),
            hides_values: false,
            visits: 0,
            scanned: Cell::new(0),
            name_bytes: 0,
        }
    }

    /// Lists an object under the present path and `key`.
    pub fn child(&mut self, key: &str, id: Id) -> Result<()> {
        let length = self.path.len();
        if length > 0 && !key.is_empty() {
            self.path.push('.');
        }
        self.path += key;
        self.visit(id)?;
        self.path.truncate(length);
        Ok(())
    }

    fn visit(&mut self, id: Id) -> Result<()> {
        self.spend(1)?;
        if let Some(text) = self.shown(id) {
            return self.add_value(text);
        }
        if self.open.contains(&id) || self.barren.contains(&id) {
            return Ok(());
        }
        ensure_limit!(self.open.len() < MOST_DEPTH, "the pickle nests past the limit of {MOST_DEPTH} levels");
        let found = |walk: &Self| walk.contents.tensors.len() + walk.contents.unread.len();
        let found_before = found(self);
        self.open.push(id);
        let objects = self.objects;
        match &objects[id] {
            Object::Sequence(items) => self.items(items)?,
            Object::Dict(entries) => self.entries(entries)?,
            Object::Call(call) => self.call(id, call)?,
            other => {
                if let Some(storage) = StorageId::of(objects, other) {
                    self.add_tensor(storage.vector(self.storages))?;
                }
            }
        }
        self.open.pop();
        if found(self) == found_before {
            self.barren.insert(id);
        }
        Ok(())
    }

    fn spend(&mut self, visits: usize) -> Result<()> {
        self.visits += visits + self.scanned.take() / SCANS_IN_A_VISIT;
        ensure_limit!(self.visits <= MOST_VISITS, "the pickle's objects are reached in more than {MOST_VISITS} ways");
        Ok(())
    }

    fn items(&mut self, items: &[Id]) -> Result<()> {
        items.iter().enumerate().try_for_each(|(index, &item)| self.child(&index.to_string(), item))
    }

    fn entries(&mut self, entries: &[Id]) -> Result<()> {
        for (index, entry) in entries.chunks_exact(2).enumerate() {
            let key = self.shown(entry[0]).unwrap_or_else(|| index.to_string());
            self.child(&key, entry[1])?;
        }
        Ok(())
    }

    fn call(&mut self, id: Id, call: &'a Call) -> Result<()> {
        let objects = self.objects;
        let function = self.function(call.callable);
        if let Some(array) = self.arrays.get(&id).cloned().or_else(|| numpy::array(objects, function, call)) {
            self.spend(if self.arrays.contains_key(&id) { 0 } else { (array.storage.size() >> 12) as usize })?;
            self.arrays.insert(id, array.clone());
            return self.add_array(function, array);
        }
        match (function, &call.arguments[..]) {
            // A subclass of `Tensor`, which wraps the call that rebuilds the tensor itself.
            (
                "torch._tensor._rebuild_from_type_v2" | "torch._tensor._rebuild_from_type",
                &[inner, _, arguments, state],
            ) => {
                self.rebuilt(self.function(inner), objects.sequence(arguments).unwrap_or_default())?;
                self.without_values(|walk| walk.visit(state))
            }
            (_, &[wrapped, ..]) if torch::is_wrapper(function) => self.visit(wrapped),
            _ if function.starts_with("torch._utils._rebuild_") => self.rebuilt(function, &call.arguments),
            ("collections.OrderedDict" | "collections.defaultdict", _) => self.ordered_dict(call),
            _ => match numpy::objects_of_array(objects, function, call) {
                Some(&[only]) => self.visit(only),
                Some(items) => self.items(items),
                None => self.instance(function, call),
            },
        }
    }

    /// The name of what is called. The legacy form refers to a module's class by `("module", class, file, source)`.
    fn function(&self, callable: Id) -> &'a str {
        let objects = self.objects;
        let class = match objects[callable] {
            Object::Persistent(id) => objects.sequence(id).and_then(|parts| parts.get(1).copied()),
            _ => Some(callable),
        };
        class.and_then(|class| objects.global(class)).unwrap_or("object")
    }

    fn rebuilt(&mut self, function: &str, arguments: &[Id]) -> Result<()> {
        let objects = self.objects;
        let parts = if let Some(tensor) = torch::tensor(objects, self.storages, function, arguments).transpose() {
            self.add_tensor(tensor)?;
            torch::quantization(objects, function, arguments)
        } else if function.ends_with("_sparse_tensor")
            && let Some(parts) = torch::sparse_parts(objects, arguments)
        {
            self.add_value("a sparse tensor".into())?;
            parts
        } else if function.ends_with("_wrapper_subclass") {
            // Its tensors are among its attributes.
            vec![]
        } else {
            let name = self.name()?;
            self.contents.unread.push(name);
            vec![]
        };
        parts.into_iter().try_for_each(|(key, part)| self.child(key, part))
    }

    fn ordered_dict(&mut self, call: &Call) -> Result<()> {
        let objects = self.objects;
        // Python 2 passes the entries as a list of pairs.
        for &pair in call.arguments.first().and_then(|&pairs| objects.sequence(pairs)).unwrap_or_default() {
            self.spend(1)?;
            self.entries(objects.sequence(pair).unwrap_or_default())?;
        }
        self.entries(&call.entries)?;
        // A state dict's one attribute holds the versions of its modules.
        call.state.map_or(Ok(()), |state| self.without_values(|walk| walk.visit(state)))
    }

    fn instance(&mut self, class: &str, call: &Call) -> Result<()> {
        let objects = self.objects;
        let has_only_arguments = call.state.is_none() && call.items.is_empty() && call.entries.is_empty();
        if let Some(arguments) = self.shown_items(&call.arguments).filter(|_| has_only_arguments) {
            return self.add_value(format!("{class}({arguments})"));
        }
        self.add_value(class.into())?;
        // That function's are only the object's class and its base.
        if !class.ends_with("._reconstructor") {
            self.items(&call.arguments)?;
        }
        self.items(&call.items)?;
        self.entries(&call.entries)?;
        let Some(state) = call.state else { return Ok(()) };
        let Object::Dict(attributes) = &objects[state] else { return self.visit(state) };
        self.spend(attributes.len())?;
        let is_module = objects.field(state, "_modules").is_some() || class.starts_with("__torch__.");
        if !is_module {
            return self.visit(state);
        }
        self.without_values(|walk| {
            attributes.chunks_exact(2).try_for_each(|attribute| {
                let key = walk.shown(attribute[0]).filter(|key| !MODULE_TABLES.contains(&key.as_str()));
                walk.child(&key.unwrap_or_default(), attribute[1])
            })
        })
    }

    fn without_values(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let hid_values = std::mem::replace(&mut self.hides_values, true);
        work(self)?;
        self.hides_values = hid_values;
        Ok(())
    }

    /// A number, a text or a list of those, as it is shown.
    fn shown(&self, id: Id) -> Option<String> {
        match &self.objects[id] {
            Object::Sequence(items) => Some(format!("[{}]", self.shown_items(items)?)),
            _ => self.shown_scalar(id),
        }
    }

    fn shown_items(&self, items: &[Id]) -> Option<String> {
        let is_scalar = |&item: &Id| {
            !matches!(
                self.objects[item],
                Object::Sequence(_) | Object::Dict(_) | Object::Call(_) | Object::Persistent(_)
            )
        };
        self.scanned.set(self.scanned.get() + items.len());
        if !items.iter().all(is_scalar) {
            return None;
        }
        let first: Vec<String> = items.iter().take(SHOWN_ITEMS).filter_map(|&item| self.shown_scalar(item)).collect();
        let rest = if items.len() > SHOWN_ITEMS { format!(", … ({} in all)", items.len()) } else { String::new() };
        Some(shortened(&first.join(", ")) + &rest)
    }

    fn shown_scalar(&self, id: Id) -> Option<String> {
        Some(match &self.objects[id] {
            Object::None => "None".into(),
            Object::Bool(flag) => if *flag { "True" } else { "False" }.into(),
            Object::Int(number) => number.to_string(),
            Object::Float(number) => format!("{number:?}"),
            Object::Text(text) | Object::LongInt(text) | Object::Global(text) => shortened(text),
            Object::Bytes(bytes) => format!("{} bytes", bytes.size()),
            _ => return None,
        })
    }

    fn name(&mut self) -> Result<String> {
        let Contents { tensors, values, unread } = &self.contents;
        let listed = tensors.len() + values.len() + unread.len();
        ensure_limit!(listed < MOST_LISTED, "the pickle is past the limit of {MOST_LISTED} tensors and values");
        self.name_bytes += self.path.len();
        ensure_limit!(self.name_bytes <= MOST_NAME_BYTES, "the pickle's names and texts are past the limit of 128 MiB");
        Ok(self.path.clone())
    }

    fn add_value(&mut self, text: String) -> Result<()> {
        if self.hides_values {
            // Making the text took time, though it is not kept.
            return self.spend(text.len() >> 6);
        }
        self.name_bytes += text.len();
        let name = self.name()?;
        self.contents.values.push((name, text));
        Ok(())
    }

    fn add_tensor(&mut self, tensor: Result<StoredTensor>) -> Result<()> {
        let name = self.name()?;
        let tensor = tensor.and_then(|tensor| tensor.validate().map(|()| tensor));
        let tensor = tensor.map_err(|error| error.within(format_args!("tensor \"{name}\"")))?;
        self.contents.tensors.push((name, tensor));
        Ok(())
    }

    /// NumPy's scalars are numbers such as a best accuracy, and are listed as values.
    fn add_array(&mut self, function: &str, array: StoredTensor) -> Result<()> {
        if !function.ends_with(".scalar") || !array.element.dtype.is_numeric() {
            return self.add_tensor(Ok(array));
        }
        let scalar = array.constant()?.tensor()?;
        let is_float = scalar.dtype().is_float();
        self.add_value(if is_float { format!("{:?}", scalar.to_floats()[0]) } else { scalar.to_ints()[0].to_string() })
    }
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(SHOWN_LETTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
