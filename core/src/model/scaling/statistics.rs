//! Works the scaling out from the statistics that the first batch norm keeps of the first convolution's results.
//!
//! A filter's mean result is the sum of its weights times the mean of the training pictures. Its variance follows from
//! theirs too, given how alike neighbouring pixels are. So each filter gives an estimate of both.

use tensorlathe_data::{Scaling, ScalingHint};
use tensorlathe_format::lower::{Elements, Lowered};
use tensorlathe_format::source::{self, Source, ValueId};
use tensorlathe_ir::prim::{Activation, Binary, Prim};
use tensorlathe_ir::{Graph, Node};

use super::stem::{Affine, Stem, constant_operand, sole_user};

/// In photographs, the correlation of two pixels falls by about this factor with each step between them.
const NEIGHBOUR_CORRELATION: f64 = 0.93;
/// The correlation of two channels of one pixel.
const COLOUR_CORRELATION: f64 = 0.9;
/// The work grows with the square of a filter's size, so larger filters are not looked at.
const MOST_WEIGHTS: usize = 11 * 11 * 3;
/// Fewer filters than this cannot show whether the estimates are sound, and more add nothing.
const LEAST_FILTERS: usize = 4;
const MOST_FILTERS: usize = 128;
/// The most ops between the convolution and the batch norm.
const MOST_OPS: usize = 8;
/// The least cosine between the stored variances and those that photographs would give.
const LEAST_LIKENESS: f64 = 0.85;
/// Variances that lie closer together than this factor are still near their initial value.
const LEAST_SPREAD: f64 = 3.0;
/// How far the stored means may be from the fitted ones, in deviations.
const MOST_RESIDUAL: f64 = 0.6;
/// The mean level of ImageNet's pictures, over all channels.
const MEAN_LEVEL: f32 = 115.0;

/// What a batch norm keeps, with an element for each channel.
struct Stored {
    means: Vec<f64>,
    variances: Vec<f64>,
}

/// One filter of the convolution.
struct Filter {
    weight_sum: f64,
    /// The variance of its results for photographs of variance 1.
    gain: f64,
    /// The stored mean, less the bias.
    mean: f64,
    variance: f64,
}

/// The statistics of the numbers that the model was trained on.
struct Moments {
    mean: f64,
    deviation: f64,
}

pub fn hint(source: &Source, lowered: &Lowered, stem: &Stem, channels: usize) -> Option<ScalingHint> {
    let convolution = stem.first_layer?;
    let filters = filters(source, lowered, convolution)?;
    let Moments { mean, deviation } = fitted(&filters)?;
    let Affine { factor, offset } = stem.function();
    suggested(Moments { mean: (mean - offset) / factor, deviation: deviation / factor.abs() }, channels)
}

/// The bounds allow for dark, bright, pale and stark sets of pictures, and leave gaps where two scalings could be meant.
fn suggested(Moments { mean, deviation }: Moments, channels: usize) -> Option<ScalingHint> {
    let reason =
        format!("its first batch norm was trained on inputs of mean {mean:.2} and deviation {deviation:.2}, roughly");
    // Numbers that are never negative have a mean that is not small beside their deviation.
    let may_be_positive = mean > 0.35 * deviation;
    let scaling = match deviation {
        0.12..0.37 if may_be_positive && (0.1..0.85).contains(&mean) => Scaling::ZeroToOne,
        0.38..0.72 if (-0.85..0.25).contains(&mean) => Scaling::MinusOneToOne,
        0.9..1.9 if channels == 3 && mean.abs() < 0.6 => Scaling::ImageNet,
        28.0..110.0 if may_be_positive && (25.0..230.0).contains(&mean) => Scaling::ZeroTo255,
        45.0..95.0 if channels == 3 && mean.abs() < 15.0 => {
            let reason = reason + ", as in Caffe, whose models mostly take blue first too";
            return Some(ScalingHint { mean: vec![MEAN_LEVEL], std: vec![1.0], reason });
        }
        _ => return None,
    };
    Some(ScalingHint::new(scaling, reason))
}

/// The moments that explain the filters' statistics best. It is `None` if none explain them well.
fn fitted(filters: &[Filter]) -> Option<Moments> {
    let total = |term: &dyn Fn(&Filter) -> f64| filters.iter().map(term).sum::<f64>();
    let mean = total(&|filter| filter.weight_sum * filter.mean) / total(&|filter| filter.weight_sum.powi(2));
    let squared_error = total(&|filter| (filter.mean - mean * filter.weight_sum).powi(2));
    let residual = (squared_error / total(&|filter| filter.variance)).sqrt();

    // A filter that blurs tells more than one that finds edges, whose variance depends on how sharp the pictures were.
    let trust = |filter: &Filter| (filter.weight_sum.powi(2) / filter.gain.max(f64::MIN_POSITIVE)).powi(2);
    let variance = total(&|filter| trust(filter) * filter.variance) / total(&|filter| trust(filter) * filter.gain);

    let lengths = total(&|filter| filter.gain.powi(2)) * total(&|filter| filter.variance.powi(2));
    let likeness = total(&|filter| filter.gain * filter.variance) / lengths.sqrt();
    let variances = || filters.iter().map(|filter| filter.variance);
    let is_trained = variances().fold(0.0, f64::max) > LEAST_SPREAD * variances().fold(f64::MAX, f64::min);
    let is_sound = is_trained && likeness >= LEAST_LIKENESS && residual <= MOST_RESIDUAL;
    is_sound.then(|| Moments { mean, deviation: variance.sqrt() })
}

