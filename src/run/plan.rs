//! A job's checked settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::overrides::Override;
use super::simulation::Target;

/// Larger batches are refused; sizes computed from this one cannot overflow.
pub const LARGEST_BATCH: u64 = 1 << 31;

pub const DEFAULT_FRACTION: f64 = 0.9;

/// A real job to watch.
pub struct Watching {
    pub words: Vec<String>,
    pub memory_bytes: Option<u64>,
    /// That cap is the host's, though there may be a card.
    pub on_host: bool,
    pub target: Option<&'static Target>,
}

/// Everything needed for one run: one workload, one input size, one device.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The name of a check in `batchfit.toml`.
    pub name: Option<String>,
    pub subject: Subject,
    pub input: Input,
    pub device: DeviceChoice,
    pub memory_bytes: Option<u64>,
    pub fraction: f64,
    pub execution: Execution,
    pub timeout: Option<Duration>,
    pub max_latency: Option<Duration>,
    pub try_fixes: bool,
    /// A fix may be tried above the cap.
    pub try_more_memory: bool,
    pub task: Task,
    /// The words that give `check` the same workload and limits, on whichever device it finds.
    pub words: Vec<String>,
}

impl Plan {
    pub fn target(&self) -> Option<&'static Target> {
        if let DeviceChoice::Simulated(target) = self.device { Some(target) } else { None }
    }
}

/// The workload, as the user named it.
#[derive(Clone, Debug)]
pub enum Subject {
    Model {
        name: String,
        revision: Option<String>,
        generated_weights: bool,
        onnx: OnnxOptions,
    },
    /// The Rust type that this program was built around.
    Custom {
        name: String,
    },
    Command(Command),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OnnxOptions {
    pub library: Option<PathBuf>,
    pub dims: BTreeMap<String, u64>,
    /// Shapes by input name; `None` stands for the batch.
    pub shapes: BTreeMap<String, Vec<Option<u64>>>,
}

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub words: Vec<String>,
    pub hook: bool,
    pub extent: Extent,
    pub allow_writes: bool,
    pub overrides: Vec<Override>,
    /// The values of `--vary` that have been filled in.
    pub options: BTreeMap<String, String>,
    pub effective_batch: Option<u64>,
    /// The recipe that the words run.
    pub recipe: Option<Recipe>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Recipe {
    Infer,
    Generate,
    Train,
    Lora,
}

impl Command {
    /// Whether a placeholder is in its words, or in a value that it is to find in a file.
    pub fn has(&self, mark: &str) -> bool {
        self.words.iter().chain(self.overrides.iter().map(|set| &set.value)).any(|text| text.contains(mark))
    }

    /// `python train.py with config.yaml:batch={batch}`.
    pub fn describe(&self) -> String {
        if self.recipe.is_some() {
            // After the recipe and the model come the batch and the options.
            let own = self
                .words
                .iter()
                .skip(7)
                .filter(|word| !word.contains('{') && !["--seq-len", "--image-size"].contains(&word.as_str()));
            return super::text::shell_words(
                [&self.words[4], &"--recipe".into(), &self.words[3]].into_iter().chain(own),
            );
        }
        let sets = super::text::shell_words(self.overrides.iter().map(Override::to_string));
        super::text::shell_words(&self.words) + if sets.is_empty() { "" } else { " with " } + &sets
    }
}

/// How much of its life a script is taken through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    /// Every phase, shortened.
    Rehearsal,
    /// The same, for a script that fails on a loader's short last batch.
    FullBatches,
    /// The same, for a script that cannot do with a part of its evaluation.
    WholeEvaluations,
    Steps(u64),
    #[default]
    Whole,
}

/// Past the first optimizer step, and enough for one timed step after the warm-up and one more.
pub const FEW_STEPS: u64 = 3;

impl Extent {
    /// What to fall back on when a script cannot be rehearsed in this way. `None` if this is no rehearsal.
    pub fn fallback(self) -> Option<Self> {
        match self {
            Self::Rehearsal | Self::FullBatches => Some(Self::WholeEvaluations),
            Self::WholeEvaluations => Some(Self::Steps(FEW_STEPS)),
            Self::Steps(_) | Self::Whole => None,
        }
    }
}

/// The precision and size of one sample. `None` is "the model's own" or "does not apply".
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub dtype: Option<Precision>,
    pub seq_len: Option<u64>,
    pub image_size: Option<u64>,
    pub new_tokens: Option<u64>,
}

impl Input {
    /// `f32, 128 tokens`.
    pub fn describe(&self) -> String {
        let parts = [
            self.dtype.map(|dtype| super::text::name_of(&dtype)),
            self.seq_len.map(|tokens| format!("{tokens} tokens")),
            self.image_size.map(|side| format!("{side} px")),
            self.new_tokens.map(|tokens| format!("{tokens} new tokens")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    #[default]
    F32,
    F16,
    Bf16,
}

/// How a worker runs the model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    pub threads: Option<usize>,
    pub allocator: GpuAllocator,
    /// Input batches kept queued on the device.
    pub prefetch: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum GpuAllocator {
    /// Take memory as it is needed
    #[default]
    Grow,
    /// Take the whole cap at the start
    Reserve,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    /// Counted as CUDA counts, after `CUDA_VISIBLE_DEVICES`.
    Ordinal(usize),
    Uuid(String),
    All,
    Simulated(&'static Target),
}

#[derive(Clone, Debug)]
pub enum Task {
    Tune(Tuning),
    Check(Checking),
}

#[derive(Clone, Debug, Default)]
pub struct Tuning {
    pub strategy: Strategy,
    /// When not empty, these are tried in place of a search.
    pub batches: Vec<u64>,
    pub min_batch: Option<u64>,
    pub max_batch: Option<u64>,
    pub multiple_of: Option<u64>,
    pub time_budget: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Strategy {
    /// Ramp, then aim at the boundary that the peaks predict
    #[default]
    Guided,
    /// Double until a failure, then bisect
    Bisect,
}

#[derive(Clone, Debug, Default)]
pub struct Checking {
    pub batch: u64,
    pub min_throughput: Option<f64>,
    pub baseline: Option<Baseline>,
    pub soak: Option<Duration>,
    /// Whatever was not covered fails the check.
    pub whole_job: bool,
}

#[derive(Clone, Debug)]
pub struct Baseline {
    pub path: PathBuf,
    pub tolerance: f64,
    pub speed: bool,
}
