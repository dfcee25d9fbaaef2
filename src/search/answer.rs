//! From probes to the answer.

use super::{Bracket, PLATEAU, Predictor, Search};
use crate::run::{Answer, Clock, Limit, LimitedBy, MOST_NOISE, Probe};

pub fn conclude(search: &Search, probes: &[Probe], limit: &Limit, stopped_by: LimitedBy) -> Answer {
    let bracket = Bracket::of(probes);
    let largest = bracket.passes.last().copied();
    let quick: Vec<_> =
        bracket.passes.iter().copied().filter(|probe| within_latency(probe, search.max_latency_seconds)).collect();
    let flat = search.wrapped && super::memory_is_flat(probes);
    // If the batch may not be reaching the script, the rate of its whole process means nothing.
    let recommended = recommend(&quick)
        .filter(|probe| !flat || probe.timing.as_ref().is_some_and(|timing| timing.clock != Clock::WholeProcess));
    let unbounded = recommend(&bracket.passes);
    let latency_binds = stopped_by != LimitedBy::Interrupted
        && unbounded.is_some_and(|probe| !within_latency(probe, search.max_latency_seconds));
    let predictor = Predictor::new(search, probes);
    let fraction = |probe: &Probe| Some(probe.peak_bytes? as f64 / limit.capacity_bytes as f64);
    let mut answer = Answer {
        largest_batch: largest.map(|probe| probe.batch),
        recommended_batch: recommended.map(|probe| probe.batch),
        limited_by: if latency_binds { LimitedBy::Latency } else { stopped_by },
        failed_batch: bracket.failure.map(|probe| probe.batch),
        largest_fraction: largest.and_then(fraction),
        recommended_fraction: recommended.and_then(fraction),
        ..Answer::default()
    };
    if let Some(predictor) = predictor.filter(|_| !flat) {
        let low = bracket.low();
        let below_failure = answer.failed_batch.map_or(u64::MAX, |failed| failed - 1);
        answer.predicted_limit =
            answer.is_lower_bound().then(|| predictor.boundary(search.cap_bytes).clamp(low, below_failure));
        answer.predicted_limit_if_free = limit.lowered().then(|| predictor.boundary(limit.requested_cap_bytes));
        answer.bytes_per_sample = Some(predictor.bytes_per_sample.round() as u64);
        answer.fixed_bytes =
            Some(predictor.peak_bytes(low).saturating_sub((predictor.bytes_per_sample * low as f64) as u64));
    }
    answer
}

/// A check tries one batch, so it shows that this one fits and recommends nothing.
pub fn conclude_check(probe: &Probe, limit: &Limit) -> Answer {
    let passed = Some(probe).filter(|probe| probe.passed());
    Answer {
        largest_batch: passed.map(|probe| probe.batch),
        limited_by: Bracket::of(std::slice::from_ref(probe)).limited_by(),
        failed_batch: (!probe.fits()).then_some(probe.batch),
        largest_fraction: passed
            .and_then(|probe| probe.peak_bytes)
            .map(|peak| peak as f64 / limit.capacity_bytes as f64),
        ..Answer::default()
    }
}

pub fn within_latency(probe: &Probe, limit_seconds: Option<f64>) -> bool {
    limit_seconds.is_none_or(|limit| probe.timing.as_ref().is_some_and(|timing| timing.latency().0 <= limit))
}

/// The smallest batch whose throughput cannot be told from within 5% of the best.
fn recommend<'a>(passes: &[&'a Probe]) -> Option<&'a Probe> {
    // One timed pass shows no spread of its own. On a shared machine it is about this much.
    const LONE_PASS_NOISE: f64 = 0.1;
    let spread = |probe: &Probe| {
        let timing = probe.timing.as_ref()?;
        let noise = if timing.passes == 1 && timing.clock == Clock::Passes { LONE_PASS_NOISE } else { 0.0 };
        let rate = probe.batch as f64 / timing.median_seconds;
        let high = (timing.high_samples_per_second * (1.0 + noise))
            .min(probe.samples_per_second.unwrap_or(rate) * (1.0 + MOST_NOISE));
        Some((timing.low_samples_per_second * (1.0 - noise), high))
    };
    let best = passes.iter().filter_map(|probe| spread(probe)).map(|(low, _)| low).fold(0.0, f64::max);
    passes.iter().copied().find(|probe| spread(probe).is_some_and(|(_, high)| high >= best * (1.0 - PLATEAU)))
}
