//! The search's loop: ask it, probe, record.

use std::time::Duration;

use super::postmortem;
use super::session::Session;
use crate::run::*;
use crate::search::{self, Next, Search};

const DEFAULT_BUDGET_SECONDS: f64 = 240.0;
/// A command's default budget allows this many probes like its first.
const PROBES_IN_BUDGET: f64 = 60.0;

/// `earlier` are the runs that this call has finished, which aim this one.
pub fn run(session: &mut Session, tuning: &Tuning, earlier: &[Run]) -> Result<()> {
    let hint = earlier.last().and_then(|run| hint(run, &session.run));
    let mut traced = None;
    let stopped_by = loop {
        session.respect_neighbours();
        let (probes, left) = (session.standing(), budget_seconds(session, tuning) - session.elapsed_seconds());
        let search = Search { traced_bytes_per_sample: traced.flatten(), ..session.search(tuning, hint) };
        let (batch, refining) = match (search.next(&probes, left), search.next_for_latency(&probes, left)) {
            (Next::Try(batch), _) => (batch, None),
            (Next::Stop(why), Some(batch)) => (batch, Some(why)),
            (Next::Stop(why), None) => break why,
        };
        // Once the ramp is over, two traces aim the search. On a card they also find the index limit.
        let aiming = tuning.strategy == Strategy::Guided && tuning.batches.is_empty() && !batch.is_power_of_two();
        if session.forecast.is_none() && (aiming && probes.len() > 2 || search.index_limited) {
            session.make_forecast()?;
            if session.forecast.is_some() {
                continue;
            }
        }
        if traced.is_none() && aiming && probes.iter().all(|probe| probe.fits() && 3 * probe.batch < batch) {
            traced = Some(trace_script(session)?);
            continue;
        }
        let mut request = session.request(batch, Mode::Measure);
        // A prediction can be wrong, so a budget that was asked for is also held by the clock.
        let allowed = tuning
            .time_budget
            .map(|budget| Duration::from_secs_f64(left.max(0.0)) + budget / 10)
            .filter(|allowed| *allowed < request.timeout);
        request.timeout = allowed.filter(|_| !probes.is_empty()).unwrap_or(request.timeout);
        match session.attempt(&request)? {
            None => break LimitedBy::Interrupted,
            Some(probed) if probed.probe.outcome == Outcome::TimedOut && allowed.is_some() && !probes.is_empty() => {
                break refining.unwrap_or(LimitedBy::TimeBudget);
            }
            Some(probed) => session.record(probed, |session| conclude(session, tuning, LimitedBy::Interrupted))?,
        }
    };
    conclude(session, tuning, stopped_by);
    session.save()?;
    postmortem::run(session)
}

/// The tensors that one sample costs a PyTorch script on the CPU, from one traced run of the last batch.
fn trace_script(session: &mut Session) -> Result<Option<u64>> {
    let on_torch = |probe: &&Probe| {
        probe
            .script
            .as_ref()
            .is_some_and(|script| script.framework.as_deref() == Some("pytorch") && script.ranks.len() < 2)
    };
    let Some(batch) =
        session.run.probes.last().filter(on_torch).filter(|_| session.run.device.is_cpu()).map(|probe| probe.batch)
    else {
        return Ok(None);
    };
    let request = session.request(batch, Mode::Trace { until: None, detail: Detail::Named });
    let trace = session
        .aside(&request, &format!("Tracing batch {batch}"))?
        .and_then(|probed| probed.trace)
        .filter(|trace| !trace.refused);
    let rows = trace.iter().flat_map(|trace| trace.live.iter().chain(&trace.request));
    let bytes: u64 =
        rows.filter(|row| !matches!(row.buffer.kind, Kind::Weight | Kind::Optimizer)).map(|row| row.buffer.bytes).sum();
    // Less than this is lost in what the trace cannot see, such as the loader's own memory.
    Ok((bytes > 8 * size::MIB).then(|| bytes / batch))
}

fn conclude(session: &mut Session, tuning: &Tuning, stopped_by: LimitedBy) {
    session.run.answer =
        search::conclude(&session.search(tuning, None), &session.standing(), &session.run.limit, stopped_by);
}

fn budget_seconds(session: &Session, tuning: &Tuning) -> f64 {
    let first = session.run.probes.first().filter(|_| session.is_wrapped()).map_or(0.0, |probe| probe.wall_seconds);
    tuning.time_budget.map_or(DEFAULT_BUDGET_SECONDS.max(PROBES_IN_BUDGET * first), |budget| budget.as_secs_f64())
}

/// The last run's boundary, scaled to this run's cap and to the tokens or pixels of its samples.
fn hint(earlier: &Run, run: &Run) -> Option<u64> {
    let size = |run: &Run| {
        run.workload.input.seq_len.or(run.workload.input.image_size.map(|side| side * side)).unwrap_or(1) as f64
    };
    let boundary = earlier.answer.predicted_limit.or(earlier.answer.largest_batch)? as f64;
    let scaled =
        boundary * size(earlier) / size(run) * run.limit.cap_bytes as f64 / earlier.limit.cap_bytes.max(1) as f64;
    Some((scaled as u64).min(LARGEST_BATCH))
}
