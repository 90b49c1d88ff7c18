//! Seeded inputs, at sizes that the model can run at.

use std::collections::{BTreeMap, HashMap};

use tensorlathe_format::source::Size;
use tensorlathe_ir::prim::{Binary, Prim};
use tensorlathe_ir::{DType, Dim, Graph, Result, Tensor, ValueId, element_count};

use super::demands::Sizer;
use super::sample_strings::drawn_strings;
use super::{Model, Shapes};

/// Sizes to try for free dimensions other than the first, and how much larger each further one of a tensor is.
const SIZES: [(u64, u64); 12] =
    [(32, 32), (64, 32), (32, 0), (64, 0), (128, 0), (224, 0), (256, 0), (512, 0), (16_000, 0), (8, 0), (3, 0), (1, 0)];

impl Model {
    /// Seeded random inputs: one set, or two of different sizes if the model has free dimensions.
    ///
    /// Floats lie in [0, 1). Integers that index a table stay within it, bytes take any value, and other integers
    /// are 0 or 1. Most strings are among those that the model looks up.
    pub fn sample_inputs(&self) -> Result<Vec<Vec<(String, Tensor)>>> {
        let mut rng = fastrand::Rng::with_seed(0);
        let graphs = self.sample_graphs().map_err(|error| self.cannot_run(error))?;
        let sets: Result<_> = graphs.iter().map(|graph| random_inputs(graph, &mut rng)).collect();
        sets.map_err(|error| self.cannot_run(error))
    }

    /// The graph at one or two sizes that meet its demands.
    #[doc(hidden)]
    pub fn sample_graphs(&self) -> Result<Vec<Graph>> {
        let sizer = Sizer::new(&self.lowered);
        let mut tried = Vec::<Shapes>::new();
        let mut graphs = Vec::new();
        let mut first_error = None;
        // Each round adds at most one graph. The last is for a model that does not take a batch of 2.
        for batch in [1, 2, 1] {
            if graphs.len() == 2 {
                break;
            }
            // The second graph starts further down the list, so that its other sizes differ too.
            let skipped = if batch == 2 { graphs.len() } else { 0 };
            for &(size, growth) in &SIZES[skipped..] {
                let shapes = self.shapes_at(&sizer, batch, size, growth);
                if tried.contains(&shapes) {
                    continue;
                }
                tried.push(shapes.clone());
                match self.lower_with(shapes)?.complete_graph() {
                    Ok(graph) if has_no_new_empties(self, graph) => {
                        graphs.push(graph.clone());
                        break;
                    }
                    Ok(_) => {}
                    Err(error) => first_error = first_error.or(Some(error)),
                }
            }
        }
        if graphs.is_empty() {
            graphs.extend(self.stored_inputs().map(|(_, graph)| graph));
        }
        if graphs.is_empty() {
            let no_size = || bad_option!("no input size was found that it runs at; set its inputs' shapes");
            return Err(first_error.unwrap_or_else(no_size));
        }
        Ok(graphs)
    }

    /// Fixes each free axis of the inputs at the nearest size to a wish that the graph allows. The wish is `batch` for
    /// a first axis, `size` for an input's next free axis, and `growth` more for each after that. Axes of one name get
    /// one size.
    fn shapes_at(&self, sizer: &Sizer, batch: u64, size: u64, growth: u64) -> Shapes {
        let graph = &self.lowered.graph;
        let mut by_label = HashMap::new();
        let mut by_symbol = BTreeMap::new();
        let mut shapes = Vec::new();
        // Where one size is the sum of two, as a decoder's mask is, equal wishes would leave nothing for the third.
        let ties_three_sizes = self.lowered.size_demands.iter().any(|demand| demand.holds.symbols().len() >= 3);
        for port in self.inputs() {
            let Some(mut shape) = port.shape else { continue };
            let input = graph.inputs.iter().find(|input| input.name == port.name);
            let mut next_size = if ties_three_sizes && !shapes.is_empty() { size + growth } else { size };
            for (axis, free) in shape.iter_mut().enumerate().filter(|(_, free)| !matches!(free, Size::Fixed(_))) {
                let mut wish = batch;
                if axis > 0 {
                    wish = next_size;
                    next_size += growth;
                }
                let chosen = by_label.entry(free.to_string()).or_insert(wish as i64);
                if let Some(symbol) = input.and_then(|input| graph.ty(input.value).dims.get(axis)?.symbol()) {
                    if !by_symbol.contains_key(symbol) {
                        let nearest = sizer.nearest(symbol, *chosen, &by_symbol);
                        by_symbol.insert(symbol.clone(), nearest);
                    }
                    *chosen = by_symbol[symbol];
                }
                *free = Size::Fixed(*chosen as u64);
            }
            shapes.push((port.name, shape));
        }
        shapes
    }
}

/// Whether each output has elements at these sizes, unless it never has.
fn has_no_new_empties(model: &Model, graph: &Graph) -> bool {
    let is_empty = |graph: &Graph, value| graph.ty(value).dims.contains(&Dim::ZERO);
    let unsized_graph = &model.lowered.graph;
    let is_always_empty =
        |name: &str| unsized_graph.outputs.iter().any(|port| port.name == name && is_empty(unsized_graph, port.value));
    graph.outputs.iter().all(|port| !is_empty(graph, port.value) || is_always_empty(&port.name))
}

