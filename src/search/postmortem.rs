//! After a memory failure: the requests that gather evidence for the allocation report, and try its fixes.

use std::time::Duration;

use super::aim::Predictor;
use super::bracket::Bracket;
use super::course::Course;
use super::trials;
use crate::diagnose::{self, Evidence};
use crate::error::Result;
use crate::judge::judged::Judged;
use crate::protocol::request::{Detail, Mode, Request};
use crate::protocol::trace::Trace;
use crate::run::{
    AllocationReport, Basis, Cause, Clues, LONG_PROBE_SECONDS, LongBatch, Outcome, Probe, Purpose, Refusal, Subject,
    Task, WorkloadKind,
};

/// Weighing only sharpens a report, so it is not waited for long.
const WEIGHING_TIME: Duration = Duration::from_secs(20);

/// Why a failure has no trace, and the request that may give one.
type Untraced = (String, Option<Box<Request>>);

pub struct Postmortem<'a> {
    course: Course<'a>,
    /// The memory failure at the smallest batch, as it stands.
    failure: Probe,
    judged: &'a Judged,
}

/// The runs that traced a failure at `batch`.
fn traces(history: &[Judged], batch: u64) -> impl Iterator<Item = &Judged> {
    history.iter().filter(move |Judged { request, again, .. }| {
        matches!(request.mode, Mode::Trace { .. })
            && request.purpose != Purpose::Forecast
            && request.batch == batch
            && again.is_none()
    })
}

impl<'a> Postmortem<'a> {
    /// `None` if memory did not run out, or if that is not why there is no answer.
    pub fn of(course: Course<'a>) -> Option<Self> {
        let answer = &course.run.answer;
        let failure = course
            .run
            .probes_by_batch()
            .into_iter()
            .find(|probe| probe.outcome == Outcome::OutOfMemory);
        let failure =
            failure.filter(|failure| answer.largest_batch.is_some() || answer.failed_batch == Some(failure.batch))?;
        let same =
            |judged: &&Judged| (judged.probe.batch, judged.probe.wall_seconds) == (failure.batch, failure.wall_seconds);
        Some(Self {
            judged: course.history.iter().find(same)?,
            course,
            failure,
        })
    }

    fn made(&self, purpose: Purpose) -> impl Iterator<Item = &'a Judged> + use<'a> {
        self.course
            .history
            .iter()
            .filter(move |judged| judged.request.purpose == purpose)
    }

    /// The evidence that is still to be had. Weighing may take `host_free_bytes`.
    pub fn next(&self, host_free_bytes: u64) -> Option<Request> {
        let (course, failure) = (&self.course, &self.failure);
        let loaded = failure.weights_bytes.is_some() || failure.script.is_some();
        // A candle worker's forecast is exact and its overhead known. The others need real readings.
        let unexplained = course.forecast.is_none() || failure.refusal.is_none() && failure.tensor_peak_bytes.is_none();
        let estimating = self.is_check() && loaded && course.run.soak.is_none() && unexplained;
        let is_simulated = self.is_check() && course.run.device.is_simulated() && failure.script.is_some();
        // A pile fills any memory at any batch, only more slowly.
        let has_an_end = || self.report(None).0.cause != Cause::Growth;
        let request = (course.for_forecast().filter(|_| loaded && failure.batch > 3))
            .or_else(|| self.trace().err().and_then(|(_, request)| request.map(|boxed| *boxed)))
            .or_else(|| self.inquiry())
            .or_else(|| self.past_cap().filter(|_| is_simulated && has_an_end()))
            .or_else(|| {
                self.smaller_batch()
                    .filter(|_| estimating && self.on_whole_needs(0).is_none() && has_an_end())
            })
            .or_else(|| self.weighing(host_free_bytes))?;
        // A simulated card holds the same in a fork, so these share one start-up.
        Some(if is_simulated {
            Request {
                basis: Basis::Forked,
                ..request
            }
        } else {
            request
        })
    }

