//! Looking inside a run: its inputs, any tensor, where it goes wrong, and what an output depends on.
//!
//! Nothing is kept of a run but its inputs. A tensor is computed again, as the output of a copy of the model.

mod explain;
mod feed;
mod parting;
mod pictures;
mod reading;
mod trace;
mod trial;

pub use explain::{Explained, Explanation, Method};
pub use feed::{Fed, Feed, arrays};
pub(crate) use parting::parting_in_runtimes;
pub use parting::{Parting, parting};
pub use reading::{Look, MAPS_SHOWN, Reading};
pub use trace::{Start, is_finite, not_finite, stored_nans};
pub use trial::{Output, Summary, Trial};

type Gpu = Option<std::rc::Rc<dyn crate::Accelerator>>;
type Inputs = [(String, crate::Tensor)];
