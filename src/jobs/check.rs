//! One batch, held against the cap and the other gates.

use super::session::Session;
use super::{baseline, postmortem};
use crate::diagnose;
use crate::run::*;

pub fn run(session: &mut Session, checking: &Checking) -> Result<()> {
    let batch = checking.batch;
    session.run.check = Some(Verdict { batch, passed: false, status: Status::Interrupted, gates: Vec::new() });
    session.respect_neighbours();
    if session.search(&Tuning::default(), None).index_limited {
        session.make_forecast()?;
    }
    let request = session.request(batch, checking.soak.map_or(Mode::Measure, Mode::Soak));
    let Some(mut probed) = session.attempt(&request)? else { return Ok(()) };
    let (probe, held) = (probed.probe.clone(), std::mem::take(&mut probed.held));
    session.record(probed, |session| {
        let run = &mut session.run;
        run.soak = checking.soak.map(|_| diagnose::judge_soak(held, probe.peak_bytes.unwrap_or(0), probe.cap_bytes));
        run.answer = crate::search::conclude_check(&probe, &run.limit);
    })?;
    if checking.soak.is_some_and(|time| probe.fits() && probe.wall_seconds < 0.9 * time.as_secs_f64()) {
        session.notice(format!(
            "The command ended by itself after {}, so the soak was no longer than that.",
            size::seconds(probe.wall_seconds)
        ));
    }
    if checking.soak.is_some() && probe.fits() && probe.samples == 0 {
        session.notice(
            "No step was seen during the soak, so it shows only that the command stayed up. A hung one would pass too."
                .into(),
        );
    }
    let mut gates = gates(&session.run, &probe, checking);
    if let Some((earlier, settings)) =
        session.baseline.as_ref().zip(checking.baseline.as_ref()).filter(|_| probe.fits())
    {
        gates.extend(baseline::gates(earlier, &session.run, &probe, settings)?);
    }
    postmortem::run(session)?;
    let report = session.run.allocation_report.as_ref();
    if let Some(report) = report.filter(|report| report.needed_bytes > report.cap_bytes) {
        let note = Some("at least: it was stopped there".into());
        gates[0] = Gate {
            note,
            ..Gate::at_most("memory", Unit::Bytes, Some(report.needed_bytes as f64), probe.cap_bytes as f64)
        };
    }
    let status = status(&session.run, &probe, &gates);
    session.run.check = Some(Verdict { batch, passed: status == Status::Passed, status, gates });
    Ok(())
}

fn gates(run: &Run, probe: &Probe, checking: &Checking) -> Vec<Gate> {
    let memory =
        Gate::at_most("memory", Unit::Bytes, probe.peak_bytes.map(|bytes| bytes as f64), probe.cap_bytes as f64);
    let note = match probe.shortfall_batch() {
        Some(seen) => Some(format!("only a batch of {seen} was seen to go in")),
        None => (!probe.fits()).then(|| probe.outcome.words().to_owned()),
    };
    let mut gates =
        vec![Gate { passed: probe.passed(), headroom: memory.headroom.filter(|_| probe.passed()), note, ..memory }];
    let whole = probe
        .timing
        .as_ref()
        .filter(|timing| timing.clock == Clock::WholeProcess)
        .map(|_| "of the whole process, start-up included".to_owned());
    if let Some(least) = checking.min_throughput {
        gates.push(Gate {
            note: whole.clone(),
            ..Gate::at_least("throughput", Unit::SamplesPerSecond, probe.samples_per_second, least)
        });
    }
    if let Some(most) = run.max_latency_seconds {
        let (value, which) = probe.timing.as_ref().map(Timing::latency).unzip();
        let note = whole.or(which
            .zip(probe.timing.as_ref())
            .map(|(which, timing)| format!("the {which} of {} passes", timing.passes)));
        gates.push(Gate { note, ..Gate::at_most("latency", Unit::Seconds, value, most) });
    }
    if let Some(soak) = &run.soak {
        let gate = Gate::at_most("soak", Unit::BytesPerSecond, soak.bytes_per_second, soak.threshold_bytes_per_second);
        let passed = matches!(soak.trend, Trend::Steady | Trend::Settled);
        gates.push(Gate {
            passed,
            headroom: gate.headroom.filter(|_| passed == gate.passed),
            note: Some(soak.words()),
            ..gate
        });
    }
    gates
}

fn status(run: &Run, probe: &Probe, gates: &[Gate]) -> Status {
    let (limit, report) = (&run.limit, run.allocation_report.as_ref());
    let predicted = report.and_then(|report| report.predicted_peak_bytes);
    // A probe that got to its end has shown its whole need.
    let need = predicted.or(probe
        .peak_bytes
        .filter(|_| probe.samples >= 2 * probe.batch && probe.refusal.is_none() && probe.script.is_none()));
    let least = need.or(report.map(|report| report.needed_bytes)).unwrap_or(0);
    let capped = if run.device.is_cpu() { Memory::Host } else { Memory::Device };
    match probe.outcome {
        Outcome::Fits if gates.iter().all(|gate| gate.passed) => Status::Passed,
        Outcome::Fits => Status::GateFailed,
        Outcome::IndexLimit => Status::IndexLimit,
        Outcome::Failed | Outcome::TimedOut => Status::WorkloadFailed,
        Outcome::OutOfMemory if probe.exhausted != Some(capped) => Status::OverMemory,
        Outcome::OutOfMemory if limit.lowered() && least <= limit.requested_cap_bytes => Status::CapLowered,
        Outcome::OutOfMemory if least > limit.capacity_bytes => Status::OverMemory,
        Outcome::OutOfMemory if need.is_some() && least > limit.cap_bytes => Status::OverFraction,
        Outcome::OutOfMemory => Status::OverCap,
    }
}
