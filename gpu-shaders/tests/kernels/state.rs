//! Caches that are fed back from run to run: what they compute, what they copy, and what they survive.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use fastrand::Rng;
use pollster::block_on;
use tensorlathe_core::{Files, Model, OpenOptions, Placement, Runner};
use tensorlathe_gpu::{Gpu, Tuning};
use tensorlathe_ir::{DType, Tensor};

use crate::harness::{assert_close, random_floats};

/// Counts what each thread allocates, since no copy of a cache on the host can do without that.
struct Counting;

thread_local! {
    static ALLOCATED_BYTES: Cell<u64> = const { Cell::new(0) };
}

// SAFETY: all calls are passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + layout.size() as u64);
        // SAFETY: the caller keeps to `alloc`'s rules.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const DEPTH: usize = 32;
/// The first run brings this many tokens, and each later one a single token.
const PROMPT: usize = 1500;
const FIXED_LENGTH: usize = 1600;
const PROMPT_BYTES: u64 = (2 * 2 * PROMPT * DEPTH * 4) as u64;

/// A way in which `%present` follows from `%past` and `%new`, which are `[2, 2, tokens, DEPTH]`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Edit {
    Append,
    AppendInBranch,
    /// The two sequences differ in length, so the shorter one is overwritten where the cache has grown before.
    GrowAndWrite,
    Write,
    Scatter,
    /// As PyTorch's `index_copy` is lowered.
    MovedScatter,
}

const EDITS: [Edit; 6] =
    [Edit::Append, Edit::AppendInBranch, Edit::GrowAndWrite, Edit::Write, Edit::Scatter, Edit::MovedScatter];

impl Edit {
    fn text(self) -> &'static str {
        match self {
            Self::Append => r#"%present = "prim.concat"(%past, %new) {axis = 2} ANY"#,
            Self::AppendInBranch => {
                r#"%present = "prim.if"(%appends) ({
                    %longer = "prim.concat"(%past, %new) {axis = 2} ANY
                    "prim.yield"(%longer) : () -> ()
                }, { "prim.yield"(%new) : () -> () }) ANY"#
            }
            Self::GrowAndWrite => {
                r#"%present = "prim.cache_write"(%past, %new, %starts) {axis = 2, grows_to = "past+tokens"} ANY"#
            }
            Self::Write => r#"%present = "prim.cache_write"(%past, %new, %starts) {axis = 2} ANY"#,
            Self::Scatter => {
                r#"%flat = "prim.reshape"(%past) {dims = ["4*past", 32]} ANY
                %written = "prim.scatter"(%flat, %rows, %new) {} ANY
                %present = "prim.reshape"(%written) {dims = [2, 2, "past", 32]} ANY"#
            }
            Self::MovedScatter => {
                r#"%moved = "prim.transpose"(%past) {perm = [2, 0, 1, 3]} ANY
                %updates = "prim.transpose"(%new) {perm = [2, 0, 1, 3]} ANY
                %written = "prim.scatter"(%moved, %positions, %updates) {} ANY
                %present = "prim.transpose"(%written) {perm = [1, 2, 0, 3]} ANY"#
            }
        }
    }

    /// The lookup comes last, so that a bad `%pick` fails a run that has already changed its cache.
    fn model(self, float: &str) -> Model {
        let text = format!(
            r#"func.func @main(%queries: tensor<2x4x1x32xFLOAT>, %new: tensor<2x2x?x32xFLOAT, ["tokens"]>,
                %past: tensor<2x2x?x32xFLOAT, ["past"]>, %starts: tensor<2xi32>, %rows: tensor<2x2x?x1xi32, ["tokens"]>,
                %positions: tensor<?x1xi32, ["tokens"]>, %appends: tensor<i1>, %pick: tensor<2xi32>) -> (tensor<*xFLOAT>, tensor<*xFLOAT>) {{
                {}
                %mixed = "prim.attention"(%queries, %present, %present) {{scale = 4.0}} ANY
                %y = "prim.gather"(%mixed, %pick) {{axis = 0, wraps = false}} ANY
                return %y, %present
            }}"#,
            self.text()
        );
        let text = text.replace("ANY", ": () -> tensor<*xFLOAT>").replace("FLOAT", float);
        Model::open(&Files::from_bytes("decoder.mlir", text), &OpenOptions::default()).unwrap()
    }
}

type Inputs = Vec<(String, Tensor)>;

/// A decoder whose cache is fed back, beside one on the CPU that is handed its cache as a plain tensor.
struct Decoding {
    edit: Edit,
    dtype: DType,
    runner: Runner,
    reference: Runner,
    gpu: Option<Rc<Gpu>>,
    rng: Rng,
    /// The reference's cache, and how many tokens have been written to it.
    past: Tensor,
    tokens: usize,
}

