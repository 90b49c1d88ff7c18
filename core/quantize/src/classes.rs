//! Finds the outputs that hold classes, and counts how often a quantized model picks the class that its source does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tensorlathe_data::samples::Sample;
use tensorlathe_ir::prim::{Activation, Binary, Prim, Reduction, Unary};
use tensorlathe_ir::{Graph, Port, Tensor, ValueId};
use tensorlathe_passes::quantized::only_moves;

/// Classes are compared on no more samples than this, taken evenly from all. A count needs more than a ratio does.
pub const MOST_CLASSIFIED: usize = 200;
/// An output with one of these in its name holds classes, if its shape allows.
const WORDS_FOR_CLASSES: [&str; 4] = ["logit", "class", "prob", "label"];
/// An output with one of these in its name holds none, unless a softmax computes it.
const WORDS_FOR_OTHER_THINGS: [&str; 9] =
    ["embed", "feature", "hidden", "pooler", "state", "box", "landmark", "coord", "regress"];
/// Embeddings are at least this wide, and their widths are multiples of the step. Few sets of classes are so.
const LEAST_EMBEDDING_WIDTH: usize = 64;
const EMBEDDING_WIDTH_STEP: usize = 16;

/// How often the quantized model's top class is the source's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agreement {
    pub agreed: usize,
    pub total: usize,
}

impl Agreement {
    pub(crate) fn share(self) -> f64 {
        self.agreed as f64 / self.total.max(1) as f64
    }
}

/// What the op that computes an output says of it.
#[derive(Clone, Copy, PartialEq)]
enum Head {
    Softmax,
    /// The class itself.
    Index,
    /// One number is the probability of one class of two. Several may be of classes, or anything else from 0 to 1.
    Sigmoid,
    /// These may be logits, an embedding or a regression.
    Linear,
}

/// The classes that both models picked in one output.
pub struct Tally {
    /// Among the graph's outputs.
    position: usize,
    head: Head,
    is_named_as_classes: bool,
    /// Whether the output surely holds classes. Otherwise it only looks as if it did.
    pub(crate) is_certain: bool,
    pub(crate) agreement: Agreement,
    /// How often the source picked each class.
    source_counts: BTreeMap<i64, usize>,
}

/// A tally for each output that may hold one class for each sample.
#[derive(Default)]
pub struct Tallies(Vec<Tally>);

