//! The child's side of a probe: load, run, time, reply.

mod candle;
mod onnx;

use std::fs::File;
use std::io::{BufWriter, Cursor, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Instant;

use crate::meter::{self, Stop, census};
use crate::run::{Ending, LONG_PASS_SECONDS, Mode, Model, Order, Outcome, Pass, Reading, Refusal, Reply, Trace};
use crate::sys::process;
use crate::workload::Loader;

/// Short passes are repeated for this long, which gives a spread without costing many samples.
const WINDOW_SECONDS: f64 = 0.5;
/// Enough for a 99th percentile.
const MOST_TIMED_PASSES: usize = 100;
/// A soak reports this many of its passes at most, evenly spread, so that its length costs no memory.
const SOAK_REPORTS: f64 = 2000.0;

struct Worker {
    replies: File,
    batch: u64,
    reading: fn() -> Reading,
}

static WORKER: OnceLock<Worker> = OnceLock::new();
static LAST_PANIC: Mutex<String> = Mutex::new(String::new());

/// Why a worker did not finish its passes.
enum Trouble {
    /// No batch is worth trying.
    Unusable(String),
    Failed(String),
}

/// Runs `work` on another thread, and so in another of malloc's arenas.
///
/// A few bytes more on the model's own heap can shift its large buffers, and the resident peak by a
/// whole buffer. So nothing whose size varies from run to run, such as a path, may be allocated there.
pub fn off_the_heap<T: Send>(work: impl Fn() -> T + Sync) -> T {
    let apart = thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, &work).ok()?.join().ok());
    apart.unwrap_or_else(work)
}

/// Carries out the order in the file at `path`, and ends the process.
pub fn serve(path: &Path, custom: Option<Loader>) -> ! {
    let order = off_the_heap(|| serde_json::from_slice::<Order>(&std::fs::read(path).ok()?).ok());
    let (Some(order), Ok(replies)) = (order, process::take_stdout()) else {
        eprintln!("batchfit: {} is for batchfit's own use; unset it", crate::run::ORDER_VARIABLE);
        process::exit_now(2)
    };
    let reading = match order.model {
        Model::Onnx { .. } => onnx::reading(&order),
        _ => candle::reading(&order),
    };
    WORKER.get_or_init(|| Worker { replies, batch: order.request.batch, reading });
    meter::on_stop(stopped);
    panic::set_hook(Box::new(|panic| {
        *LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner) =
            panic.payload_as_str().unwrap_or("a panic").to_owned()
    }));
    let result = catching(Trouble::Failed, || match &order.model {
        Model::Onnx { path: model, options } => onnx::serve(model, options, &order, path.parent().unwrap_or(path)),
        _ => candle::serve(&order, custom),
    });
    meter::retire();
    match result {
        Ok(output_finite) => end(Outcome::Fits, None, None, output_finite),
        Err(Trouble::Failed(message)) => end(Outcome::Failed, Some(message), None, None),
        Err(Trouble::Unusable(message)) => send(&Reply::Unusable(message)),
    }
    process::exit_now(0)
}

fn cap_heap(bytes: u64) -> Result<(), Trouble> {
    meter::heap::cap(bytes).map_err(|error| Trouble::Unusable(format!("cannot read /proc/self/statm: {error}")))
}

/// Turns a panic into trouble of the given kind: stock models unwrap some of their errors.
fn catching<T>(kind: fn(String) -> Trouble, work: impl FnOnce() -> Result<T, Trouble>) -> Result<T, Trouble> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        let message = LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner);
        Err(kind(message.trim_start_matches("called `Result::unwrap()` on an `Err` value: ").to_owned()))
    })
}

fn stopped(why: Stop) -> ! {
    match why {
        Stop::Memory(refusal) => end(Outcome::OutOfMemory, None, Some(refusal), None),
        #[cfg(feature = "cuda")]
        Stop::IndexLimit { elements } => {
            let elements = crate::run::size::count(elements);
            let message =
                format!("a tensor would have {elements} elements, and candle's CUDA kernels index with 32 bits");
            end(Outcome::IndexLimit, Some(message), None, None);
        }
    }
    process::exit_now(0)
}

fn end(outcome: Outcome, message: Option<String>, refusal: Option<Refusal>, output_finite: Option<bool>) {
    let reading = WORKER.get().map(|worker| (worker.reading)()).unwrap_or_default();
    if let Some(trace) = census::finish(refusal) {
        send_trace(trace);
    }
    send(&Reply::Ended(Ending { outcome, message, refusal, reading, output_finite }));
}

fn send_trace(trace: Trace) {
    send(&Reply::Traced(Box::new(Trace { batch: WORKER.get().map_or(0, |worker| worker.batch), ..trace })));
}

/// It takes no lock, since the allocator may call it at any moment.
fn send(reply: &Reply) {
    let Some(mut replies) = WORKER.get().map(|worker| &worker.replies) else { return };
    // A pass's reply fits on the stack. On the heap it could pin freed buffers, and raise the next pass's peak.
    let mut short = Cursor::new([0; 512]);
    let written = match serde_json::to_writer(&mut short, reply) {
        Ok(()) => replies.write_all(&short.get_ref()[..short.position() as usize]),
        Err(_) => serde_json::to_writer(BufWriter::new(replies), reply).map_err(Into::into),
    };
    if written.and_then(|()| replies.write_all(b"\n")).is_err() {
        process::exit_now(1);
    }
}

/// Runs `pass` as often as the mode calls for, and reports each.
fn repeat(mode: Mode, mut pass: impl FnMut() -> Result<Pass, Trouble>) -> Result<(), Trouble> {
    let start = Instant::now();
    let (mut timed_seconds, mut unreported, mut next_report) = (0.0, 0, 0.0);
    let mut long = false;
    for count in 1.. {
        let mut done = pass()?;
        let elapsed = start.elapsed().as_secs_f64();
        long |= count == 1 && done.forward_seconds >= LONG_PASS_SECONDS;
        timed_seconds += if count == 1 { 0.0 } else { done.forward_seconds + done.input_seconds };
        let (finished, interval) = match mode {
            Mode::Trace { .. } | Mode::Weigh => (true, 0.0),
            Mode::Soak(time) => (count >= 2 && elapsed >= time.as_secs_f64(), time.as_secs_f64() / SOAK_REPORTS),
            Mode::Measure => {
                (count >= 2 && long || count >= 3 && timed_seconds >= WINDOW_SECONDS || count > MOST_TIMED_PASSES, 0.0)
            }
        };
        unreported += 1;
        if finished || elapsed >= next_report {
            done.passes = std::mem::take(&mut unreported);
            next_report = elapsed + interval;
            send(&Reply::Passed(done));
        }
        if finished {
            break;
        }
    }
    Ok(())
}
