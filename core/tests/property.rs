//! Runs seeded random graphs, at sizes that include 0. Inferred shapes must equal executed ones, and no pass may change
//! a result.

mod random_graph;

use std::collections::BTreeSet;
use std::task::{Context, Poll, Waker};

use tensorlathe_core::{Files, Model, OpenOptions};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Dim, Graph, Result, Tensor, verify};
use tensorlathe_passes::{self as passes, PASSES};
use tensorlathe_runtime::{CpuNodes, Session};

use random_graph::{SIZES, at_sizes, random_graph};

const GRAPHS: u64 = 400;
/// Each graph is run at all of `SIZES`, and at one of these.
const EMPTY_SIZES: [[usize; 3]; 4] = [[0, 8, 8], [2, 0, 8], [2, 8, 0], [0, 0, 8]];

/// A run on the CPU never waits.
fn at_once<T>(run: impl Future<Output = T>) -> T {
    match std::pin::pin!(run).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => panic!("a run on the CPU has waited"),
    }
}

/// Whether a run fuses ops into larger kernels.
#[derive(PartialEq)]
enum Kernels {
    AsWritten,
    Fused,
}

fn execute(graph: &Graph, input: &Tensor, kernels: Kernels) -> Result<Vec<Tensor>> {
    let cpu_nodes = CpuNodes::new();
    let prepare = |graph: &Graph| passes::kernels::prepare(graph, kernels == Kernels::Fused, &cpu_nodes);
    let mut session = Session::new(graph, &cpu_nodes, &prepare)?;
    let (outputs, _) = at_once(session.run(std::slice::from_ref(input), None, &|_| {}))?;
    Ok(outputs)
}

fn random_input(seed: u64, [n, h, w]: [usize; 3]) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::new(&[n, h, w, 4], (0..n * h * w * 4).map(|_| 2.0 * rng.f32() - 1.0).collect()).unwrap()
}

fn assert_same(actual: &[Tensor], expected: &[Tensor], what: &str) {
    for (actual, expected) in actual.iter().zip(expected) {
        assert_eq!(actual.ty(), expected.ty(), "{what}");
        let finite = expected.to_floats().into_iter().filter(|x| x.is_finite());
        let scale = finite.fold(1e-3, |largest, x| x.abs().max(largest));
        let is_near = |(a, b): (f64, f64)| a == b || (a - b).abs() <= 1e-4 * scale || (a.is_nan() && b.is_nan());
        assert!(actual.to_floats().into_iter().zip(expected.to_floats()).all(is_near), "{what}");
    }
}

/// Asserts that the outputs of a run at `sizes` have the shapes that were inferred for them.
fn assert_inferred_shapes(graph: &Graph, outputs: &[Tensor], sizes: [usize; 3], seed: u64) {
    let agrees = |(dim, &size): (&Dim, &usize)| {
        at_sizes(dim, sizes, None).known().is_none_or(|inferred| inferred == size as i64)
    };
    for (port, tensor) in graph.outputs.iter().zip(outputs) {
        let dims = &graph.ty(port.value).dims;
        let holds = dims.len() == tensor.shape().len() && dims.iter().zip(tensor.shape()).all(agrees);
        assert!(holds, "seed {seed}: {dims:?} is {:?} at {sizes:?}", tensor.shape());
    }
}

fn pass_names() -> Vec<&'static str> {
    PASSES.iter().map(|(name, _)| *name).collect()
}

fn op_names(graph: &Graph) -> Vec<String> {
    graph.live_nodes().iter().map(|node| node.op.name().to_string()).collect()
}

/// What the random graphs have exercised. Without it, the test could pass by trying too little.
#[derive(Default)]
struct Tally {
    ops: BTreeSet<String>,
    /// The passes that have changed some graph.
    active_passes: BTreeSet<&'static str>,
    runs: u64,
    empty_runs: u64,
}

impl Tally {
    fn note_ops(&mut self, graph: &Graph) {
        for node in graph.live_nodes() {
            self.ops.insert(format!("prim.{}", node.op.name()));
            for region in node.op.regions() {
                self.note_ops(region);
            }
        }
    }

    fn assert_enough(&self) {
        assert!(self.runs > 2 * GRAPHS, "only {} runs succeeded", self.runs);
        assert!(self.empty_runs > GRAPHS / 4, "only {} runs on empty inputs succeeded", self.empty_runs);
        assert_eq!(self.active_passes, pass_names().into_iter().collect(), "a pass never changed a graph");
        let primitives = Prim::TEXT_NAMES.split_whitespace().chain(["prim.if", "prim.while"]);
        let missing: Vec<&str> = primitives.filter(|op| !self.ops.contains(*op)).collect();
        // These graphs hold no strings. The tests of lookup tables take that op through the passes, judged by runtimes.
        assert_eq!(missing, ["prim.lookup"]);
    }
}

/// The graph after each pass alone, and after all of them.
fn after_passes(graph: &Graph, tally: &mut Tally) -> Vec<(&'static str, Graph)> {
    let unchanged_ops = op_names(&passes::rewrite(graph, |_, _, _| Ok(None)).unwrap());
    let mut variants = Vec::new();
    for name in pass_names() {
        let variant = passes::run(graph, &[name]).unwrap();
        if op_names(&variant) != unchanged_ops {
            tally.active_passes.insert(name);
        }
        variants.push((name, variant));
    }
    variants.push(("all passes", passes::run(graph, &pass_names()).unwrap()));
    variants
}

fn check_graph(seed: u64, tally: &mut Tally) {
    let graph = random_graph(seed);
    assert_eq!(verify(&graph), [], "seed {seed}");
    let mut variants = after_passes(&graph, tally);

    let text = tensorlathe_mlir::print(&graph).unwrap();
    let model = Model::open(&Files::from_bytes("random.mlir", text.clone()), &OpenOptions::default()).unwrap();
    // Reading the text may show that a graph cannot run at any size.
    let reread = model.lowered.complete_graph();
    if let Ok(reread) = reread {
        variants.push(("the text form", reread.clone()));
    }

    for sizes in SIZES.into_iter().chain([EMPTY_SIZES[seed as usize % EMPTY_SIZES.len()]]) {
        let input = random_input(seed, sizes);
        // A graph may demand more of its sizes than they give.
        let Ok(expected) = execute(&graph, &input, Kernels::AsWritten) else { continue };
        let is_empty = sizes.contains(&0);
        assert!(reread.is_ok() || is_empty, "seed {seed} does not read back:\n{text}");
        tally.runs += 1;
        tally.empty_runs += u64::from(is_empty);
        tally.note_ops(&graph);

        assert_inferred_shapes(&graph, &expected, sizes, seed);
        for (name, variant) in &variants {
            let what = format!("seed {seed} after {name} at {sizes:?}");
            assert_same(&execute(variant, &input, Kernels::AsWritten).expect(&what), &expected, &what);
        }
        let what = format!("seed {seed} with fused kernels at {sizes:?}");
        assert_same(&execute(&graph, &input, Kernels::Fused).expect(&what), &expected, &what);
    }
}

#[test]
fn shapes_hold_and_passes_change_nothing() {
    let mut tally = Tally::default();
    for seed in 0..GRAPHS {
        check_graph(seed, &mut tally);
    }
    tally.assert_enough();
}
