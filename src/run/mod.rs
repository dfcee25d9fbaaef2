//! All data that the other modules share: what was asked, what was measured, and what it means.

mod allocations;
mod answer;
mod catalogue;
mod device;
mod diagnosis;
mod error;
mod explanation;
mod file;
mod plan;
mod probe;
mod request;
pub mod size;
pub mod text;
mod trace;

pub use allocations::*;
pub use answer::*;
pub use catalogue::*;
pub use device::*;
pub use diagnosis::*;
pub use error::*;
pub use explanation::*;
pub use file::*;
pub use plan::*;
pub use probe::*;
pub use request::*;
pub use trace::*;

#[cfg(test)]
pub mod samples;