/// The filters of `node`, if it is a plain convolution whose results go to a batch norm.
fn filters(source: &Source, lowered: &Lowered, node: &Node) -> Option<Vec<Filter>> {
    let Prim::Conv(conv) = &node.op else { return None };
    let weights = lowered.graph.constant(node.operands[1])?;
    let &[height, width, channels, count] = weights.shape() else { return None };
    let size = height * width * channels;
    if conv.groups != 1 || conv.activation != Activation::None || size > MOST_WEIGHTS || count < LEAST_FILTERS {
        return None;
    }
    let Stored { means, variances } = statistics_without_bias(source, lowered, node, count)?;
    let weights = weights.tensor().ok()?.to_floats();
    let correlations = correlations(height, width, channels);
    let filter = |index: usize| {
        let weight = |position: usize| weights[position * count + index];
        let term = |(pair, correlation): (usize, &f64)| weight(pair / size) * weight(pair % size) * correlation;
        Filter {
            weight_sum: (0..size).map(weight).sum(),
            gain: correlations.iter().enumerate().map(term).sum(),
            mean: means[index],
            variance: variances[index],
        }
    };
    Some((0..count.min(MOST_FILTERS)).map(filter).collect())
}

/// For each pair of a filter's weights, the correlation of the numbers that they multiply.
fn correlations(height: usize, width: usize, channels: usize) -> Vec<f64> {
    let size = height * width * channels;
    let correlation = |first: usize, second: usize| {
        let rows = (first / channels / width).abs_diff(second / channels / width);
        let columns = (first / channels % width).abs_diff(second / channels % width);
        let distance = ((rows * rows + columns * columns) as f64).sqrt();
        let of_colours = if first % channels == second % channels { 1.0 } else { COLOUR_CORRELATION };
        of_colours * NEIGHBOUR_CORRELATION.powf(distance)
    };
    (0..size * size).map(|pair| correlation(pair / size, pair % size)).collect()
}

/// The statistics of the batch norm that follows a convolution of `count` filters, as they would be with no bias.
fn statistics_without_bias(source: &Source, lowered: &Lowered, convolution: &Node, count: usize) -> Option<Stored> {
    let graph = &lowered.graph;
    let mut biases = Vec::new();
    if let Some(&bias) = convolution.operands.get(2) {
        biases.push(graph.constant(bias)?.tensor().ok()?.to_floats());
    }
    let mut node = convolution;
    for _ in 0..MOST_OPS {
        node = sole_user(graph, node.results[0])?;
        let Some(mut stored) = statistics_at(source, lowered, node) else {
            biases.extend(added_bias(graph, node)?);
            continue;
        };
        if biases.iter().chain([&stored.means, &stored.variances]).any(|vector| vector.len() != count) {
            return None;
        }
        for (index, mean) in stored.means.iter_mut().enumerate() {
            *mean -= biases.iter().map(|bias| bias[index]).sum::<f64>();
        }
        return Some(stored);
    }
    None
}

/// The bias that a node adds, or no bias if it only changes the layout. It is `None` for any other node.
fn added_bias(graph: &Graph, node: &Node) -> Option<Vec<Vec<f64>>> {
    match node.op {
        Prim::Binary(Binary::Add) => Some(vec![constant_operand(graph, node)?]),
        Prim::Transpose(_) | Prim::Cast(_) => Some(vec![]),
        _ => None,
    }
}

/// The statistics, if `node` comes from a batch norm. Lowering has folded them, so they are taken from the source.
fn statistics_at(source: &Source, lowered: &Lowered, node: &Node) -> Option<Stored> {
    let graph = &source.graph;
    let origin = graph.nodes.iter().find(|candidate| *candidate.name == *node.origin)?;
    let elements = |value: ValueId| match &lowered.values[value.0].elements {
        Some(Elements::Constant(constant)) => Some(constant.tensor().ok()?.to_floats()),
        _ => None,
    };
    let is_batch_norm = origin.op.to_ascii_lowercase().replace('_', "").contains("batchnorm");
    let [mean, variance] = if is_batch_norm { *operands(origin).last_chunk()? } else { spelled_out(graph, origin)? };
    Some(Stored { means: elements(mean)?, variances: elements(variance)? })
}

/// TensorFlow writes a batch norm as `x * factor + (offset - mean * factor)`, where the factor is `rsqrt(variance)`,
/// or that times a scale. This gives the mean and the variance, if `product` is the first of those products.
fn spelled_out(graph: &source::Graph, product: &source::Node) -> Option<[ValueId; 2]> {
    let producer = |value: ValueId| graph.nodes.iter().find(|node| node.outputs.contains(&value));
    let factor = *operands(product).get(1).filter(|_| product.op == "Mul")?;
    let mut root = producer(factor)?;
    if root.op == "Mul" {
        root = producer(*operands(root).first()?)?;
    }
    let variance = *operands(root).first().filter(|_| root.op == "Rsqrt")?;
    let scales_mean = |node: &&source::Node| {
        node.op == "Mul" && node.name != product.name && node.inputs.get(1) == Some(&Some(factor))
    };
    let mean = *operands(graph.nodes.iter().find(scales_mean)?).first()?;
    Some([mean, variance])
}

fn operands(node: &source::Node) -> Vec<ValueId> {
    node.inputs.iter().flatten().copied().collect()
}
