//! Seeded random graphs of all the primitives, with free dimensions that may be 0, branches and loops. Inferred shapes must equal
//! executed ones, and no pass may change a result.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::task::{Context, Poll, Waker};

use tensorlathe_builder::{Builder, clamped_range};
use tensorlathe_core::{Model, OpenOptions};
use tensorlathe_files::Files;
use tensorlathe_ir::prim::*;
use tensorlathe_ir::{DType, Dim, Graph, Port, Result, Symbol, Tensor, Type, ValueId, bail, ensure, invalid, verify};
use tensorlathe_passes::{PASSES, decompose, kernels, run};
use tensorlathe_runtime::Session;

const GRAPHS: u64 = 400;
/// The values of `n`, `h` and `w`.
const SIZES: [[usize; 3]; 3] = [[1, 9, 12], [3, 6, 7], [2, 8, 8]];
/// Each graph is also run at one of these.
const EMPTY_SIZES: [[usize; 3]; 4] = [[0, 8, 8], [2, 0, 8], [2, 8, 0], [0, 0, 8]];
const SYMBOLS: [&str; 3] = ["n", "h", "w"];
const MOST_ELEMENTS: i64 = 4000;

/// A run on the CPU never waits.
fn at_once<T>(run: impl Future<Output = T>) -> T {
    match std::pin::pin!(run).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => panic!("a run on the CPU has waited"),
    }
}

struct Maker {
    b: Builder,
    rng: RefCell<fastrand::Rng>,
}

fn at_sizes(dim: &Dim, sizes: [usize; 3], others: Option<i64>) -> Dim {
    let own = |symbol: &Symbol| SYMBOLS.iter().position(|name| *name == symbol.name()).map(|at| sizes[at].into());
    dim.substitute(&|symbol| own(symbol).or(others.map(Dim::from)))
}

