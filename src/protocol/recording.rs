//! What happened in one launch, as plain data with no verdict.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::protocol::rehearsal::{Altered, PatchState, Rehearsal, Swallowed};
use crate::protocol::trace::Trace;
use crate::run::{
    Basis, Buffer, Clues, Ending, HeldBack, Input, Kind, Ledger, Phase, PhaseName, Refusal, Simulation, Source,
    StepPoint,
};
use crate::speed::Work;

/// The version of [`Report`]. The hook has the same number.
pub const PROTOCOL: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recording {
    pub basis: Basis,
    pub ending: Ending,
    pub wall_seconds: f64,
    /// The start-up that a fork did not have to pay for.
    pub spared_seconds: Option<f64>,
    /// On the clock of [`Report::active_at`].
    pub ended_at: f64,
    /// What was still running, and idle, after the first process had ended well.
    pub leftovers: Option<Leftovers>,
    pub host: Usage,
    /// The most that ran at once.
    pub processes: u64,
    pub cards: Vec<CardReading>,
    /// NVML listed the processes. Otherwise the cards' readings are rises over a baseline.
    pub listed_on_cards: bool,
    /// Each process's peak on any card.
    pub card_bytes_by_process: BTreeMap<u32, u64>,
    /// On a simulated card, one for each process that called its driver.
    pub ledgers: Vec<Ledger>,
    /// Seconds since the start, and the bytes then held of the memory that is capped.
    pub held: Vec<(f64, u64)>,
    /// By rank.
    pub reports: Vec<Report>,
    /// The start and the end of what was printed.
    pub output: String,
    /// Seconds since the start.
    pub last_output_seconds: Option<f64>,
    /// Where a command's output was logged. A worker has no log, and must report its own end.
    pub log: Option<String>,
    /// Why the log could not be written.
    pub unlogged: Option<String>,
    /// The files of `--set` that none of its processes read.
    pub unread: Vec<String>,
    pub held_back: HeldBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leftovers {
    /// They had left the command's session, and had run beside it.
    Daemons,
    /// They were sent to the background, or started as the command left.
    Jobs,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub peak_bytes: u64,
    pub by_process: BTreeMap<u32, u64>,
    /// The kernel keeps no high-water mark, as under gVisor.
    pub only_sampled: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CardReading {
    pub id: String,
    pub uuid: Option<String>,
    pub peak_bytes: u64,
    /// The first reading above zero, which is about the size of the context.
    pub first_bytes: u64,
}

/// What one process says of itself: a worker, or a Python process under the hook.
///
/// Its file holds one or more of these as JSON. A later one extends the lists, and replaces each
/// other field that it gives a value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub protocol: u32,
    pub pid: u32,
    pub rank: Option<u64>,
    pub framework: Option<String>,
    /// The hook's own faults.
    pub faults: Vec<String>,
    /// What became of each of its patches, by the target's name.
    pub patches: BTreeMap<String, PatchState>,

    /// It has set about work whose steps can be seen.
    pub expects_steps: bool,
    /// A loader dropped its only batch, for being short.
    pub empty_loader: bool,
    pub steps: u64,
    pub step_seconds: Vec<f64>,
    pub wait_seconds: Vec<f64>,
    pub copy_seconds: Vec<f64>,
    /// Seconds since its start, and the bytes held between two steps.
    pub held: Vec<(f64, u64)>,
    /// When it last finished any work, in Unix time.
    pub active_at: Option<f64>,
    pub longest_pause_seconds: f64,
    pub seen: Vec<String>,
    pub seen_batch: Option<u64>,
    pub input_shapes: Vec<Vec<Option<u64>>>,
    pub lengths_vary: bool,
    /// The input flags as they were applied, where only the loaded model could settle them.
    pub input: Option<Input>,
    pub output_finite: Option<bool>,

    pub weights_bytes: Option<u64>,
    pub host_tensor_peak_bytes: Option<u64>,
    pub cards: Vec<CardCounters>,
    /// A worker's own meter, which is exact.
    pub meter: Option<Reading>,
    /// A framework's pool was given the request's `pool_bytes` as its limit.
    pub pool_limited: bool,
    pub simulation: Option<Simulation>,
    pub work: Option<Work>,
    pub longest_sequence: Option<u64>,
    /// A mask of the script's data and of guesses was made to keep everything.
    pub overruled_mask: bool,

    pub phase: Option<PhaseName>,
    pub on_worst_batch: bool,
    pub phases: Vec<Phase>,
    pub rehearsal: Option<Rehearsal>,
    pub swallowed: Option<Swallowed>,

    /// It came to its own end, with no error.
    pub ended: bool,
    /// The hook ended it.
    pub stopped: bool,
    /// The words of the first refused allocation, whether or not the script caught it.
    pub refused: Option<String>,
    /// The words of the refusal that ended it.
    pub out_of_memory: Option<String>,
    /// The words of any other error that ended it.
    pub error: Option<String>,
    /// Where a worker's meter stopped it.
    pub refusal: Option<Refusal>,
    /// The elements of a tensor that was too large to index.
    pub index_limit: Option<u64>,
    /// Why no batch is worth trying.
    pub unusable: Option<String>,

    #[serde(flatten)]
    pub clues: Clues,
    /// A watched job's steps, and how often it has taken a census because it was asked to.
    pub points: Vec<StepPoint>,
    pub censuses_asked: u64,
    /// What was taken on its card at the step that its growth names.
    pub card_used_bytes: Option<u64>,

    /// A script's live tensors.
    pub trace: Option<Census>,
    /// A worker's.
    pub traced: Option<Trace>,
}

impl Report {
    pub fn has_altered(&self, what: Altered) -> bool {
        self.rehearsal
            .as_ref()
            .is_some_and(|rehearsal| rehearsal.altered.contains(&what))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CardCounters {
    pub index: u64,
    pub uuid: Option<String>,
    pub tensor_peak_bytes: Option<u64>,
    pub reserved_peak_bytes: Option<u64>,
    pub own_limit_bytes: Option<u64>,
    pub blocks: Option<Blocks>,
}

/// What a script asked of PyTorch's pool, in order. A moment is the count of the blocks before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Blocks {
    pub bytes: Vec<u64>,
    pub streams: Vec<u64>,
    pub freed_at: Vec<usize>,
    /// When it had the pool give back its empty segments.
    pub emptied_at: BTreeSet<usize>,
}

impl Blocks {
    pub fn is_whole(&self) -> bool {
        [self.streams.len(), self.freed_at.len()] == [self.bytes.len(); 2]
    }
}

/// The high-water marks of a worker's memory.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub peak_bytes: Option<u64>,
    pub tensor_peak_bytes: Option<u64>,
    pub reserved_peak_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Census {
    pub request: Option<Buffer>,
    pub refused: bool,
    pub live: Vec<Buffer>,
    pub live_bytes: u64,
    pub timeline: Vec<CensusPoint>,
    pub resident_bytes: u64,
    pub source: Option<Source>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CensusPoint {
    pub bytes: u64,
    pub layer: Option<String>,
    #[serde(default)]
    pub kinds: BTreeMap<Kind, u64>,
    pub phase: Option<PhaseName>,
}
