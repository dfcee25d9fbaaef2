//! Predicting the peak of a batch that has not run.

use super::{Bracket, Search, last_that};
use crate::run::{Forecast, LARGEST_BATCH, Outcome, Probe, size};

/// The peak as a curve of tensors, which is smooth, plus an overhead, which is not.
pub struct Predictor<'a> {
    anchor_batch: u64,
    anchor_bytes: u64,
    pub bytes_per_sample: f64,
    /// Only if it agrees with what was measured.
    curve: Option<&'a Forecast>,
    index_limit: Option<&'a Forecast>,
    overhead_bytes: u64,
    trusted: bool,
    /// The probes count their tensors, so a failure will show its overhead.
    pub counted: bool,
}

impl<'a> Predictor<'a> {
    /// `None` until two passes show memory growing.
    pub fn new(search: &Search<'a>, probes: &[Probe]) -> Option<Self> {
        let bracket = Bracket::of(probes);
        let counted = bracket.passes.iter().all(|probe| probe.tensor_peak_bytes.is_some());
        let reading =
            |probe: &&Probe| Some((probe.batch, if counted { probe.tensor_peak_bytes } else { probe.peak_bytes }?));
        let points: Vec<(u64, u64)> = bracket.passes.iter().filter_map(reading).collect();
        let (&(anchor_batch, anchor_bytes), earlier) = points.split_last()?;
        // Neighbouring batches differ by little more than noise, so the slope is taken over a wide span.
        // Resident memory drops where malloc changes its ways, and then only the widest span is safe.
        let drops = points.windows(2).any(|pair| pair[0].1 > pair[1].1 + pair[1].1 / 100);
        let base = earlier
            .iter()
            .rposition(|point| point.0 <= anchor_batch / 2 && !drops)
            .or((!earlier.is_empty()).then_some(0))?;
        let slope = |from: (u64, u64), to: (u64, u64)| (to.1 as f64 - from.1 as f64) / (to.0 - from.0) as f64;
        let bytes_per_sample = slope(earlier[base], (anchor_batch, anchor_bytes));
        if bytes_per_sample <= 0.0 {
            return None;
        }
        let agrees = |other: f64| (other / bytes_per_sample - 1.0).abs() < 0.05;
        let straight = base > 0 && agrees(slope(earlier[base - 1], earlier[base]));
        let curve = search.forecast.filter(|forecast| {
            let at = |batch| (batch, forecast.tensor_peak_bytes(batch));
            counted && agrees(slope(at(earlier[base].0), at(anchor_batch)))
        });
        Some(Self {
            anchor_batch,
            anchor_bytes,
            bytes_per_sample,
            curve,
            index_limit: search.forecast.filter(|_| search.index_limited),
            overhead_bytes: if counted { overhead(search, &bracket) } else { 0 },
            counted,
            trusted: straight || curve.is_some(),
        })
    }

    pub fn peak_bytes(&self, batch: u64) -> u64 {
        let growth = match self.curve {
            Some(curve) => curve.tensor_peak_bytes(batch) as f64 - curve.tensor_peak_bytes(self.anchor_batch) as f64,
            None => self.bytes_per_sample * (batch as f64 - self.anchor_batch as f64),
        };
        ((self.anchor_bytes as f64 + growth).round() as u64).saturating_add(self.overhead_bytes)
    }

    /// The largest batch predicted to fit under `cap_bytes`.
    pub fn boundary(&self, cap_bytes: u64) -> u64 {
        last_that(LARGEST_BATCH, |batch| {
            self.peak_bytes(batch) <= cap_bytes
                && self.index_limit.is_none_or(|forecast| forecast.within_index_limit(batch))
        })
    }

    /// The largest batch worth aiming at. A slope that may be noise is followed only a little way.
    pub fn reach(&self) -> u64 {
        if self.trusted { LARGEST_BATCH } else { self.anchor_batch.saturating_mul(6) }
    }
}

/// What the process will hold beside its tensors near the boundary.
fn overhead(search: &Search, bracket: &Bracket) -> u64 {
    let of_pass = |probe: &&Probe| {
        let inside = if search.reserving {
            probe.reserved_peak_bytes.or(probe.tensor_peak_bytes)
        } else {
            probe.tensor_peak_bytes
        };
        Some(probe.peak_bytes?.saturating_sub(inside?))
    };
    let nearest = bracket
        .passes
        .last()
        .filter(|probe| probe.peak_bytes.is_some_and(|peak| peak > search.cap_bytes / 10 * 9) && !search.reserving);
    let refusal = bracket.failure.filter(|probe| probe.outcome == Outcome::OutOfMemory).and_then(|probe| probe.refusal);
    let at_failure = refusal
        .map(|refusal| refusal.needed_bytes.saturating_sub(refusal.tensor_bytes()))
        .filter(|bytes| *bytes >= size::MIB);
    // Small batches leave more freed memory resident than large ones, so their least is the best guess.
    nearest.and_then(of_pass).or(at_failure).or(bracket.passes.iter().filter_map(of_pass).min()).unwrap_or(0)
}
