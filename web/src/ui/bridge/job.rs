//! A panel's long job. Each has a worker of its own, so the graph stays live, and cancelling just ends the worker.

use super::client::{Client, Worker};

/// Each message from a job carries its number, since some may still arrive after it was cancelled.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct JobNumber(usize);

/// The one job that a panel has under way, if any.
#[derive(Default)]
pub struct Job {
    number: JobNumber,
    worker: Option<Worker>,
}

impl Job {
    /// Cancels the job under way, and starts a worker for the next.
    pub fn start(&mut self) -> (JobNumber, Client) {
        self.stop();
        let worker = self.worker.insert(Worker::start());
        (self.number, worker.client())
    }

    /// Ends the worker, whether it has finished or not. Any message that is still to come from it is stale.
    pub fn stop(&mut self) {
        let JobNumber(count) = &mut self.number;
        *count += 1;
        self.worker = None;
    }

    pub fn is_running(&self) -> bool {
        self.worker.is_some()
    }

    pub fn is_stale(&self, number: JobNumber) -> bool {
        number != self.number
    }
}
