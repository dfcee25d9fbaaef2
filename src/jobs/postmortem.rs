//! After a memory failure: gathering the evidence for the allocation report, and trying its fixes.

use std::time::Duration;

use super::session::Session;
use crate::device;
use crate::diagnose::{self, Evidence};
use crate::probe::Probed;
use crate::run::*;
use crate::search::Predictor;

/// Weighing only sharpens a report, so it is not waited for long.
const WEIGHING_TIME: Duration = Duration::from_secs(20);

pub fn run(session: &mut Session) -> Result<()> {
    let Some(failure) = session.failure.take() else { return Ok(()) };
    let checking = matches!(session.plan.task, Task::Check(_));
    let loaded = failure.probe.weights_bytes.is_some() || session.is_wrapped();
    if loaded && failure.probe.batch > 3 {
        session.make_forecast()?;
    }
    let traced = trace(session, &failure)?;
    let mut probes = session.standing();
    // A candle worker's forecast is exact and its overhead known. The others need real readings.
    if checking
        && loaded
        && session.run.soak.is_none()
        && (session.forecast.is_none() || failure.probe.refusal.is_none() && failure.probe.tensor_peak_bytes.is_none())
    {
        probes.extend(smaller_passes(session, failure.probe.batch)?);
    }
    let weighed = if session.forecast.is_none() && !probes.iter().any(Probe::fits) { weigh(session)? } else { None };

    let tuning = Tuning::default();
    let search = session.search(&tuning, None);
    let predictor = Predictor::new(&search, &probes);
    let overhead = failure
        .probe
        .refusal
        .map(|refusal| refusal.needed_bytes.saturating_sub(refusal.tensor_bytes()))
        .or(failure.probe.parts().map(|parts| parts[0]));
    let forecast = |batch| Some(session.forecast.as_ref()?.tensor_peak_bytes(batch).saturating_add(overhead?));
    let single =
        weighed.as_ref().filter(|probe| probe.fits() && session.run.device.is_cpu()).and_then(|probe| probe.peak_bytes);
    let peak_at = |batch| {
        predictor
            .as_ref()
            .map(|predictor| predictor.peak_bytes(batch))
            .or_else(|| forecast(batch))
            .or(single.filter(|_| batch == 1))
    };
    let evidence = Evidence {
        run: &session.run,
        failure: &failure.probe,
        trace: traced.as_ref().map_err(String::clone).and_then(|probed| probed.trace.as_ref().ok_or_else(String::new)),
        traced_refusal: traced.as_ref().ok().and_then(|probed| probed.probe.refusal),
        forecast: session.forecast.as_ref(),
        peak_at: &peak_at,
        weights_bytes: failure.probe.weights_bytes.or(weighed.as_ref().and_then(|probe| probe.weights_bytes)),
        stated_cause: failure.stated_cause,
        checking,
    };
    let mut report = diagnose::report(&evidence);
    for fix in report.fixes.iter_mut().filter(|fix| fix.outcome.is_none() && session.plan.try_fixes) {
        try_fix(session, fix)?;
    }
    session.run.allocation_report = Some(report);
    session.save()
}

