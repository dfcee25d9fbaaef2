//! Which batch to try next, and what the probes so far amount to. Pure: data in, data out.

mod aim;
mod answer;
#[cfg(test)]
mod tests;

use crate::run::size::last_that;
use crate::run::{Clock, Forecast, LARGEST_BATCH, LimitedBy, Outcome, Probe, Strategy, Tuning, size};
pub use aim::Predictor;
pub use answer::{conclude, conclude_check};

/// The ramp goes at least this far, so that the curves have five points.
const RAMP_FLOOR: u64 = 16;
/// Aimed probes allowed before plain bisection takes over, which keeps the worst case logarithmic.
const AIMED_PROBES: usize = 7;
/// A command's bracket closes at one part in this many, which leaves the rest of 1% for the noise in its peaks.
const CLOSE_ENOUGH: u64 = 200;
/// Throughputs this close count as equal.
const PLATEAU: f64 = 0.05;
/// If memory has not moved from batch 1 to this one, the batch is not what decides it.
const FLAT_BATCH: u64 = 1024;

/// What a search must keep to, and what it knows beforehand.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub tuning: &'a Tuning,
    pub cap_bytes: u64,
    /// Readings are noisy and probes are dear, so the bracket may close at 0.5%.
    pub wrapped: bool,
    /// Tensors must stay under the 32-bit index limit.
    pub index_limited: bool,
    /// The allocator takes the whole cap at the start, so the peak says nothing about need.
    pub reserving: bool,
    pub forecast: Option<&'a Forecast>,
    /// A guess at the boundary from another run, which lets the first aim go far.
    pub hint: Option<u64>,
    /// A command's tensors for each sample, by a traced run. Small batches leave so much freed memory
    /// resident that their peaks overstate it.
    pub traced_bytes_per_sample: Option<u64>,
    pub max_latency_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Try(u64),
    Stop(LimitedBy),
}

/// The largest pass, and the smallest failure, which lies above it.
struct Bracket<'a> {
    /// Below the failure, by batch.
    passes: Vec<&'a Probe>,
    failure: Option<&'a Probe>,
}

impl<'a> Bracket<'a> {
    fn of(probes: &'a [Probe]) -> Self {
        let failure = probes.iter().filter(|probe| !probe.fits()).min_by_key(|probe| probe.batch);
        let mut passes: Vec<_> = probes
            .iter()
            .filter(|probe| probe.passed() && failure.is_none_or(|failure| probe.batch < failure.batch))
            .collect();
        passes.sort_by_key(|probe| probe.batch);
        passes.dedup_by_key(|probe| probe.batch);
        Self { passes, failure }
    }

    fn low(&self) -> u64 {
        self.passes.last().map_or(0, |probe| probe.batch)
    }

    fn limited_by(&self) -> LimitedBy {
        match self.failure.map(|probe| probe.outcome) {
            Some(Outcome::OutOfMemory) => LimitedBy::Memory,
            Some(Outcome::IndexLimit) => LimitedBy::IndexLimit,
            Some(Outcome::TimedOut) => LimitedBy::Timeout,
            Some(_) => LimitedBy::Failure,
            None => LimitedBy::MaxBatch,
        }
    }
}

/// Whether the peak has stayed put over a thousandfold range of batch sizes.
pub fn memory_is_flat(probes: &[Probe]) -> bool {
    let bracket = Bracket::of(probes);
    let reading = |probe: &&Probe| probe.tensor_peak_bytes.or(probe.peak_bytes);
    match (bracket.passes.first().and_then(reading), bracket.passes.last().and_then(reading)) {
        (Some(first), Some(last)) => {
            bracket.failure.is_none() && bracket.low() >= FLAT_BATCH && last <= first + (first / 200).max(size::MIB)
        }
        _ => false,
    }
}

