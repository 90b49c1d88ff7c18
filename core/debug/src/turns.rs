//! A tensor's values in each of its turns. A turn is one time that it is computed, counted from 0 through the whole run.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tensorlathe_core::Model;
use tensorlathe_core::model::trace::{self, Gpu, Inputs};
use tensorlathe_format::source::{Graph, Node, Role, Value, ValueId};
use tensorlathe_ir::{DType, Result, Tensor};
use tensorlathe_view::{Region, regions};

use crate::taps::{Recorder, Site};

/// Each turn that is kept copies those before it, so a run keeps no more than this many.
const MOST_TURNS_AT_ONCE: usize = 1024;
/// An error lists at most this many of the tensors that share a name.
const MOST_NAMESAKES: usize = 6;

/// Which of a tensor's turns is shown.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub number: usize,
    pub count: usize,
}

/// Some of a tensor's turns.
pub struct Turns {
    /// How often the run computes it. That is 0 in a branch that is not taken, and 1 outside branches and loops.
    pub count: usize,
    /// Its values in the turns that were asked for, as the file has them.
    pub tensors: Vec<Tensor>,
}

/// A tensor of any of a model's graphs.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    graph: &'a Graph,
    pub id: ValueId,
    pub is_inner: bool,
}

impl<'a> Place<'a> {
    /// By the number that the view gives it.
    pub fn numbered(model: &'a Model, number: usize) -> Result<Self> {
        let main = &model.source.graph;
        if number < main.values.len() {
            return Ok(Self { graph: main, id: ValueId(number), is_inner: false }.where_computed());
        }
        let holds = |region: &Region| number - region.first_number < region.graph.values.len();
        let region = regions(main).into_iter().find(holds).ok_or_else(|| invalid!("there is no such tensor"))?;
        Ok(Self { graph: region.graph, id: ValueId(number - region.first_number), is_inner: true }.where_computed())
    }

    /// By its name or its node's. Where regions share a name, that of the region goes before it.
    fn named(model: &'a Model, name: &str) -> Result<Self> {
        let unknown = match model.port(name) {
            Ok(port) => return Self::numbered(model, port.value.0),
            Err(error) => error,
        };
        let mut found = Vec::new();
        for region in regions(&model.source.graph) {
            if region.path.iter().any(|(node, _)| node.role == Role::Lowered) {
                continue;
            }
            let prefix = region.name() + "/";
            let short_name = name.strip_prefix(&prefix).unwrap_or(name);
            if let Ok(ports) = region.graph.find(&[short_name.into()]).or_else(|_| region.graph.find(&[name.into()])) {
                found.push((format!("\"{prefix}{short_name}\""), region.first_number + ports[0].value.0, region.graph));
            }
        }
        // A region may only hand on what the one around it computes, under the same name.
        let computes = |(_, number, graph): &(String, usize, &Graph)| {
            Self::numbered(model, *number).is_ok_and(|place| producers(graph, place.id).next().is_some())
        };
        if found.iter().any(computes) {
            found.retain(computes);
        }
        match &found[..] {
            [] => Err(unknown),
            [(_, number, _)] => Self::numbered(model, *number),
            _ => {
                let names: Vec<&str> = found.iter().take(MOST_NAMESAKES).map(|(name, ..)| name.as_str()).collect();
                Err(bad_option!("{} tensors are named \"{name}\"; choose among {}", found.len(), names.join(", ")))
            }
        }
    }

    /// TensorFlow 1 spells branches and loops in the graph itself, and copies of their nodes are what runs.
    fn where_computed(self) -> Self {
        let nodes: Vec<&Node> = producers(self.graph, self.id).collect();
        if nodes.is_empty() || nodes.iter().any(|node| node.role.is_lowered()) {
            return self;
        }
        let name = &self.value().name;
        let copy_in = |region: Region<'a>| {
            let id = ValueId(region.graph.values.iter().position(|value| value.name == *name)?);
            Some(Self { graph: region.graph, id, is_inner: true })
        };
        let copies: Vec<Self> = regions(self.graph).into_iter().filter_map(copy_in).collect();
        // A `Switch` is copied to both sides, and each uses one of its results. A loop's `Merge` is a region's input.
        let computed = copies.iter().find(|copy| producers(copy.graph, copy.id).next().is_some() && copy.is_used());
        let given = || copies.iter().find(|copy| copy.graph.inputs.iter().any(|port| port.value == copy.id));
        computed.or_else(given).copied().unwrap_or(self)
    }

    fn is_used(self) -> bool {
        self.graph.outputs.iter().any(|port| port.value == self.id)
            || self.graph.nodes.iter().any(|node| node.inputs.contains(&Some(self.id)))
    }

    pub fn value(self) -> &'a Value {
        &self.graph[self.id]
    }

    /// Runs the model for some turns of a tensor in a branch or a loop.
    pub async fn record(self, model: &Model, turns: Range<usize>, inputs: &Inputs, gpu: &Gpu) -> Result<Turns> {
        let Value { name, stored, constant, .. } = self.value();
        let inferred = model.lowered.region_values(self.graph).map(|values| &values[self.id.0]);
        let dtype = inferred.and_then(|inferred| inferred.dtype).or(stored.dtype).unwrap_or(DType::F32);
        ensure_option!(dtype.is_numeric(), "\"{name}\" is {dtype}, which cannot be shown");
        let is_stored = constant.is_some() && producers(self.graph, self.id).next().is_none();
        ensure_option!(!is_stored, "\"{name}\" is a weight, which is the same in every turn");
        let recorder = Recorder { site: Site::new(self.graph, self.id), turns };
        let outputs = trace::tapped(model, Arc::new(recorder), inputs, gpu).await?;
        let (count, tensors) = Recorder::recorded(&outputs, dtype)?;
        Ok(Turns { count, tensors })
    }
}

fn producers(graph: &Graph, value: ValueId) -> impl Iterator<Item = &Node> {
    graph.nodes.iter().filter(move |node| node.outputs.contains(&value))
}

/// The values of the tensor `name` in one turn, which it must have, or else in all its turns.
pub async fn turns_of(model: &Model, name: &str, turn: Option<usize>, inputs: &Inputs, gpu: &Gpu) -> Result<Turns> {
    let place = Place::named(model, name).map_err(|error| error.in_file(model.name()))?;
    let turns = if !place.is_inner {
        Turns { count: 1, tensors: trace::values(model, &[place.id], inputs, gpu).await? }
    } else if let Some(turn) = turn {
        place.record(model, turn..turn.saturating_add(1), inputs, gpu).await?
    } else {
        let mut all = place.record(model, 0..MOST_TURNS_AT_ONCE, inputs, gpu).await?;
        for first in (0..all.count).step_by(MOST_TURNS_AT_ONCE).skip(1) {
            all.tensors.extend(place.record(model, first..first + MOST_TURNS_AT_ONCE, inputs, gpu).await?.tensors);
        }
        all
    };
    match turn {
        Some(turn) if turn >= turns.count => {
            let error = bad_option!("\"{name}\" has no turn {turn}: it has {}, counted from 0", turns.count);
            Err(error.in_file(model.name()))
        }
        _ => Ok(turns),
    }
}