/// A probe that holds a trace of the failure, or why there is none.
fn trace(session: &mut Session, failure: &Probed) -> Result<Result<Probed, String>> {
    let own = || Some(failure.clone()).filter(|failure| failure.trace.is_some());
    let frameworks = || session.run.probes.iter().filter_map(|probe| probe.script.as_ref()?.framework.as_ref());
    let details: &[Detail] = match &session.plan.subject {
        _ if session.run.soak.is_some() && failure.probe.samples > 2 * failure.probe.batch => {
            return Ok(Err("memory ran out only after many passes".into()));
        }
        Subject::Command(command) if !command.hook => return Ok(own().ok_or("--no-hook was given".into())),
        Subject::Command(_) if frameworks().next().is_none() => {
            return Ok(own().ok_or("the hook saw no PyTorch, TensorFlow, Keras or JAX at work".into()));
        }
        _ if session.is_wrapped() || session.run.workload.kind == WorkloadKind::Onnx => &[Detail::Named],
        _ => &[Detail::Named, Detail::SizesOnly],
    };
    let mut why = None;
    for detail in details {
        let mut request =
            session.request(failure.probe.batch, Mode::Trace { until: failure.probe.refusal, detail: *detail });
        request.cap_bytes = failure.probe.cap_bytes;
        request.timeout =
            session.plan.timeout.unwrap_or(Duration::from_secs_f64(30.0 + 5.0 * failure.probe.wall_seconds));
        let Some(mut probed) =
            session.aside(&request, &format!("Tracing batch {}, which did not fit", size::count(request.batch)))?
        else {
            return Ok(own().ok_or("the run was interrupted".into()));
        };
        let usable = matches!(probed.probe.outcome, Outcome::Fits | Outcome::OutOfMemory);
        if let Some(trace) = probed.trace.as_mut().filter(|trace| usable || trace.refused) {
            trace.sizes_only = why.or(trace.sizes_only.take());
            return Ok(Ok(probed));
        }
        let message = probed.probe.message.as_deref().and_then(|message| message.lines().next());
        why = Some(format!(
            "the traced pass gave no census ({})",
            message.map_or(probed.probe.outcome.words(), |line| line.trim_end_matches(". Its output ends:"))
        ));
    }
    Ok(own().ok_or(why.unwrap_or_default()))
}

/// Two passes below `batch`, through which its peak can be predicted.
fn smaller_passes(session: &mut Session, batch: u64) -> Result<Vec<Probe>> {
    let mut passes: Vec<Probe> = Vec::new();
    let larger = [(batch / 2).min(64), (batch / 16).min(8)].into_iter().filter(|smaller| *smaller > 1);
    for smaller in (batch > 1).then_some(1).into_iter().chain(larger) {
        let wall_seconds = session.run.probes.first().map_or(0.0, |probe| probe.wall_seconds);
        let timeout = session.plan.timeout.unwrap_or(Duration::from_secs_f64(60.0 + 5.0 * wall_seconds));
        let request = Request { timeout, ..session.request(smaller, Mode::Measure) };
        let probed = session.aside(&request, &format!("Measuring batch {smaller}, to predict what {batch} needs"))?;
        passes.extend(probed.map(|probed| probed.probe).filter(Probe::passed));
        if passes.len() != 1 {
            break;
        }
    }
    Ok(passes)
}

/// What the weights and one sample need, found without taking that memory.
fn weigh(session: &mut Session) -> Result<Option<Probe>> {
    if !matches!(session.run.workload.kind, WorkloadKind::Candle | WorkloadKind::Custom) {
        return Ok(None);
    }
    let cap_bytes = session.cap_bytes().min(device::cpu().free_bytes.unwrap_or(0) / 2);
    let request = Request { timeout: WEIGHING_TIME, cap_bytes, ..session.request(1, Mode::Weigh) };
    match session.aside(&request, "Weighing the model") {
        // A checkpoint that is wrong further on than the load ever got does not change the answer.
        Err(Error::Input(_)) => Ok(None),
        other => Ok(other?.map(|probed| probed.probe)),
    }
}

fn try_fix(session: &mut Session, fix: &mut Fix) -> Result<()> {
    let Some(Trial { batch, cap_bytes, input }) = fix.trial else { return Ok(()) };
    if device::free_bytes(&session.run.device).is_some_and(|free| free < cap_bytes) {
        fix.message = Some(format!("{} is not free here", size::bytes(cap_bytes)));
        return Ok(());
    }
    let mut request = Request { cap_bytes, input, ..session.request(batch, Mode::Measure) };
    if input != session.run.workload.input {
        request.element_widths.clear();
    }
    match session.aside(&request, &format!("Trying {}", fix.flags.as_deref().unwrap_or_default())) {
        Ok(Some(Probed { probe, .. })) => {
            let not_finite = (probe.output_finite == Some(false)).then(|| "its output is not finite".to_owned());
            fix.message =
                probe.message.as_deref().and_then(|message| message.lines().next()).map(str::to_owned).or(not_finite);
            (fix.outcome, fix.peak_bytes) = (Some(probe.outcome), probe.peak_bytes.filter(|_| probe.fits()));
        }
        Ok(None) => {}
        Err(Error::Input(why)) => (fix.outcome, fix.message) = (Some(Outcome::Failed), Some(why)),
        Err(other) => return Err(other),
    }
    Ok(())
}
