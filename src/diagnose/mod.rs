//! From a failure's facts to a cause and fixes, for batchfit's own runs and for logs alike. Pure.

mod advice;
mod allocations;
mod cause;
mod fixes;
mod leak;
mod log;

use crate::run::{Cause, Forecast, Probe, Refusal, Run, Trace};
pub use allocations::report;
pub use leak::judge_soak;
pub use log::explain;

/// All that is known about one of batchfit's own probes that ran out of memory.
pub struct Evidence<'a> {
    pub run: &'a Run,
    pub failure: &'a Probe,
    /// A traced pass at the same batch, or why there is none.
    pub trace: Result<&'a Trace, String>,
    /// What the traced process held when it stopped.
    pub traced_refusal: Option<Refusal>,
    pub forecast: Option<&'a Forecast>,
    /// The predicted peak of a batch.
    pub peak_at: &'a dyn Fn(u64) -> Option<u64>,
    pub weights_bytes: Option<u64>,
    pub stated_cause: Option<Cause>,
    /// The user asked for this very batch.
    pub checking: bool,
}
