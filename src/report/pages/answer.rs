//! A run's answer, in plain sentences.

use crate::run::size::{bytes, count, figure, percent, reading, seconds, share};
use crate::run::*;

/// `minilm (f32, 128 tokens) on cpu`.
pub fn title(run: &Run) -> String {
    let name = run.name.as_ref().map_or(String::new(), |name| format!("{name}: "));
    let input = Some(run.workload.input.describe())
        .filter(|input| !input.is_empty())
        .map_or(String::new(), |input| format!(" ({input})"));
    format!("{name}{}{input} on {}", run.workload.name, run.device.id)
}

/// `460.8 MiB (90% of 512 MiB)`.
pub fn cap(limit: &Limit) -> String {
    let asked = format!("{} of {}", share(limit.fraction), bytes(limit.capacity_bytes));
    format!("{} ({}{asked})", bytes(limit.cap_bytes), if limit.lowered() { "lowered from " } else { "" })
}

pub fn headline(run: &Run) -> String {
    match (&run.check, run.answer.largest_batch) {
        (Some(verdict), _) => of_check(run, verdict),
        (None, Some(largest)) => of_tuning(run, largest),
        (None, None) => of_nothing(run),
    }
}

fn of_tuning(run: &Run, largest: u64) -> String {
    let (answer, device, cap, largest) = (&run.answer, run.device.title(), cap(&run.limit), count(largest));
    let failure = answer.failed_batch.map(|batch| {
        let how =
            match run.probes.iter().rfind(|probe| probe.batch == batch).map(|probe| (probe.outcome, probe.exhausted)) {
                Some((Outcome::IndexLimit, _)) => "reached the 32-bit index limit, which no amount of memory lifts",
                Some((Outcome::TimedOut, _)) => "timed out",
                Some((Outcome::Failed, _)) => "failed for a reason other than memory",
                Some((_, Some(Memory::Host))) if !run.device.is_cpu() => "ran out of the host's memory, not the card's",
                _ => "ran out of memory",
            };
        format!("Batch {} {how}.", count(batch))
    });
    if !answer.is_lower_bound() {
        return format!(
            "On {device}, the largest batch under the cap of {cap} is {largest}. {}",
            failure.unwrap_or_default()
        );
    }
    let predicted = answer.predicted_limit.map_or(String::new(), |limit| format!(", predicted limit {}", count(limit)));
    let why = match answer.limited_by {
        LimitedBy::TimeBudget => "The search stopped at its time budget; --time-budget allows more.".to_owned(),
        LimitedBy::Interrupted => "The search was interrupted.".to_owned(),
        _ => failure.unwrap_or("No larger batch was tried.".into()),
    };
    format!("On {device}, the largest batch under the cap of {cap} is at least {largest}{predicted}. {why}")
}

/// `needs 1.2 GiB (predicted)`.
fn need(run: &Run) -> String {
    match run.allocation_report.as_ref().map(|report| (report.predicted_peak_bytes, report.needed_bytes)) {
        Some((Some(peak), _)) => format!("needs {} (predicted)", bytes(peak)),
        Some((None, least)) if least > run.limit.cap_bytes => format!("needs at least {}", bytes(least)),
        _ => "ran out of memory".into(),
    }
}

fn of_nothing(run: &Run) -> String {
    let (device, cap) = (run.device.title(), cap(&run.limit));
    let batch = count(run.answer.failed_batch.unwrap_or(1));
    let report = run.allocation_report.as_ref().filter(|report| report.cause == Cause::Weights);
    match (run.answer.limited_by, report.map(|report| report.weights_bytes)) {
        (LimitedBy::Memory, Some(weights)) => {
            let weights = weights.map_or("do not fit".into(), |weights| format!("take {}", bytes(weights)));
            format!(
                "Nothing fits on {device} under the cap of {cap}: the weights alone {weights}, and batch {batch} {}.",
                need(run)
            )
        }
        (LimitedBy::Memory, None) if run.answer.failed_batch > Some(1) => {
            format!("No batch that was tried fits on {device} under the cap of {cap}: batch {batch} {}.", need(run))
        }
        (LimitedBy::Memory, None) => {
            format!("Nothing fits on {device} under the cap of {cap}: batch {batch} {}.", need(run))
        }
        (LimitedBy::IndexLimit, _) => {
            format!("Nothing fits on {device}: batch {batch} already reaches the 32-bit index limit.")
        }
        (LimitedBy::Interrupted, _) => {
            format!("There is no answer for {device}: the run was interrupted before a batch had passed.")
        }
        (LimitedBy::Timeout, _) => format!("There is no answer for {device}: batch {batch} timed out."),
        (LimitedBy::Failure, _) => {
            format!("There is no answer for {device}: batch {batch} failed, and not for want of memory.")
        }
        _ => format!("There is no answer for {device}: no batch that was asked for was seen to go in."),
    }
}

