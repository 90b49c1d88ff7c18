//! Makes seeded random graphs of all the primitives, with free dimensions, branches and loops, for `property.rs`.

use std::cell::RefCell;

use tensorlathe_builder::{Builder, clamped_range};
use tensorlathe_ir::prim::*;
use tensorlathe_ir::{DType, Dim, Graph, Port, Result, Symbol, Tensor, Type, ValueId, bail, ensure, invalid};
use tensorlathe_passes::decompose;

/// The names of the input's free dimensions.
const SYMBOLS: [&str; 3] = ["n", "h", "w"];
/// Values of `n`, `h` and `w` at which no tensor of a graph is large or empty.
pub const SIZES: [[usize; 3]; 3] = [[1, 9, 12], [3, 6, 7], [2, 8, 8]];
const MOST_ELEMENTS: i64 = 4000;
/// How many random steps a graph has, not counting those in its regions.
const STEPS: usize = 8;
/// Branches and loops nest this deep at most.
const DEEPEST_REGION: usize = 2;

/// `dim` with `sizes` for the input's free dimensions, and `others`, if it is given, for every other symbol.
pub fn at_sizes(dim: &Dim, sizes: [usize; 3], others: Option<i64>) -> Dim {
    let input_size = |symbol: &Symbol| {
        let index = SYMBOLS.iter().position(|name| *name == symbol.name())?;
        Some(Dim::from(sizes[index]))
    };
    dim.substitute(&|symbol| input_size(symbol).or(others.map(Dim::from)))
}

/// Adds random ops to a graph. An op that does not fit its operands gives an error, and the caller draws again.
struct Maker {
    b: Builder,
    rng: RefCell<fastrand::Rng>,
}

impl Maker {
    /// A random number below `count`, or 0.
    fn below(&self, count: usize) -> usize {
        self.rng.borrow_mut().usize(..count.max(1))
    }

