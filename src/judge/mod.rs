//! From a request and its recording to a probe. Pure, and the only place that decides an outcome.

mod census;
mod coverage;
mod margin;
mod memory;
mod outcome;
mod simulation;
#[cfg(test)]
mod tests;
mod timing;
mod verdict;
mod watched;
mod words;

use crate::run::*;
pub use margin::{Margin, forks_mislead, standing};
pub use memory::device_used_instead;
use outcome::Decision;
pub use verdict::verdict;
pub use watched::watched;

/// Added to the overhead that a pool was seen to leave no room for: a context grows as kernels load.
const POOL_SLACK_BYTES: u64 = 32 * size::MIB;

pub fn judge(request: &Request, recording: &Recording) -> Judged {
    let reports = &recording.reports;
    let mut probe = memory::read(request, recording);
    coverage::add(&mut probe, request, recording);
    let Decision { outcome, fault, exhausted, message, finished, facts } = outcome::decide(request, recording, &probe);
    probe = Probe { outcome, fault, exhausted, message, finished, ..probe };
    timing::add(&mut probe, request, recording);
    if !finished {
        let failed = reports.iter().max_by_key(|report| (report.refused.is_some(), report.phase.is_some()));
        (probe.binding_phase, probe.on_worst_batch) =
            failed.map_or((None, false), |report| (report.phase, report.on_worst_batch));
    }
    let (trace, refusal) = census::trace(recording, facts.as_ref(), request.batch);
    probe.refusal = refusal;
    if request.is_simulated() {
        simulation::qualify(&mut probe, recording);
    }
    let own_limit = probe.script.as_ref().and_then(|script| script.own_limit_bytes);
    let own_limit_binds =
        exhausted == Some(Memory::Device) && facts.is_some() && own_limit.is_some_and(|own| own < request.cap_bytes);
    let own_points = reports.iter().map(|report| &report.held).find(|held| !held.is_empty());
    Judged {
        request: request.clone(),
        again: again(request, recording, &probe).filter(|_| request.purpose.decides()),
        notices: notices(recording, &probe),
        clues: census::clues(recording),
        trace,
        held: own_points.unwrap_or(&recording.held).clone(),
        input: reports.iter().find_map(|report| report.input),
        stated_cause: facts.and_then(|facts| facts.stated_cause).or(own_limit_binds.then_some(Cause::Cap)),
        probe,
    }
}

/// The request to make instead, where batchfit's own settings may have made this one fail.
fn again(request: &Request, recording: &Recording, probe: &Probe) -> Option<Request> {
    // A trace slows the steps and changes the peak, so it stands only as the failure that was foretold.
    if matches!(request.mode, Mode::Trace { .. }) && (probe.exhausted.is_none() || probe.finished) {
        return Some(Request { mode: Mode::Measure, ..request.clone() });
    }
    let broke = matches!(probe.fault, Some(Fault::Error | Fault::Crash))
        || probe.outcome == Outcome::TimedOut && !request.budgeted;
    if broke && probe.is_forked() {
        return Some(Request { basis: Basis::Fresh, ..request.clone() });
    }
    let any = |holds: fn(&Report) -> bool| recording.reports.iter().any(holds);
    let past_the_first_step =
        |report: &Report| report.steps > 0 || !matches!(report.phase, Some(PhaseName::Load | PhaseName::Train));
    let shortened = recording.reports.iter().any(|report| report.shortened && past_the_first_step(report));
    if shortened && (probe.fault == Some(Fault::Error) || probe.outcome == Outcome::TimedOut && !request.budgeted) {
        let extent = match request.extent {
            // A hang would be waited for once more, so it gets no second kind of rehearsal.
            _ if probe.fault.is_none() => Extent::Steps(FEW_STEPS),
            Extent::Rehearsal if any(|report| report.drew_short_batch) => Extent::FullBatches,
            extent => extent.fallback()?,
        };
        return Some(Request { extent, ..request.clone() });
    }
    // These pools end by taking all that their limit allows, so what the process held beyond it is its overhead.
    let overshoot = probe.peak_bytes?.checked_sub(request.cap_bytes).filter(|bytes| *bytes > 0)?;
    let pool_bytes = request.pool_bytes.saturating_sub(overshoot + POOL_SLACK_BYTES);
    (any(|report| report.pool_limited || report.framework.as_deref() == Some("tensorflow"))
        && probe.exhausted == Some(Memory::Device)
        && pool_bytes >= request.cap_bytes / 4)
        .then(|| Request { pool_bytes, ..request.clone() })
}

fn notices(recording: &Recording, probe: &Probe) -> Vec<Notice> {
    let reports = || recording.reports.iter();
    let mut held_back: Vec<String> = reports().flat_map(|report| report.held_back.clone()).collect();
    held_back.sort();
    held_back.dedup();
    let cried_wolf = probe.fits() && words::tells_of_a_refusal(&recording.output);
    let faults = reports().flat_map(|report| report.faults.iter().cloned().map(Notice::HookFault));
    faults
        .chain(recording.unlogged.clone().map(Notice::NotLogged))
        .chain((probe.fits() && !held_back.is_empty()).then_some(Notice::HeldBack(held_back)))
        .chain(recording.unread.first().filter(|_| probe.exhausted.is_some()).cloned().map(Notice::Unread))
        .chain(cried_wolf.then_some(Notice::PrintedRefusal))
        .collect()
}
