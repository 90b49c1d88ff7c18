//! Recognises a sum that is divided by the number of its terms: a mean over some axes, or an average pooling.

use std::collections::HashSet;

use tensorlathe_ir::prim::{Binary, Conv, Pool, Pooling, Prim, Reduce, Reduction, permute};
use tensorlathe_ir::{DType, Dim, Graph, Symbol, ValueId};

use super::Recognized;
use crate::rewriting::{Matcher, Rewriter, is_near};

/// The symbols in the sides of the images that a graph convolves or pools.
pub struct ImageSides {
    symbols: HashSet<Symbol>,
}

impl ImageSides {
    pub fn of(graph: &Graph) -> Self {
        let mut symbols = HashSet::new();
        for node in graph.nodes() {
            if let Prim::Conv(Conv { window, .. }) | Prim::Pool(Pool { window, .. }) = &node.op {
                let dims = &graph.ty(node.operands[0]).dims;
                symbols.extend(dims[window.layout.spatial_axes(dims.len())].iter().flat_map(Dim::symbols));
            }
        }
        Self { symbols }
    }

    /// Whether a mean may have no elements, on which runtimes differ. An image is taken to have pixels.
    pub fn may_be_zero(&self, count: &Dim) -> bool {
        let counts_pixels = || count.symbols().iter().all(|symbol| self.symbols.contains(symbol));
        count.is(0) || !(count.at_least(1) || counts_pixels())
    }
}

/// `reduce_sum(x) / count`.
pub fn mean(r: &Rewriter, sum: ValueId, divisor: ValueId, image_sides: &ImageSides) -> Recognized {
    let (x, axes) = r.match_reduction(sum, Reduction::Sum)?;
    let count = Dim::product(&permute(&r.dims(x), &axes));
    if image_sides.may_be_zero(&count) {
        return None;
    }
    let divides_by_count = match r.producer(r.before_reshape(divisor))? {
        // A 16-bit float does not hold every count.
        (Prim::Cast(_), integers) => r.dtype(x) == DType::F32 && r.known_sizes(integers[0])? == [count],
        _ => r.match_scalar(divisor)? == count.known()? as f64,
    };
    divides_by_count.then(|| r.reshape(r.emit(Reduce { kind: Reduction::Mean, axes }, &[x])?, r.dims(sum)))
}

/// The sum of each window, over the window's area or over the number of pixels that it covers.
pub fn average_pool(r: &Rewriter, sum: ValueId, divisor: ValueId) -> Recognized {
    let sums = WindowSums::of(r, sum)?;
    let pads = sums.pool.window.pads(&sums.spatial_dims(r));
    let is_padded = !pads.iter().all(|(before, after)| (before + after).is(0));
    let divides_by_area = r.match_scalar(divisor) == Some(sums.area);
    let kind = if divides_by_area && is_padded {
        Pooling::AverageWithPadding
    } else if divides_by_area || sums.is_count_of_covered_pixels(r, divisor)? {
        Pooling::Average
    } else {
        return None;
    };
    Some(r.emit(Pool { kind, ..sums.pool }, &[sums.x]))
}

/// The sums of the windows of `x`. No primitive gives those, so they are written as an average times the area.
struct WindowSums {
    pool: Pool,
    x: ValueId,
    area: f64,
}

impl WindowSums {
    fn of(r: &Rewriter, value: ValueId) -> Option<Self> {
        let (average, factor) = r.match_binary(value, Binary::Mul)?;
        let (Prim::Pool(pool), operands) = r.producer(average)? else { return None };
        let area: f64 = pool.window.kernel.iter().map(|&size| size as f64).product();
        let is_sum = pool.kind == Pooling::AverageWithPadding && r.match_scalar(factor) == Some(area);
        is_sum.then_some(Self { pool, x: operands[0], area })
    }

    fn spatial_dims(&self, r: &Rewriter) -> Vec<Dim> {
        r.dims(self.x)[self.pool.window.layout.spatial_axes(r.rank(self.x))].to_vec()
    }

    /// Whether `counts` holds, for each window, how many pixels it covers that are not padding. That is the same sums
    /// over an image of ones, which may have been folded to a constant.
    fn is_count_of_covered_pixels(&self, r: &Rewriter, counts: ValueId) -> Option<bool> {
        let layout = self.pool.window.layout;
        let spatial_dims = self.spatial_dims(r);
        if let Some(Self { pool, x: image, .. }) = Self::of(r, counts) {
            let (Prim::Broadcast(_), filling) = r.producer(image)? else { return None };
            let is_ones = r.match_splat(filling[0]) == Some(1.0);
            let spatial_axes = layout.spatial_axes(r.rank(self.x));
            return Some(pool == self.pool && is_ones && r.dims(image)[spatial_axes] == spatial_dims);
        }
        let counts = r.as_constant(counts)?.small()?.clone();
        let ones = r.filled(counts.dtype(), 1.0, layout.join(Dim::ONE, spatial_dims, Dim::ONE)).ok()?;
        let covered_shares = r.emit(self.pool.clone(), &[ones]).ok()?;
        let shares_by_count = r.as_constant(r.div(covered_shares, r.constant(counts)).ok()?)?;
        Some(shares_by_count.small()?.to_floats().iter().all(|share| is_near(share * self.area, 1.0)))
    }
}
