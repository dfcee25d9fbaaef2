//! What a search must keep to, and what it knows beforehand.

use super::hint::Hint;
use crate::judge::Margin;
use crate::protocol::trace::Forecast;
use crate::run::Tuning;

#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub tuning: &'a Tuning,
    /// The cap, less the margin.
    pub allowed_bytes: u64,
    pub margin: Margin,
    /// Tensors must stay under the 32-bit index limit.
    pub index_limited: bool,
    /// The allocator takes the whole cap at the start, so the peak says nothing about need.
    pub reserving: bool,
    pub forecast: Option<&'a Forecast>,
    /// The boundary that the largest pass's blocks point to.
    pub foreseen: Option<u64>,
    pub hint: Hint,
    /// The user named a memory, a time or the batches, and so will wait for the boundary.
    pub boundary_asked_for: bool,
    pub max_latency_seconds: Option<f64>,
}

#[cfg(test)]
impl<'a> Terms<'a> {
    pub fn plain(tuning: &'a Tuning, allowed_bytes: u64) -> Self {
        Self {
            tuning,
            allowed_bytes,
            margin: Margin::default(),
            index_limited: false,
            reserving: false,
            forecast: None,
            foreseen: None,
            hint: Hint::default(),
            boundary_asked_for: true,
            max_latency_seconds: None,
        }
    }
}
