//! Finding things: search, the members of a group, and the lists of problems.

use serde::{Deserialize, Serialize};
use tensorlathe_core::{ConvertOptions, Severity};

use crate::View;
use crate::outline::{Kind, ROOT};
use crate::text::clipped;

/// How many entries a list gives at a time.
pub const PAGE: usize = 100;
const LONGEST_NAME: usize = 400;

/// An item, as a list shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub item: usize,
    pub title: String,
    pub name: String,
    /// The type of its first result, or what a group holds.
    pub note: String,
    pub has_children: bool,
}

/// Part of a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing<T> {
    pub entries: Vec<T>,
    pub start: usize,
    pub total: usize,
}

impl<T> Listing<T> {
    /// The page of `list` that begins at `start`. Only the elements on it are made into entries.
    pub(crate) fn of<U>(list: &[U], start: usize, entry: impl FnMut(&U) -> T) -> Self {
        Self { entries: list.iter().skip(start).take(PAGE).map(entry).collect(), start, total: list.len() }
    }
}

/// Something that is wrong with a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub item: Option<usize>,
    pub severity: Severity,
    pub node: String,
    pub message: String,
}

impl View {
    pub(crate) fn link(&self, id: usize) -> Link {
        let item = &self.outline.items[id];
        let first_label = |flows: &[usize]| flows.first().map_or("", |&flow| self.outline.label(flow)).to_string();
        let note = match item.kind {
            Kind::Group => self.summary(id),
            Kind::Output => first_label(&item.inputs),
            Kind::Input | Kind::Node { .. } => first_label(&item.outputs),
        };
        Link {
            item: id,
            title: clipped(&item.title, LONGEST_NAME).into(),
            name: clipped(&item.name, LONGEST_NAME).into(),
            note,
            has_children: item.has_children(),
        }
    }

    /// The items that have each word of `query` in their name, their op, their activation, or a result's or weight's
    /// name or type. Those whose name or op is the whole query come first. The Layers view's layers are found by title.
    pub fn search(&self, query: &str) -> Listing<Link> {
        let query = query.to_lowercase().replace(", ", ",");
        let mut exact_matches = vec![];
        let mut partial_matches = vec![];
        let outline = &self.outline;
        let layers = if self.style().shows_layers { outline.first_layer..outline.items.len() } else { 0..0 };
        for id in layers.chain(1..outline.first_layer) {
            let item = &outline.items[id];
            if !query.split_whitespace().all(|word| self.mentions(id, word)) {
                continue;
            }
            if item.name.eq_ignore_ascii_case(query.trim()) || item.title.eq_ignore_ascii_case(query.trim()) {
                exact_matches.push(id);
            } else {
                partial_matches.push(id);
            }
        }
        Listing::of(&[exact_matches, partial_matches].concat(), 0, |&id| self.link(id))
    }

    fn mentions(&self, id: usize, word: &str) -> bool {
        let outline = &self.outline;
        let item = &outline.items[id];
        let name = if item.layer.is_some() { "" } else { &item.name };
        let weights = item.inputs.iter().filter(|&&flow| outline.flows[flow].producer.is_none());
        let flows = item.outputs.iter().chain(weights);
        let flow_texts = flows.flat_map(|&flow| [outline.label(flow), &outline.value(flow).name]);
        flow_texts
            .chain([&item.title, name, outline.activation(id).unwrap_or_default()])
            .any(|text| contains_ignoring_case(text, word))
    }

    /// A group's members, and the groups from the root down to it.
    pub fn members(&self, group: usize, start: usize) -> Option<(Listing<Link>, Vec<Link>)> {
        let members = Listing::of(&self.outline.items.get(group)?.children, start, |&item| self.link(item));
        let mut path: Vec<Link> = self.outline.ancestry(group).chain([ROOT]).map(|item| self.link(item)).collect();
        path.reverse();
        Some((members, path))
    }

    /// The item that gives a flow, and the number to ask a run for the flow's values by.
    pub fn source_of(&self, flow: usize) -> Option<(usize, Option<usize>)> {
        Some((self.outline.flows.get(flow)?.producer?, self.outline.tensor_number(flow)))
    }

    /// The item with this name. Nodes and ports go before groups.
    pub fn find(&self, name: &str) -> Option<usize> {
        let node_or_port = self.outline.by_name().get(name).copied();
        node_or_port.or_else(|| self.outline.items.iter().rposition(|item| item.name == name))
    }

    /// The model's diagnostics. Errors come first.
    pub fn problems(&self) -> Listing<Finding> {
        let (errors, warnings): (Vec<_>, Vec<_>) =
            self.diagnostics.iter().partition(|(_, diagnostic)| diagnostic.severity == Severity::Error);
        Listing::of(&[errors, warnings].concat(), 0, |(item, diagnostic)| Finding {
            item: *item,
            severity: diagnostic.severity,
            node: diagnostic.node.clone(),
            message: diagnostic.message.clone(),
        })
    }

    /// The nodes that a conversion to `options` would be refused for.
    pub fn obstacles(&self, options: &ConvertOptions) -> Listing<Finding> {
        let obstacles = self.outline.model.obstacles(options);
        let names = self.outline.by_name();
        Listing::of(&obstacles, 0, |obstacle| {
            let item = names.get(obstacle.node.as_str()).copied();
            let op = item.and_then(|item| self.outline.node(item)).map_or(obstacle.op.as_str(), |node| node.shown_op());
            Finding {
                item,
                severity: Severity::Warning,
                node: obstacle.node.clone(),
                message: format!("{op}: {}", obstacle.cause),
            }
        })
    }
}

/// `word` is in lower case. Only a text that is not ASCII needs a lower-case copy.
fn contains_ignoring_case(text: &str, word: &str) -> bool {
    text.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
        || (!text.is_ascii() && text.to_lowercase().contains(word))
}
