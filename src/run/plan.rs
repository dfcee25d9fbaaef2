//! A job's checked settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::coverage::GapKind;
use super::overrides::Override;
use super::rental::Rental;
use super::simulation::Target;
use super::walls::Walling;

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
    /// How many of a simulated card the command sees.
    pub cards: Option<u32>,
    /// Only on a simulated card.
    pub rental: Option<Rental>,
    pub memory_bytes: Option<u64>,
    pub fraction: f64,
    pub execution: Execution,
    pub timeout: Option<Duration>,
    pub max_latency: Option<Duration>,
    pub try_fixes: bool,
    /// A fix may be tried above the cap.
    pub try_more_memory: bool,
    pub walling: Walling,
    pub task: Task,
    /// The words that give `check` the same workload and limits, on whichever device it finds.
    pub words: Vec<String>,
}

impl Plan {
    pub fn target(&self) -> Option<&'static Target> {
        if let DeviceChoice::Simulated(target) = self.device {
            Some(target)
        } else {
            None
        }
    }

    pub fn maximize(&self) -> Option<&Maximize> {
        if let Task::Tune(tuning) = &self.task {
            tuning.maximize.as_ref()
        } else {
            None
        }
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
    /// How long a rehearsal may spend on repeated steps.
    pub patience: Duration,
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
        self.words
            .iter()
            .chain(self.overrides.iter().map(|set| &set.value))
            .any(|text| text.contains(mark))
    }

    pub fn fill(&mut self, mark: &str, value: &str) {
        for text in self
            .words
            .iter_mut()
            .chain(self.overrides.iter_mut().map(|set| &mut set.value))
        {
            *text = text.replace(mark, value);
        }
    }

    /// Its words, and each `--set` as it would be typed.
    pub fn texts(&self) -> impl Iterator<Item = String> {
        self.words
            .iter()
            .cloned()
            .chain(self.overrides.iter().map(Override::to_string))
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
            return crate::text::shell_words(
                [&self.words[4], &"--recipe".into(), &self.words[3]]
                    .into_iter()
                    .chain(own),
            );
        }
        let sets = crate::text::shell_words(self.overrides.iter().map(Override::to_string));
        crate::text::shell_words(&self.words) + if sets.is_empty() { "" } else { " with " } + &sets
    }
}

/// How much of its life a script is taken through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    /// The job's whole course, with repeated steps replayed.
    Rehearsal,
    /// The same, for a script that fails on a loader's short last batch.
    FullBatches,
    /// The same, for a script that needs each batch just as its loader makes it.
    EveryRow,
    /// The script as it is, for as long as there is time.
    Unreplayed,
    Steps(u64),
    #[default]
    Whole,
}

/// Past the first optimizer step, and enough for one timed step after the warm-up and one more.
pub const FEW_STEPS: u64 = 3;

impl Extent {
    pub fn is_rehearsal(self) -> bool {
        !matches!(self, Self::Steps(_) | Self::Whole)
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
            self.dtype.map(|dtype| crate::text::name_of(&dtype)),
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

#[derive(Clone, Debug, PartialEq)]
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
    /// With it, `max_batch` and `multiple_of` are for its value.
    pub maximize: Option<Maximize>,
}

impl Tuning {
    /// Whether its batches are picked by prediction.
    pub fn is_aimed(&self) -> bool {
        self.strategy == Strategy::Guided && self.batches.is_empty()
    }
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
    /// Except these.
    pub accepted: Vec<GapKind>,
}

#[derive(Clone, Debug)]
pub struct Baseline {
    pub path: PathBuf,
    pub tolerance: f64,
    pub speed: bool,
}

/// No value is tried above this.
pub const LARGEST_VALUE: u64 = 1 << 24;
/// Holds the value's place in the words of a check.
pub const VALUE_MARK: &str = "{maximized}";

/// A size other than the batch, whose largest value is looked for.
#[derive(Clone, Debug)]
pub struct Maximize {
    pub name: String,
    pub batch: u64,
    /// `None` for a size that only the command knows.
    pub part: Option<InputPart>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputPart {
    SeqLen,
    ImageSize,
    NewTokens,
}

impl Maximize {
    pub fn input_with(&self, input: Input, value: Option<u64>) -> Input {
        match self.part {
            Some(InputPart::SeqLen) => Input {
                seq_len: value,
                ..input
            },
            Some(InputPart::ImageSize) => Input {
                image_size: value,
                ..input
            },
            Some(InputPart::NewTokens) => Input {
                new_tokens: value,
                ..input
            },
            None => input,
        }
    }
}