fn of_check(run: &Run, verdict: &Verdict) -> String {
    let (limit, peak) = (&run.limit, run.probes.first().and_then(|probe| probe.peak_bytes));
    let (subject, cap, capacity) =
        (format!("batch {} on {}", count(verdict.batch), run.device.title()), cap(limit), bytes(limit.capacity_bytes));
    let failed =
        verdict.gates.iter().filter(|gate| !gate.passed).map(|gate| gate.name.as_str()).collect::<Vec<_>>().join(", ");
    let cause = run.allocation_report.as_ref().map(|report| report.cause);
    match verdict.status {
        Status::Passed => format!("PASS: {subject} peaks at {}, under the cap of {cap}.", reading(peak)),
        Status::OverMemory if matches!(cause, Some(Cause::HostKilled | Cause::SharedMemory)) => {
            format!("FAIL: {subject} ran out of the host's memory.")
        }
        Status::OverMemory => format!("FAIL: {subject} is over the memory: it {}, and there is {capacity}.", need(run)),
        Status::OverFraction => format!(
            "FAIL: {subject} is inside the memory but over the fraction: it {}, and the cap is {cap}.",
            need(run)
        ),
        Status::OverCap => format!(
            "FAIL: {subject} ran out of memory under the cap of {cap}. Whether all {capacity} would do is not known."
        ),
        Status::CapLowered => format!(
            "NO VERDICT: {subject} is over the cap of {cap}, but only because the rest is not free here. Check again when it is."
        ),
        Status::IndexLimit => {
            format!("FAIL: {subject} reaches the 32-bit index limit, which no amount of memory lifts.")
        }
        Status::GateFailed => format!("FAIL: {subject} stays under the cap, but does not pass: {failed}."),
        Status::WorkloadFailed => format!(
            "NO VERDICT: {subject} {}, and not for want of memory.",
            run.probes.first().map_or("failed", |probe| probe.outcome.words())
        ),
        Status::Interrupted => format!("NO VERDICT: the check of {subject} was interrupted."),
    }
}

pub fn recommendation(run: &Run) -> Option<String> {
    let largest = run.pass_at(run.answer.largest_batch).filter(|_| run.check.is_none())?;
    let limit = run.max_latency_seconds.map(seconds);
    let Some(best) = run.pass_at(run.answer.recommended_batch) else {
        return Some(format!("No batch keeps to the latency limit of {}, so none is recommended.", limit?));
    };
    let tokens = best.tokens_per_second.map_or(String::new(), |rate| format!(", {} tokens/s", figure(rate)));
    let within = limit.map_or(String::new(), |limit| format!(" within the latency limit of {limit}"));
    let used = |probe: &Probe| {
        probe
            .peak_bytes
            .map_or("n/a".into(), |peak| format!("{} ({})", percent(peak, run.limit.capacity_bytes), bytes(peak)))
    };
    let against = if best.batch == largest.batch {
        String::new()
    } else {
        format!(", against {} for batch {}", used(largest), count(largest.batch))
    };
    Some(format!(
        "Batch {} is recommended: no larger one{within} is clearly over 5% faster than its {} samples/s{tokens}. It needs {} of the memory{against}.",
        count(best.batch),
        figure(best.samples_per_second?),
        used(best)
    ))
}

/// The cost of a sample, and what the answer does and does not cover.
pub fn scope(run: &Run) -> Option<String> {
    let answer = &run.answer;
    answer.largest_batch?;
    let cost = answer
        .fixed_bytes
        .zip(answer.bytes_per_sample)
        .map(|(fixed, each)| format!("Memory is {} plus {} a sample.", bytes(fixed), bytes(each)));
    let if_free = answer
        .predicted_limit_if_free
        .map(|batch| format!("With the device empty, the predicted limit is {}.", count(batch)));
    let covers = match (run.workload.kind, run.script()) {
        (WorkloadKind::Custom, _) => "This holds for what the workload's `run` does.".to_owned(),
        (_, Some(script)) if script.seen.is_empty() => "This holds for the whole command as it ran.".to_owned(),
        (_, Some(script)) => {
            let seen = script.seen.join(", ").replace('_', " ");
            let shapes =
                script.input_shapes.iter().take(3).map(|shape| shape_text(shape)).collect::<Vec<_>>().join(" ");
            let unseen = if script.trains() {
                "Evaluation, or anything else that comes later, was not seen"
            } else {
                "Training needs more"
            };
            format!(
                "This holds for what was seen: {seen}, on input {}. {unseen}.",
                if shapes.is_empty() { "of unknown shape" } else { &shapes }
            )
        }
        _ => "This holds for the forward pass; training needs more.".to_owned(),
    };
    let whole = run
        .pass_at(answer.largest_batch)
        .and_then(|probe| probe.timing.as_ref())
        .filter(|timing| timing.clock == Clock::WholeProcess);
    let whole = whole.map(|_| "Throughput is of the whole process, start-up included; print `batchfit: samples=N seconds=S` for a true one.".to_owned());
    let passed = run.pass_at(answer.largest_batch);
    let method = passed.and_then(|probe| probe.peak_method).map(|method| format!("The peak is {}.", method.words()));
    let waiting =
        passed.filter(|probe| probe.script.is_some()).and_then(|probe| probe.timing.as_ref()).and_then(|timing| {
            Some(format!(
                "Each step of {} waits {} for its input.",
                seconds(timing.median_seconds),
                seconds(timing.input_seconds?)
            ))
        });
    let cpu = run.device.is_cpu().then(|| "A CPU result does not predict a GPU's.".to_owned());
    Some([cost, method, if_free, Some(covers), waiting, whole, cpu].into_iter().flatten().collect::<Vec<_>>().join(" "))
}
