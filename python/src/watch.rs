//! Does work without the GIL, and takes it now and then to hear of Ctrl+C and to tell of progress.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use tensorlathe_cli::console::Console;
use tensorlathe_core::{Error, Result};
use tensorlathe_cpu as cpu;
use tensorlathe_ir::interrupt;

use crate::errors::exception;

/// Taking the GIL may mean waiting for another thread, so it is done no more often than this.
const PERIOD: Duration = Duration::from_millis(100);

/// A child of `fork` has none of its parent's threads, and would wait for them for ever.
static HAS_FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static NEXT_LOOK: Cell<Instant> = Cell::new(Instant::now());
    /// That of the work under way.
    static WATCH: RefCell<Watch> = RefCell::default();
}

#[derive(Default)]
struct Watch {
    on_progress: Option<Py<PyAny>>,
    share: f32,
    warnings: Vec<String>,
    /// What Python raised meanwhile. It stops the work.
    raised: Option<PyErr>,
}

/// Keeps warnings for the end of the work, and leaves out what the command would say of its doings.
pub struct Listener;

impl Console for Listener {
    fn print(&self, text: &str) -> Result<()> {
        in_python(|py| {
            let stdout = py.import("sys")?.getattr("stdout")?;
            stdout.call_method1("write", (format!("{text}\n"),))?;
            stdout.call_method0("flush").map(drop)
        })
    }

    fn tell(&self, _: &str) {}

    fn warn(&self, message: &str) {
        WATCH.with_borrow_mut(|watch| watch.warnings.push(message.into()));
    }

    fn progress(&self, share: f32) {
        WATCH.with_borrow_mut(|watch| watch.share = share);
    }
}

#[pyfunction]
pub fn after_fork() {
    HAS_FORKED.store(true, Ordering::Relaxed);
}

/// Until the work under way ends, its kernels use no more than `count` threads.
pub fn limit_threads(count: usize) {
    cpu::limit_threads(if HAS_FORKED.load(Ordering::Relaxed) { 1 } else { count });
}

/// Calls Python from within work. If it raises, the work is stopped and raises the same.
pub fn in_python<T>(call: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    Python::attach(call).map_err(|raised| {
        WATCH.with_borrow_mut(|watch| watch.raised = Some(raised));
        NEXT_LOOK.set(Instant::now());
        Error::new("the work was stopped")
    })
}

fn is_to_stop() -> bool {
    let now = Instant::now();
    if now < NEXT_LOOK.get() {
        return false;
    }
    let has_raised = WATCH.with_borrow(|watch| watch.raised.is_some());
    if has_raised || in_python(look).is_err() {
        return true;
    }
    NEXT_LOOK.set(Instant::now() + PERIOD);
    false
}

fn look(py: Python) -> PyResult<()> {
    py.check_signals()?;
    let on_progress = WATCH.with_borrow(|watch| watch.on_progress.as_ref().map(|callable| callable.clone_ref(py)));
    let share = WATCH.with_borrow(|watch| watch.share);
    on_progress.map_or(Ok(()), |callable| callable.call1(py, (share,)).map(drop))
}

/// Does `work`, and then issues its warnings or raises its error.
pub fn watched<T: Send>(
    py: Python,
    on_progress: Option<Py<PyAny>>,
    work: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    // Python code that is called from within work may start other work.
    let outer = WATCH.replace(Watch { on_progress, ..Watch::default() });
    NEXT_LOOK.set(Instant::now() + PERIOD);
    limit_threads(usize::MAX);
    let outcome = py.detach(|| interrupt::until(is_to_stop, work));
    let Watch { warnings, raised, .. } = WATCH.replace(outer);
    if let Some(raised) = raised {
        return Err(raised);
    }
    for warning in warnings {
        py.import("tensorlathe._errors")?.call_method1("warn", (warning,))?;
    }
    outcome.map_err(|_| PyKeyboardInterrupt::new_err(()))?.map_err(|error| exception(py, &error))
}
