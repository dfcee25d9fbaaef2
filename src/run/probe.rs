//! The result of trying one batch size.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Fits,
    OutOfMemory,
    IndexLimit,
    TimedOut,
    #[default]
    Failed,
}

impl Outcome {
    pub fn words(self) -> &'static str {
        match self {
            Self::Fits => "fits",
            Self::OutOfMemory => "out of memory",
            Self::IndexLimit => "index limit",
            Self::TimedOut => "timed out",
            Self::Failed => "failed",
        }
    }
}

/// One batch size tried in a fresh process. A reading that was not available is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub batch: u64,
    pub outcome: Outcome,
    /// For a probe that was stopped, the peak up to that moment.
    pub peak_bytes: Option<u64>,
    pub peak_method: Option<Method>,
    pub tensor_peak_bytes: Option<u64>,
    pub weights_bytes: Option<u64>,
    /// What a GPU's allocator had taken from the driver.
    pub reserved_peak_bytes: Option<u64>,
    /// The host's memory, when the device is a GPU.
    pub host_peak_bytes: Option<u64>,
    pub cap_bytes: u64,
    pub samples: u64,
    pub samples_per_second: Option<f64>,
    pub tokens_per_second: Option<f64>,
    pub timing: Option<Timing>,
    pub wall_seconds: f64,
    pub refusal: Option<Refusal>,
    /// Which memory ran out.
    pub exhausted: Option<Memory>,
    /// The workload's own words about a failure.
    pub message: Option<String>,
    pub output_finite: Option<bool>,
    pub script: Option<Script>,
}

impl Probe {
    /// Half the gap between the quick and the slow passes, as a share of the rate.
    pub fn spread(&self) -> Option<f64> {
        let timing = self.timing.as_ref().filter(|timing| timing.passes > 1)?;
        Some((timing.high_samples_per_second - timing.low_samples_per_second) / 2.0 / self.samples_per_second?)
    }

    pub fn fits(&self) -> bool {
        self.outcome == Outcome::Fits
    }

    /// The smaller batch that a script was seen to use in place of the one it was given.
    pub fn shortfall_batch(&self) -> Option<u64> {
        self.script.as_ref()?.seen_batch.filter(|seen| self.fits() && *seen < self.batch)
    }

    /// Whether this probe shows that its batch fits.
    pub fn passed(&self) -> bool {
        self.fits() && self.shortfall_batch().is_none()
    }

    /// The peak as overhead, weights and activations. What cannot be told apart is overhead.
    pub fn parts(&self) -> Option<[u64; 3]> {
        let peak = self.peak_bytes?;
        let tensors = self.tensor_peak_bytes?.min(peak);
        let weights = self.weights_bytes.unwrap_or(0).min(tensors);
        Some([peak - tensors, weights, tensors - weights])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    Device,
    Host,
}

/// How a peak was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Resident,
    ProcessTree,
    CudaPool,
    FrameworkCounters,
    NvmlProcess,
    NvmlDevice,
}

impl Method {
    pub fn words(self) -> &'static str {
        match self {
            Self::Resident => "exact: the kernel's high-water mark of resident memory",
            Self::ProcessTree => "sampled: the processes' PSS summed, plus the largest spike between samples",
            Self::CudaPool => "exact: the CUDA pool's high-water mark, plus what the process holds outside the pool",
            Self::FrameworkCounters => "exact for the framework's own counters, plus a sampled overhead",
            Self::NvmlProcess => "sampled: NVML's figure for the processes",
            Self::NvmlDevice => "sampled: the card's rise over its baseline, which includes any neighbour's changes",
        }
    }
}

/// The moment at which memory ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// `None` when the footprint crept past the cap with no single request to blame.
    pub request_bytes: Option<u64>,
    /// Live in the allocator, the request aside.
    pub live_bytes: u64,
    /// The whole footprint, had the request been granted.
    pub needed_bytes: u64,
    /// The device or the system refused, not batchfit's cap.
    pub by_device: bool,
}