    fn made_past_cap(&self) -> impl Iterator<Item = &'a Probe> + use<'a> {
        self.made(Purpose::Estimate)
            .filter(|judged| judged.request.mode == Mode::PastCap)
            .map(|judged| &judged.probe)
    }

    /// Towards the whole need of the failed batch, and of one sample.
    fn past_cap(&self) -> Option<Request> {
        let is_new = |batch: &u64| self.made_past_cap().all(|probe| probe.batch != *batch);
        let batch = [self.failure.batch, 1].into_iter().find(is_new)?;
        Some(self.course.request(Purpose::Estimate, batch, Mode::PastCap))
    }

    /// The need of `batch`, on the line between those two.
    fn on_whole_needs(&self, batch: u64) -> Option<u64> {
        let need = |at: u64| {
            self.made_past_cap()
                .find(|probe| probe.batch == at && probe.finished)?
                .need_bytes()
        };
        let (least, most) = (need(1)? as f64, need(self.failure.batch)? as f64);
        let along = (batch as f64 - 1.0) / (self.failure.batch as f64 - 1.0).max(1.0);
        Some((least + (most - least).max(0.0) * along) as u64)
    }

    /// A pile that is only projected has no trace, so its keeper is looked for in a run of its own.
    fn inquiry(&self) -> Option<Request> {
        let (course, failure) = (&self.course, &self.failure);
        let is_pytorch = failure
            .script
            .as_ref()
            .is_some_and(|script| script.framework.as_deref() == Some("pytorch"));
        let is_projected = failure.is_projected();
        let request = course.request_under(failure.cap_bytes, Purpose::Trace, failure.batch, Mode::Measure);
        (is_pytorch
            && is_projected
            && !self.is_not_worth_a_trace()
            && self
                .made(Purpose::Trace)
                .all(|judged| judged.request.batch != failure.batch))
        .then_some(Request {
            inquires: true,
            ..request
        })
    }

    /// What the runs at the failing batch saw, with the failure's own word first.
    pub fn clues(&self) -> Clues {
        let same = self
            .course
            .history
            .iter()
            .filter(|judged| judged.request.batch == self.failure.batch);
        let setup = same
            .clone()
            .filter(|judged| judged.request.remedies.is_empty())
            .find_map(|judged| judged.clues.setup.clone());
        let growth = same
            .map(|judged| &judged.clues.growth)
            .find(|growth| !growth.is_empty());
        // A tuning ends on its heaviest batch as a matter of course.
        let scan = self
            .failure
            .scans
            .iter()
            .find(|scan| Some(scan.phase) == self.failure.binding_phase);
        let shape = scan
            .and_then(|scan| scan.worst_shape.clone())
            .filter(|_| self.failure.on_worst_batch && self.is_check());
        let source = self.trace().ok().and_then(|(trace, _)| trace.source);
        Clues {
            growth: growth.cloned().unwrap_or_default(),
            long_batch: shape.map(|shape| LongBatch {
                shape,
                usual_shape: None,
                source,
            }),
            pool: self.judged.clues.pool,
            setup: setup.or_else(|| self.judged.clues.setup.clone()),
        }
    }

    /// A slow tuning that has its answer is not kept waiting for the reason.
    fn is_not_worth_a_trace(&self) -> bool {
        let (course, failure) = (&self.course, &self.failure);
        let is_slow = failure.wall_seconds + failure.spared_seconds.unwrap_or(0.0) >= LONG_PROBE_SECONDS;
        let tuning = course.terms().tuning;
        let is_asked_for = course.plan.try_fixes || !tuning.is_aimed();
        course.hint.is_survey || is_slow && course.run.answer.largest_batch.is_some() && !is_asked_for
    }

    fn is_check(&self) -> bool {
        matches!(self.course.plan.task, Task::Check(_))
    }

