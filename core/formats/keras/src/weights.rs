//! Finds each layer's weights among a file's.

use std::sync::Arc;

use hdf5_pure::{Datatype, DatatypeByteOrder, File, Group};
use tensorlathe_format::source::tensor_shape;
use tensorlathe_ir::{Constant, DType, Encoding, Error, Result, Tensor, element_count, limits};

/// The order of a layer's own parts in an archive, which is that of its weights in every other file.
const PARTS: [&str; 7] =
    ["forward_layer", "backward_layer", "query_dense", "key_dense", "gate_dense", "value_dense", "output_dense"];

/// A path, and the weight that it leads to.
pub type Weight = (String, Constant);

/// Weights by path, in the order in which their layers list them.
#[derive(Clone, Default)]
pub struct Weights {
    pub all: Vec<Weight>,
    /// Whether paths go by the layers' classes and positions, as in an archive, and not by their names.
    pub by_position: bool,
    /// What came before the paths in the file. An archive keeps a layer's other files under the same name.
    pub folder: String,
}

impl Weights {
    /// Other weights, from the same place in the same file.
    pub fn with(&self, all: Vec<Weight>) -> Self {
        Self { all, by_position: self.by_position, folder: self.folder.clone() }
    }

    pub fn under(&self, prefix: &str) -> Self {
        let inside = |(path, weight): &Weight| Some((path.strip_prefix(prefix)?.to_string(), weight.clone()));
        Self { folder: format!("{}{prefix}", self.folder), ..self.with(self.all.iter().filter_map(inside).collect()) }
    }

    /// Those of the layer that a wrapper holds, among the wrapper's.
    pub fn of_wrapped(&self) -> Self {
        if self.by_position { self.under("layer/") } else { self.clone() }
    }

    /// In an archive, those of a model's layer. `earlier` counts the layers of its class that come before it.
    pub fn of_slot(&self, class: &str, earlier: usize) -> Self {
        let slot = slot_of(class, earlier);
        let lists = ["_layer_checkpoint_dependencies", "layers"].map(|list| self.under(&format!("{list}/{slot}/")));
        lists.into_iter().max_by_key(|weights| weights.all.len()).unwrap_or_default()
    }

    /// In other files, those of a model's layer. `names` are those of all the model's layers.
    pub fn of_name(&self, name: &str, names: &[&str]) -> Self {
        let scope = format!("{name}/");
        // A name may hold slashes: `Conv/BatchNorm/gamma` is no weight of `Conv`, if there is a `Conv/BatchNorm`.
        let longer: Vec<&str> = names.iter().filter_map(|other| other.strip_prefix(&scope)).collect();
        let is_anothers =
            |rest: &str| longer.iter().any(|more| rest.strip_prefix(more).is_some_and(|rest| rest.starts_with('/')));
        let mut found = self.under(&scope);
        found.all.retain(|(rest, _)| !is_anothers(rest));
        if found.all.is_empty() {
            let inner_scope = format!("/{scope}");
            let is_inside = |path: &str| {
                !path.starts_with(&scope) && path.split_once(&inner_scope).is_some_and(|(_, rest)| !is_anothers(rest))
            };
            found.all.extend(self.all.iter().filter(|(path, _)| is_inside(path)).cloned());
        }
        found
    }
}

/// What an archive calls an item of a list, after `earlier` others of its class.
pub fn slot_of(class: &str, earlier: usize) -> String {
    if earlier == 0 { snake_case(class) } else { format!("{}_{earlier}", snake_case(class)) }
}

fn snake_case(class: &str) -> String {
    let letters: Vec<char> = class.rsplit('>').next().unwrap_or_default().chars().collect();
    let is_lower = |at: usize| letters.get(at).is_some_and(char::is_ascii_lowercase);
    let starts_word = |at: usize| at > 0 && letters[at].is_ascii_uppercase() && (is_lower(at - 1) || is_lower(at + 1));
    (0..letters.len())
        .flat_map(|at| starts_word(at).then_some('_').into_iter().chain([letters[at].to_ascii_lowercase()]))
        .collect()
}

