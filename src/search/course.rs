//! From a run so far to its next request, or to its answer.

use std::sync::LazyLock;
use std::time::Duration;

use super::aim::by_heap;
use super::answer;
use super::batches::{self, Next, expected_seconds};
use super::bracket::Bracket;
use super::divisors;
use super::terms::Terms;
use crate::judge::{self, Margin};
use crate::run::*;

/// With nothing to go by, this allows for loading a large model from a slow disk.
const FIRST_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_BUDGET_SECONDS: f64 = 240.0;
/// A command's default budget allows this many probes like its first.
const PROBES_IN_BUDGET: f64 = 60.0;
/// No context is smaller. It stands for what lies outside a pool until a probe has measured that.
const LEAST_OVERHEAD_BYTES: u64 = 256 * size::MIB;
/// Two traces, which give every tensor's shape at any other batch.
const FORECAST_BATCHES: [u64; 2] = [2, 3];

#[derive(Clone, Copy)]
pub struct Course<'a> {
    pub plan: &'a Plan,
    /// Its probes are as they stand under the margin.
    pub run: &'a Run,
    /// Every launch so far, in order.
    pub history: &'a [Judged],
    pub margin: Margin,
    pub forecast: Option<&'a Forecast>,
    pub hint: Option<u64>,
}

fn forecast_traces(history: &[Judged]) -> impl Iterator<Item = Option<&Trace>> {
    let traced = history.iter().filter(|judged| judged.request.purpose == Purpose::Forecast);
    traced.map(|judged| judged.trace.as_ref().filter(|trace| !trace.refused && judged.probe.outcome != Outcome::Failed))
}

pub fn forecast(history: &[Judged]) -> Option<Forecast> {
    let mut traces = forecast_traces(history);
    Forecast::new(traces.next()??.clone(), traces.next()??.clone())
}

/// An earlier run's boundary, scaled to this run's cap and to the tokens or pixels of its samples.
pub fn hint(earlier: &Run, run: &Run) -> Option<u64> {
    let size = |run: &Run| {
        run.workload.input.seq_len.or(run.workload.input.image_size.map(|side| side * side)).unwrap_or(1) as f64
    };
    let predicted = earlier.answer.predicted_limit.filter(|_| run.workload.effective_batch.is_none());
    let boundary = predicted.or(earlier.answer.largest_batch)? as f64;
    let scaled =
        boundary * size(earlier) / size(run) * run.limit.cap_bytes as f64 / earlier.limit.cap_bytes.max(1) as f64;
    Some((scaled as u64).min(LARGEST_BATCH))
}

