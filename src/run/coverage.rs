//! How much of a job's life a probe has seen.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PhaseName {
    #[default]
    Load,
    Train,
    Evaluate,
    Test,
    Predict,
    Generate,
    Save,
}

impl PhaseName {
    pub fn words(self) -> &'static str {
        match self {
            Self::Load => "loading",
            Self::Train => "training",
            Self::Evaluate => "evaluation",
            Self::Test => "the test",
            Self::Predict => "prediction",
            Self::Generate => "generation",
            Self::Save => "saving",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Phase {
    pub name: PhaseName,
    pub peak_bytes: Option<u64>,
    /// On the CPU, the most that malloc was seen to have handed out. Unlike the peak, it has no holes.
    pub heap_peak_bytes: Option<u64>,
    /// The part of a finished probe's peaks that is an estimate: the holes that the rest of the job would leave in the heap.
    pub heap_allowance_bytes: Option<u64>,
    pub steps_run: u64,
    /// In the real job.
    pub steps_total: Option<u64>,
    /// The rows in its batches, which need not be the batch under test.
    pub batch: Option<u64>,
    pub growth_bytes_per_step: Option<f64>,
    /// At its true length, where it keeps growing and was not run out.
    pub projected_peak_bytes: Option<u64>,
    /// The Hugging Face Trainer keeps every prediction of this phase.
    pub gathers_logits: bool,
}

impl Phase {
    pub fn need_bytes(&self) -> Option<u64> {
        self.peak_bytes.max(self.projected_peak_bytes)
    }
}

/// The search of one loader's data for its heaviest batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scan {
    pub phase: PhaseName,
    pub rows_scanned: u64,
    /// `None` for a stream.
    pub rows_total: Option<u64>,
    pub worst_shape: Option<Vec<u64>>,
}

/// Something that an answer does not hold for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub kind: GapKind,
    pub phase: Option<PhaseName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GapKind {
    StoppedEarly,
    PhaseNotReached,
    PartialScan,
    Streamed,
    LengthsVary,
    /// The script raised an error on a loader's short last batch, and went through without it.
    ShortBatch,
    /// Memory rises with each step, and the phase's length is not known.
    Growth,
    /// A daemon that the command left behind.
    Background,
    /// On a simulated card: a shape depends on values, which were guessed.
    GuessedShape,
    /// The script went on after a call that the simulated card had refused.
    DriverCall,
    /// The script was stopped as it was about to send simulated results away.
    Upload,
}

impl GapKind {
    /// Whether the job went through all its steps nonetheless.
    pub fn leaves_steps_whole(self) -> bool {
        matches!(self, Self::GuessedShape | Self::DriverCall)
    }
}

/// The batch that one phase would allow by itself, predicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PhaseLimit {
    pub phase: PhaseName,
    /// Given where the phase keeps to a batch of its own. The limit is then for that one.
    pub own_batch: Option<u64>,
    pub predicted_limit: Option<u64>,
}
