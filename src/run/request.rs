//! What a prober is asked, and what passes between it and a worker.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Execution, Input, OnnxOptions, Outcome, Refusal, Trace};

/// The variable that makes this program a worker. It holds the path of an [`Order`].
pub const ORDER_VARIABLE: &str = "BATCHFIT_WORKER";
/// The variable that makes this program a keeper. It holds the folder to remove if abandoned.
pub const KEEPER_VARIABLE: &str = "BATCHFIT_KEEPER";

/// One batch size to try.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub batch: u64,
    pub input: Input,
    pub cap_bytes: u64,
    pub timeout: Duration,
    pub mode: Mode,
    /// Element widths of the very large buffers that this batch is known to ask for, as
    /// `(buffer bytes, bytes an element)`. Other buffers are taken to hold the model's dtype.
    pub element_widths: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Measure,
    Soak(Duration),
    /// One pass on the CPU over weights whose pages are never written, and so never resident. It
    /// shows what a model needs without taking it.
    Weigh,
    /// One pass under the census. It ends early at the moment `until`, where a probe failed.
    Trace {
        until: Option<Refusal>,
        detail: Detail,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    Named,
    SizesOnly,
}

/// A model that has been found on disk and checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Model {
    /// With no weight files, the weights are generated.
    Candle {
        family: String,
        config: serde_json::Value,
        weights: Vec<PathBuf>,
    },
    Onnx {
        path: PathBuf,
        options: OnnxOptions,
    },
    Custom,
}

/// All that a worker is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub model: Model,
    pub request: Request,
    pub execution: Execution,
    pub card: Option<CardOrder>,
}

/// The card to run on. It is the only one that the worker can see.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CardOrder {
    pub uuid: String,
    /// Read just before the worker started.
    pub free_bytes: Option<u64>,
}

/// One line that a worker sends back.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// `input` is given where only the loaded model could settle it.
    Loaded {
        weights_bytes: Option<u64>,
        input: Option<Input>,
    },
    Passed(Pass),
    /// A trace so far, in case the worker does not get to finish it.
    Traced(Box<Trace>),
    Ended(Ending),
    /// The model or the flags are at fault, so no batch is worth trying.
    Unusable(String),
}

/// One finished pass.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pass {
    pub forward_seconds: f64,
    pub input_seconds: f64,
    pub copy_seconds: Option<f64>,
    /// How many passes this report stands for; a long soak leaves some out.
    pub passes: u64,
    /// What the worker still held once the pass was over.
    pub held_bytes: Option<u64>,
}

/// A worker's last words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    pub message: Option<String>,
    pub refusal: Option<Refusal>,
    pub reading: Reading,
    pub output_finite: Option<bool>,
}

/// The high-water marks of a worker's memory.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub peak_bytes: Option<u64>,
    pub tensor_peak_bytes: Option<u64>,
    pub reserved_peak_bytes: Option<u64>,
}
