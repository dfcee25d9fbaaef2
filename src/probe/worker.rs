//! Probing a candle model, a user's Rust type or an ONNX file, in a worker of our own.

use std::ffi::OsString;

use super::output::Output;
use super::supervisor::{End, Launch, Program, Watched, spare_host_bytes, supervise, temporary_folder};
use super::{Probed, Prober};
use crate::run::*;
use crate::{device, logs};

/// A candle worker stops itself at the cap and says why. The supervisor steps in only this far beyond.
const BACKSTOP_BYTES: u64 = 24 * size::MIB;

pub struct WorkerProber {
    pub program: Program,
    pub model: Model,
    pub execution: Execution,
}

/// A worker's replies, gathered.
#[derive(Default)]
struct Replies {
    weights_bytes: Option<u64>,
    input: Option<Input>,
    /// Each with the time at which it came.
    passes: Vec<(f64, Pass)>,
    trace: Option<Trace>,
    ending: Option<Ending>,
    unusable: Option<String>,
}

impl Replies {
    fn take(&mut self, line: &[u8], seconds: f64) {
        match serde_json::from_slice(line) {
            Ok(Reply::Loaded { weights_bytes, input }) => (self.weights_bytes, self.input) = (weights_bytes, input),
            Ok(Reply::Passed(pass)) => self.passes.push((seconds, pass)),
            Ok(Reply::Traced(trace)) => self.trace = Some(*trace),
            Ok(Reply::Ended(ending)) => self.ending = Some(ending),
            Ok(Reply::Unusable(why)) => self.unusable = Some(why),
            // A user's `main` may print before it calls batchfit.
            Err(_) => {}
        }
    }

    fn timing(&self, batch: u64) -> Option<Timing> {
        let passes = || self.passes.iter().map(|(_, pass)| pass);
        let timing = Timing::of(Clock::Passes, batch, &passes().map(|pass| pass.forward_seconds).collect::<Vec<_>>())?;
        let input_seconds = median(passes().map(|pass| pass.input_seconds));
        Some(Timing { input_seconds, copy_seconds: median(passes().filter_map(|pass| pass.copy_seconds)), ..timing })
    }
}

impl Prober for WorkerProber {
    fn probe(&mut self, request: &Request, device: &Device) -> Result<Option<Probed>> {
        let card = device.uuid.clone().map(|uuid| CardOrder { uuid, free_bytes: device::free_bytes(device) });
        let (on_card, onnx) = (card.is_some(), matches!(self.model, Model::Onnx { .. }));
        let folder = temporary_folder()?;
        let path = folder.path().join("order.json");
        let order = Order { model: self.model.clone(), request: request.clone(), execution: self.execution, card };
        let write = || std::fs::write(&path, serde_json::to_vec(&order)?);
        write().map_err(Error::file("write", &path))?;
        let mut environment: Vec<(_, OsString)> = vec![
            (ORDER_VARIABLE, path.into()),
            ("ORT_DISABLE_TELEMETRY", "1".into()),
            // candle would put a backtrace in every error, and reading symbols for it takes memory.
            ("RUST_BACKTRACE", "0".into()),
            ("RUST_LIB_BACKTRACE", "0".into()),
        ];
        environment.extend(self.execution.threads.map(|threads| ("RAYON_NUM_THREADS", threads.to_string().into())));
        environment.extend(device.uuid.as_ref().map(|uuid| ("CUDA_VISIBLE_DEVICES", uuid.into())));
        let mut replies = Replies::default();
        let watched = supervise(Launch {
            program: &self.program,
            words: [Program::path().into()].into_iter().chain(self.program.arguments.clone()).collect(),
            environment,
            folder: folder.path(),
            host_cap_bytes: if on_card {
                spare_host_bytes()
            } else {
                request.cap_bytes + if onnx { 0 } else { BACKSTOP_BYTES }
            },
            card_cap_bytes: (on_card && onnx).then_some(request.cap_bytes),
            cards: if on_card && onnx { std::slice::from_ref(device) } else { &[] },
            deadline: request.timeout,
            self_limiting: !onnx && request.mode != Mode::Weigh,
            output: Output::default(),
            replies: Some(&mut |line, seconds| replies.take(line, seconds)),
        })?;
        if let Some(why) = replies.unusable {
            return Err(Error::Input(why));
        }
        if watched.end == End::Interrupted {
            return Ok(None);
        }
        let probe = conclude(request, on_card, &watched, &replies);
        let held: Vec<_> =
            replies.passes.iter().filter_map(|(seconds, pass)| Some((*seconds, pass.held_bytes?))).collect();
        let held = if held.is_empty() { watched.held } else { held };
        Ok(Some(Probed { probe, trace: replies.trace, held, input: replies.input, stated_cause: None }))
    }
}

fn conclude(request: &Request, on_card: bool, watched: &Watched, replies: &Replies) -> Probe {
    let mut probe = watched.probe(request, "the worker");
    let memory = if on_card { Memory::Device } else { Memory::Host };
    let reading = replies.ending.as_ref().map(|ending| ending.reading).unwrap_or_default();
    match replies.ending.clone() {
        Some(ending) => {
            (probe.outcome, probe.message, probe.refusal) = (ending.outcome, ending.message, ending.refusal)
        }
        None if probe.fits() => {
            (probe.outcome, probe.message) =
                (Outcome::Failed, Some(watched.printed.after("the worker left without a reply")))
        }
        None => {}
    }
    (probe.peak_bytes, probe.peak_method) = match (on_card, reading.peak_bytes) {
        (false, peak) => (peak.or(Some(watched.tree.peak_bytes())), Some(Method::Resident)),
        (true, Some(peak)) => (Some(peak), Some(Method::CudaPool)),
        (true, None) => watched.cards.fullest().map(|card| (card.peak_bytes, watched.cards.method())).unzip(),
    };
    let says_memory = |message: &String| {
        message.contains("ALLOC") && message.contains("_STATUS_")
            || logs::read_text(message).iter().any(|facts| facts.is_oom && facts.variety != Some(Variety::BareKill))
    };
    let over = probe.fits() && probe.peak_bytes > Some(request.cap_bytes) && request.mode != Mode::Weigh;
    if over || probe.outcome == Outcome::Failed && probe.message.as_ref().is_some_and(says_memory) {
        probe.outcome = Outcome::OutOfMemory;
    }
    let timing = replies.timing(request.batch).filter(|_| probe.fits());
    let samples_per_second = timing.as_ref().map(|timing| request.batch as f64 / timing.median_seconds);
    Probe {
        tensor_peak_bytes: reading.tensor_peak_bytes,
        reserved_peak_bytes: reading.reserved_peak_bytes,
        weights_bytes: replies.weights_bytes,
        host_peak_bytes: on_card.then(|| watched.tree.peak_bytes()),
        samples: replies.passes.iter().map(|(_, pass)| pass.passes * request.batch).sum(),
        samples_per_second,
        tokens_per_second: samples_per_second.zip(request.input.new_tokens).map(|(rate, tokens)| rate * tokens as f64),
        timing,
        exhausted: (probe.outcome == Outcome::OutOfMemory).then(|| probe.exhausted.unwrap_or(memory)),
        output_finite: replies.ending.as_ref().and_then(|ending| ending.output_finite),
        ..probe
    }
}
