//! All that lies outside the UI: the engines in their workers, the user's files, and the element around it.

mod client;
pub mod files;
mod host;
mod job;
mod parts;
mod props;
mod session;

pub use client::{Client, Worker, message_of, settled};
pub use host::Host;
pub use job::{Job, JobNumber};
pub use parts::{load_ui_part, time_for_background_downloads};
pub use props::{Counted, Shared};
pub use session::{Session, use_answer, use_prepared};
