//! The source graph as a picture: plain data, laid out, in the viewer's own words.

mod family;
mod layout;

use std::collections::{BTreeMap, HashSet};

pub use family::Family;
use serde::{Deserialize, Serialize};

use crate::lower::Elements;
use crate::model::{Diagnostic, Model, Severity, ValueInfo};
use crate::source::{Node, Size, ValueId};

pub const HEADER_HEIGHT: f32 = 26.0;
pub const ROW_HEIGHT: f32 = 16.0;
/// The advance of a character in the fixed-width fonts that the picture is drawn in.
pub const TITLE_ADVANCE: f32 = 7.3;
pub const TEXT_ADVANCE: f32 = 6.1;
const LONGEST_TEXT: usize = 72;
const MOST_ROWS: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Picture {
    pub width: f32,
    pub height: f32,
    pub boxes: Vec<NodeBox>,
    pub wires: Vec<Wire>,
}

/// An op, an input or an output. Weights are shown as rows inside the op that uses them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeBox {
    pub title: String,
    pub name: String,
    pub family: Family,
    pub rows: Vec<String>,
    /// The type of its first result.
    pub result: String,
    pub severity: Option<Severity>,
    /// Left, top, width, height.
    pub frame: [f32; 4],
}

/// One value, from the box that gives it to all that use it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wire {
    pub from: usize,
    pub to: Vec<usize>,
    pub label: String,
    pub label_at: [f32; 2],
    /// Curves from `[x1, y1]` to `[x2, y2]`, vertical at both ends.
    pub curves: Vec<[f32; 4]>,
    pub arrows: Vec<[f32; 2]>,
}

/// What the panel shows of one box.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    pub attributes: Vec<(String, String)>,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<ValueInfo>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    pub info: ValueInfo,
    /// The box that gives it, unless it is a weight.
    pub from: Option<usize>,
    /// The elements of a small constant.
    pub elements: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Input(usize),
    Node(usize),
    Output(usize),
}

/// Which boxes a model has.
pub struct View {
    model: Model,
    subjects: Vec<Subject>,
    /// For each source value, the box that gives it.
    givers: Vec<Option<usize>>,
    diagnostics: Vec<(Option<usize>, Diagnostic)>,
}

impl View {
    pub fn new(model: &Model) -> Self {
        let (graph, lowered) = (&model.source.graph, &model.lowered);
        let mut is_weight: Vec<bool> = graph.values.iter().map(|value| value.constant.is_some()).collect();
        let mut subjects: Vec<Subject> = (0..lowered.inputs.len()).map(Subject::Input).collect();
        let mut givers = vec![None; graph.values.len()];
        lowered.inputs.iter().enumerate().for_each(|(at, port)| givers[port.value.0] = Some(at));
        let has_problem: HashSet<usize> = lowered.problems.iter().filter_map(|problem| problem.node).collect();
        for position in graph.order().into_iter().filter(|&position| model.shows(position)) {
            let node = &graph.nodes[position];
            let only_reads = ["Identity", "ReadVariableOp", "DEQUANTIZE"].contains(&node.op.as_str())
                && !has_problem.contains(&position);
            let is_frozen = ["VarHandleOp", "VariableV2", "Variable", "VAR_HANDLE"].contains(&node.op.as_str())
                && node.outputs.iter().all(|value| lowered.values[value.0].elements.is_some());
            if is_frozen || (only_reads && node.inputs.iter().flatten().all(|value| is_weight[value.0])) {
                node.outputs.iter().for_each(|value| is_weight[value.0] = true);
            }
            let is_shown_elsewhere = |value: &ValueId| is_weight[value.0] || givers[value.0].is_some();
            if !node.outputs.iter().all(is_shown_elsewhere)
                || (node.outputs.is_empty() && (!node.inputs.is_empty() || has_problem.contains(&position)))
            {
                node.outputs.iter().for_each(|value| givers[value.0] = givers[value.0].or(Some(subjects.len())));
                subjects.push(Subject::Node(position));
            }
        }
        subjects.extend((0..lowered.outputs.len()).map(Subject::Output));
        Self { model: model.clone(), subjects, givers, diagnostics: model.diagnostics() }
    }

    fn node(&self, subject: Subject) -> Option<&Node> {
        if let Subject::Node(position) = subject { self.model.source.graph.nodes.get(position) } else { None }
    }

    /// The values that a box takes, and those that it gives.
    fn ends(&self, subject: Subject) -> (Vec<ValueId>, Vec<ValueId>) {
        let (graph, lowered) = (&self.model.source.graph, &self.model.lowered);
        match subject {
            Subject::Input(at) => (vec![], vec![lowered.inputs[at].value]),
            Subject::Output(at) => (vec![lowered.outputs[at].value], vec![]),
            Subject::Node(at) => {
                (graph.nodes[at].inputs.iter().flatten().copied().collect(), graph.nodes[at].outputs.clone())
            }
        }
    }

