//! From what was seen of a command, from outside and by the hook, to a probe.

use std::os::unix::process::ExitStatusExt;
use std::sync::LazyLock;

use regex::Regex;

use crate::logs;
use crate::probe::Probed;
use crate::probe::cards::Samples;
use crate::probe::hook::{CardCounters, Report};
use crate::probe::supervisor::{End, Watched};
use crate::run::*;

/// A card that holds less than this, and that no framework has tensors on, has only a context.
const CONTEXT_BYTES: u64 = size::GIB;

pub fn read(request: &Request, device: &Device, watched: Watched, reports: &[Report], log: String) -> Probed {
    let mut probe = watched.probe(request, "the command");
    let working: Vec<&Report> = reports.iter().filter(|report| report.steps > 0).collect();
    let soaked = matches!((request.mode, watched.end), (Mode::Soak(_), End::Deadline));
    if soaked {
        let stalled = working.is_empty()
            && reports.iter().any(|report| matches!(report.framework.as_deref(), Some("pytorch" | "keras")));
        probe.message = stalled.then(|| {
            watched
                .printed
                .after("the command finished no step in the whole soak; if it is only slow to start, soak for longer")
        });
        probe.outcome = if stalled { Outcome::TimedOut } else { Outcome::Fits };
    }
    let cards = on_cards(&watched, reports, device);
    let fullest = cards.iter().max_by_key(|card| card.usage.peak_bytes);
    if device.is_cpu() {
        let method = if watched.tree.most_at_once() > 1 { Method::ProcessTree } else { Method::Resident };
        (probe.peak_bytes, probe.peak_method) = (Some(watched.tree.peak_bytes()), Some(method));
        probe.tensor_peak_bytes = sum(working.iter().map(|report| report.host_tensor_peak_bytes));
        probe.weights_bytes = sum(reports.iter().map(|report| report.weights_bytes));
    } else {
        probe.host_peak_bytes = Some(watched.tree.peak_bytes());
        probe.weights_bytes = reports.iter().filter_map(|report| report.weights_bytes).max();
        if let Some(card) = fullest {
            (probe.peak_bytes, probe.peak_method) = (Some(card.usage.peak_bytes), Some(card.method));
            (probe.tensor_peak_bytes, probe.reserved_peak_bytes) = (card.tensor_peak_bytes, card.reserved_peak_bytes);
        }
    }
    let said = reports.iter().find_map(|report| logs::read_text(report.out_of_memory.as_ref()?).into_iter().next());
    let facts = watched.printed.finding.clone().filter(|facts| facts.is_oom || said.is_none()).or(said);
    let facts = facts.filter(|_| probe.outcome == Outcome::Failed);
    judge(&mut probe, device, &watched, facts.as_ref(), reports);

    let seen_batch = sum(working.iter().map(|report| report.seen_batch));
    time(&mut probe, request, &watched, &working, seen_batch);
    if soaked && probe.timing.as_ref().is_some_and(|timing| timing.clock == Clock::WholeProcess) {
        (probe.timing, probe.samples_per_second, probe.samples) = (None, None, 0);
    }
    let lead = working.first().copied().or(reports.iter().find(|report| report.framework.is_some()));
    let rank = |report: &Report| {
        let counted = report.cards.iter().filter_map(|card| card.reserved_peak_bytes.or(card.tensor_peak_bytes)).max();
        Some(Rank {
            rank: report.rank?,
            host_peak_bytes: watched.tree.peak_of(report.pid),
            card_peak_bytes: watched.cards.peak_of(report.pid).or(counted),
        })
    };
    let mut ranks: Vec<Rank> = reports.iter().filter_map(rank).collect();
    ranks.dedup_by_key(|rank| rank.rank);
    let own_limit_bytes = reports.iter().flat_map(|report| &report.cards).filter_map(|card| card.own_limit_bytes).min();
    let own_limit_binds = probe.exhausted == Some(Memory::Device)
        && facts.is_some()
        && own_limit_bytes.is_some_and(|own| own < request.cap_bytes);
    probe.script = Some(Script {
        log,
        framework: lead.and_then(|report| report.framework.clone()),
        seen: lead.map(|report| report.seen.clone()).unwrap_or_default(),
        seen_batch,
        input_shapes: lead
            .iter()
            .flat_map(|report| &report.input_shapes)
            .filter_map(|shape| shape.iter().copied().collect())
            .collect(),
        lengths_vary: reports.iter().any(|report| report.lengths_vary),
        processes: watched.tree.most_at_once().max(1) as u64,
        ranks,
        cards: cards.iter().map(|card| card.usage.clone()).collect(),
        cards_method: fullest.map(|_| watched.cards.method()),
        own_limit_bytes,
    });
    let census = reports
        .iter()
        .filter_map(|report| report.trace.as_ref())
        .max_by_key(|census| (census.refused, census.live_bytes));
    let (trace, refusal) = census.map(|census| census.trace(request.batch)).unzip();
    probe.refusal = refusal;
    let stated_cause = facts.as_ref().and_then(|facts| facts.stated_cause).or(own_limit_binds.then_some(Cause::Cap));
    let trace = trace.or_else(|| trace_of(facts.as_ref()?, request.batch));
    Probed { probe, trace, held: watched.held, input: None, stated_cause }
}