impl Search<'_> {
    /// Names the next batch, given the probes so far in the order they ran.
    pub fn next(&self, probes: &[Probe], seconds_left: f64) -> Next {
        let bracket = Bracket::of(probes);
        let Some(batch) = self.wanted(probes, &bracket) else { return Next::Stop(bracket.limited_by()) };
        let Some(last) = bracket.passes.last() else {
            return if probes.is_empty() || seconds_left > 0.0 {
                Next::Try(batch)
            } else {
                Next::Stop(LimitedBy::TimeBudget)
            };
        };
        if expected_seconds(last, batch) <= seconds_left {
            return Next::Try(batch);
        }
        // The boundary is out of reach. A much larger lower bound is still worth half the time left.
        let affordable = last_that(batch, |batch| expected_seconds(last, batch) <= seconds_left / 2.0);
        match self.tuning.batches.is_empty() && affordable >= 4 * last.batch {
            true => Next::Try(affordable),
            false => Next::Stop(LimitedBy::TimeBudget),
        }
    }

    /// The batch to try if time were no object; `None` once the search is over.
    fn wanted(&self, probes: &[Probe], bracket: &Bracket) -> Option<u64> {
        let low = bracket.low();
        let ceiling =
            probes.iter().filter_map(Probe::shortfall_batch).chain(self.tuning.max_batch).fold(LARGEST_BATCH, u64::min);
        let top = bracket.failure.map_or(ceiling, |failure| ceiling.min(failure.batch - 1));
        if !self.tuning.batches.is_empty() {
            let untried = |batch: &u64| *batch <= top && probes.iter().all(|probe| probe.batch != *batch);
            return self.tuning.batches.iter().copied().filter(untried).min();
        }
        let tolerance = if self.wrapped { (low / CLOSE_ENOUGH).max(1) } else { 1 };
        let closed = bracket.failure.is_some_and(|failure| failure.batch - low <= tolerance);
        // Every step towards the boundary of a time-out would wait that long again.
        let hung = bracket.limited_by() == LimitedBy::Timeout;
        if low >= top || closed || hung || self.wrapped && memory_is_flat(probes) {
            return None;
        }
        let blind = if bracket.failure.is_some() { low + (top + 1 - low) / 2 } else { (2 * low).max(1) };
        let batch = match self.tuning.strategy {
            Strategy::Guided => self.guided(probes, bracket, tolerance).unwrap_or(blind),
            Strategy::Bisect => blind,
        };
        Some(batch.clamp(low + 1, top))
    }

    fn guided(&self, probes: &[Probe], bracket: &Bracket, tolerance: u64) -> Option<u64> {
        let low = bracket.low();
        let predictor = Predictor::new(self, probes)?;
        let predicted = predictor.boundary(self.cap_bytes);
        let ramp =
            probes.iter().zip(0..63).take_while(|(probe, power)| probe.batch == 1 << power && probe.fits()).count();
        let aimed = &probes[ramp..];
        if aimed.is_empty() && (low < RAMP_FLOOR || still_rising(&bracket.passes)) && 2 * low <= predicted {
            return None;
        }
        if let Some(each) =
            self.traced_bytes_per_sample.filter(|each| aimed.is_empty() && (*each as f64) < predictor.bytes_per_sample)
        {
            return Some(low + self.cap_bytes.saturating_sub(predictor.peak_bytes(low)) / each.max(1));
        }
        let near: Vec<_> = aimed.iter().filter(|probe| probe.batch >= low / 2).collect();
        if near.len() >= AIMED_PROBES {
            return None;
        }
        let reach = predictor.reach().max(self.hint.map_or(0, |hint| hint + hint / 4));
        if predicted > reach {
            return Some(reach).filter(|_| bracket.failure.is_none());
        }
        if let Some(failure) = bracket.failure.filter(|failure| failure.refusal.is_none() && predicted >= failure.batch)
        {
            // The prediction was too high and nothing says by how much: back off by a tolerance, then
            // four and sixteen times that, then bisect. An aim that was meant to fail is no miss.
            let misses = aimed.iter().filter(|probe| !probe.fits() && probe.batch <= predicted).count().clamp(1, 4);
            let aim = failure.batch.saturating_sub(((failure.batch << (2 * misses - 2)) / CLOSE_ENOUGH).max(tolerance));
            return Some(aim).filter(|aim| *aim > low.midpoint(failure.batch));
        }
        // A failure ends early and shows the overhead at full size, so the first aim is one too high.
        let aim = match (bracket.failure, self.wrapped) {
            (None, false) => predicted + u64::from(predictor.counted),
            (None, true) if predicted < low + tolerance => low + tolerance,
            // A command's failure shows nothing, so it is only worth having once a pass has come close.
            (None, true) if predicted - low <= low / 10 => predicted + tolerance,
            (None, true) => predicted,
            (Some(failure), _) if predicted > failure.batch + failure.batch / 4 => return None,
            (Some(failure), _) => predicted.min(failure.batch.saturating_sub(tolerance)).max(low + tolerance),
        };
        // Aims that keep landing on one side move ever faster towards the other.
        let Some(last) = near.last() else { return Some(aim) };
        let streak = near.iter().rev().take_while(|probe| probe.fits() == last.fits()).count();
        let stride = tolerance << streak.saturating_sub(2);
        let aim = if last.fits() { aim.max(low + stride) } else { aim.min(last.batch.saturating_sub(stride)) };
        Some(aim).filter(|aim| *aim > low && bracket.failure.is_none_or(|failure| *aim < failure.batch))
    }

    /// A batch between the fastest that keeps to the latency limit and the next that was tried.
    pub fn next_for_latency(&self, probes: &[Probe], seconds_left: f64) -> Option<u64> {
        let limit = self.max_latency_seconds.filter(|_| self.tuning.batches.is_empty())?;
        let passes = Bracket::of(probes).passes;
        let slow = passes.iter().position(|probe| !answer::within_latency(probe, Some(limit)))?;
        let (quick, slow) = (passes[..slow].last()?, passes[slow]);
        let worth_it = slow.batch - quick.batch > (quick.batch / 8).max(1) && still_rising(&[quick, slow]);
        let batch = quick.batch.midpoint(slow.batch);
        (worth_it && expected_seconds(slow, batch) <= seconds_left && probes.iter().all(|probe| probe.batch != batch))
            .then_some(batch)
    }
}

