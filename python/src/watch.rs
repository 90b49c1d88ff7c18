//! Does work without the GIL, and takes it now and then to check for Ctrl+C and to report progress.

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
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// A child of `fork` has none of its parent's threads, so there are none to share work with.
static HAS_FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// When the GIL is next to be taken.
    static NEXT_POLL: Cell<Instant> = Cell::new(Instant::now());
    /// The state of the work that is under way on this thread.
    static WATCH: RefCell<Watch> = RefCell::default();
}

#[derive(Default)]
struct Watch {
    on_progress: Option<Py<PyAny>>,
    /// The share of the work that is done.
    share: f32,
    warnings: Vec<String>,
    /// What Python raised meanwhile. It stops the work.
    raised: Option<PyErr>,
}

/// The console of a call from Python. It keeps warnings for the end of the work, and drops the command's remarks.
pub struct Listener;

impl Console for Listener {
    fn print_part(&self, text: &str) -> Result<bool> {
        in_python(|py| {
            let stdout = py.import("sys")?.getattr("stdout")?;
            stdout.call_method1("write", (text,))?;
            stdout.call_method0("flush").map(|_| true)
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

/// Python calls this in the child of a `fork`.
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
        NEXT_POLL.set(Instant::now());
        Error::new("the work was stopped")
    })
}

/// The work calls this often, so it looks at Python only when that is due.
fn should_stop() -> bool {
    if Instant::now() < NEXT_POLL.get() {
        return false;
    }
    let has_raised = WATCH.with_borrow(|watch| watch.raised.is_some());
    if has_raised || in_python(poll_python).is_err() {
        return true;
    }
    NEXT_POLL.set(Instant::now() + POLL_PERIOD);
    false
}

/// Runs Python's signal handlers and the progress callback, either of which may raise.
fn poll_python(py: Python) -> PyResult<()> {
    py.check_signals()?;
    let on_progress = WATCH.with_borrow(|watch| watch.on_progress.as_ref().map(|callable| callable.clone_ref(py)));
    if let Some(on_progress) = on_progress {
        let share = WATCH.with_borrow(|watch| watch.share);
        on_progress.call1(py, (share,))?;
    }
    Ok(())
}

/// Does `work`, and then issues its warnings or raises its error.
pub fn watched<T: Send>(
    py: Python,
    on_progress: Option<Py<PyAny>>,
    work: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    // Python code that is called from within work may start other work.
    let outer_watch = WATCH.replace(Watch { on_progress, ..Watch::default() });
    NEXT_POLL.set(Instant::now() + POLL_PERIOD);
    limit_threads(usize::MAX);
    let outcome = py.detach(|| interrupt::until(should_stop, work));
    let Watch { warnings, raised, .. } = WATCH.replace(outer_watch);
    if let Some(raised) = raised {
        return Err(raised);
    }
    for warning in warnings {
        py.import("tensorlathe._errors")?.call_method1("warn", (warning,))?;
    }
    let Ok(result) = outcome else { return Err(PyKeyboardInterrupt::new_err(())) };
    result.map_err(|error| exception(py, &error))
}