    /// A trace of the failure with the refusal that ended it.
    fn trace(&self) -> Result<(Trace, Option<Refusal>), Untraced> {
        let (course, failure) = (&self.course, &self.failure);
        let hooked = course
            .run
            .probes
            .iter()
            .any(|probe| probe.script.as_ref().is_some_and(|script| script.framework.is_some()));
        let (mut why, details): (&str, &[Detail]) = match &course.plan.subject {
            _ if course.run.soak.is_some() && failure.samples > 2 * failure.batch => {
                ("memory ran out only after many passes", &[])
            }
            _ if failure.is_projected() => ("the cap is reached only later in the job", &[]),
            _ if self.is_not_worth_a_trace() => ("a trace would cost another probe; `batchfit check` makes one", &[]),
            Subject::Command(command) if !command.hook => ("--no-hook was given", &[]),
            Subject::Command(_) if !hooked => ("the hook saw no PyTorch, TensorFlow, Keras or JAX at work", &[]),
            _ if matches!(course.run.workload.kind, WorkloadKind::Command | WorkloadKind::Onnx) => {
                ("", &[Detail::Named])
            }
            _ => ("", &[Detail::Named, Detail::SizesOnly]),
        };
        let (mut traced, mut no_census) = (traces(course.history, failure.batch), String::new());
        for detail in details {
            let Some(Judged { probe, trace, .. }) = traced.next() else {
                let mode = Mode::Trace {
                    until: failure.refusal,
                    detail: *detail,
                };
                let timeout = course
                    .plan
                    .timeout
                    .unwrap_or(Duration::from_secs_f64(30.0 + 5.0 * failure.wall_seconds));
                let request = Request {
                    timeout,
                    ..course.request_under(failure.cap_bytes, Purpose::Trace, failure.batch, mode)
                };
                return Err(("the run was interrupted".into(), Some(Box::new(request))));
            };
            if let Some(trace) = trace
                .as_ref()
                .filter(|trace| trace.refused || matches!(probe.outcome, Outcome::Fits | Outcome::OutOfMemory))
            {
                let sizes_only = Some(no_census)
                    .filter(|why| !why.is_empty())
                    .or(trace.sizes_only.clone());
                return Ok((
                    Trace {
                        sizes_only,
                        ..trace.clone()
                    },
                    probe.refusal,
                ));
            }
            let line = probe.message.as_deref().and_then(|message| message.lines().next());
            no_census = format!(
                "the traced pass listed no tensors ({})",
                line.map_or(probe.outcome.words(), |line| line
                    .trim_end_matches(". Its output ends:"))
            );
            why = &no_census;
        }
        self.judged
            .trace
            .clone()
            .map(|trace| (trace, failure.refusal))
            .ok_or((why.to_owned(), None))
    }

    fn estimates(&self) -> impl Iterator<Item = &'a Probe> + use<'a> {
        self.made(Purpose::Estimate)
            .filter(|judged| judged.request.mode == Mode::Measure)
            .map(|judged| &judged.probe)
    }

    /// Towards two passes below the failure, through which its peak can be predicted.
    fn smaller_batch(&self) -> Option<Request> {
        let (course, batch) = (&self.course, self.failure.batch);
        let larger = [(batch / 2).min(64), (batch / 16).min(8)]
            .into_iter()
            .filter(|smaller| *smaller > 1);
        let (tried, passed) = (
            self.estimates().count(),
            self.estimates().filter(|probe| probe.fits()).count(),
        );
        let smaller = (batch > 1)
            .then_some(1)
            .into_iter()
            .chain(larger)
            .nth(tried)
            .filter(|_| tried == 0 || passed == 1)?;
        let timeout = course
            .plan
            .timeout
            .unwrap_or(Duration::from_secs_f64(60.0 + 5.0 * self.failure.wall_seconds));
        Some(Request {
            timeout,
            ..course.request(Purpose::Estimate, smaller, Mode::Measure)
        })
    }

