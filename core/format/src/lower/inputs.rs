//! Gives the inputs their types, and their free dimensions their symbols.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tensorlathe_ir::{DType, Dim, Result, Symbol, Type};

use super::{Decomposition, Probe, Tap, Written};
use crate::source::{Port, Size, Source, Stored, ValueId};

/// What it means when a file gives two dimensions one name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Names {
    /// They are one size. This gives the clearest shapes to show.
    #[default]
    Shared,
    /// Nothing. Files get names wrong, so what is run or converted must not rely on them.
    Distinct,
}

/// A size for one free axis of an input. It goes by position, since the sizes' names differ from lowering to lowering.
#[derive(Clone, Copy)]
pub struct FixedSize {
    pub input: ValueId,
    pub axis: usize,
    pub size: i64,
}

/// Which part of a model to lower, and at which input sizes.
#[derive(Clone, Default)]
pub struct Request {
    /// Shapes for inputs, by name, in place of the file's.
    pub shapes: BTreeMap<String, Vec<Size>>,
    /// Sizes for axes that `shapes` and the file leave free.
    pub fixed_sizes: Vec<FixedSize>,
    /// Element types for inputs, by name, in place of the file's.
    pub dtypes: BTreeMap<String, DType>,
    /// Values to make inputs of.
    pub inputs: Vec<String>,
    /// The inputs with a default that are to be given. The others are constants.
    pub overridden: Vec<String>,
    /// Values to make the outputs.
    pub outputs: Vec<String>,
    /// New names for inputs and outputs, by their old ones.
    pub renames: BTreeMap<String, String>,
    pub decompositions: Vec<Decomposition>,
    pub names: Names,
    pub probe: Option<Probe>,
    pub tap: Option<Arc<dyn Tap>>,
    /// Variables that are written at other input sizes, if not at these.
    pub written: Written,
}

impl Request {
    /// Gives the ports their new names, which must be distinct.
    pub fn rename(&self, inputs: &mut [Port], outputs: &mut [Port]) -> Result<()> {
        let mut ports: Vec<&mut Port> = inputs.iter_mut().chain(outputs).collect();
        if let Some(old) = self.renames.keys().find(|&old| !ports.iter().any(|port| port.name == *old)) {
            return Err(bad_option!("the model has no input or output \"{old}\" to rename"));
        }
        let new_name = |port: &Port| self.renames.get(&port.name).unwrap_or(&port.name).clone();
        for (old, new) in &self.renames {
            let is_taken = ports.iter().any(|port| port.name != *old && new_name(port) == *new);
            ensure_option!(
                !is_taken && !new.is_empty(),
                "cannot rename \"{old}\" to \"{new}\": that name is empty or taken"
            );
        }
        for port in &mut ports {
            port.name = new_name(port);
        }
        Ok(())
    }

    /// The element type that is given for the input `name`.
    pub fn dtype_of(&self, name: &str) -> Option<DType> {
        self.dtypes.get(name).or(self.dtypes.get(&format!("{name}:0"))).copied()
    }

    /// The name that the input `name` has in the file, by which the user's options go.
    fn old_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.renames.iter().find(|(_, new)| *new == name).map_or(name, |(old, _)| old)
    }

    /// Whether only a part of the model is wanted.
    pub fn is_cut(&self) -> bool {
        !self.inputs.is_empty() || !self.outputs.is_empty()
    }
}

/// Makes the types of the inputs, with a distinct symbol for each free size that is not known to equal another.
pub struct Declarer<'a> {
    request: &'a Request,
    inputs: &'a [Port],
    /// See [`Source::has_true_size_names`].
    has_true_size_names: bool,
    /// For each symbol, the name that the file or the user gave its dimension.
    pub labels: HashMap<Symbol, String>,
    /// For each stem of a symbol's name, the last number that was put after it.
    numbers: HashMap<String, usize>,
}