/// Inputs for a graph of fixed sizes, drawn as [`Model::sample_inputs`] describes.
pub fn random_inputs(graph: &Graph, rng: &mut fastrand::Rng) -> Result<Vec<(String, Tensor)>> {
    drawn_inputs(graph, &vec![Spread::Plain; graph.given_inputs().len()], rng)
}

/// Inputs for a graph of fixed sizes, with a spread for each.
pub(crate) fn drawn_inputs(
    graph: &Graph,
    spreads: &[Spread],
    rng: &mut fastrand::Rng,
) -> Result<Vec<(String, Tensor)>> {
    let bounds = index_bounds(graph);
    let mut inputs = Vec::new();
    for (port, &spread) in graph.given_inputs().iter().zip(spreads) {
        let ty = graph.ty(port.value);
        if ty.dtype == DType::STRING {
            inputs.push((port.name.clone(), drawn_strings(graph, port.value, rng)?));
            continue;
        }
        let shape = ty.shape().unwrap_or_default();
        let count =
            element_count(ty.dtype, &shape).map_err(|error| error.within(format!("input \"{}\"", port.name)))?;
        let texture = Texture { shape: &shape, seed: rng.get_seed() };
        let values = (0..count).map(|position| match (bounds.get(&port.value), spread) {
            (Some(&bound), Spread::Exactly(index)) => index.clamp(0.0, (bound.max(1) - 1) as f64),
            (Some(&bound), _) => rng.i64(0..bound.max(1)) as f64,
            (None, _) => spread.draw(ty.dtype, rng, &|| texture.at(position)),
        });
        inputs.push((port.name.clone(), Tensor::from_floats(ty.dtype, &shape, values)?));
    }
    Ok(inputs)
}

/// How an input's values are drawn. Integers that index a table stay within it, whatever the spread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Spread {
    /// Floats in [0, 1), any byte, and 0 or 1 for other integers.
    Plain,
    /// A texture between two bounds, most of it near their middle.
    Between(f64, f64),
    /// Both signs, and every magnitude from 0.1 to 200.
    Wide,
    Exactly(f64),
}

impl Spread {
    /// One element. `texture` gives the texture's value at that element.
    fn draw(self, dtype: DType, rng: &mut fastrand::Rng, texture: &dyn Fn() -> f64) -> f64 {
        let is_byte = matches!(dtype, DType::U8 | DType::I8);
        let value = match self {
            Self::Plain if dtype.is_float() => return rng.f32().into(),
            Self::Plain if is_byte => return rng.u8(..).into(),
            Self::Plain => return u8::from(rng.u8(..4) > 0).into(),
            Self::Exactly(value) => value,
            _ if dtype == DType::Bool => return u8::from(rng.bool()).into(),
            // Bytes are most often quantized values, which fill their type's range.
            _ if is_byte => dtype.range().0 + (512.0 * texture() - 128.0).clamp(0.0, 255.0),
            Self::Between(low, high) => low + (high - low) * (0.25 * rng.f64() + 0.75 * texture()),
            Self::Wide => (if rng.bool() { 0.1 } else { -0.1 }) * 2000f64.powf(rng.f64()),
        };
        if !dtype.is_integer() {
            return value;
        }
        let is_unsigned = dtype.range().0 == 0.0;
        if is_unsigned { value.round().abs() } else { value.round() }
    }
}

/// Patches of two sizes along each long axis. Trained layers respond to edges and flat areas as they do not to noise.
struct Texture<'a> {
    shape: &'a [usize],
    seed: u64,
}

impl Texture<'_> {
    /// A number in [0, 1).
    fn at(&self, position: usize) -> f64 {
        (self.patch(position, 3) + self.patch(position, 13)) / 2.0
    }

    /// A random number that is the same all over the patch of this width in which `position` lies.
    fn patch(&self, mut position: usize, width: usize) -> f64 {
        let mut patch = self.seed ^ width as u64;
        for &length in self.shape.iter().rev() {
            let coordinate = position % length;
            position /= length;
            let cell = if length > width { coordinate / width } else { coordinate };
            patch = fastrand::Rng::with_seed(patch ^ cell as u64).u64(..);
        }
        fastrand::Rng::with_seed(patch).f64()
    }
}

/// For each value that is used as indices, the length of the shortest axis that it indexes.
fn index_bounds(graph: &Graph) -> HashMap<ValueId, i64> {
    let mut bounds = HashMap::<ValueId, i64>::new();
    for node in graph.live_nodes().into_iter().rev() {
        let result_bound = node.results.first().and_then(|result| bounds.get(result)).copied();
        // An op that only moves or chooses values hands its result's bound on to its operands.
        let (operands, bound) = match &node.op {
            Prim::Gather(gather) => (&node.operands[1..], graph.ty(node.operands[0]).dims[gather.axis].known()),
            Prim::Reshape(_) | Prim::Cast(_) | Prim::Transpose(_) | Prim::Slice(_) | Prim::Concat(_) => {
                (&node.operands[..], result_bound)
            }
            Prim::Binary(Binary::Min | Binary::Max) => (&node.operands[..1], result_bound),
            Prim::Select(_) => (&node.operands[1..], result_bound),
            _ => continue,
        };
        let Some(bound) = bound else { continue };
        for &operand in operands {
            bounds.entry(operand).and_modify(|least| *least = bound.min(*least)).or_insert(bound);
        }
    }
    bounds
}