    fn pick<T: Clone>(&self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    fn numbers(&self, count: usize, choices: &[i64]) -> Vec<i64> {
        (0..count).map(|_| self.pick(choices)).collect()
    }

    fn weights(&self, dims: &[Dim]) -> Result<ValueId> {
        let shape =
            Type::new(DType::F32, dims.to_vec()).shape().ok_or_else(|| invalid!("a weight needs fixed sizes"))?;
        let values = (0..shape.iter().product()).map(|_| self.rng.borrow_mut().f32() - 0.4).collect();
        Ok(self.b.constant(Tensor::new(&shape, values)?))
    }

    fn window(&self, x: ValueId) -> Result<Window> {
        let layout = self.pick(&[Layout::ChannelsFirst, Layout::ChannelsLast]);
        // This refuses an operand that has no spatial axes.
        layout.split(&self.b.ty(x))?;
        let spatial_rank = self.b.rank(x).saturating_sub(2);
        let kernel = self.numbers(spatial_rank, &[1, 2, 3]);
        let pads = kernel.iter().map(|&size| (self.below(size as usize) as i64, size / 2)).collect();
        let padding = self.pick(&[Padding::Same, Padding::SameLower, Padding::Explicit(pads)]);
        let strides = self.numbers(spatial_rank, &[1, 2]);
        Ok(Window { layout, kernel, strides, dilations: vec![1; spatial_rank], padding })
    }

    /// A pooling, a transposed convolution or a convolution.
    fn layer(&self, x: ValueId) -> Result<ValueId> {
        let b = &self.b;
        let mut window = self.window(x)?;
        let ty = self.b.ty(x);
        let (_, space, channels) = window.layout.split(&ty)?;
        let groups = self.pick(&[1, channels.known().unwrap_or(1)]);
        let mut filter_dims: Vec<Dim> = window.kernel.iter().map(|&size| size.into()).collect();
        filter_dims.extend([channels / groups, (groups * 2).into()]);
        match self.below(4) {
            0 => {
                let kind = self.pick(&[Pooling::Max, Pooling::Average, Pooling::AverageWithPadding]);
                b.emit(Pool { kind, window, ceil: self.below(2) == 0 }, &[x])
            }
            1 => {
                let filter = self.weights(&filter_dims)?;
                let crop = vec![Dim::from(self.below(2)); space.len()];
                let sizes = ConvTranspose::full_sizes(&window, space).iter().map(|size| size - &crop[0]).collect();
                let window = Window { padding: window.no_padding(), ..window };
                b.emit(ConvTranspose { window, groups, crop, sizes }, &[x, filter])
            }
            _ => {
                let filter = self.weights(&filter_dims)?;
                window.dilations = self.numbers(space.len(), &[1, 1, 2]);
                b.emit(Conv { window, groups, activation: Activation::None }, &[x, filter])
            }
        }
    }

    /// An op that moves, repeats or resamples elements.
    fn movement(&self, x: ValueId, other: ValueId) -> Result<ValueId> {
        let b = &self.b;
        let dims = self.b.dims(x);
        let rank = dims.len();
        let axis = self.below(dims.len());
        let small = || Dim::from(self.pick(&[0, 0, 1, 2]));
        match self.below(11) {
            0 => b.reshape_inferring(x, [&dims[..axis], &[(-1).into()], &dims[(axis + 2).min(rank)..]].concat()),
            1 => b.move_axis(x, axis, self.below(rank)),
            2 => b.broadcast_to(x, [vec![self.pick(&dims)], dims].concat()),
            3 => {
                let bound = || Dim::from(self.pick(&[0, 1, -1, -3, 99]));
                let start = bound();
                let end = bound();
                let step = self.pick(&[1, 2, -1, -2]);
                b.slice(x, [(axis, clamped_range(&dims[axis], Some(&start), Some(&end), step)?)])
            }
            4 => b.concat(&[x, other], axis as i64),
            5 => {
                let mode =
                    self.pick(&[PadMode::Constant, PadMode::Reflect, PadMode::Symmetric, PadMode::Edge, PadMode::Wrap]);
                b.pad(x, (0..rank).map(|_| (small(), small())).collect(), mode, None)
            }
            6 => b.emit(Tile { repeats: (0..rank).map(|_| small().greatest(1)).collect() }, &[x]),
            7 => b.emit(Gather { axis, wraps: true }, &[x, b.constant(Tensor::new(&[2], vec![-1, 0])?)]),
            8 => b.pick(x, &[b.iota(DType::I32, dims[0].clone())?]),
            9 => {
                let layout = self.pick(&[Layout::ChannelsFirst, Layout::ChannelsLast]);
                b.emit(DepthToSpace { block: 2, inverse: false, layout }, &[x])
            }
            _ => {
                let interpolation = self.pick(&[Interpolation::Linear, Interpolation::Nearest(Rounding::HalfDown)]);
                let coordinates =
                    self.pick(&[Coordinates::HalfPixel, Coordinates::Asymmetric, Coordinates::AlignCorners]);
                let axes = vec![ResizeAxis { axis, size: (&dims[axis] * 3).div_ceil(2), scale: None }];
                b.emit(Resize { axes, interpolation, coordinates, multiplies: false }, &[x])
            }
        }
    }

    /// An elementwise op, a reduction, a normalization or a product.
    fn arithmetic(&self, x: ValueId, other: ValueId) -> Result<ValueId> {
        let b = &self.b;
        let dims = self.b.dims(x);
        let axis = self.below(dims.len());
        let last = &dims[dims.len() - 1..];
        let operators = [Binary::Add, Binary::Sub, Binary::Mul, Binary::Max, Binary::Min, Binary::PRelu];
        match self.below(12) {
            0 => b.unary(self.pick(&[Unary::Relu, Unary::Relu6, Unary::Tanh, Unary::Gelu, Unary::Atan, Unary::Neg]), x),
            1 => b.binary(self.pick(&operators), x, other),
            2 => b.binary(self.pick(&operators), x, b.lay_along(self.weights(&dims[axis..=axis])?, axis, dims.len())?),
            3 => b.clamp(x, 0.0, 6.0),
            4 => {
                let kind = self.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Max]);
                let keeps_axis = self.below(2) == 0;
                b.reduce(kind, x, &[axis as i64], keeps_axis)
            }
            5 => b.emit(CumSum { axis, exclusive: self.below(2) == 0, reverse: self.below(2) == 0 }, &[x]),
            6 => b.softmax(x, axis as i64, self.below(2) == 0),
            7 => b.emit(LayerNorm { epsilon: Float(0.1) }, &[x, self.weights(last)?, self.weights(last)?]),
            8 => b.matmul(x, self.pick(&[Ok(other), self.weights(&[last[0].clone(), 3.into()])])?),
            9 => b.add(x, b.float_size(&dims[axis] - 1)?),
            10 if last[0].known().is_some_and(|length| length <= 16) => {
                b.emit(Fourier { onesided: self.below(2) == 0 }, &[x])
            }
            // The noise is multiplied by 0, so that all runs still give the same.
            _ => b.add(x, b.mul(b.emit(Random { normal: true, dims }, &[])?, 0.0)?),
        }
    }

    /// Several ops that together are one which the passes should recognize.
    fn decomposed(&self, x: ValueId) -> Result<ValueId> {
        let b = &self.b;
        let along_rows = |kind, x| b.reduce(kind, x, &[-1], true);
        match self.below(6) {
            0 => decompose::gelu(b, x, self.below(2) == 0),
            1 => decompose::hard_swish(b, x),
            2 => {
                let powers = b.unary(Unary::Exp, b.sub(x, along_rows(Reduction::Max, x)?)?)?;
                b.div(powers, along_rows(Reduction::Sum, powers)?)
            }
            3 => b.standardize(x, &[-1], 0.1),
            4 => {
                let padded = |x| b.pad(x, vec![(Dim::ZERO, Dim::ONE); b.rank(x)], PadMode::Constant, None);
                padded(padded(x)?)
            }
            _ => self.dilated_by_batches(x),
        }
    }

    /// One of a transformer's ops, or the formula of its norm. `x` is taken as `[batch, heads, positions, width]`.
    fn transformer(&self, x: ValueId) -> Result<ValueId> {
        let b = &self.b;
        let dims = b.dims(x);
        let [_, _, positions, width] = &dims[..] else { bail!("not four axes") };
        match self.below(5) {
            0 => {
                let op = Attention {
                    soft_cap: self.pick(&[None, Some(Float(2.0))]),
                    behind: self.pick(&[None, Some(2)]),
                    ahead: self.pick(&[None, Some(0)]),
                    ..Attention::default()
                };
                b.attention(op, AttentionOperands::new(x, b.unary(Unary::Tanh, x)?, x))
            }
            1 => {
                let cache = b.emit(Concat { axis: 2 }, &[x, x])?;
                let start = self.pick(&[Dim::ZERO, positions.clone()]);
                b.write_cache(cache, b.unary(Unary::Neg, x)?, b.for_all_sequences(start)?, None)
            }
            2 => b.rms_norm(x, Some(self.weights(std::slice::from_ref(width))?), 0.1),
            3 => b.rotary(x, [self.weights(&[Dim::ONE])?, self.weights(&[Dim::ONE])?], self.below(2) == 0),
            _ => {
                let mean_square = b.reduce(Reduction::Mean, b.square(x)?, &[-1], true)?;
                b.mul(x, b.unary(Unary::Rsqrt, b.add(mean_square, 0.1)?)?)
            }
        }
    }

    /// A convolution of every second column, as TensorFlow writes it.
    fn dilated_by_batches(&self, x: ValueId) -> Result<ValueId> {
        let b = &self.b;
        let two = Dim::from(2);
        let [batch, height, width, channels] = &b.dims(x)[..] else { bail!("needs an image") };
        let rows = batch * height;
        let split = b.reshape(x, vec![rows.clone(), width / 2, two.clone(), channels.clone()])?;
        let batched = b.reshape(b.transpose(split, &[2, 0, 1, 3])?, vec![&rows * 2, width / 2, channels.clone()])?;
        let padding = Padding::Explicit(vec![(0, 0)]);
        let window =
            Window { layout: Layout::ChannelsLast, kernel: vec![2], strides: vec![1], dilations: vec![1], padding };
        let filter = self.weights(&[two.clone(), channels.clone(), two.clone()])?;
        let result = b.emit(Conv { window, groups: 1, activation: Activation::None }, &[batched, filter])?;
        b.transpose(b.reshape(result, vec![two.clone(), rows, width / 2 - 1, two])?, &[1, 2, 0, 3])
    }

    /// A search, a choice or a rounding. A rounding error could tip these, so they decide by the graph's `input`
    /// itself, which no pass changes.
    fn discontinuous(&self, x: ValueId, input: ValueId) -> Result<ValueId> {
        let b = &self.b;
        let flat = self.b.flatten(input)?;
        let length = b.dims(x).remove(0);
        let axis = self.below(4);
        match self.below(9) {
            0 => b.compress(x, b.less(b.narrow(flat, 0, 0, length)?, 0.7)?, 0),
            1 => Ok(b.top_k(x, Dim::from(2), self.below(b.rank(x)), true)?[0]),
            2 => Ok(b.unique(b.unary(Unary::Round, b.mul(flat, 4.0)?)?)?[0]),
            3 => {
                let boxes = b.reshape_inferring(input, vec![(-1).into(), 4.into()])?;
                let operands = [boxes, b.reduce(Reduction::Max, boxes, &[1], false)?, b.scalar(DType::F32, 0.2)?];
                b.gather(boxes, b.suppress(operands, None, 5.into())?, 0, 0)
            }
            4 => {
                let rows = b.constant(Tensor::new(&[1], vec![0])?);
                let combine = self.pick(&[None, Some(Reduction::Sum)]);
                b.scatter_rows(x, rows, b.narrow(b.square(x)?, 0, length - 1, 1)?, combine)
            }
            5 => b.cast(b.arg_reduce(true, input, axis as i64, DType::I32, true)?, DType::F32),
            6 => b.select(b.less(input, 0.5)?, x, 1.0),
            7 => {
                let count = self.pick(&[1, 4]);
                let bits = self.pick(&[4, 8]);
                let scale = b.constant(Tensor::new(&[1, 1, 1, count], [0.1f32, 0.02, 0.003, 0.25][..count].to_vec())?);
                let zero = b.constant(Tensor::new(&[1, 1, 1, count], [-3i8, 0, 5, -8][..count].to_vec())?);
                let steps = b.emit(Quantize { bits }, &[input, scale, zero])?;
                b.emit(Dequantize { bits }, &[steps, scale, zero])
            }
            _ => {
                let count = b.cast(b.mul(b.add(b.narrow(flat, 0, 0, 1)?, 1.0)?, 2.0)?, DType::I32)?;
                b.broadcast_to(x, [b.read_sizes(count)?, b.dims(x)].concat())
            }
        }
    }

    /// A branch on the batch size, or a loop that counts up to it.
    fn branch_or_loop(&self, values: &[ValueId], x: ValueId, depth: usize) -> Result<ValueId> {
        let b = &self.b;
        let first_seed = self.rng.borrow_mut().u64(..);
        let second_seed = self.rng.borrow_mut().u64(..);
        // A loop's body is built several times, and must come out the same.
        let two_steps = |seed: u64, x: ValueId| {
            let outer_rng = self.rng.replace(fastrand::Rng::with_seed(seed));
            let result = self.step(values, x, depth + 1).and_then(|x| self.step(values, x, depth + 1));
            self.rng.replace(outer_rng);
            result
        };
        let batch = b.sizes(DType::I32, &[], vec![Symbol::input("n").into()])?;
        if self.below(2) == 0 {
            let then_branch = || Ok(vec![two_steps(first_seed, x)?]);
            let else_branch = || Ok(vec![two_steps(second_seed, x)?]);
            return Ok(b.branch(b.less(batch, 2.0)?, &then_branch, &else_branch)?[0]);
        }
        // The loop's state is a counter and the tensor.
        let goes_on = |state: &[ValueId]| b.less(state[0], batch);
        let body = |state: &[ValueId]| Ok(vec![b.add(state[0], 1.0)?, two_steps(first_seed, state[1])?]);
        Ok(b.repeat_while(&[b.scalar(DType::I32, 1.0)?, x], &goes_on, &body)?[1])
    }

    /// Any op on `x`. `values` are the graph's so far, from its input on, and `depth` counts the regions around the op.
    fn step(&self, values: &[ValueId], x: ValueId, depth: usize) -> Result<ValueId> {
        let other = self.pick(values);
        let result = match self.below(if depth < DEEPEST_REGION { 14 } else { 12 }) {
            0..2 => self.layer(x),
            2..5 => self.movement(x, other),
            5..9 => self.arithmetic(x, other),
            9 => self.discontinuous(x, values[0]),
            10 => self.decomposed(x),
            11 => self.transformer(x),
            _ => self.branch_or_loop(values, x, depth),
        }?;
        let count = Dim::product(&self.b.dims(result));
        let is_modest =
            |sizes| at_sizes(&count, sizes, Some(4)).known().is_some_and(|count| (1..MOST_ELEMENTS).contains(&count));
        ensure!((1..6).contains(&self.b.rank(result)) && SIZES.into_iter().all(is_modest), "too large or empty");
        Ok(result)
    }
}

/// A graph on one input of shape `[n, h, w, 4]`. For an even seed every step is an output, and otherwise every fourth.
pub fn random_graph(seed: u64) -> Graph {
    let maker = Maker { b: Builder::default(), rng: fastrand::Rng::with_seed(seed).into() };
    let dims = SYMBOLS.iter().map(|name| Symbol::input(name).into()).chain([4.into()]).collect();
    let mut values = vec![maker.b.input("x", Type::new(DType::F32, dims))];
    while values.len() <= STEPS {
        let mark = maker.b.mark();
        let x = maker.pick(&values[values.len().saturating_sub(2)..]);
        match maker.step(&values, x, 0) {
            Ok(value) => values.push(value),
            Err(_) => maker.b.undo(mark),
        }
    }
    // Fusions need values that nothing else uses, so some are left out.
    let outputs = values.iter().enumerate().skip(1).filter(|(index, _)| seed.is_multiple_of(2) || index % 4 == 0);
    let outputs = outputs.map(|(index, &value)| Port { name: format!("y{index}"), value }).collect();
    maker.b.finish(outputs)
}
