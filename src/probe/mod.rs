//! The parent's side of a probe: the probers, and the one supervisor that they share.

mod cards;
mod command;
mod hook;
mod output;
mod supervisor;
mod worker;

use crate::run::{Cause, Device, Input, Probe, Request, Result, Trace};
pub use command::CommandProber;
pub use supervisor::{Program, WORDS_FILE};
pub use worker::WorkerProber;

/// Turns a request into a probe, and hides all processes, devices and frameworks.
pub trait Prober {
    /// A workload's failure is an outcome. `None` means that batchfit was interrupted.
    fn probe(&mut self, request: &Request, device: &Device) -> Result<Option<Probed>>;
}

/// A probe, and what else came of it.
#[derive(Clone, Debug, Default)]
pub struct Probed {
    pub probe: Probe,
    pub trace: Option<Trace>,
    /// Seconds since the start, and the bytes then held.
    pub held: Vec<(f64, u64)>,
    /// The input flags as they were applied, where only the loaded model could settle them.
    pub input: Option<Input>,
    /// A cause that the failure's wording gives.
    pub stated_cause: Option<Cause>,
}
