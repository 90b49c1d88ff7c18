//! What the panel shows of one item.

use serde::{Deserialize, Serialize};
use tensorlathe_core::{Diagnostic, ValueInfo};

use crate::outline::Kind;
use crate::queries::PAGE;
use crate::{Cost, Link, View, clipped};

const LONGEST_ATTRIBUTE: usize = 2000;
const MOST_USERS: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    pub link: Link,
    /// What the op does.
    pub about: Option<String>,
    /// For a group, a branch or a loop.
    pub is_open: Option<bool>,
    /// The group around it, unless that is the whole model.
    pub parent: Option<Link>,
    pub attributes: Vec<(String, String)>,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Outcome>,
    pub cost: Cost,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    pub info: ValueInfo,
    pub quantization: Option<String>,
    pub from: Option<Link>,
    /// The elements of a small constant.
    pub elements: Option<String>,
    /// The number to ask for its statistics by, if it is a weight.
    pub weight: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The number to ask for its values by, if it is a tensor of the main graph.
    pub value: Option<usize>,
    pub info: ValueInfo,
    pub quantization: Option<String>,
    pub users: Vec<Link>,
    pub user_count: usize,
    /// Whether it can be made an output of the model, and is none yet.
    pub can_be_output: bool,
}

impl View {
    pub fn detail(&self, item: usize) -> Option<Detail> {
        let outline = &self.outline;
        let own = self.outline.items.get(item)?;
        let inside = if own.kind == Kind::Group { outline.within(&[item]) } else { vec![] };
        let [takes, gives] =
            if inside.is_empty() { [own.takes.clone(), own.gives.clone()] } else { outline.boundary(&inside) };
        let quantization = |flow: usize| outline.value(flow).quantization.as_ref().map(ToString::to_string);
        let operand = |&flow: &usize| Operand {
            info: outline.info(flow),
            quantization: quantization(outline.flows[flow].weight.unwrap_or(flow)),
            from: outline.flows[flow].giver.map(|giver| self.link(giver)),
            elements: outline.elements(flow, 32),
            weight: outline.constant(flow).filter(|own| own.dtype().is_numeric()).map(|_| flow),
        };
        let outcome = |&flow: &usize| {
            let mut users = outline.flows[flow].users.clone();
            let info = outline.info(flow);
            users.dedup();
            users.retain(|&user| inside.get(user) != Some(&true));
            let is_output = users.iter().any(|&user| outline.items[user].kind == Kind::Output);
            Outcome {
                value: (outline.is_outermost(flow) && info.holds.is_none()).then_some(flow),
                can_be_output: outline.is_outermost(flow)
                    && !is_output
                    && !info.name.is_empty()
                    && info.holds.is_none(),
                info,
                quantization: quantization(flow),
                user_count: users.len(),
                users: users.into_iter().take(MOST_USERS).map(|user| self.link(user)).collect(),
            }
        };
        let attributes =
            outline.node(item).into_iter().flat_map(|node| &node.attrs).filter(|(name, _)| !name.starts_with('_'));
        let text = |attr: &tensorlathe_format::source::Attr| clipped(&attr.to_string(), LONGEST_ATTRIBUTE).into_owned();
        let about = match own.kind {
            Kind::Input => Some("An input of the graph."),
            Kind::Output => Some("An output of the graph."),
            _ => outline.node(item).and_then(|node| crate::describe(&node.op)),
        };
        Some(Detail {
            link: self.link(item),
            about: about.map(String::from),
            is_open: (!own.children.is_empty() && !self.is_dissolved(item)).then_some(self.open[item]),
            parent: outline
                .ancestry(item)
                .skip(1)
                .find(|&group| !self.is_dissolved(group))
                .map(|group| self.link(group)),
            attributes: attributes.take(PAGE).map(|(name, attr)| (name.clone(), text(attr))).collect(),
            inputs: takes.iter().take(PAGE).map(operand).collect(),
            outputs: gives.iter().take(PAGE).map(outcome).collect(),
            cost: self.all_costs()[item],
            diagnostics: self.diagnostics.iter().filter(|own| own.0 == Some(item)).map(|own| own.1.clone()).collect(),
        })
    }
}
