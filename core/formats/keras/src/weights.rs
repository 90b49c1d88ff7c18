//! Finds each layer's weights among a file's.

use tensorlathe_ir::Constant;

/// A path, and the weight that it leads to.
pub type Weight = (String, Constant);

/// Weights by path, in the order in which their layers list them.
#[derive(Clone, Default)]
pub struct Weights {
    pub entries: Vec<Weight>,
    /// Whether paths go by the layers' classes and positions, as in an archive, and not by their names.
    pub by_position: bool,
    /// What came before the paths in the file. An archive keeps a layer's other files under the same name.
    pub folder: String,
}

impl Weights {
    /// Other weights, from the same place in the same file.
    pub fn with(&self, entries: Vec<Weight>) -> Self {
        Self { entries, by_position: self.by_position, folder: self.folder.clone() }
    }

    /// The weights whose paths start with `prefix`, which is taken off them.
    pub fn under(&self, prefix: &str) -> Self {
        let stripped = |(path, weight): &Weight| Some((path.strip_prefix(prefix)?.to_string(), weight.clone()));
        Self {
            entries: self.entries.iter().filter_map(stripped).collect(),
            by_position: self.by_position,
            folder: format!("{}{prefix}", self.folder),
        }
    }

    /// The weights of the layer that a wrapper holds, among the wrapper's.
    pub fn of_wrapped(&self) -> Self {
        if self.by_position { self.under("layer/") } else { self.clone() }
    }

    /// In an archive, the weights of a model's layer. `earlier` counts the layers of its class that come before it.
    pub fn of_slot(&self, class: &str, earlier: usize) -> Self {
        let slot = slot_of(class, earlier);
        let lists = ["_layer_checkpoint_dependencies", "layers"].map(|list| self.under(&format!("{list}/{slot}/")));
        lists.into_iter().max_by_key(|weights| weights.entries.len()).unwrap_or_default()
    }

    /// In other files, the weights of a model's layer. `names` are those of all the model's layers.
    pub fn of_name(&self, name: &str, names: &[&str]) -> Self {
        let scope = format!("{name}/");
        // A name may hold slashes: `Conv/BatchNorm/gamma` is no weight of `Conv`, if there is a `Conv/BatchNorm`.
        let longer_names: Vec<&str> = names.iter().filter_map(|other| other.strip_prefix(&scope)).collect();
        let is_anothers = |rest: &str| {
            longer_names.iter().any(|ending| rest.strip_prefix(ending).is_some_and(|rest| rest.starts_with('/')))
        };
        let mut of_layer = self.under(&scope);
        of_layer.entries.retain(|(rest, _)| !is_anothers(rest));
        if of_layer.entries.is_empty() {
            // The layer's name may also come after other scopes.
            let inner_scope = format!("/{scope}");
            let is_in_inner_scope = |path: &str| {
                !path.starts_with(&scope) && path.split_once(&inner_scope).is_some_and(|(_, rest)| !is_anothers(rest))
            };
            of_layer.entries.extend(self.entries.iter().filter(|(path, _)| is_in_inner_scope(path)).cloned());
        }
        of_layer
    }
}

/// What an archive calls an item of a list, after `earlier` others of its class.
pub fn slot_of(class: &str, earlier: usize) -> String {
    if earlier == 0 { snake_case(class) } else { format!("{}_{earlier}", snake_case(class)) }
}

/// Keras's spelling of a class in paths: `LSTMCell` is `lstm_cell`. A registered class loses its `package>`.
fn snake_case(class: &str) -> String {
    let letters: Vec<char> = class.rsplit('>').next().unwrap_or_default().chars().collect();
    let is_lowercase = |index: usize| letters.get(index).is_some_and(char::is_ascii_lowercase);
    let mut spelling = String::new();
    for (index, letter) in letters.iter().enumerate() {
        if index > 0 && letter.is_ascii_uppercase() && (is_lowercase(index - 1) || is_lowercase(index + 1)) {
            spelling.push('_');
        }
        spelling.push(letter.to_ascii_lowercase());
    }
    spelling
}