impl Refusal {
    pub fn tensor_bytes(&self) -> u64 {
        self.live_bytes.saturating_add(self.request_bytes.unwrap_or(0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// Each pass or step was timed.
    Passes,
    /// The program printed its own figures.
    Reported,
    /// Start-up included.
    WholeProcess,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub clock: Clock,
    pub passes: u64,
    pub median_seconds: f64,
    pub highest_seconds: f64,
    /// Only from 20 passes up.
    pub p95_seconds: Option<f64>,
    /// Only from 100 passes up.
    pub p99_seconds: Option<f64>,
    /// The spread: the rates of the passes at the upper and lower quartile.
    pub low_samples_per_second: f64,
    pub high_samples_per_second: f64,
    /// Making, or waiting for, one batch of input.
    pub input_seconds: Option<f64>,
    /// Copying one batch from the host to the card.
    pub copy_seconds: Option<f64>,
}

/// A first pass this long hides its warm-up, so it is timed too.
pub const LONG_PASS_SECONDS: f64 = 0.5;

/// Passes that differ by more than this share were disturbed, and one lucky pass proves nothing.
pub const MOST_NOISE: f64 = 0.2;

impl Timing {
    /// Summarises passes given in order, leaving out the first as a warm-up where it is one.
    pub fn of(clock: Clock, batch: u64, pass_seconds: &[f64]) -> Option<Self> {
        let timed = match pass_seconds {
            [first, second] if *first >= LONG_PASS_SECONDS && *first < 1.25 * second => pass_seconds,
            [_, rest @ ..] if !rest.is_empty() => rest,
            _ => pass_seconds,
        };
        let mut sorted: Vec<f64> = timed.iter().copied().filter(|s| s.is_finite() && *s > 0.0).collect();
        sorted.sort_by(f64::total_cmp);
        let at = |share: f64| sorted[((share * sorted.len() as f64).ceil() as usize).max(1) - 1];
        Some(Self {
            clock,
            passes: sorted.len() as u64,
            median_seconds: median(sorted.iter().copied())?,
            highest_seconds: at(1.0),
            p95_seconds: (sorted.len() >= 20).then(|| at(0.95)),
            p99_seconds: (sorted.len() >= 100).then(|| at(0.99)),
            low_samples_per_second: batch as f64 / at(0.75),
            high_samples_per_second: batch as f64 / at(0.25),
            input_seconds: None,
            copy_seconds: None,
        })
    }

    /// The latency that a limit is held against, and what it is.
    pub fn latency(&self) -> (f64, &'static str) {
        self.p95_seconds.map_or((self.highest_seconds, "highest"), |p95| (p95, "95th percentile"))
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let upper = *sorted.get(sorted.len() / 2)?;
    Some((sorted[(sorted.len() - 1) / 2] + upper) / 2.0)
}

/// What was seen of a wrapped command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Script {
    /// Relative to the run's folder.
    pub log: String,
    pub framework: Option<String>,
    /// Of `forward`, `backward` and `optimizer_step`.
    pub seen: Vec<String>,
    pub seen_batch: Option<u64>,
    pub input_shapes: Vec<Vec<u64>>,
    pub lengths_vary: bool,
    /// The most that ran at once.
    pub processes: u64,
    pub ranks: Vec<Rank>,
    pub cards: Vec<CardUse>,
    /// How NVML saw them.
    pub cards_method: Option<Method>,
    /// A limit on the card that the script or its environment had set.
    pub own_limit_bytes: Option<u64>,
}

impl Script {
    pub fn trains(&self) -> bool {
        self.seen.iter().any(|phase| phase != "forward")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub rank: u64,
    pub host_peak_bytes: Option<u64>,
    pub card_peak_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardUse {
    pub id: String,
    pub peak_bytes: u64,
    /// False when the script merely held a context there.
    pub used: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_is_left_out_unless_passes_are_long() {
        let passes = |seconds: &[f64]| Timing::of(Clock::Passes, 8, seconds).unwrap().passes;
        assert_eq!([passes(&[0.3, 0.1, 0.1]), passes(&[2.1, 2.0]), passes(&[9.0, 2.0]), passes(&[1.0])], [2, 2, 1, 1]);
        assert_eq!(Timing::of(Clock::Passes, 8, &[]), None);
    }

    #[test]
    fn a_percentile_needs_enough_passes() {
        let of = |passes: u32| Timing::of(Clock::Passes, 1, &(0..=passes).map(f64::from).collect::<Vec<_>>()).unwrap();
        assert_eq!(of(19).latency(), (19.0, "highest"));
        assert_eq!((of(20).p95_seconds, of(99).p99_seconds, of(100).p99_seconds), (Some(19.0), None, Some(99.0)));
    }
}
