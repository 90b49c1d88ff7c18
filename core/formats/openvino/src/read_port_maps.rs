//! Reads how the body of a branch or a loop is wired to its layer, as attributes that go by position.
//!
//! `inputs` has, for each of the body's parameters, the layer's input that it takes, or -1 for the number of the turn.
//! `outputs` has the body's result for each of the layer's outputs. A loop also has these:
//!
//! - `back_edges` has, for each parameter, the result that it takes in the next turn, or -1.
//! - `input_axes` and `input_strides` say how each parameter is sliced. A stride of 0 means that it is not.
//! - `output_axes` and `output_strides` say the same of how each output is joined.
//! - `condition` is the result that says whether there is another turn.

use std::collections::HashMap;

use tensorlathe_format::source::{Attr, Graph};
use tensorlathe_ir::Result;

use crate::xml::Element;

/// A graph, with the positions of its inputs and outputs by the ids of their layers.
#[derive(Default)]
pub struct Body {
    pub graph: Graph,
    pub parameters: HashMap<i64, usize>,
    pub results: HashMap<i64, usize>,
}

/// One entry of a port map.
#[derive(Clone, Copy)]
struct Link {
    /// The port of the layer, or -1.
    outer: i64,
    /// The position among the body's parameters or results.
    inner: usize,
    axis: i64,
    stride: i64,
    /// Whether its slices, if it has any, cover their axis once.
    is_whole: bool,
}

impl Link {
    fn read(entry: &Element, positions: &HashMap<i64, usize>) -> Result<Self> {
        let number =
            |name: &str, default: i64| if entry.get(name).is_some() { entry.number(name) } else { Ok(default) };
        let stride = if entry.get("axis").is_some() { number("stride", 1)? } else { 0 };
        let ends = [number("start", 0)?, number("end", -1)?];
        let has_no_gaps = stride.checked_abs() == Some(number("part_size", 1)?);
        Ok(Self {
            outer: entry.number("external_port_id")?,
            inner: position_of(positions, entry.number("internal_layer_id")?)?,
            axis: number("axis", 0)?,
            stride,
            is_whole: entry.get("axis").is_none()
                || (has_no_gaps && ends == if stride > 0 { [0, -1] } else { [-1, 0] }),
        })
    }
}

fn position_of(positions: &HashMap<i64, usize>, id: i64) -> Result<usize> {
    positions.get(&id).copied().ok_or_else(|| invalid!("its body has no such parameter or result as layer {id}"))
}

pub fn port_map(layer: &Element, entries: &[Element], body: &Body) -> Result<Vec<(&'static str, Attr)>> {
    let mut inputs = vec![None; body.graph.inputs.len()];
    let mut outputs = Vec::new();
    let mut attrs = Vec::new();
    for entry in entries {
        if entry.name == "input" {
            let link = Link::read(entry, &body.parameters)?;
            inputs[link.inner] = Some(link);
            continue;
        }
        let link = Link::read(entry, &body.results)?;
        if entry.get("purpose") == Some("execution_condition") {
            attrs.push(("condition", link.inner.into()));
        }
        if link.outer >= 0 {
            outputs.push(link);
        }
    }
    let Some(inputs) = inputs.into_iter().collect::<Option<Vec<Link>>>() else {
        bail!("its port map leaves out a parameter of its body")
    };
    outputs.sort_by_key(|link| link.outer);
    let column = |links: &[Link], field: fn(&Link) -> i64| Attr::from(links.iter().map(field).collect::<Vec<_>>());
    attrs.push(("inputs", column(&inputs, |link| link.outer)));
    attrs.push(("outputs", column(&outputs, |link| link.inner as i64)));
    if layer.child("body").is_none() {
        return Ok(attrs);
    }

    let mut back_edges = vec![-1_i64; inputs.len()];
    for edge in layer.inside("back_edges") {
        let result = position_of(&body.results, edge.number("from-layer")?)?;
        back_edges[position_of(&body.parameters, edge.number("to-layer")?)?] = result as i64;
    }
    attrs.extend([
        ("back_edges", back_edges.into()),
        ("input_axes", column(&inputs, |link| link.axis)),
        ("input_strides", column(&inputs, |link| link.stride)),
        ("output_axes", column(&outputs, |link| link.axis)),
        ("output_strides", column(&outputs, |link| link.stride)),
    ]);
    if !inputs.iter().chain(&outputs).all(|link| link.is_whole) {
        attrs.push(("slices_a_part", true.into()));
    }
    Ok(attrs)
}