/// The sum of the readings that there are.
fn sum(readings: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    readings.flatten().reduce(u64::saturating_add)
}

/// Settles whether memory is to blame. A command that succeeds has not run out, whatever it printed.
fn judge(probe: &mut Probe, device: &Device, watched: &Watched, facts: Option<&Facts>, reports: &[Report]) {
    let capped = if device.is_cpu() { Memory::Host } else { Memory::Device };
    let peak = probe.peak_bytes.unwrap_or(0);
    let killed = matches!(watched.end, End::Exited(status) if status.signal() == Some(libc::SIGKILL));
    let exhausted = match (probe.outcome, facts) {
        (Outcome::Fits, _) => (peak > probe.cap_bytes).then_some(capped),
        (Outcome::Failed, Some(facts)) if facts.is_oom && facts.variety != Some(Variety::BareKill) => {
            Some(facts.memory.unwrap_or(capped))
        }
        (Outcome::Failed, _) if reports.iter().any(|report| report.out_of_memory.is_some()) => Some(capped),
        // Where the cap is also the container's limit, the kernel gets there first.
        (Outcome::Failed, _) if killed && device.is_cpu() && peak > probe.cap_bytes / 20 * 19 => Some(capped),
        _ => probe.exhausted,
    };
    if exhausted.is_some() {
        (probe.outcome, probe.exhausted) = (Outcome::OutOfMemory, exhausted);
    } else if facts.is_some_and(|facts| facts.variety == Some(Variety::IndexLimit)) {
        probe.outcome = Outcome::IndexLimit;
    } else if let Some(message) = probe.message.as_mut().filter(|_| reports.iter().any(|report| report.stopped)) {
        message.push_str(
            "\n(batchfit had stopped a script after its steps. If what follows needs its output, use --steps all.)",
        );
    }
}

fn time(probe: &mut Probe, request: &Request, watched: &Watched, working: &[&Report], seen_batch: Option<u64>) {
    static LINE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"batchfit: samples=([0-9]+) seconds=([0-9.eE+-]+)").expect("a valid pattern"));
    let line = LINE.captures_iter(&watched.printed.text).last();
    let reported = line
        .and_then(|line| line[1].parse::<u64>().ok().zip(line[2].parse::<f64>().ok()))
        .filter(|(samples, seconds)| *samples > 0 && *seconds > 0.0);
    // Ranks step together, so the slowest sets the pace and a step takes in all their batches.
    let slowest = working.iter().max_by(|a, b| {
        median(a.step_seconds.clone()).unwrap_or(0.0).total_cmp(&median(b.step_seconds.clone()).unwrap_or(0.0))
    });
    let (samples, per_pass, timing) = match (reported, slowest) {
        (Some((samples, seconds)), _) => (
            samples,
            request.batch,
            Timing::of(Clock::Reported, request.batch, &[seconds * request.batch as f64 / samples as f64]),
        ),
        (None, Some(report)) => {
            let per_step = seen_batch.unwrap_or(request.batch);
            let timing = Timing::of(Clock::Passes, per_step, &report.step_seconds);
            (
                per_step.saturating_mul(report.steps),
                per_step,
                timing.map(|timing| Timing { input_seconds: median(report.wait_seconds.clone()), ..timing }),
            )
        }
        (None, None) => (
            if probe.fits() { request.batch } else { 0 },
            request.batch,
            Timing::of(Clock::WholeProcess, request.batch, &[watched.wall_seconds]),
        ),
    };
    probe.samples = samples;
    probe.timing = timing.filter(|_| probe.fits());
    probe.samples_per_second = probe.timing.as_ref().map(|timing| per_pass as f64 / timing.median_seconds);
}

