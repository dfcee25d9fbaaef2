//! How far under the cap a run must keep, and which of its probes then still fit.

use std::collections::BTreeMap;

use crate::judge::judged::Judged;
use crate::protocol::request::Mode;
use crate::run::{LONG_PROBE_SECONDS, Memory, Outcome, Probe};
use crate::size;

/// Resident memory jitters by about 1 MiB from one process to the next, even where repeats agree.
const JITTER_BYTES: u64 = 2 * size::MIB;
/// Over a whole job malloc's heap spreads further than over a rehearsal's few steps. This share of
/// what the batch takes is left for that.
const DRIFT: f64 = 0.02;
/// A fresh interpreter lays its heap out anew, which forks of one never show. MiniLM in PyTorch varies by this share,
/// jitter included.
const FORK_DRIFT: f64 = 0.01;
/// What real cards were seen to need beyond the simulated one. docs/benchmarks.md has the errors.
const SIMULATION_ERROR: f64 = 0.045;
/// The share of a rehearsal's noise that is kept above its highest reading.
const HEAP_REACH: f64 = 0.5;
/// A margin that costs more than this share of the batch is worth more repeats, which narrow it.
const DEAR_MARGIN: f64 = 0.03;
/// Quick probes are repeated for so long in any case, since two can agree by chance.
const ALWAYS_SECONDS: f64 = 5.0;
/// And for so long where the peaks lie on no line, which may be noise that the repeats have yet to show.
const SCATTERED_SECONDS: f64 = 12.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Margin {
    pub bytes: u64,
    /// The part that is known beforehand, and so comes off the cap that probes run under.
    pub least_bytes: u64,
    /// The widest gap between two peaks of one batch.
    pub noise_bytes: u64,
    /// How often the answer must have fitted for this margin to hold.
    pub readings: usize,
}

/// The multiple of the range of `readings` that is kept above their highest. If the noise is spread
/// evenly, ten readings or more then fall short of its top one time in ten thousand at most.
fn reach(readings: usize) -> f64 {
    (10_000f64.powf(1.0 / (readings as f64 - 1.0)) - 1.0).clamp(0.5, 2.0)
}

/// How far each batch's peak lies from the line between those of its two neighbours, smallest batch first.
fn scatter_bytes<'a>(finished: impl Iterator<Item = &'a Probe>) -> Vec<f64> {
    let peaks: BTreeMap<_, _> = finished
        .filter_map(|probe| Some((probe.batch, probe.need_bytes()?)))
        .collect();
    let points: Vec<_> = peaks
        .into_iter()
        .map(|(batch, bytes)| (batch as f64, bytes as f64))
        .collect();
    let off = |&[(x0, y0), (x, y), (x1, y1)]: &[(f64, f64); 3]| (y0 + (y1 - y0) * (x - x0) / (x1 - x0) - y).abs();
    points.array_windows().map(off).collect()
}

impl Margin {
    /// A simulated card has no noise, but it errs. This holds for a check too.
    pub fn simulated(cap_bytes: u64) -> Self {
        let bytes = (cap_bytes as f64 * SIMULATION_ERROR) as u64;
        Self {
            bytes,
            least_bytes: bytes,
            noise_bytes: 0,
            readings: 1,
        }
    }