impl Tallies {
    pub fn new(graph: &Graph) -> Self {
        let outputs = graph.given_outputs().iter().enumerate();
        Self(outputs.filter_map(|(position, port)| Tally::new(graph, position, port)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in one output of both models. An output whose shape rules out classes loses its tally.
    pub fn add(&mut self, sample: &Sample, position: usize, exact: &Tensor, rough: &Tensor) {
        let batch = sample.inputs.first().and_then(|input| input.shape().first().copied()).unwrap_or(1);
        self.0.retain_mut(|tally| tally.position != position || tally.add(batch, exact, rough).is_some());
    }

    /// The tally with the least agreement, among the certain ones if there are any.
    pub fn worst(&self) -> Option<&Tally> {
        let has_certain = self.0.iter().any(|tally| tally.is_certain);
        let judged = self.0.iter().filter(|tally| tally.agreement.total > 0 && tally.is_certain == has_certain);
        judged.min_by(|first, second| first.agreement.share().total_cmp(&second.agreement.share()))
    }
}

impl Tally {
    fn new(graph: &Graph, position: usize, port: &Port) -> Option<Self> {
        let head = head_of(graph, port.value)?;
        let name = port.name.to_lowercase();
        let is_named_as_classes = WORDS_FOR_CLASSES.iter().any(|word| name.contains(word));
        // TensorFlow calls any output of a SavedModel `StatefulPartitionedCall`.
        let telling_name = name.replace("stateful", "");
        let is_named_otherwise = WORDS_FOR_OTHER_THINGS.iter().any(|word| telling_name.contains(word));
        if is_named_otherwise && !is_named_as_classes && head != Head::Softmax {
            return None;
        }
        Some(Self {
            position,
            head,
            is_named_as_classes,
            is_certain: is_named_as_classes || matches!(head, Head::Softmax | Head::Index),
            agreement: Agreement::default(),
            source_counts: BTreeMap::new(),
        })
    }

    /// Whether it is only the order of the numbers in the output at `position` that counts.
    pub(crate) fn ranks_classes_in(&self, position: usize) -> bool {
        self.is_certain && self.head != Head::Sigmoid && self.position == position
    }

    /// How often the source picked the class that it picked most.
    pub(crate) fn commonest_count(&self) -> usize {
        self.source_counts.values().copied().max().unwrap_or(0)
    }

    fn add(&mut self, batch: usize, exact: &Tensor, rough: &Tensor) -> Option<()> {
        let width = self.row_width(batch, exact.shape())?;
        if exact.count() != rough.count() {
            return None;
        }
        if self.head == Head::Sigmoid && width == 1 {
            // Integers that stand for a probability have their middle elsewhere.
            if !exact.dtype().is_float() {
                return None;
            }
            self.is_certain = true;
        }
        let exact_values = exact.to_floats();
        let rough_values = rough.to_floats();
        for (exact_row, rough_row) in exact_values.chunks(width).zip(rough_values.chunks(width)) {
            let class = self.top_class(exact_row);
            *self.source_counts.entry(class).or_default() += 1;
            self.agreement.agreed += usize::from(self.top_class(rough_row) == class);
            self.agreement.total += 1;
        }
        Some(())
    }

    /// How many numbers the output has for each item of the batch, if a class can be read from those.
    fn row_width(&self, batch: usize, shape: &[usize]) -> Option<usize> {
        let has_batch_axis = shape.first() == Some(&batch) && (shape.len() > 1 || self.head == Head::Index);
        let row_shape = if has_batch_axis { &shape[1..] } else { shape };
        let width: usize = row_shape.iter().product();
        let is_vector = row_shape.iter().filter(|&&size| size != 1).count() <= 1;
        let is_like_embedding =
            width >= LEAST_EMBEDDING_WIDTH && width.is_multiple_of(EMBEDDING_WIDTH_STEP) && !self.is_named_as_classes;
        let holds_classes = match self.head {
            Head::Index => width == 1,
            Head::Softmax => width > 1,
            Head::Sigmoid => width > 0 && !is_like_embedding,
            Head::Linear => width > 1 && !is_like_embedding,
        };
        (is_vector && holds_classes).then_some(width)
    }

    /// Of equal scores the first wins, as in every framework's `argmax`.
    fn top_class(&self, row: &[f64]) -> i64 {
        match row {
            [index] if self.head == Head::Index => *index as i64,
            [probability] => i64::from(*probability > 0.5),
            _ => (1..row.len()).fold(0, |best, class| if row[class] > row[best] { class } else { best }) as i64,
        }
    }
}

/// Goes back from an output, past the ops that leave the order of its scores to the layer before them.
fn head_of(graph: &Graph, mut value: ValueId) -> Option<Head> {
    loop {
        let node = graph.producer(value)?;
        value = match &node.op {
            Prim::Softmax(_) => return Some(Head::Softmax),
            Prim::ArgReduce(_) => return Some(Head::Index),
            Prim::Unary(Unary::Sigmoid) => return Some(Head::Sigmoid),
            Prim::MatMul(op) => return (op.activation == Activation::None).then_some(Head::Linear),
            Prim::Conv(op) => return (op.activation == Activation::None).then_some(Head::Linear),
            Prim::Binary(Binary::Add | Binary::Mul) => match node.operands[..] {
                [x, constant] | [constant, x] if graph.constant(constant).is_some() => x,
                _ => return None,
            },
            Prim::Reduce(op) if op.kind == Reduction::Mean => node.operands[0],
            Prim::Pool(_) | Prim::Cast(_) | Prim::Quantize(_) | Prim::Dequantize(_) => node.operands[0],
            op if only_moves(op, None) => node.operands[0],
            _ => return None,
        };
    }
}
