//! The native threads, which help the calling one with its tasks.
//!
//! A model's run is hundreds of kernels, many of which take less time than a sleeping thread needs to wake. So the
//! caller starts on its tasks at once, and a helper spins for a while before it sleeps. A general pool such as rayon's
//! does neither. `web/js/pool.js` works in the same way.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::Tasks;

/// A waiting thread keeps its core for this long. After that it lets any other thread go first.
const SELFISH_SPIN: Duration = Duration::from_micros(20);
/// After this long it sleeps.
const LONGEST_SPIN: Duration = Duration::from_millis(1);
/// How long a caller then sleeps between looks at its unfinished tasks.
const NAP: Duration = Duration::from_micros(50);

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
/// Zero stands for the number of cores.
static CHOSEN_THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static MOST_THREADS: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// The caller whose job is on the board holds this lock.
static HELPERS: Mutex<Vec<Thread>> = Mutex::new(Vec::new());
static BOARD: Board = Board {
    job: AtomicPtr::new(std::ptr::null_mut()),
    wanted_helpers: AtomicUsize::new(0),
    unclaimed: AtomicUsize::new(0),
    unfinished: AtomicUsize::new(0),
};

/// Where helpers look for work. It has a cache line to itself.
#[repr(align(128))]
struct Board {
    job: AtomicPtr<Job<'static>>,
    /// Only helpers with a number below this take part.
    wanted_helpers: AtomicUsize,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
}

struct Job<'a> {
    count: usize,
    run: Tasks<'a>,
    /// What a task has panicked with. The caller passes it on.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Sets how many threads the kernels use, with the calling one. Zero stands for the number of cores.
pub fn set_threads(count: usize) {
    CHOSEN_THREADS.store(count, Ordering::Relaxed);
}

/// From now on, the kernels that this thread starts use no more than `count` threads.
pub fn limit_threads(count: usize) {
    MOST_THREADS.set(count.max(1));
}

pub fn thread_count() -> usize {
    match CHOSEN_THREADS.load(Ordering::Relaxed) {
        0 => MOST_THREADS.get().min(*CORES),
        chosen => MOST_THREADS.get().min(chosen),
    }
}

pub fn fetch_add(word: &AtomicU32, addend: u32) -> u32 {
    word.fetch_add(addend, Ordering::Relaxed)
}

/// Has each task below `count` done once, and returns when all have ended.
pub fn share(count: usize, run: Tasks) {
    // While another caller has the helpers, the cores are busy anyway.
    let Ok(mut helpers) = HELPERS.try_lock() else { return (0..count).for_each(run) };
    let wanted_helpers = thread_count().min(count) - 1;
    start_helpers(&mut helpers, wanted_helpers);

    // A task keeps its work to itself.
    let most_threads = MOST_THREADS.replace(1);
    let job = Job { count, run, panic: Mutex::new(None) };
    BOARD.job.store(std::ptr::from_ref(&job).cast_mut().cast(), Ordering::Relaxed);
    BOARD.wanted_helpers.store(wanted_helpers, Ordering::Relaxed);
    BOARD.unfinished.store(count, Ordering::Relaxed);
    // The caller has claimed the first task, so that it gets the same rows of one kernel after another.
    BOARD.unclaimed.store(count - 1, Ordering::Release);
    helpers.iter().take(wanted_helpers).for_each(Thread::unpark);
    job.run_task(0);
    BOARD.unfinished.fetch_sub(1, Ordering::Release);
    work();
    let has_ended = || BOARD.unfinished.load(Ordering::Acquire) == 0;
    if !spin_until(has_ended) {
        while !has_ended() {
            thread::sleep(NAP);
        }
    }
    MOST_THREADS.set(most_threads);
    drop(helpers);
    if let Ok(Some(panic)) = job.panic.into_inner() {
        resume_unwind(panic);
    }
}

impl Job<'_> {
    fn run_task(&self, task: usize) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (self.run)(task)))
            && let Ok(mut first) = self.panic.lock()
        {
            first.get_or_insert(panic);
        }
    }
}

/// If the system refuses a thread, the others do its share.
fn start_helpers(helpers: &mut Vec<Thread>, count: usize) {
    for number in helpers.len()..count {
        let Ok(helper) = thread::Builder::new().spawn(move || help(number)) else { return };
        helpers.push(helper.thread().clone());
    }
}

fn help(number: usize) {
    limit_threads(1);
    let is_wanted =
        || BOARD.unclaimed.load(Ordering::Acquire) > 0 && number < BOARD.wanted_helpers.load(Ordering::Relaxed);
    loop {
        if spin_until(is_wanted) { work() } else { thread::park() }
    }
}

/// Claims tasks and does them, until there are none left.
fn work() {
    let one_fewer = |unclaimed: usize| unclaimed.checked_sub(1);
    while let Ok(unclaimed) = BOARD.unclaimed.fetch_update(Ordering::Acquire, Ordering::Relaxed, one_fewer) {
        // SAFETY: the job was posted before its tasks could be claimed, and its caller waits until this one has ended.
        let job = unsafe { &*BOARD.job.load(Ordering::Relaxed) };
        job.run_task(job.count - unclaimed);
        BOARD.unfinished.fetch_sub(1, Ordering::Release);
    }
}

/// Gives whether `holds` came true before it was time to sleep.
fn spin_until(holds: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        match start.elapsed() {
            waited if waited < SELFISH_SPIN => std::hint::spin_loop(),
            waited if waited < LONGEST_SPIN => thread::yield_now(),
            _ => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// Waits until no other test has the helpers, and has two tasks meet, which they can only do on two threads.
    fn on_two_threads(run: impl Fn(usize) + Sync) {
        set_threads(4);
        let both = Barrier::new(2);
        let has_met = AtomicUsize::new(0);
        while has_met.load(Ordering::Relaxed) == 0 {
            share(2, &|task| {
                if thread_count() == 1 {
                    both.wait();
                    has_met.store(1, Ordering::Relaxed);
                    run(task);
                }
            });
        }
    }

    #[test]
    fn each_task_of_each_caller_is_done_once() {
        set_threads(4);
        let call_often = || {
            for count in (2..9).cycle().take(3000) {
                let done: Vec<AtomicUsize> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                share(count, &|task| _ = done[task].fetch_add(1, Ordering::Relaxed));
                assert!(done.into_iter().all(|times| times.into_inner() == 1));
            }
        };
        thread::scope(|scope| _ = [scope.spawn(call_often), scope.spawn(call_often)]);
    }

    #[test]
    fn a_panic_of_a_helper_reaches_the_caller_and_leaves_the_pool_whole() {
        let panic = catch_unwind(|| on_two_threads(|task| assert!(task == 0, "the second task"))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"the second task"));
        // By now the helpers sleep.
        thread::sleep(20 * LONGEST_SPIN);
        let threads = Mutex::new(vec![]);
        on_two_threads(|_| threads.lock().unwrap().push(thread::current().id()));
        let threads = threads.into_inner().unwrap();
        assert_ne!(threads[0], threads[1]);
    }
}