impl<'a> Course<'a> {
    pub fn terms(&self) -> Terms<'a> {
        static ANY: LazyLock<Tuning> = LazyLock::new(Tuning::default);
        let on_cuda =
            !self.run.device.is_cpu() && matches!(self.run.workload.kind, WorkloadKind::Candle | WorkloadKind::Custom);
        let tuning = if let Task::Tune(tuning) = &self.plan.task { tuning } else { &ANY };
        Terms {
            tuning,
            boundary_asked_for: self.plan.memory_bytes.or(tuning.max_batch).is_some()
                || tuning.time_budget.is_some()
                || !tuning.batches.is_empty(),
            allowed_bytes: self.run.limit.cap_bytes.saturating_sub(self.margin.bytes),
            margin: self.margin,
            index_limited: on_cuda,
            reserving: on_cuda && self.plan.execution.allocator == GpuAllocator::Reserve,
            forecast: self.forecast,
            hint: self.hint,
            max_latency_seconds: self.run.max_latency_seconds,
        }
    }

    /// The request that the answer still needs, or else what has limited it.
    pub fn next(&self) -> Result<Request, LimitedBy> {
        if let Some(again) = self.history.last().and_then(|last| last.again.clone()) {
            return Ok(again);
        }
        match &self.plan.task {
            Task::Tune(tuning) => self.for_tuning(tuning),
            Task::Check(checking) => self.for_check(checking),
        }
    }

    /// The answer, and the reasons for any probes that it passes over.
    pub fn answer(&self, stopped_by: LimitedBy) -> (Answer, Vec<Notice>) {
        let (terms, probes) = (self.terms(), &self.run.probes[..]);
        let bracket = Bracket::of(&terms, probes);
        if matches!(self.plan.task, Task::Tune(_)) {
            return (
                answer::of_tuning(&terms, &bracket, &self.run.limit, stopped_by),
                answer::notices(&bracket, probes),
            );
        }
        let mut answer = answer::plainly(&terms, &bracket, &self.run.limit, stopped_by);
        // A rehearsal that follows a soak covers what the soak did not reach.
        answer.not_covered =
            Some(probes.last().filter(|probe| probe.fits()).map(|probe| probe.not_covered.clone()).unwrap_or_default());
        (answer, Vec::new())
    }

    fn for_tuning(&self, tuning: &Tuning) -> Result<Request, LimitedBy> {
        let (terms, probes) = (self.terms(), &self.run.probes);
        let first = probes.first().filter(|probe| probe.script.is_some());
        let first = first.map_or(0.0, |probe| probe.wall_seconds + probe.spared_seconds.unwrap_or(0.0));
        let budget = tuning
            .time_budget
            .map_or(DEFAULT_BUDGET_SECONDS.max(PROBES_IN_BUDGET * first), |budget| budget.as_secs_f64());
        // What follows the answer is not charged to the search, which would else be reopened by it.
        let charged = self
            .history
            .iter()
            .filter(|judged| !matches!(judged.request.purpose, Purpose::Trace | Purpose::Estimate | Purpose::Fix));
        let left = budget - charged.map(|judged| judged.probe.wall_seconds).sum::<f64>();
        let next = if self.run.workload.effective_batch.is_some() { divisors::next } else { batches::next };
        let (batch, purpose) = match next(&terms, probes, left) {
            Next::Try(batch) => (batch, Purpose::Search),
            Next::Repeat(batch) => (batch, Purpose::Repeat),
            Next::Confirm(batch) => return Ok(self.for_answer(Purpose::Confirm, batch)),
            Next::Stop(why) => return Err(why),
        };
        // Once the ramp is over, a forecast aims the search. On a card it also finds the index limit.
        let aiming = tuning.strategy == Strategy::Guided
            && tuning.batches.is_empty()
            && !batch.is_power_of_two()
            && probes.len() > 2;
        if let Some(request) =
            self.for_forecast().filter(|_| aiming && purpose == Purpose::Search || terms.index_limited)
        {
            return Ok(request);
        }
        // A prediction can be wrong, so a budget that was asked for is also held by the clock.
        let request = self.traced_if_doomed(self.for_answer(purpose, batch), tuning);
        let allowed = tuning.time_budget.map(|budget| Duration::from_secs_f64(left.max(0.0)) + budget / 10);
        Ok(match allowed.filter(|allowed| *allowed < request.timeout && !probes.is_empty()) {
            Some(timeout) => Request { timeout, budgeted: true, ..request },
            None => request,
        })
    }

    /// A long probe runs under the whole margin, so that it fails early rather than ending too near the cap.
    fn for_answer(&self, purpose: Purpose, batch: u64) -> Request {
        let long = |known: &Probe| expected_seconds(known, batch) >= LONG_PROBE_SECONDS;
        let is_new = self.run.probes.iter().all(|probe| probe.batch != batch);
        match is_new && self.terms().tuning.batches.is_empty() && self.largest_pass().is_some_and(long) {
            true => self.request_under(self.terms().allowed_bytes, purpose, batch, Mode::Measure),
            false => self.request(purpose, batch, Mode::Measure),
        }
    }

    /// A first failure that the heap's counters foretell is also the run that the allocation report needs.
    fn traced_if_doomed(&self, request: Request, tuning: &Tuning) -> Request {
        let bracket = Bracket::of(&self.terms(), &self.run.probes);
        let script = bracket.passes.last().and_then(|probe| probe.script.as_ref());
        let doomed = script.is_some_and(|script| script.framework.as_deref() == Some("pytorch"))
            && tuning.batches.is_empty()
            && bracket.failure.is_none()
            && by_heap(&bracket.passes, request.cap_bytes).is_some_and(|most| request.batch > most + most / 50);
        if doomed { Request { mode: Mode::Trace { until: None, detail: Detail::Named }, ..request } } else { request }
    }

    fn largest_pass(&self) -> Option<&'a Probe> {
        self.run.probes.iter().filter(|probe| probe.fits()).max_by_key(|probe| probe.batch)
    }

    fn for_check(&self, checking: &Checking) -> Result<Request, LimitedBy> {
        let request = |mode| self.request(Purpose::Search, checking.batch, mode);
        match &self.run.probes[..] {
            [] => Ok(self
                .for_forecast()
                .filter(|_| self.terms().index_limited)
                .unwrap_or(request(checking.soak.map_or(Mode::Measure, Mode::Soak)))),
            [soak]
                if soak.fits()
                    && checking.soak.is_some()
                    && !soak.not_covered.is_empty()
                    && self.can_rehearse(soak) =>
            {
                Ok(request(Mode::Measure))
            }
            probes => Err(Bracket::of(&self.terms(), probes).limited_by()),
        }
    }

    fn can_rehearse(&self, probe: &Probe) -> bool {
        self.extent().fallback().is_some() && probe.script.as_ref().is_some_and(|script| !script.seen.is_empty())
    }

    /// The next of the forecast's traces, if it can have one.
    pub fn for_forecast(&self) -> Option<Request> {
        let made: Vec<_> = forecast_traces(self.history).collect();
        let possible = self.run.workload.kind != WorkloadKind::Command && made.iter().all(Option::is_some);
        let batch = FORECAST_BATCHES.get(made.len()).filter(|_| possible)?;
        Some(self.request(Purpose::Forecast, *batch, Mode::Trace { until: None, detail: Detail::Named }))
    }

    /// As asked for, or what the script has been seen to bear.
    fn extent(&self) -> Extent {
        let Subject::Command(command) = &self.plan.subject else { return Extent::Whole };
        let borne = |judged: &&Judged| {
            judged.again.is_none()
                && judged.request.remedies.is_empty()
                && judged.probe.fault.is_none()
                && judged.request.mode == Mode::Measure
                // Another batch leaves another remainder, which the script may bear.
                && judged.request.extent != Extent::FullBatches
        };
        self.history.iter().rfind(borne).map_or(command.extent, |judged| judged.request.extent)
    }

    /// What a process holds on the card beside its framework's pool.
    fn overhead_bytes(&self) -> u64 {
        let shown = |judged: &Judged| {
            let overshot = judged.again.as_ref().filter(|again| again.pool_bytes < judged.request.pool_bytes);
            let counted = judged.probe.peak_bytes.zip(judged.probe.reserved_peak_bytes).filter(|_| judged.probe.fits());
            overshot
                .map(|again| again.cap_bytes - again.pool_bytes)
                .or(counted.map(|(peak, pool)| peak.saturating_sub(pool)))
        };
        self.history.iter().filter_map(shown).fold(LEAST_OVERHEAD_BYTES, u64::max)
    }

    pub fn request(&self, purpose: Purpose, batch: u64, mode: Mode) -> Request {
        self.request_under(self.run.limit.cap_bytes - self.margin.least_bytes, purpose, batch, mode)
    }

    pub fn request_under(&self, cap_bytes: u64, purpose: Purpose, batch: u64, mode: Mode) -> Request {
        let generous = |known: &Probe| {
            let unclocked =
                if known.script.is_some() { 2.0 * known.wall_seconds * batch as f64 / known.batch as f64 } else { 0.0 };
            Duration::from_secs_f64(
                (10.0 * (expected_seconds(known, batch) + known.spared_seconds.unwrap_or(0.0)))
                    .max(unclocked)
                    .clamp(60.0, 1e7),
            )
        };
        let timeout = self.plan.timeout.or(self.largest_pass().map(generous)).unwrap_or(FIRST_TIMEOUT);
        let (timeout, extent) =
            if let Mode::Soak(time) = mode { (time + timeout, Extent::Whole) } else { (timeout, self.extent()) };
        // Forking costs two start-ups, so it gains nothing on a short list.
        let many = matches!(&self.plan.task, Task::Tune(tuning) if !(1..=3).contains(&tuning.batches.len()))
            && self.run.workload.effective_batch.is_none();
        let explores = many && !matches!(purpose, Purpose::Confirm | Purpose::Fix);
        Request {
            purpose,
            basis: if explores && judge::forks_mislead(self.history).is_none() { Basis::Forked } else { Basis::Fresh },
            batch,
            card: (!self.run.device.is_cpu() && mode != Mode::Weigh).then(|| self.run.device.id.clone()),
            input: self.run.workload.input,
            cap_bytes,
            pool_bytes: cap_bytes.saturating_sub(self.overhead_bytes()).max(cap_bytes / 4),
            timeout,
            budgeted: false,
            mode,
            extent,
            inquires: matches!(mode, Mode::Trace { .. }),
            remedies: Vec::new(),
            element_widths: self.forecast.map(|forecast| forecast.element_widths(batch)).unwrap_or_default(),
        }
    }
}