    fn name(&self, subject: Subject) -> &str {
        match subject {
            Subject::Input(at) => &self.model.lowered.inputs[at].name,
            Subject::Output(at) => &self.model.lowered.outputs[at].name,
            Subject::Node(at) => &self.model.source.graph.nodes[at].name,
        }
    }

    fn info(&self, value: ValueId) -> ValueInfo {
        self.model.info(&self.model.source.graph[value].name, value)
    }

    fn elements(&self, value: ValueId, most: usize) -> Option<String> {
        let inferred = &self.model.lowered.values[value.0];
        let texts: Vec<String> =
            match inferred.elements.as_ref().filter(|_| self.model.source.graph[value].encoding.is_none())? {
                Elements::Sizes(sizes) => sizes.iter().map(|size| Size::of_dim(size).to_string()).collect(),
                Elements::Constant(constant) if constant.count() > most as u64 => return None,
                Elements::Constant(constant) if constant.dtype().is_float() => {
                    constant.small()?.to_floats().iter().map(|&x| format!("{:?}", x as f32)).collect()
                }
                Elements::Constant(constant) => constant.small()?.to_ints().iter().map(i64::to_string).collect(),
            };
        let dims = inferred.holds.as_ref().map(|ty| &ty.dims).or(inferred.dims.as_ref())?;
        Some(if dims.is_empty() { texts.concat() } else { crate::ir::list(&texts) })
    }

    fn weight_row(&self, value: ValueId) -> String {
        let short = self.elements(value, 8).filter(|text| text.len() <= 24);
        short.map_or_else(|| self.info(value).type_text(), |text| format!("= {text}"))
    }

    pub fn picture(&self) -> Picture {
        let mut severities = BTreeMap::<(Option<usize>, &str), Severity>::new();
        for (node, diagnostic) in &self.diagnostics {
            let worst = severities.entry((*node, &diagnostic.node)).or_insert(diagnostic.severity);
            *worst = diagnostic.severity.max(*worst);
        }
        let (mut boxes, mut wires) = (Vec::new(), BTreeMap::<usize, Wire>::new());
        for (at, &subject) in self.subjects.iter().enumerate() {
            let ((takes, gives), name, mut rows) = (self.ends(subject), self.name(subject), Vec::new());
            for &value in &takes {
                match self.givers[value.0] {
                    Some(from) => {
                        let new = || Wire { from, label: shortened(&self.info(value).type_text()), ..Wire::default() };
                        wires.entry(value.0).or_insert_with(new).to.push(at);
                    }
                    None if rows.len() < MOST_ROWS => rows.push(shortened(&self.weight_row(value))),
                    None => rows[MOST_ROWS - 1] = "…".into(),
                }
            }
            let (title, family) = self
                .node(subject)
                .map_or((shortened(name), Family::Port), |node| (shortened(node.shown_op()), Family::of(&node.op)));
            let widest = rows
                .iter()
                .map(|row| row.chars().count() as f32 * TEXT_ADVANCE)
                .fold(title.chars().count() as f32 * TITLE_ADVANCE, f32::max);
            let height = HEADER_HEIGHT + if rows.is_empty() { 0.0 } else { rows.len() as f32 * ROW_HEIGHT + 6.0 };
            boxes.push(NodeBox {
                title,
                name: name.to_string(),
                family,
                rows,
                result: gives
                    .first()
                    .or(takes.first().filter(|_| family == Family::Port))
                    .map_or(String::new(), |&value| self.info(value).type_text()),
                severity: severities.get(&(position_of(subject), name)).copied(),
                frame: [0.0, 0.0, (widest + 22.0).max(64.0).ceil(), height],
            });
        }
        layout::arrange(Picture { boxes, wires: wires.into_values().collect(), ..Picture::default() })
    }

    pub fn detail(&self, index: usize) -> Option<Detail> {
        let subject = *self.subjects.get(index)?;
        let (takes, gives) = self.ends(subject);
        let attributes =
            self.node(subject).into_iter().flat_map(|node| &node.attrs).filter(|(name, _)| !name.starts_with('_'));
        let operand = |value: ValueId| Operand {
            info: self.info(value),
            from: self.givers[value.0],
            elements: self.elements(value, 32),
        };
        let is_own = |(node, diagnostic): &&(Option<usize>, Diagnostic)| {
            *node == position_of(subject) && diagnostic.node == self.name(subject)
        };
        Some(Detail {
            attributes: attributes.map(|(name, attr)| (name.clone(), attr.to_string())).collect(),
            inputs: takes.into_iter().map(operand).collect(),
            outputs: gives.into_iter().map(|value| self.info(value)).collect(),
            diagnostics: self.diagnostics.iter().filter(is_own).map(|(_, diagnostic)| diagnostic.clone()).collect(),
        })
    }
}

fn position_of(subject: Subject) -> Option<usize> {
    if let Subject::Node(position) = subject { Some(position) } else { None }
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(LONGEST_TEXT) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_string(),
    }
}