impl<'a> Declarer<'a> {
    /// An input of the file's that a cut drops may have a shape too, which the cut values' then follow.
    pub fn new(request: &'a Request, inputs: &'a [Port], source: &Source) -> Result<Self> {
        let file_inputs = &source.graph.inputs;
        let is_port = |name: &str| inputs.iter().chain(file_inputs).any(|port| port.name == name);
        let is_unknown = |name: &&String| !is_port(name) && !is_port(name.trim_end_matches(":0"));
        if let Some(name) = request.shapes.keys().chain(request.dtypes.keys()).find(is_unknown) {
            let names: Vec<&str> = inputs.iter().map(|port| port.name.as_str()).collect();
            return Err(bad_option!("the model has no input \"{name}\"; it has [{}]", names.join(", ")));
        }
        let has_true_size_names = source.has_true_size_names;
        Ok(Self { request, inputs, has_true_size_names, labels: HashMap::new(), numbers: HashMap::new() })
    }

    pub fn is_input(&self, name: &str) -> bool {
        self.inputs.iter().any(|port| port.name == name)
    }

    /// The element type of the input `name`. One that the user gives wins over the `stored` one.
    pub fn dtype(&self, name: &str, stored: &Stored) -> Option<DType> {
        self.request.dtype_of(name).or(stored.dtype)
    }

    /// The type of an input. A shape that the user gives wins over the `stored` one.
    pub fn ty(&mut self, port: &Port, stored: &Stored) -> Result<Type> {
        let name = &port.name;
        let given = self.request.shapes.get(name).or(self.request.shapes.get(&format!("{name}:0")));
        let Some(dtype) = self.dtype(name, stored) else {
            let name = self.request.old_name(name);
            unsupported!("its element type is unknown; set it, as in --dtype {name}=float32")
        };
        let Some(shape) = given.or(stored.shape.as_ref()) else {
            let name = self.request.old_name(name);
            unsupported!("its rank is unknown; set its shape, as in --shape {name}=1,224,224,3")
        };
        let mut dims: Vec<Dim> = Vec::new();
        for (axis, size) in shape.iter().enumerate() {
            let dim = match size {
                Size::Fixed(size) => i64::try_from(*size).unwrap_or(i64::MAX).into(),
                Size::Named(label) => {
                    let shared = Symbol::input(label);
                    // The user's names are believed. Most files' are only for show, and never within one shape.
                    let is_trusted = given.is_some()
                        || self.has_true_size_names
                        || (self.request.names == Names::Shared && !dims.contains(&shared.clone().into()));
                    match self.labels.get(&shared) {
                        Some(earlier) if is_trusted && earlier == label => shared.into(),
                        _ => self.fresh(label, Some(label)),
                    }
                }
                Size::Unknown if axis == 0 => self.fresh("batch", None),
                Size::Unknown => self.fresh(&format!("d{axis}"), None),
            };
            dims.push(dim);
        }
        // These axes have had their symbols all the same, so that the names of the others stay as they were.
        for fixed in self.request.fixed_sizes.iter().filter(|fixed| fixed.input == port.value) {
            if let Some(dim) = dims.get_mut(fixed.axis).filter(|dim| dim.known().is_none()) {
                *dim = fixed.size.into();
            }
        }
        let ty = Type::new(dtype, dims);
        ty.validate()?;
        Ok(ty)
    }

    /// A new symbol, named `stem` or, if that is taken, `stem_2` and so on.
    fn fresh(&mut self, stem: &str, label: Option<&str>) -> Dim {
        let mut symbol = Symbol::input(stem);
        let number = self.numbers.entry(stem.to_string()).or_insert(1);
        while self.labels.contains_key(&symbol) {
            *number += 1;
            symbol = Symbol::input(&format!("{stem}_{number}"));
        }
        self.labels.insert(symbol.clone(), label.unwrap_or(symbol.name()).to_string());
        symbol.into()
    }
}