impl Maker {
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
        Ok(self.b.constant(Tensor::new(
            &shape,
            (0..shape.iter().product()).map(|_| self.rng.borrow_mut().f32() - 0.4).collect(),
        )?))
    }

    fn window(&self, x: ValueId) -> Result<Window> {
        let layout = self.pick(&[Layout::ChannelsFirst, Layout::ChannelsLast]);
        let count = self.b.rank(x).saturating_sub(2);
        layout.split(&self.b.ty(x))?;
        let kernel = self.numbers(count, &[1, 2, 3]);
        let explicit =
            Padding::Explicit(kernel.iter().map(|&size| (self.below(size as usize) as i64, size / 2)).collect());
        let padding = self.pick(&[Padding::Same, Padding::SameLower, explicit]);
        Ok(Window { layout, kernel, strides: self.numbers(count, &[1, 2]), dilations: vec![1; count], padding })
    }

    fn layer(&self, x: ValueId) -> Result<ValueId> {
        let b = &self.b;
        let mut window = self.window(x)?;
        let ty = self.b.ty(x);
        let (_, space, channels) = window.layout.split(&ty)?;
        let groups = self.pick(&[1, channels.known().unwrap_or(1)]);
        let kernel = window.kernel.iter().map(|&size| size.into());
        let filter =
            || self.weights(&kernel.clone().chain([channels / groups, (groups * 2).into()]).collect::<Vec<_>>());
        match self.below(4) {
            0 => {
                let kind = self.pick(&[Pooling::Max, Pooling::Average, Pooling::AverageWithPadding]);
                b.emit(Pool { kind, window, ceil: self.below(2) == 0 }, &[x])
            }
            1 => {
                let filter = filter()?;
                let crop = vec![Dim::from(self.below(2)); space.len()];
                let sizes = ConvTranspose::full_sizes(&window, space).iter().map(|size| size - &crop[0]).collect();
                b.emit(
                    ConvTranspose { window: Window { padding: window.no_padding(), ..window }, groups, crop, sizes },
                    &[x, filter],
                )
            }
            _ => {
                let filter = filter()?;
                window.dilations = self.numbers(space.len(), &[1, 1, 2]);
                b.emit(Conv { window, groups, activation: Activation::None }, &[x, filter])
            }
        }
    }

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
                let [start, end] = [(); 2].map(|()| Dim::from(self.pick(&[0, 1, -1, -3, 99])));
                b.slice(x, [(axis, clamped_range(&dims[axis], Some(&start), Some(&end), self.pick(&[1, 2, -1, -2]))?)])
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
            4 => b.reduce(
                self.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Max]),
                x,
                &[axis as i64],
                self.below(2) == 0,
            ),
            5 => b.emit(CumSum { axis, exclusive: self.below(2) == 0, reverse: self.below(2) == 0 }, &[x]),
            6 => b.softmax(x, axis as i64, self.below(2) == 0),
            7 => b.emit(LayerNorm { epsilon: Float(0.1) }, &[x, self.weights(last)?, self.weights(last)?]),
            8 => b.matmul(x, self.pick(&[Ok(other), self.weights(&[last[0].clone(), 3.into()])])?),
            9 => b.add(x, b.float_size(&dims[axis] - 1)?),
            10 if last[0].known().is_some_and(|length| length <= 16) => {
                b.emit(Fourier { onesided: self.below(2) == 0 }, &[x])
            }
            _ => b.add(x, b.mul(b.emit(Random { normal: true, dims }, &[])?, 0.0)?),
        }
    }

    /// What the passes look for.
    fn spelled(&self, x: ValueId) -> Result<ValueId> {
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

    /// A convolution of every second column, as TensorFlow spells it.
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

    /// Ops that a rounding error could tip decide by the input itself, which no pass changes.
    fn search(&self, x: ValueId, input: ValueId) -> Result<ValueId> {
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

    fn control(&self, values: &[ValueId], x: ValueId, depth: usize) -> Result<ValueId> {
        let b = &self.b;
        let seeds = [(); 2].map(|()| self.rng.borrow_mut().u64(..));
        // A loop's body is built several times, and must come out the same.
        let inner = |side: usize, x: ValueId| {
            let outer = self.rng.replace(fastrand::Rng::with_seed(seeds[side]));
            let result = self.step(values, x, depth + 1).and_then(|x| self.step(values, x, depth + 1));
            self.rng.replace(outer);
            result
        };
        let batch = b.sizes(DType::I32, &[], vec![Symbol::input("n").into()])?;
        if self.below(2) == 0 {
            return Ok(b.branch(b.less(batch, 2.0)?, &|| Ok(vec![inner(0, x)?]), &|| Ok(vec![inner(1, x)?]))?[0]);
        }
        let turn = |state: &[ValueId]| Ok(vec![b.add(state[0], 1.0)?, inner(0, state[1])?]);
        Ok(b.repeat_while(&[b.scalar(DType::I32, 1.0)?, x], &|state| b.less(state[0], batch), &turn)?[1])
    }

    fn step(&self, values: &[ValueId], x: ValueId, depth: usize) -> Result<ValueId> {
        let other = self.pick(values);
        let result = match self.below(if depth < 2 { 13 } else { 11 }) {
            0..2 => self.layer(x),
            2..5 => self.movement(x, other),
            5..9 => self.arithmetic(x, other),
            9 => self.search(x, values[0]),
            10 => self.spelled(x),
            _ => self.control(values, x, depth),
        }?;
        let count = Dim::product(&self.b.dims(result));
        let is_modest =
            |sizes| at_sizes(&count, sizes, Some(4)).known().is_some_and(|count| (1..MOST_ELEMENTS).contains(&count));
        ensure!((1..6).contains(&self.b.rank(result)) && SIZES.into_iter().all(is_modest), "too large or empty");
        Ok(result)
    }
}

/// A graph whose every step is an output.
fn random_graph(seed: u64) -> Graph {
    let maker = Maker { b: Builder::default(), rng: fastrand::Rng::with_seed(seed).into() };
    let dims = SYMBOLS.iter().map(|name| Symbol::input(name).into()).chain([4.into()]).collect();
    let mut values = vec![maker.b.input("x", Type::new(DType::F32, dims))];
    while values.len() < 9 {
        let mark = maker.b.mark();
        let x = maker.pick(&values[values.len().saturating_sub(2)..]);
        match maker.step(&values, x, 0) {
            Ok(value) => values.push(value),
            Err(_) => maker.b.undo(mark),
        }
    }
    // Fusions need values that nothing else uses, so some are left out.
    let outputs = values.iter().enumerate().skip(1).filter(|(at, _)| seed.is_multiple_of(2) || at % 4 == 0);
    let outputs = outputs.map(|(at, &value)| Port { name: format!("y{at}"), value }).collect();
    maker.b.finish(outputs)
}

fn execute(graph: &Graph, input: &Tensor, optimizes: bool) -> Result<Vec<Tensor>> {
    let mut session =
        Session::new(graph, &Default::default(), &|graph| kernels::prepare(graph, optimizes, &Default::default()))?;
    Ok(at_once(session.run(std::slice::from_ref(input), None, &|_| {}))?.0)
}

fn assert_same(actual: &[Tensor], expected: &[Tensor], what: &str) {
    for (actual, expected) in actual.iter().zip(expected) {
        assert_eq!(actual.ty(), expected.ty(), "{what}");
        let largest =
            expected.to_floats().into_iter().filter(|x| x.is_finite()).fold(1e-3, |most, x| x.abs().max(most));
        let is_near = |(a, b): (f64, f64)| a == b || (a - b).abs() <= 1e-4 * largest || (a.is_nan() && b.is_nan());
        assert!(actual.to_floats().into_iter().zip(expected.to_floats()).all(is_near), "{what}");
    }
}

fn note_ops(graph: &Graph, seen: &mut BTreeSet<String>) {
    for node in graph.live_nodes() {
        seen.insert(format!("prim.{}", node.op.name()));
        node.op.regions().into_iter().for_each(|region| note_ops(region, seen));
    }
}

/// Panics unless that holds. `core/tests` calls it, since a test in here would have the whole crate compiled again.
#[test]
fn shapes_hold_and_passes_change_nothing() {
    let mut seen = BTreeSet::new();
    let mut active_passes = BTreeSet::new();
    let mut runs = 0;
    let mut empty_runs = 0;
    for seed in 0..GRAPHS {
        let graph = random_graph(seed);
        assert_eq!(verify(&graph), [], "seed {seed}");
        let mut variants: Vec<(&str, Graph)> =
            PASSES.iter().map(|(name, _)| (*name, run(&graph, &[name]).unwrap())).collect();
        let ops = |graph: &Graph| graph.live_nodes().iter().map(|node| node.op.name()).collect::<Vec<_>>();
        let rebuilt = ops(&tensorlathe_passes::rewrite(&graph, |_, _, _| Ok(None)).unwrap());
        active_passes.extend(variants.iter().filter(|(_, variant)| ops(variant) != rebuilt).map(|(name, _)| *name));
        variants.push(("all passes", run(&graph, &PASSES.iter().map(|(name, _)| *name).collect::<Vec<_>>()).unwrap()));
        let text = tensorlathe_mlir::print(&graph).unwrap();
        let model = Model::open(&Files::from_bytes("random.mlir", text.clone()), &OpenOptions::default()).unwrap();
        // Reading the text may show that a graph cannot run at any size.
        let reread = model.lowered.complete_graph();
        variants.extend(reread.iter().map(|&graph| ("the text form", graph.clone())));
        for sizes @ [n, h, w] in SIZES.into_iter().chain([EMPTY_SIZES[seed as usize % EMPTY_SIZES.len()]]) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let input =
                Tensor::new(&[n, h, w, 4], (0..n * h * w * 4).map(|_| 2.0 * rng.f32() - 1.0).collect()).unwrap();
            // A graph may demand more of its sizes than they give.
            let Ok(expected) = execute(&graph, &input, false) else { continue };
            assert!(reread.is_ok() || sizes.contains(&0), "seed {seed} does not read back:\n{text}");
            runs += 1;
            empty_runs += u64::from(sizes.contains(&0));
            note_ops(&graph, &mut seen);
            for (port, tensor) in graph.outputs.iter().zip(&expected) {
                let dims = &graph.ty(port.value).dims;
                let agrees = |(dim, &size): (&Dim, &usize)| {
                    at_sizes(dim, sizes, None).known().is_none_or(|own| own == size as i64)
                };
                let holds = dims.len() == tensor.shape().len() && dims.iter().zip(tensor.shape()).all(agrees);
                assert!(holds, "seed {seed}: {dims:?} is {:?} at {sizes:?}", tensor.shape());
            }
            for (name, variant) in &variants {
                let what = format!("seed {seed} after {name} at {sizes:?}");
                assert_same(&execute(variant, &input, false).expect(&what), &expected, &what);
            }
            let what = format!("seed {seed} with fused kernels at {sizes:?}");
            assert_same(&execute(&graph, &input, true).expect(&what), &expected, &what);
        }
    }
    assert!(runs > 2 * GRAPHS, "only {runs} runs succeeded");
    assert!(empty_runs > GRAPHS / 4, "only {empty_runs} runs on empty inputs succeeded");
    assert_eq!(active_passes, PASSES.iter().map(|(name, _)| *name).collect(), "a pass never changed a graph");
    let missing: Vec<&str> =
        Prim::TEXT_NAMES.split_whitespace().chain(["prim.if", "prim.while"]).filter(|op| !seen.contains(*op)).collect();
    assert_eq!(missing, [""; 0]);
}
