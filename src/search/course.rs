//! From a run so far to its next request, or to its answer.

use std::sync::LazyLock;
use std::time::Duration;

use super::answer;
use super::batches::{self, Next, expected_seconds};
use super::bracket::Bracket;
use super::divisors;
use super::hint::Hint;
use super::length;
use super::maximize::{self, Values};
use super::pool;
use super::terms::Terms;
use crate::error::Result;
use crate::judge::Margin;
use crate::judge::judged::Judged;
use crate::judge::notice::Notice;
use crate::protocol::request::{Detail, Mode, Request};
use crate::protocol::trace::{Forecast, Trace};
use crate::run::{
    Answer, Checking, Extent, GpuAllocator, LARGEST_VALUE, LONG_PROBE_SECONDS, LimitedBy, Maximize, Outcome, Plan,
    Probe, Purpose, Run, Task, Tuning, WorkloadKind,
};

/// With nothing to go by, this allows for loading a large model from a slow disk.
pub const FIRST_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_BUDGET_SECONDS: f64 = 240.0;
/// A command's default budget allows this many probes like its first.
const PROBES_IN_BUDGET: f64 = 60.0;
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
    pub hint: Hint,
}

fn forecast_traces(history: &[Judged]) -> impl Iterator<Item = Option<&Trace>> {
    let traced = history
        .iter()
        .filter(|judged| judged.request.purpose == Purpose::Forecast);
    traced.map(|judged| {
        judged
            .trace
            .as_ref()
            .filter(|trace| !trace.refused && judged.probe.outcome != Outcome::Failed)
    })
}

pub fn forecast(history: &[Judged]) -> Option<Forecast> {
    let mut traces = forecast_traces(history);
    Forecast::new(traces.next()??.clone(), traces.next()??.clone())
}

