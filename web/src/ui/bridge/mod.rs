//! All that lies outside the UI: the engines in their workers, the user's files, and the element around it.

mod client;
pub mod files;
mod host;
mod job;
mod parts;
mod props;
mod scoped;
mod session;

pub use client::{Client, Worker, default_threads, is_isolated, message_of, most_threads, settled};
pub use host::Host;
pub use job::{Finished, Job, Reporter, Task, use_job};
pub use parts::load_ui_part;
pub use props::{Counted, Incidental, Shared};
pub use scoped::{Pending, Reply, use_reply, use_scoped};
pub use session::{Session, use_answer, use_prepared};
