//! A checkpoint as plain data: its tensors, their totals, its metadata and the globals that it names.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::Result;
use tensorlathe_pickle::Risk;
use tensorlathe_view::Weight;

use crate::wording::{counted, some_of};
use crate::{Checkpoint, Entry, Kind};

/// Which tensors a report lists, and what it says of each.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Query {
    /// Words that must each be in a tensor's name or type.
    pub search: Option<String>,
    /// Whether to read each tensor, for its statistics and its histogram.
    pub statistics: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    pub format: Kind,
    pub file_bytes: u64,
    pub weights: Vec<TensorInfo>,
    /// The totals of the tensors that the query picks.
    pub costs: Totals,
    /// The same for each type, with the most bytes first.
    pub types: Vec<(String, Totals)>,
    pub metadata: BTreeMap<String, String>,
    pub globals: Vec<Global>,
    pub warnings: Vec<String>,
    /// Why there is no graph, and what `export` is for.
    pub export_advice: String,
    /// Three lines of Python that export a graph with these weights.
    pub export: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TensorInfo {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<u64>,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tied_to: Option<String>,
    /// A type that is not decoded has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statistics: Option<Weight>,
}

/// Tied tensors each count as a tensor, but their elements and bytes count once.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub tensors: usize,
    pub parameters: u64,
    pub weight_bytes: u64,
}

/// Something that Python would import to load a pickle.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Global {
    pub name: String,
    /// "data", "code" or "dangerous".
    pub risk: String,
}

impl Totals {
    pub(crate) fn add(&mut self, entry: &Entry) {
        self.tensors += 1;
        if entry.tied_to.is_none() {
            self.parameters = self.parameters.saturating_add(entry.count());
            self.weight_bytes = self.weight_bytes.saturating_add(entry.bytes);
        }
    }
}

impl TensorInfo {
    pub(crate) fn of(entry: &Entry) -> Self {
        let Entry { name, dtype, shape, bytes, tied_to, .. } = entry.clone();
        Self { name, dtype: dtype.into(), shape, bytes, tied_to, statistics: None }
    }
}

impl Checkpoint {
    /// The positions of the tensors that have each word of `search` in their name or type. Letter case is ignored.
    pub(crate) fn search(&self, search: &str) -> Vec<usize> {
        let search = search.to_ascii_lowercase();
        let is_found = |&position: &usize| {
            let entry = &self.tensors[position];
            let text = format!("{} {}", entry.name, entry.type_text()).to_ascii_lowercase();
            search.split_whitespace().all(|word| text.contains(word))
        };
        (0..self.tensors.len()).filter(is_found).collect()
    }

    pub fn inspect(&self, query: &Query, progress: &dyn Fn(f32)) -> Result<Report> {
        let found = self.search(query.search.as_deref().unwrap_or_default());
        let mut weights = vec![];
        let mut costs = Totals::default();
        let mut types = BTreeMap::<&str, Totals>::new();
        for entry in found.iter().map(|&position| &self.tensors[position]) {
            let mut info = TensorInfo::of(entry);
            if query.statistics && entry.number_type().is_some() {
                progress(weights.len() as f32 / found.len() as f32);
                info.statistics = Some(Weight::of(&entry.values().map_err(|error| error.in_file(&self.path))?));
            }
            weights.push(info);
            costs.add(entry);
            types.entry(entry.dtype).or_default().add(entry);
        }
        let mut types: Vec<_> = types.into_iter().map(|(dtype, totals)| (dtype.to_string(), totals)).collect();
        types.sort_by_key(|(_, totals)| Reverse(totals.weight_bytes));
        Ok(Report {
            name: self.name().into(),
            format: self.format,
            file_bytes: self.file_bytes,
            weights,
            costs,
            types,
            metadata: self.metadata.iter().cloned().collect(),
            globals: self.rated_globals(),
            warnings: self.warnings(),
            export_advice: self.export_advice(),
            export: self.export_lines(),
        })
    }

    /// The riskiest come first.
    fn rated_globals(&self) -> Vec<Global> {
        let levels = [(Risk::Dangerous, "dangerous"), (Risk::Code, "code"), (Risk::Data, "data")];
        let rated = |(risk, word): (Risk, &str)| {
            self.globals_of(risk)
                .into_iter()
                .map(|name| Global { name: name.into(), risk: word.into() })
                .collect::<Vec<_>>()
        };
        levels.into_iter().flat_map(rated).collect()
    }

    fn globals_of(&self, risk: Risk) -> Vec<&str> {
        self.globals.iter().map(String::as_str).filter(|global| Risk::of(global) == risk).collect()
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = vec![];
        let dangerous = some_of(self.globals_of(Risk::Dangerous));
        if !dangerous.is_empty() {
            warnings.push(format!(
                "loading this file in Python would run {dangerous}, which can run any code or reach your files. Do not \
                 load it unless you trust its source. Nothing in it was run here"
            ));
        }
        let code = some_of(self.globals_of(Risk::Code));
        if !code.is_empty() {
            warnings
                .push(format!("loading this file in Python would run the code of {code}. Nothing in it was run here"));
        }
        warnings.extend(self.remark_on_unread());
        warnings.extend(self.warnings.iter().cloned());
        warnings
    }

    pub(crate) fn remark_on_unread(&self) -> Option<String> {
        let names = some_of(self.unread.iter().map(String::as_str));
        let count = counted(self.unread.len(), "tensor");
        (!self.unread.is_empty()).then(|| {
            format!("{count} cannot be read, for lack of elements or of support for how they are stored: {names}")
        })
    }
}
