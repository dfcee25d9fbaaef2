//! The search's loop: ask it, probe, record.

use std::time::Duration;

use super::postmortem;
use super::session::Session;
use crate::run::{LimitedBy, Mode, Outcome, Result, Run, Strategy, Tuning};
use crate::search::{self, Next};

const DEFAULT_BUDGET_SECONDS: f64 = 240.0;
/// A command's default budget allows this many probes like its first.
const PROBES_IN_BUDGET: f64 = 60.0;

/// `earlier` are the runs that this call has finished, which aim this one.
pub fn run(session: &mut Session, tuning: &Tuning, earlier: &[Run]) -> Result<()> {
    let hint = earlier.last().and_then(|run| hint(run, &session.run));
    let stopped_by = loop {
        session.respect_neighbours();
        let (probes, left) = (session.standing(), budget_seconds(session, tuning) - session.elapsed_seconds());
        let search = session.search(tuning, hint);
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
    Some((scaled as u64).min(crate::run::LARGEST_BATCH))
}
