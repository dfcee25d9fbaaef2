//! Where to aim, once passes have shown how memory rises.

use super::{Search, is_blurred};
use crate::run::{Method, Probe};
use crate::search::aim::Predictor;
use crate::search::recommend::still_rising;
use crate::size::last_that;

/// Aimed probes allowed before plain bisection takes over, which keeps the worst case logarithmic.
const AIMED_PROBES: usize = 7;
/// After more failures than this, a pool's boundary is not where its tensors point.
const BACK_OFFS: usize = 3;

impl Search<'_> {
    /// Where probes are spared, the first aim is just under the boundary, so that its pass is the answer.
    fn first_aim(&self, predictor: &Predictor, predicted: u64) -> Option<u64> {
        let (top, low) = (self.bracket.passes.last()?, self.bracket.low());
        let under = |most: u64| most.saturating_sub(self.precision(most) / 2);
        let aim = match self.past_the_holes() {
            Some(most) => most - most / 150,
            None if top.reserved_peak_bytes.is_some() || is_blurred(top) && self.by_heap().is_some() => {
                under(self.utmost()?)
            }
            None => {
                // Far below, the peak lies in the heap, and so shows nothing of what that keeps under a larger one.
                let is_unseen = top.peak_method == Some(Method::Resident) && predicted >= 2 * low;
                let forecast = self.terms.forecast.filter(|_| is_unseen);
                let kept = |batch| forecast.map_or(0, |forecast| forecast.kept_bytes(batch));
                let fits = |batch| predictor.peak_bytes(batch) + kept(batch) <= self.terms.allowed_bytes;
                under(last_that(predicted, fits))
            }
        };
        // A failure among the holes would hide every batch beyond them, however quick the probes.
        let is_due = self.is_sparing(aim) || self.past_the_holes().is_some();
        Some(aim).filter(|aim| self.bracket.failure.is_none() && is_due && *aim > low)
    }

    /// Resident memory rises faster at small batches than at large ones, whose blocks leave no holes.
    /// Far above the passes, the heap is the better guide, though it errs on the high side.
    fn past_the_holes(&self) -> Option<u64> {
        let top = self.bracket.passes.last()?;
        self.by_heap().filter(|most| *most >= 2 * top.batch && !is_blurred(top))
    }

    /// A first aim up there may just miss, and the passes are no better a guide to the next.
    fn near_miss(&self) -> Option<u64> {
        let (failed, most) = (self.bracket.failure.as_ref()?.batch, self.past_the_holes()?);
        let short = Some(most.abs_diff(failed)).filter(|short| *short <= most / 10)?;
        self.is_sparing(failed).then(|| failed - short.max(1) - failed / 100)
    }

    /// A pool that has failed was seldom far from full of tensors, whatever it held at smaller batches.
    fn under_the_gaps(&self) -> Option<u64> {
        let (top, failed) = (self.bracket.passes.last()?, self.bracket.failure.as_ref()?.batch);
        let misses = self.probes.iter().filter(|probe| probe.exhausted.is_some()).count();
        let is_pool = top.script.is_some() && top.reserved_peak_bytes.is_some();
        let most = self
            .utmost()
            .filter(|most| is_pool && misses <= BACK_OFFS && *most > top.batch)?;
        Some(most.min(failed - failed / 12).max(top.batch.midpoint(most + 1)))
    }

    /// `None` leaves it to doubling or bisection.
    pub(super) fn aim(&self, predictor: &Predictor, rise: u64, tolerance: u64) -> Option<u64> {
        let (bracket, low, failure) = (&self.bracket, self.bracket.low(), self.bracket.failure.as_ref());
        let predicted = self
            .terms
            .foreseen
            .unwrap_or(predictor.boundary(self.terms.allowed_bytes));
        let first = bracket.passes[0].batch;
        let on_ramp = |probe: &&Probe| {
            probe.batch < first
                || probe.fits() && probe.batch.is_multiple_of(first) && (probe.batch / first).is_power_of_two()
        };
        let is_new = |at: &usize| {
            self.probes[..*at]
                .iter()
                .all(|earlier| earlier.batch != self.probes[*at].batch)
        };
        let tried = (0..self.probes.len()).filter(is_new).map(|at| &self.probes[at]);
        let aimed: Vec<&Probe> = tried
            .skip_while(on_ramp)
            .filter(|probe| !bracket.invalid.contains(&probe.batch))
            .collect();
        // A long job's heap gives a line from three passes, and the third is cheaper on the ramp.
        let lacks_a_line = matches!(&bracket.passes[..], [_, top] if top.is_forked() && top.has_aged_heap());
        let climbing = if rise == 2 && !self.is_sparing(low) {
            !self.has_levelled()
        } else {
            lacks_a_line || still_rising(&bracket.passes)
        };
        let worth_a_rung = if self.is_sparing(predicted) && !lacks_a_line {
            predicted * 3 / 5
        } else {
            predicted
        };
        let near: Vec<_> = aimed.iter().filter(|probe| probe.batch >= low / 2).collect();
        if aimed.is_empty() && failure.is_none() && climbing && rise * low <= worth_a_rung || near.len() >= AIMED_PROBES
        {
            return None;
        }
        // A slope that may be noise is followed only a little way. A simulated card has no noise.
        let reach = (low * rise.max(6)).max(self.terms.hint.boundary.map_or(0, |hint| hint + hint / 4));
        let is_exact = bracket.passes[0].simulation.is_some() && predicted <= 64 * low;
        if predicted > reach && !predictor.trusted && !is_exact {
            // Holes can more than double a heap, and this probe must not fail among them.
            let clear = self.past_the_holes().map(|most| most / 4).filter(|most| *most > low);
            return Some(clear.map_or(reach, |clear| clear.min(reach))).filter(|_| failure.is_none());
        }
        // Two small batches may both peak in the optimizer's step. A third that passes tells more than a failure.
        if let [_, top] = &bracket.passes[..]
            && top.simulation.is_some()
            && self.is_sparing(low)
            && let Some((most, utmost)) = self.surely(top).zip(self.utmost())
            && most.max(2 * low) < utmost / 2
        {
            return Some(most.max(2 * low));
        }
        if let Some(batch) = self
            .first_aim(predictor, predicted)
            .or_else(|| self.near_miss())
            .or_else(|| self.under_the_gaps())
        {
            return Some(batch);
        }
        // A caching allocator fills its limit well before it fails, and its peak then points nowhere.
        if let Some(most) = predictor.packed_boundary(bracket.passes.last()?, self.terms.allowed_bytes)
            && predicted <= low + low / 30
            && self.terms.foreseen.is_none()
        {
            return Some(most as u64 + tolerance).filter(|_| failure.is_none());
        }
        let fails_early = bracket.passes[0].script.is_none();
        let aim = match failure {
            // The prediction was too high and nothing says by how much: back off further each time.
            Some(failure) if predicted >= failure.batch => {
                let misses = aimed
                    .iter()
                    .filter(|probe| !probe.fits() && probe.batch <= predicted)
                    .count();
                let share = *[8, 8, 3]
                    .get(misses)
                    .filter(|_| predicted <= failure.batch + failure.batch / 4)?;
                failure
                    .batch
                    .saturating_sub(((failure.batch - low) / share).max(tolerance))
            }
            _ if predicted < low + tolerance => low + tolerance,
            // A worker's failure costs little and shows what it needed, so its first aim is too high.
            None if fails_early => predicted + bracket.step,
            // A command's shows nothing, so from afar it aims a little low.
            None if predicted > low + low / 4 => predicted - (predicted - low) / 25,
            _ if self.is_long(predicted) => predicted - predicted / 150,
            _ => predicted - tolerance / 2,
        };
        // Aims that keep landing on one side move ever faster towards the other.
        let Some(last) = near.last() else { return Some(aim) };
        let streak = near
            .iter()
            .rev()
            .take_while(|probe| probe.fits() == last.fits())
            .count();
        let stride = tolerance << (2 * streak.saturating_sub(2));
        let aim = if last.fits() {
            aim.max(low + stride)
        } else {
            aim.min(last.batch.saturating_sub(stride))
        };
        Some(aim).filter(|aim| *aim > low && failure.is_none_or(|failure| *aim < failure.batch))
    }
}