pub fn damaged(error: hdf5_pure::Error) -> Error {
    invalid!("the HDF5 file is cut short or damaged ({error})")
}

/// A dataset of an HDF5 file, which may be stored in chunks and compressed.
struct Dataset {
    file: Arc<File>,
    path: String,
}

impl PartialEq for Dataset {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.path == other.path
    }
}

impl Encoding for Dataset {
    fn decode(&self, _parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        element_count(dtype, shape)?;
        let dataset = self.file.dataset(&self.path).map_err(damaged)?;
        let half = match dataset.datatype().map_err(damaged)? {
            Datatype::FloatingPoint { size: 2, byte_order: DatatypeByteOrder::LittleEndian, .. } => DType::F16,
            // HDF5 has no name for this type.
            Datatype::Opaque { size: 2, .. } => DType::BF16,
            _ => return Tensor::new(shape, dataset.read_f32().map_err(damaged)?),
        };
        Tensor::from_bytes(half, shape, dataset.read_raw().map_err(damaged)?)?.cast(dtype)
    }
}

fn weight(file: &Arc<File>, path: String) -> Result<Constant> {
    let sizes = file.dataset(&path).and_then(|dataset| dataset.shape()).map_err(damaged)?;
    let shape = tensor_shape(sizes.into_iter().map(|size| size as i64))?;
    Constant::encoded(DType::F32, &shape, Dataset { file: file.clone(), path }, vec![])
}

/// A list of names, which Keras cuts into numbered attributes if it is long.
fn names(group: &Group, attr: &str) -> Result<Vec<String>> {
    let attrs = group.attrs().map_err(damaged)?;
    let parts = attrs.get(attr).into_iter().chain((0..).map_while(|part| attrs.get(&format!("{attr}{part}"))));
    Ok(parts.flat_map(|part| part.as_strings().unwrap_or_default()).cloned().collect())
}

/// The weights of an HDF5 model, which has a group for each layer.
pub fn by_name(file: &Arc<File>) -> Result<Weights> {
    let mut all = Vec::new();
    for layer in names(&file.group("model_weights").map_err(damaged)?, "layer_names")? {
        for name in names(&file.group(&format!("model_weights/{layer}")).map_err(damaged)?, "weight_names")? {
            all.push((format!("{layer}/{name}"), weight(file, format!("model_weights/{layer}/{name}"))?));
        }
    }
    Ok(Weights { all, ..Weights::default() })
}

/// The weights of an archive, whose groups follow the layers' attributes.
pub fn by_position(file: &Arc<File>) -> Result<Weights> {
    let mut all = Vec::new();
    let mut pending = vec![(String::new(), file.root())];
    let mut visited = 0;
    while let Some((path, group)) = pending.pop() {
        visited += 1;
        ensure!(
            visited < limits::NODES && path.matches('/').count() < limits::NESTING,
            "its groups nest past the limit of {}",
            limits::NESTING
        );
        let mut datasets = group.datasets().map_err(damaged)?;
        datasets.sort_by_key(|name| (name.len(), name.clone()));
        for name in datasets {
            // Keras 2 on Windows joins the names with backslashes.
            all.push((format!("{path}{name}").replace('\\', "/"), weight(file, format!("{path}{name}"))?));
        }
        let mut inner = group.groups().map_err(damaged)?;
        inner.retain(|name| {
            !name.contains("seed_generator") && !name.starts_with("optimizer") && !name.starts_with("metrics")
        });
        inner.sort_by_key(|name| std::cmp::Reverse(PARTS.iter().position(|part| name.ends_with(part))));
        for name in inner {
            pending.push((format!("{path}{name}/"), group.group(&name).map_err(damaged)?));
        }
    }
    Ok(Weights { all, by_position: true, ..Weights::default() })
}