impl<'a> Course<'a> {
    pub fn terms(&self) -> Terms<'a> {
        static ANY: LazyLock<Tuning> = LazyLock::new(Tuning::default);
        let on_cuda =
            !self.run.device.is_cpu() && matches!(self.run.workload.kind, WorkloadKind::Candle | WorkloadKind::Custom);
        let tuning = if let Task::Tune(tuning) = &self.plan.task {
            tuning
        } else {
            &ANY
        };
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
            foreseen: None,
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
            Task::Tune(
                tuning @ Tuning {
                    maximize: Some(maximize),
                    ..
                },
            ) => self.for_maximizing(tuning, maximize),
            Task::Tune(tuning) => self.for_tuning(tuning),
            Task::Check(checking) => self.for_check(checking),
        }
    }

    /// The answer, and the reasons for any probes that it passes over.
    pub fn answer(&self, stopped_by: LimitedBy) -> (Answer, Vec<Notice>) {
        let (terms, probes) = (self.terms(), &self.run.probes[..]);
        if let Some(maximize) = self.plan.maximize() {
            let values = Values::of(probes, self.ceiling(maximize));
            return (
                answer::of_maximizing(&terms, maximize, &values, &self.run.limit, stopped_by),
                Vec::new(),
            );
        }
        let bracket = Bracket::of(&terms, probes);
        let (mut answer, notices) = match self.plan.task {
            Task::Tune(_) => (
                answer::of_tuning(&terms, &bracket, &self.run.limit, stopped_by),
                answer::notices(&bracket, probes),
            ),
            Task::Check(_) => {
                // A rehearsal that follows a soak covers what the soak did not reach.
                let gaps = probes
                    .last()
                    .filter(|probe| probe.fits())
                    .map(|probe| probe.not_covered.clone());
                let answer = answer::plainly(&terms, &bracket, &self.run.limit, stopped_by);
                (
                    Answer {
                        not_covered: Some(gaps.unwrap_or_default()),
                        ..answer
                    },
                    Vec::new(),
                )
            }
        };
        let job = self.job(answer.recommended_batch.or(answer.largest_batch), &bracket.passes);
        (answer.predicted_job_seconds, answer.job_samples) = job.unzip();
        answer.predicted_cost = job.and_then(|(seconds, _)| self.plan.rental?.cost(seconds, self.plan.cards));
        (answer, notices)
    }

    /// Its predicted seconds and its samples. A recipe's few steps are no job.
    fn job(&self, batch: Option<u64>, passes: &[Probe]) -> Option<(f64, f64)> {
        let chosen = passes.iter().find(|probe| Some(probe.batch) == batch)?;
        match self.plan.rental?.samples {
            Some(samples) => Some((samples / chosen.rate()?, samples)),
            None => length::of_job(chosen, passes).filter(|_| self.run.workload.recipe.is_none()),
        }
    }

    fn ceiling(&self, maximize: &Maximize) -> u64 {
        let own = maximize::models_limit(maximize, &self.run.workload, &self.run.probes);
        own.into_iter()
            .chain(self.terms().tuning.max_batch)
            .fold(LARGEST_VALUE, u64::min)
    }

    fn for_maximizing(&self, tuning: &Tuning, maximize: &Maximize) -> Result<Request, LimitedBy> {
        if let Some(control) = self.control(maximize.batch) {
            return Ok(control);
        }
        let (value, purpose) = match maximize::next(
            &self.terms(),
            &self.run.probes,
            self.ceiling(maximize),
            self.seconds_left(tuning),
        ) {
            Next::Try(value) | Next::Repeat(value) => (value, Purpose::Search),
            Next::Confirm(value) => (value, Purpose::Confirm),
            Next::Stop(why) => return Err(why),
        };
        let request = self.request(purpose, maximize.batch, Mode::Measure);
        Ok(Request {
            value: Some((maximize.name.clone(), value)),
            input: maximize.input_with(request.input, Some(value)),
            // An earlier value's time says little about this one's.
            timeout: self.plan.timeout.unwrap_or(request.timeout.max(FIRST_TIMEOUT)),
            ..request
        })
    }

    /// After a first probe whose model took other rows than its batch, one that shows whether they follow it.
    fn control(&self, batch: u64) -> Option<Request> {
        let last = self
            .history
            .last()
            .filter(|last| last.request.purpose.decides() && last.if_following.is_some())?;
        let control = self.request(Purpose::Control, batch.saturating_mul(2), Mode::Measure);
        let control = Request {
            extent: Extent::Steps(1),
            value: last.request.value.clone(),
            input: last.request.input,
            ..control
        };
        matches!(&self.run.probes[..], [probe] if probe.other_batch().is_some()).then_some(control)
    }

    fn seconds_left(&self, tuning: &Tuning) -> f64 {
        let probes = &self.run.probes;
        let first = probes.first().filter(|probe| probe.script.is_some());
        let first = first.map_or(0.0, |probe| probe.wall_seconds + probe.spared_seconds.unwrap_or(0.0));
        let budget = tuning
            .time_budget
            .map_or(DEFAULT_BUDGET_SECONDS.max(PROBES_IN_BUDGET * first), |budget| {
                budget.as_secs_f64()
            });
        // What follows the answer is not charged to the search, which would else be reopened by it.
        let charged = self.history.iter().filter(|judged| {
            !matches!(
                judged.request.purpose,
                Purpose::Trace | Purpose::Estimate | Purpose::Fix
            )
        });
        budget - charged.map(|judged| judged.probe.wall_seconds).sum::<f64>()
    }

    fn for_tuning(&self, tuning: &Tuning) -> Result<Request, LimitedBy> {
        let (mut terms, probes, left) = (self.terms(), &self.run.probes, self.seconds_left(tuning));
        terms.foreseen = pool::foresee(&Bracket::of(&terms, probes), self.history, terms.allowed_bytes);
        let next = if self.run.workload.effective_batch.is_some() {
            divisors::next
        } else {
            batches::next
        };
        let (batch, purpose) = match next(&terms, probes, left) {
            Next::Try(batch) => (batch, Purpose::Search),
            Next::Repeat(batch) => (batch, Purpose::Repeat),
            Next::Confirm(batch) => (batch, Purpose::Confirm),
            Next::Stop(why) => return Err(why),
        };
        // Once the ramp is over, a forecast aims the search. On a card it also finds the index limit.
        let aiming = tuning.is_aimed()
            && !batch.is_power_of_two()
            && probes.iter().all(|probe| probe.batch != batch)
            && probes.len() > 1;
        if let Some(request) = self.for_forecast().filter(|_| aiming || terms.index_limited) {
            return Ok(request);
        }
        // A prediction can be wrong, so a budget that was asked for is also held by the clock.
        let request = self.for_answer(purpose, batch);
        let allowed = tuning
            .time_budget
            .filter(|_| purpose != Purpose::Confirm)
            .map(|budget| Duration::from_secs_f64(left.max(0.0)) + budget / 10);
        Ok(
            match allowed.filter(|allowed| *allowed < request.timeout && !probes.is_empty()) {
                Some(timeout) => Request {
                    timeout,
                    budgeted: true,
                    ..request
                },
                None => request,
            },
        )
    }

    /// A long probe runs under the whole margin, so that it fails early rather than ending too near the cap.
    fn for_answer(&self, purpose: Purpose, batch: u64) -> Request {
        let long = |known: &Probe| expected_seconds(known, batch) >= LONG_PROBE_SECONDS;
        let is_new = self.run.probes.iter().all(|probe| probe.batch != batch);
        let Terms {
            tuning, allowed_bytes, ..
        } = self.terms();
        let request = match is_new && tuning.batches.is_empty() && self.largest_pass().is_some_and(long) {
            true => self.request_under(allowed_bytes, purpose, batch, Mode::Measure),
            false => self.request(purpose, batch, Mode::Measure),
        };
        Request {
            lists_blocks: tuning.is_aimed() && self.run.workload.effective_batch.is_none(),
            ..request
        }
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
            probes => self
                .control(checking.batch)
                .ok_or_else(|| Bracket::of(&self.terms(), probes).limited_by()),
        }
    }

    fn can_rehearse(&self, probe: &Probe) -> bool {
        self.extent().is_rehearsal() && probe.script.as_ref().is_some_and(|script| !script.seen.is_empty())
    }

    /// The next of the forecast's traces, if it can have one.
    pub fn for_forecast(&self) -> Option<Request> {
        let made: Vec<_> = forecast_traces(self.history).collect();
        let possible = self.run.workload.kind != WorkloadKind::Command && made.iter().all(Option::is_some);
        let batch = FORECAST_BATCHES.get(made.len()).filter(|_| possible)?;
        Some(self.request(
            Purpose::Forecast,
            *batch,
            Mode::Trace {
                until: None,
                detail: Detail::Named,
            },
        ))
    }
}