    /// `probes` are as they were judged under their own caps.
    pub fn of(probes: &[Probe], cap_bytes: u64, on_cpu: bool) -> Self {
        let least_bytes = if on_cpu { JITTER_BYTES.min(cap_bytes / 8) } else { 0 };
        let finished = || probes.iter().filter(|probe| probe.finished);
        let Some(top) = finished().max_by_key(|probe| probe.batch) else {
            return Self {
                bytes: least_bytes,
                least_bytes,
                noise_bytes: 0,
                readings: 1,
            };
        };
        // A repeat that was stopped at the cap would have gone at least that high.
        let gap = |low: &Probe| {
            let same = probes
                .iter()
                .filter(|other| other.batch == low.batch && other.outcome != Outcome::Failed);
            Some(
                same.filter_map(Probe::need_bytes)
                    .max()?
                    .min(cap_bytes)
                    .saturating_sub(low.need_bytes()?),
            )
        };
        // The noise of a much smaller batch says little about the answer's.
        let noise_bytes = finished()
            .filter(|probe| probe.batch >= top.batch / 2)
            .filter_map(gap)
            .max()
            .unwrap_or(0);
        let lowest = finished().filter_map(Probe::need_bytes).min();
        let growth = cap_bytes.saturating_sub(lowest.unwrap_or(0)) as f64;
        let rehearsed = on_cpu && top.script.as_ref().is_some_and(|script| script.rehearsed);
        let spared = probes.iter().find_map(|probe| probe.spared_seconds).unwrap_or(0.0);
        let is_shortened =
            !top.not_covered.is_empty() || top.phases().iter().any(|one| one.steps_seen() > one.steps_run);
        let (drift_bytes, known_bytes) = match (growth * DRIFT, growth * FORK_DRIFT) {
            (drift, _) if rehearsed && is_shortened => (drift as u64, least_bytes + drift as u64),
            (_, drift) if rehearsed || on_cpu && spared > 0.0 => (drift as u64, least_bytes.max(drift as u64)),
            _ => (0, least_bytes),
        };

        let within = |seconds: f64| (seconds / (top.wall_seconds + spared).max(1e-3)) as usize;
        let cheap_bytes = (DEAR_MARGIN * growth).max(known_bytes as f64);
        let scatter = scatter_bytes(finished());
        let scattered =
            top.script.is_some() && scatter.iter().copied().fold(noise_bytes as f64, f64::max) > cheap_bytes;
        // Three peaks on a line show as little noise as two that agree, and spare the imports of a repeat.
        let is_on_line = scatter.last().is_some_and(|off| *off <= cheap_bytes);
        let long_seconds = LONG_PROBE_SECONDS + if is_on_line { 0.0 } else { spared };
        // A worker has no shuffling or threads' timing in its peak, so a slow one is not run twice.
        // Nor is a long script that has the drift to cover them.
        let once = top.script.is_none() || drift_bytes > 0 && top.wall_seconds >= long_seconds;
        let (seconds, enough) = if scattered {
            (SCATTERED_SECONDS, 24)
        } else {
            (ALWAYS_SECONDS, 6)
        };
        let fewest = within(seconds).clamp(if once { 1 } else { 2 }, enough);
        let most = within(seconds).clamp(4, 16).max(fewest);
        // A rehearsal's noise is the heap's holes, which its need already tops up to their usual most.
        let for_noise = |readings| if rehearsed { HEAP_REACH } else { reach(readings) } * noise_bytes as f64;
        let readings = (fewest..most)
            .find(|readings| rehearsed || for_noise(*readings) <= cheap_bytes)
            .unwrap_or(most);
        Self {
            bytes: known_bytes.max(for_noise(readings) as u64),
            least_bytes,
            noise_bytes,
            readings,
        }
    }
}

/// A batch at which a fresh process has told another story than a forked or brief one, if there is one.
pub fn forks_mislead(history: &[Judged]) -> Option<u64> {
    let measured = || {
        history
            .iter()
            .filter(|judged| judged.request.mode == Mode::Measure)
            .map(|judged| &judged.probe)
    };
    // At the boundary a little noise changes the outcome, so there it is the peaks that are compared.
    let differ = |forked: &Probe, fresh: &Probe| {
        let apart = forked
            .need_bytes()
            .zip(fresh.need_bytes())
            .is_none_or(|(one, other)| one.abs_diff(other) > other / 20);
        let broke = forked.fault.is_some() != fresh.fault.is_some();
        broke || apart && (forked.finished && fresh.finished || forked.outcome != fresh.outcome)
    };
    let misled = |forked: &&Probe| {
        measured()
            .find(|fresh| !fresh.is_provisional() && (fresh.batch, fresh.value) == (forked.batch, forked.value))
            .is_some_and(|fresh| differ(forked, fresh))
    };
    measured()
        .filter(|probe| probe.is_provisional())
        .find(misled)
        .map(|probe| probe.value.unwrap_or(probe.batch))
}

/// The probe as it stands now that only `allowed_bytes` are: the cap may have been lowered since it
/// ran, and the margin widened.
pub fn standing(probe: &Probe, allowed_bytes: u64, capped: Memory) -> Probe {
    match probe.fits() && probe.need_bytes() > Some(allowed_bytes) {
        false => probe.clone(),
        true => Probe {
            outcome: Outcome::OutOfMemory,
            exhausted: Some(capped),
            cap_bytes: allowed_bytes,
            samples_per_second: None,
            tokens_per_second: None,
            timing: None,
            predicted: None,
            ..probe.clone()
        },
    }
}