    fn weighed(&self) -> Option<&'a Probe> {
        self.made(Purpose::Estimate)
            .find(|judged| judged.request.mode == Mode::Weigh)
            .map(|judged| &judged.probe)
    }

    /// What the weights and one sample need, found without taking that memory.
    fn weighing(&self, host_free_bytes: u64) -> Option<Request> {
        let course = &self.course;
        let unknown = course.forecast.is_none() && !course.run.probes.iter().chain(self.estimates()).any(Probe::fits);
        let request = course.request(Purpose::Estimate, 1, Mode::Weigh);
        (unknown
            && self.weighed().is_none()
            && matches!(course.run.workload.kind, WorkloadKind::Candle | WorkloadKind::Custom))
        .then(|| Request {
            timeout: WEIGHING_TIME,
            cap_bytes: request.cap_bytes.min(host_free_bytes / 2),
            ..request
        })
    }

    /// The report from the evidence so far, and the request for the first of its fixes that is still to be tried.
    pub fn report(&self, free_bytes: Option<u64>) -> (AllocationReport, Option<Request>) {
        let (course, failure, weighed) = (&self.course, &self.failure, self.weighed());
        let probes: Vec<Probe> = course
            .run
            .probes
            .iter()
            .chain(self.estimates().filter(|probe| probe.fits()))
            .cloned()
            .collect();
        let terms = course.terms();
        let predictor = Predictor::new(&terms, &Bracket::of(&terms, &probes));
        let at_refusal = failure
            .refusal
            .map(|refusal| refusal.needed_bytes.saturating_sub(refusal.tensor_bytes()));
        let overhead = at_refusal.or(failure.parts().map(|parts| parts[0]));
        let single = weighed
            .filter(|probe| probe.fits() && course.run.device.is_cpu())
            .and_then(|probe| probe.peak_bytes);
        let foreseen = |batch| {
            (failure
                .need_bytes()
                .filter(|_| failure.finished && batch == failure.batch))
            .or_else(|| self.on_whole_needs(batch))
            .or_else(|| Some(predictor.as_ref()?.peak_bytes(batch)))
            .or_else(|| Some(course.forecast?.tensor_peak_bytes(batch).saturating_add(overhead?)))
            .or(single.filter(|_| batch == 1))
            .max(trials::least_need(course, batch))
            .max(trials::least_by_smaller(course, &probes, failure.batch, batch))
        };
        let (traced, clues) = (self.trace(), self.clues());
        let traced_refusal = traced.as_ref().ok().and_then(|(_, refusal)| *refusal);
        // Small batches may peak elsewhere than large ones, as in the optimizer, and then their line is too flat.
        let stopped_at = (failure.refusal.or(traced_refusal).map(|refusal| refusal.needed_bytes))
            .max(failure.need_bytes())
            .filter(|_| !failure.finished && course.run.answer.largest_batch.is_none());
        let by_failure =
            |batch| trials::least_by_failure(&probes, failure.batch, stopped_at?, foreseen(failure.batch)?, batch);
        let peak_at = |batch| foreseen(batch).max(by_failure(batch));
        let mut report = diagnose::report(&Evidence {
            run: course.run,
            failure,
            trace: traced.as_ref().map(|(trace, _)| trace).map_err(|(why, _)| why.clone()),
            traced_refusal,
            forecast: course.forecast,
            peak_at: &peak_at,
            weights_bytes: (failure.weights_bytes.or(weighed.and_then(|probe| probe.weights_bytes))).or(clues
                .setup
                .as_ref()
                .map(|setup| setup.weights_bytes)
                .filter(|bytes| *bytes > 0)),
            stated_cause: self.judged.stated_cause,
            clues: clues.clone(),
            checking: self.is_check(),
        });
        let request = trials::next(course, &mut report.fixes, free_bytes);
        (report, request)
    }
}
