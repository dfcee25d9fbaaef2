//! What a launcher is asked, and what it tells a worker.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::run::{Basis, Execution, Extent, Input, Memory, OnnxOptions, Purpose, Refusal, Remedy, SIMULATED};
use crate::speed::Rates;

/// The variable that makes this program a worker. It holds the path of an [`Order`].
pub const ORDER_VARIABLE: &str = "BATCHFIT_WORKER";
/// The variable that makes this program a keeper. It holds the folder to remove if abandoned.
pub const KEEPER_VARIABLE: &str = "BATCHFIT_KEEPER";

/// One batch size to try.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub purpose: Purpose,
    /// A launcher that cannot fork starts a fresh process.
    pub basis: Basis,
    pub batch: u64,
    /// The name that `--maximize` fills, and its value.
    pub value: Option<(String, u64)>,
    /// Those of a simulated card.
    pub rates: Option<Rates>,
    /// The card's id, or `None` for the CPU.
    pub card: Option<String>,
    pub input: Input,
    pub cap_bytes: u64,
    /// What a framework's pool may take of a card: the cap, less what lies outside the pool.
    pub pool_bytes: u64,
    pub timeout: Duration,
    /// The timeout is what is left of the time budget, and no sign of a hang.
    pub budgeted: bool,
    pub mode: Mode,
    pub extent: Extent,
    /// How long a rehearsal may spend on repeated steps, and whether that is less than it could have.
    pub patience: Duration,
    pub is_brief: bool,
    /// The hook is to look for the variables that keep each step's memory.
    pub inquires: bool,
    /// On a simulated card, a mask of guessed values keeps what the guesses say, and not everything.
    pub trusts_masks: bool,
    /// The hook is to list what the script asks of its pool on a card.
    pub lists_blocks: bool,
    /// The hook is to make these changes to the script.
    pub remedies: Vec<Remedy>,
    /// Element widths of the very large buffers that this batch is known to ask for, as
    /// `(buffer bytes, bytes an element)`. Other buffers are taken to hold the model's dtype.
    pub element_widths: Vec<(u64, u64)>,
}

impl Request {
    pub fn is_simulated(&self) -> bool {
        self.card.as_ref().is_some_and(|id| id.starts_with(SIMULATED))
    }

    /// The memory that the cap is on.
    pub fn capped(&self) -> Memory {
        if self.card.is_some() {
            Memory::Device
        } else {
            Memory::Host
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Measure,
    Soak(Duration),
    /// One pass on the CPU over weights whose pages are never written, and so never resident. It
    /// shows what a model needs without taking it.
    Weigh,
    /// On a simulated card, a run that goes on past its cap, and so shows its whole need.
    PastCap,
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
    /// The file to append its report to.
    pub report: PathBuf,
}

/// The card to run on. It is the only one that the worker can see.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CardOrder {
    pub uuid: String,
    /// Read just before the worker started.
    pub free_bytes: Option<u64>,
}
