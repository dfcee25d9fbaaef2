//! From a request and its recording to a probe. Pure, and the only place that decides an outcome.

mod census;
mod choice;
mod coverage;
mod gaps;
mod heap;
mod held_back;
mod history;
pub mod judged;
mod margin;
mod memory;
pub mod notice;
mod outcome;
mod simulation;
#[cfg(test)]
mod tests;
mod timing;
mod verdict;
mod watched;
mod words;

use crate::judge::judged::Judged;
use crate::judge::notice::Notice;
use crate::protocol::recording::{Blocks, Recording, Report};
use crate::protocol::rehearsal::Altered;
use crate::protocol::request::Request;
use crate::run::{Basis, Cause, Extent, FEW_STEPS, Fault, GapKind, Memory, Outcome, Probe, Refusal};
use crate::size;
pub use choice::{Offer, Runs};
pub use history::file_probes;
#[cfg(test)]
pub use margin::standing;
pub use margin::{Margin, forks_mislead};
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
    let Decision {
        outcome,
        fault,
        exhausted,
        message,
        finished,
        facts,
    } = outcome::decide(request, recording, &probe);
    probe = Probe {
        outcome,
        fault,
        exhausted,
        message,
        finished,
        ..probe
    };
    held_back::add(&mut probe, recording);
    timing::add(&mut probe, request, recording);
    if !finished {
        let failed = reports
            .iter()
            .max_by_key(|report| (report.refused.is_some(), report.phase.is_some()));
        (probe.binding_phase, probe.on_worst_batch) =
            failed.map_or((None, false), |report| (report.phase, report.on_worst_batch));
    }
    let (trace, refusal) = census::trace(recording, facts.as_ref(), request.batch);
    // A script on a card knows only its pool, whose free blocks may serve the request. The context lies outside it.
    let pooled = probe
        .peak_bytes
        .zip(probe.reserved_peak_bytes)
        .filter(|_| probe.script.is_some());
    probe.refusal = refusal.map(|at| match pooled {
        Some((all, pool)) => {
            let in_pool = at
                .needed_bytes
                .saturating_sub(at.request_bytes.unwrap_or(0))
                .max(at.tensor_bytes());
            Refusal {
                needed_bytes: in_pool.saturating_add(all.saturating_sub(pool)),
                ..at
            }
        }
        None => at,
    });
    if request.is_simulated() {
        simulation::qualify(&mut probe, request, recording);
    }
    probe.value = request.value.as_ref().map(|(_, value)| *value);
    let own_limit = probe.script.as_ref().and_then(|script| script.own_limit_bytes);
    let own_limit_binds =
        exhausted == Some(Memory::Device) && facts.is_some() && own_limit.is_some_and(|own| own < request.cap_bytes);
    let own_points = reports.iter().map(|report| &report.held).find(|held| !held.is_empty());
    let cards = reports.iter().flat_map(|report| &report.cards);
    let fullest = cards.max_by_key(|card| card.reserved_peak_bytes);
    Judged {
        request: request.clone(),
        again: again(request, recording, &probe).filter(|_| request.purpose.decides()),
        notices: notices(recording, &probe),
        clues: census::clues(recording),
        if_following: probe.other_batch().and_then(|_| as_if_following(request, recording)),
        trace,
        blocks: fullest.and_then(|card| card.blocks.clone()).filter(Blocks::is_whole),
        held: own_points.unwrap_or(&recording.held).clone(),
        input: reports.iter().find_map(|report| report.input),
        stated_cause: facts
            .and_then(|facts| facts.stated_cause)
            .or(own_limit_binds.then_some(Cause::Cap)),
        probe,
    }
}

/// Two views of each sample, beams or pairs all change the rows that a model takes.
fn as_if_following(request: &Request, recording: &Recording) -> Option<Box<Probe>> {
    let mut recording = recording.clone();
    let mut seen = recording
        .reports
        .iter()
        .filter(|report| report.steps > 0)
        .filter_map(|report| report.seen_batch);
    let first = seen.next();
    if seen.any(|other| Some(other) != first) {
        return None;
    }
    recording
        .reports
        .iter_mut()
        .for_each(|report| report.seen_batch = report.seen_batch.and(Some(request.batch)));
    Some(judge(request, &recording).probe.into())
}

/// The request to make instead, where batchfit's own settings may have made this one fail.
fn again(request: &Request, recording: &Recording, probe: &Probe) -> Option<Request> {
    let broke = matches!(probe.fault, Some(Fault::Error | Fault::Crash))
        || probe.outcome == Outcome::TimedOut && !request.budgeted;
    if broke && probe.is_forked() {
        return Some(Request {
            basis: Basis::Fresh,
            ..request.clone()
        });
    }
    let any = |holds: fn(&Report) -> bool| recording.reports.iter().any(holds);
    if broke && any(|report| report.overruled_mask) {
        return Some(Request {
            trusts_masks: true,
            ..request.clone()
        });
    }
    let [batches, calls] =
        [Altered::Batches, Altered::Calls].map(|what| recording.reports.iter().any(|report| report.has_altered(what)));
    let on_short_batch = any(|report| {
        report
            .rehearsal
            .as_ref()
            .is_some_and(|rehearsal| rehearsal.on_short_batch)
    });
    // An error is the script's own only once it has come with nothing altered.
    let extent = match (probe.fault, request.extent) {
        (Some(Fault::Error), Extent::Rehearsal) if on_short_batch => Some(Extent::FullBatches),
        (Some(Fault::Error), Extent::Rehearsal | Extent::FullBatches) if batches => Some(Extent::EveryRow),
        (Some(Fault::Error | Fault::Crash), extent) if calls && extent != Extent::Unreplayed => {
            Some(Extent::Unreplayed)
        }
        // A hang would be waited for once more, so it gets no second kind of rehearsal.
        (None, _) if broke && (batches || calls) => Some(Extent::Steps(FEW_STEPS)),
        _ => None,
    };
    if let Some(extent) = extent {
        return Some(Request {
            extent,
            ..request.clone()
        });
    }
    // These pools end by taking all that their limit allows, so what the process held beyond it is its overhead.
    let overshoot = probe
        .peak_bytes?
        .checked_sub(request.cap_bytes)
        .filter(|bytes| *bytes > 0)?;
    let pool_bytes = request.pool_bytes.saturating_sub(overshoot + POOL_SLACK_BYTES);
    (any(|report| report.pool_limited || report.framework.as_deref() == Some("tensorflow"))
        && probe.exhausted == Some(Memory::Device)
        && pool_bytes >= request.cap_bytes / 4)
        .then(|| Request {
            pool_bytes,
            ..request.clone()
        })
}

fn notices(recording: &Recording, probe: &Probe) -> Vec<Notice> {
    let reports = || recording.reports.iter();
    let held_back = recording.held_back.phrases();
    let cried_wolf = probe.fits() && words::tells_of_a_refusal(&recording.output);
    let is_a_gap = probe.fits() && probe.not_covered.iter().any(|gap| gap.kind == GapKind::Hook);
    let faults = reports()
        .filter(|_| !is_a_gap)
        .flat_map(|report| report.faults.iter().cloned().map(Notice::HookFault));
    faults
        .chain(recording.unlogged.clone().map(Notice::NotLogged))
        .chain((probe.fits() && !held_back.is_empty()).then_some(Notice::HeldBack(held_back)))
        .chain(
            recording
                .unread
                .first()
                .filter(|_| probe.exhausted.is_some())
                .cloned()
                .map(Notice::Unread),
        )
        .chain(cried_wolf.then_some(Notice::PrintedRefusal))
        .collect()
}