/// Whether the largest pass beat all before it by more than the plateau and the noise.
fn still_rising(passes: &[&Probe]) -> bool {
    let Some((last, earlier)) = passes.split_last() else { return false };
    let best = earlier
        .iter()
        .filter_map(|probe| probe.timing.as_ref())
        .map(|timing| timing.high_samples_per_second)
        .fold(0.0, f64::max);
    // A whole process's rate rises with every batch, as start-up is spread thinner.
    last.timing.as_ref().is_some_and(|timing| {
        timing.clock != Clock::WholeProcess && timing.low_samples_per_second > best * (1.0 + PLATEAU)
    })
}

/// How long a probe of `batch` should take, going by a smaller one.
pub fn expected_seconds(known: &Probe, batch: u64) -> f64 {
    let growth = batch as f64 / known.batch as f64;
    match &known.timing {
        Some(timing) if timing.clock == Clock::Passes => {
            let pass_seconds = timing.median_seconds + timing.input_seconds.unwrap_or(0.0);
            let passes = if known.script.is_some() { known.samples as f64 / known.batch as f64 } else { 2.0 };
            // Large batches miss the caches, so they run up to a fifth slower.
            known.wall_seconds + passes * pass_seconds * (1.2 * growth - 1.0).max(0.0)
        }
        // With no clock on the passes, start-up cannot be told from work.
        _ => known.wall_seconds * growth.clamp(1.0, 2.0),
    }
}