impl Decoding {
    fn start(edit: Edit, dtype: DType, gpu: Option<Rc<Gpu>>) -> Self {
        let model = edit.model(if dtype == DType::F16 { "f16" } else { "f32" });
        let mut runner = model.runner(gpu.clone().map(|gpu| gpu as _));
        runner.feed_back(&[(model.overview().outputs[1].name.clone(), "past".into())]).unwrap();
        let past = Tensor::new(&[], vec![0.0f32]).unwrap();
        let mut decoding =
            Self { edit, dtype, runner, reference: model.runner(None), gpu, rng: Rng::with_seed(1), past, tokens: 0 };
        decoding.prompt();
        decoding
    }

    /// Starts a sequence.
    fn prompt(&mut self) {
        let length =
            if matches!(self.edit, Edit::Write | Edit::Scatter | Edit::MovedScatter) { FIXED_LENGTH } else { 0 };
        self.past = self.floats(&[2, 2, length, DEPTH]);
        self.tokens = 0;
        let mut inputs = self.inputs(PROMPT, 0, 0);
        inputs.push(("past".into(), self.past.clone()));
        self.run(inputs, PROMPT);
    }

    fn floats(&mut self, shape: &[usize]) -> Tensor {
        random_floats(&mut self.rng, shape).cast(self.dtype).unwrap()
    }

    fn inputs(&mut self, tokens: usize, start: usize, pick: i32) -> Inputs {
        let rows = (0..4).flat_map(|head| (0..tokens).map(move |token| (head * FIXED_LENGTH + start + token) as i32));
        let inputs = [
            ("queries", self.floats(&[2, 4, 1, DEPTH])),
            ("new", self.floats(&[2, 2, tokens, DEPTH])),
            ("starts", Tensor::new(&[2], vec![start as i32, start as i32 - 7]).unwrap()),
            ("rows", Tensor::new(&[2, 2, tokens, 1], rows.collect()).unwrap()),
            ("positions", Tensor::new(&[tokens, 1], (start as i32..).take(tokens).collect()).unwrap()),
            ("appends", Tensor::from_ints(DType::Bool, &[], vec![1]).unwrap()),
            ("pick", Tensor::new(&[2], vec![1, pick]).unwrap()),
        ];
        inputs.map(|(name, tensor)| (name.to_string(), tensor)).into()
    }

    /// Checks a run against the reference. Gives its placement, and the bytes that it took on both sides.
    fn run(&mut self, mut inputs: Inputs, tokens: usize) -> (Placement, u64) {
        let bytes_so_far = || ALLOCATED_BYTES.get() + self.gpu.as_ref().map_or(0, |gpu| gpu.allotted_bytes());
        let bytes_before = bytes_so_far();
        let run = block_on(self.runner.run(&inputs, &|_| {})).unwrap();
        // A device that has been opened again counts from zero.
        let bytes = bytes_so_far().saturating_sub(bytes_before);

        inputs.push(("past".into(), self.past.clone()));
        let mut expected = block_on(self.reference.run(&inputs, &|_| {})).unwrap().outputs;
        (_, self.past) = expected.pop().unwrap();
        self.tokens += tokens;
        assert_eq!(run.outputs.len(), 1);
        let tolerance = if self.dtype == DType::F16 { 1e-3 } else { 2e-5 };
        assert_close(&run.outputs[0].1, &expected[0].1, tolerance, &format!("{:?} at {}", self.edit, self.tokens));
        (run.placement, bytes)
    }

    fn step(&mut self) -> (Placement, u64) {
        let inputs = self.inputs(1, self.tokens, 0);
        self.run(inputs, 1)
    }

    /// Inputs that overwrite early tokens with keys that every later query would notice.
    fn spoiling_inputs(&mut self, pick: i32) -> Inputs {
        let mut inputs = self.inputs(3, 10, pick);
        let loud = inputs[1].1.to_floats().into_iter().map(|x| 100.0 * x);
        inputs[1].1 = Tensor::from_floats(self.dtype, &[2, 2, 3, DEPTH], loud).unwrap();
        inputs
    }

    fn assert_steps_copy_no_cache(&mut self) {
        for _ in 0..5 {
            let (placement, bytes) = self.step();
            let label = format!("{:?} took {bytes} bytes, with {placement:?}", self.edit);
            assert!(bytes < PROMPT_BYTES / 4 && placement.bytes_copied < 4096, "{label}");
            assert!(self.gpu.is_none() || (placement.cpu_ops == 0 && placement.readbacks == 1), "{label}");
        }
    }
}

fn on_each_backend(case: impl Fn(Edit, Option<Rc<Gpu>>)) {
    let gpu = Rc::new(block_on(Gpu::open_with(Some(Tuning::Hardware))).unwrap());
    for edit in EDITS {
        case(edit, None);
        case(edit, Some(gpu.clone()));
    }
}

