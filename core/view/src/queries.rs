//! Finding things: search, lists, problems, what lies upstream or downstream, and the edge of a selection.

use serde::{Deserialize, Serialize};
use tensorlathe_core::{OpenOptions, Severity};
use tensorlathe_ir::Result;

use crate::outline::{Kind, ROOT};
use crate::{View, clipped};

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
    pub(crate) fn of<U>(all: &[U], start: usize, entry: impl FnMut(&U) -> T) -> Self {
        Self { entries: all.iter().skip(start).take(PAGE).map(entry).collect(), start, total: all.len() }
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Trace {
    #[default]
    Neighbours,
    Upstream,
    Downstream,
}

/// A byte for each item and each flow, which is 1 if it stands out.
pub struct Marks {
    pub items: Vec<u8>,
    pub flows: Vec<u8>,
}

impl View {
    pub(crate) fn link(&self, item: usize) -> Link {
        let own = &self.outline.items[item];
        let flow = own.gives.first().or(own.takes.first().filter(|_| own.kind == Kind::Output));
        let note = if own.kind == Kind::Group {
            self.summary(item)
        } else {
            flow.map_or("", |&flow| self.outline.label(flow)).into()
        };
        let [title, name] = [&own.title, &own.name].map(|text| clipped(text, LONGEST_NAME).into());
        Link { item, title, name, note, has_children: !own.children.is_empty() }
    }

    /// The items that have each word of `query` in their name, their op, or a result's or weight's name or type.
    pub fn search(&self, query: &str) -> Listing<Link> {
        let outline = &self.outline;
        let query = query.to_lowercase().replace(", ", ",");
        let has = |text: &str, word: &str| {
            text.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
        };
        let matches = |&at: &usize| {
            let item = &outline.items[at];
            let flows = item.gives.iter().chain(item.takes.iter().filter(|&&flow| outline.flows[flow].giver.is_none()));
            let texts = flows
                .flat_map(|&flow| [outline.label(flow), &outline.value(flow).name])
                .chain([&*item.title, &item.name]);
            query.split_whitespace().all(|word| {
                texts.clone().any(|text| has(text, word) || (!text.is_ascii() && text.to_lowercase().contains(word)))
            })
        };
        let mut found: Vec<usize> = (1..outline.items.len()).filter(matches).collect();
        let is_exact = |at: usize| {
            [&outline.items[at].name, &outline.items[at].title].iter().any(|own| own.eq_ignore_ascii_case(query.trim()))
        };
        found.sort_by_cached_key(|&at| !is_exact(at));
        Listing::of(&found, 0, |&at| self.link(at))
    }

    /// A group's members, and the groups from the root down to it.
    pub fn members(&self, group: usize, start: usize) -> Option<(Listing<Link>, Vec<Link>)> {
        let members = Listing::of(&self.outline.items.get(group)?.children, start, |&at| self.link(at));
        let mut path: Vec<Link> = self.outline.ancestry(group).chain([ROOT]).map(|at| self.link(at)).collect();
        path.reverse();
        Some((members, path))
    }

    /// The item that gives a flow, and the flow's number as a value if it is in the main graph.
    pub fn source_of(&self, flow: usize) -> Option<(usize, Option<usize>)> {
        Some((self.outline.flows.get(flow)?.giver?, self.outline.is_outermost(flow).then_some(flow)))
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.outline.by_name().get(name).copied().or(self.outline.items.iter().rposition(|item| item.name == name))
    }

    /// Errors come first.
    pub fn problems(&self) -> Listing<Finding> {
        let mut all: Vec<_> = self.diagnostics.iter().collect();
        all.sort_by_key(|(_, diagnostic)| std::cmp::Reverse(diagnostic.severity));
        Listing::of(&all, 0, |(item, own)| Finding {
            item: *item,
            severity: own.severity,
            node: own.node.clone(),
            message: own.message.clone(),
        })
    }

    /// The nodes that a conversion to `options` would be refused for.
    pub fn obstacles(&self, options: &tensorlathe_core::ConvertOptions) -> Listing<Finding> {
        let all = self.outline.model.obstacles(options);
        let names = self.outline.by_name();
        Listing::of(&all, 0, |obstacle| {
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

    /// The selected items, those that `trace` reaches, and the flows among and around them.
    pub fn marks(&self, selected: &[usize], trace: Trace) -> Marks {
        let outline = &self.outline;
        let mut lit = self.outline.within(selected);
        let mut flows = vec![0; outline.flows.len()];
        let mut stack: Vec<usize> = (0..lit.len()).filter(|&at| lit[at] && trace != Trace::Neighbours).collect();
        if trace == Trace::Neighbours {
            outline.boundary(&lit).into_iter().flatten().for_each(|flow| flows[flow] = 1);
        }
        while let Some(item) = stack.pop().map(|at| &outline.items[at]) {
            for &at in if trace == Trace::Upstream { &item.takes } else { &item.gives } {
                let flow = &outline.flows[at];
                let is_new = std::mem::replace(&mut flows[at], 1) == 0;
                let reached = if trace == Trace::Upstream { flow.giver.as_slice() } else { &flow.users };
                stack.extend(reached.iter().filter(|&&next| is_new && !std::mem::replace(&mut lit[next], true)));
            }
        }
        // What lies in a branch or loop that is reached is reached too.
        let reached: Vec<usize> = (0..lit.len()).filter(|&at| lit[at]).collect();
        Marks { items: outline.roll_up(outline.within(&reached).into_iter().map(u8::from).collect(), u8::max), flows }
    }

    /// The options that cut the model down to the selected nodes. `options` are those that it was opened with.
    pub fn extraction(&self, selected: &[usize], options: &OpenOptions) -> Result<OpenOptions> {
        let outline = &self.outline;
        let mut inside = self.outline.within(selected);
        let mut nodes: Vec<usize> =
            outline.main.iter().copied().filter(|&at| inside[at] && outline.node(at).is_some()).collect();
        ensure!(!nodes.is_empty(), "select nodes of the main graph; what lies in a branch or loop cannot be extracted");
        // Arithmetic on sizes and constants is taken along, so that those stay known.
        for &at in outline.main.iter().rev().filter(|&&at| outline.items[at].is_arithmetic) {
            let item = &outline.items[at];
            let is_needed = item.gives.iter().flat_map(|&flow| &outline.flows[flow].users).any(|&user| inside[user]);
            if is_needed && !std::mem::replace(&mut inside[at], true) {
                nodes.push(at);
            }
        }
        inside = outline.within(&nodes);
        let [entering, mut leaving] = outline.boundary(&inside);
        let is_result =
            |flow: &usize| outline.flows[*flow].giver.is_some_and(|giver| !outline.items[giver].is_arithmetic);
        if leaving.iter().any(is_result) {
            leaving.retain(is_result);
        }
        ensure!(!leaving.is_empty(), "nothing uses the selected nodes' results");
        let name = |&flow: &usize| {
            let ends =
                outline.flows[flow].giver.iter().chain(&outline.flows[flow].users).map(|&end| &outline.items[end]);
            let port = ends.into_iter().find(|end| matches!(end.kind, Kind::Input | Kind::Output));
            port.map_or(outline.value(flow).name.as_str(), |port| options.old_name(&port.name)).to_string()
        };
        let mut cut = options.clone();
        [cut.inputs, cut.outputs] = [entering, leaving].map(|flows| flows.iter().map(name).collect());
        cut.shapes.retain(|name, _| cut.inputs.contains(name) || !options.inputs.contains(name));
        cut.renames.retain(|name, _| cut.inputs.contains(name) || cut.outputs.contains(name));
        Ok(cut)
    }
}