struct OnCard {
    usage: CardUse,
    method: Method,
    tensor_peak_bytes: Option<u64>,
    reserved_peak_bytes: Option<u64>,
}

/// Each card that the command touched, by the framework's counters where there are any.
fn on_cards(watched: &Watched, reports: &[Report], asked: &Device) -> Vec<OnCard> {
    let most = watched.cards.fullest().unwrap_or_default().peak_bytes;
    let read = |(card, samples): (&Device, Samples)| {
        let here = |counters: &&CardCounters| match (&counters.uuid, &card.uuid) {
            (Some(said), Some(uuid)) => uuid.ends_with(said.trim_start_matches("GPU-")),
            _ => counters.index == 0 && card.id == asked.id,
        };
        let counters = || reports.iter().flat_map(|report| &report.cards).filter(here);
        let tensor_peak_bytes = sum(counters().map(|card| card.tensor_peak_bytes)).filter(|bytes| *bytes > 0);
        let reserved_peak_bytes = sum(counters().map(|card| card.reserved_peak_bytes));
        // A pool keeps what it has taken, so NVML's peak holds it, unless it grew after the last sample.
        let (peak_bytes, method) = match reserved_peak_bytes.or(tensor_peak_bytes).filter(|bytes| *bytes > 0) {
            Some(pool) if pool >= samples.peak_bytes => {
                (pool + samples.first_bytes.min(CONTEXT_BYTES), Method::FrameworkCounters)
            }
            Some(_) if reserved_peak_bytes.is_some() => (samples.peak_bytes, Method::FrameworkCounters),
            _ => (samples.peak_bytes, watched.cards.method()),
        };
        let counted = reports.iter().flat_map(|report| &report.cards).any(|card| card.tensor_peak_bytes > Some(0));
        let used = tensor_peak_bytes.is_some() || peak_bytes > CONTEXT_BYTES || !counted && peak_bytes == most;
        (peak_bytes > 0).then(|| OnCard {
            usage: CardUse { id: card.id.clone(), peak_bytes, used },
            method,
            tensor_peak_bytes,
            reserved_peak_bytes,
        })
    };
    watched.cards.samples().filter_map(read).collect()
}

/// The refused tensor, and whatever the framework listed beside it.
fn trace_of(facts: &Facts, batch: u64) -> Option<Trace> {
    let traced = |buffer| Traced { buffer, step: None };
    let kind = if facts.shape.is_some() { Kind::Activation } else { Kind::Scratch };
    let request = Buffer {
        bytes: facts.requested_bytes?,
        shape: facts.shape.clone(),
        dtype: facts.dtype.clone(),
        layer: facts.node.clone(),
        op: facts.op.clone(),
        kind,
        ..Buffer::default()
    };
    let holder = |holder: &Total| {
        traced(Buffer {
            bytes: holder.bytes,
            layer: Some(holder.name.clone()),
            kind: Kind::Activation,
            ..Buffer::default()
        })
    };
    let live: Vec<Traced> =
        facts.holders.iter().filter(|_| facts.framework == Framework::TensorFlow).map(holder).collect();
    let live_bytes = size::total(live.iter().map(|row| row.buffer.bytes)).max(facts.allocated_bytes.unwrap_or(0));
    let sizes_only = (live_bytes == 0).then(|| format!("{} does not list what was live", facts.framework.title()));
    Some(Trace {
        batch,
        request: Some(traced(request)),
        refused: true,
        while_loading: facts.while_loading,
        live,
        live_bytes,
        sizes_only,
        ..Trace::default()
    })
}