#[test]
fn a_step_copies_no_cache() {
    on_each_backend(|edit, gpu| {
        for dtype in [DType::F32, DType::F16] {
            let mut decoding = Decoding::start(edit, dtype, gpu.clone());
            // The first step compiles shaders, and the prompt's result may lack room to grow.
            decoding.step();
            decoding.assert_steps_copy_no_cache();
        }
    });
}

#[test]
fn a_cache_moves_when_it_has_outgrown_its_room() {
    on_each_backend(|edit, gpu| {
        if matches!(edit, Edit::Append | Edit::GrowAndWrite) {
            let mut decoding = Decoding::start(edit, DType::F32, gpu);
            let inputs = decoding.inputs(PROMPT + 1, PROMPT, 0);
            decoding.run(inputs, PROMPT + 1);
            decoding.step();
            decoding.assert_steps_copy_no_cache();
        }
    });
}

#[test]
fn a_run_that_fails_or_is_cancelled_leaves_the_cache_as_it_was() {
    on_each_backend(|edit, gpu| {
        let mut decoding = Decoding::start(edit, DType::F32, gpu);
        decoding.step();
        let inputs = decoding.spoiling_inputs(2);
        let error = block_on(decoding.runner.run(&inputs, &|_| {})).err().unwrap();
        assert!(error.to_string().contains("the index 2 lies outside"), "{error}");
        decoding.step();

        // Python cancels a run by unwinding.
        let inputs = decoding.spoiling_inputs(0);
        let cancel_late = |share: f32| {
            if share > 0.6 {
                resume_unwind(Box::new(()));
            }
        };
        assert!(catch_unwind(AssertUnwindSafe(|| block_on(decoding.runner.run(&inputs, &cancel_late)))).is_err());
        decoding.assert_steps_copy_no_cache();
    });
}

#[test]
fn a_reset_or_a_given_cache_starts_another_sequence() {
    on_each_backend(|edit, gpu| {
        let mut decoding = Decoding::start(edit, DType::F32, gpu);
        decoding.step();
        decoding.prompt();
        decoding.step();
        decoding.runner.reset();
        let inputs = decoding.inputs(1, 0, 0);
        let error = block_on(decoding.runner.run(&inputs, &|_| {})).err().unwrap();
        assert!(error.to_string().contains("the input \"past\" is missing"), "{error}");
        decoding.prompt();
        decoding.step();
    });
}

#[test]
fn a_cache_that_is_lost_with_its_device_is_worked_out_again() {
    for edit in [Edit::Append, Edit::Write] {
        let gpu = Rc::new(block_on(Gpu::open()).unwrap());
        let mut decoding = Decoding::start(edit, DType::F32, Some(gpu.clone()));
        for is_noticed_first in [false, true] {
            decoding.step();
            gpu.destroy();
            if is_noticed_first {
                // Another model then opens the device again, which has none of the old buffers.
                Decoding::start(edit, DType::F32, Some(gpu.clone())).step();
            }
            let (placement, _) = decoding.step();
            assert!(placement.gpu_failure.is_some() && placement.gpu_ops == 0, "{placement:?}");
            let (placement, _) = decoding.step();
            assert!(placement.gpu_failure.is_none() && placement.gpu_ops > 0, "{placement:?}");
        }
    }
}

#[test]
fn state_is_read_back_seldom_and_then_survives_a_loss() {
    const SUM: &str = r#"func.func @main(%x: tensor<1xf32>, %sum: tensor<64xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
        %next = "prim.binary"(%sum, %x) {kind = "add"} : () -> tensor<*xf32>
        %top = "prim.reduce"(%next) {kind = "max", axes = [0]} : () -> tensor<*xf32>
        return %top, %next
    }"#;
    let gpu = Rc::new(block_on(Gpu::open()).unwrap());
    let model = Model::open(&Files::from_bytes("sum.mlir", SUM), &OpenOptions::default()).unwrap();
    let mut runner = model.runner(Some(gpu.clone()));
    runner.feed_back(&[(model.overview().outputs[1].name.clone(), "sum".into())]).unwrap();
    let one = ("x".to_string(), Tensor::new(&[1], vec![1.0f32]).unwrap());
    let mut inputs = vec![one, ("sum".into(), Tensor::new(&[64], vec![0.0f32; 64]).unwrap())];
    let mut runs_that_copied_state = Vec::new();
    for count in 1..=1100 {
        if count == 1100 {
            gpu.destroy();
        }
        let run = block_on(runner.run(&inputs, &|_| {})).unwrap();
        inputs.truncate(1);
        assert_eq!(run.outputs[0].1.to_floats(), [f64::from(count)]);
        if run.placement.bytes_copied > 8 {
            runs_that_copied_state.push(count);
        }
    }
    assert_eq!(runs_that_copied_state, [1, 1025]);
}
