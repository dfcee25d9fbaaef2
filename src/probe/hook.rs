//! The Python hook: its files, and the reports that it leaves.

use std::fs;
use std::path::Path;

use serde::Deserialize;

use crate::run::{Buffer, Error, Refusal, Result, Step, Trace, Traced, size, text};

macro_rules! embed {
    ($($name:literal)*) => {
        &[("sitecustomize.py", include_str!("hook/sitecustomize.py")),
          $((concat!("batchfit_hook/", $name, ".py"), include_str!(concat!("hook/batchfit_hook/", $name, ".py")))),*]
    };
}

const FILES: &[(&str, &str)] = embed!(
    "__init__" "census" "driver" "failures" "file_age" "guard" "host" "imports" "iterations" "jax_runtime" "keras_steps"
    "onnx_runtime" "patching" "report" "savers" "session" "settings" "shapes" "step_log" "tensorflow_runtime"
    "torch_cuda" "torch_gate" "torch_labels" "torch_ranks" "torch_steps" "torch_tensors" "torch_trace"
);

/// Writes the hook into `folder`, which then belongs on `PYTHONPATH`.
pub fn unpack(folder: &Path) -> Result<()> {
    let write = |(name, source): &(&str, &str)| fs::write(folder.join(name), source);
    fs::create_dir_all(folder.join("batchfit_hook"))
        .and_then(|()| FILES.iter().try_for_each(write))
        .map_err(Error::file("write", folder))
}

/// What one Python process says of itself.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Report {
    pub pid: u32,
    pub rank: Option<u64>,
    pub framework: Option<String>,
    pub steps: u64,
    pub step_seconds: Vec<f64>,
    pub wait_seconds: Vec<f64>,
    pub seen: Vec<String>,
    pub seen_batch: Option<u64>,
    pub input_shapes: Vec<Vec<Option<u64>>>,
    pub lengths_vary: bool,
    /// The hook ended the process, after enough steps.
    pub stopped: bool,
    pub weights_bytes: Option<u64>,
    pub host_tensor_peak_bytes: Option<u64>,
    pub cards: Vec<CardCounters>,
    pub out_of_memory: Option<String>,
    pub refused_write: Option<String>,
    pub trace: Option<Census>,
}

#[derive(Debug, Deserialize)]
pub struct CardCounters {
    pub index: u64,
    pub uuid: Option<String>,
    pub tensor_peak_bytes: Option<u64>,
    pub reserved_peak_bytes: Option<u64>,
    pub own_limit_bytes: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Census {
    request: Option<Buffer>,
    pub refused: bool,
    live: Vec<Buffer>,
    pub live_bytes: u64,
    timeline: Vec<Point>,
    resident_bytes: u64,
}

#[derive(Debug, Deserialize)]
struct Point {
    bytes: u64,
    layer: Option<String>,
}

impl Census {
    pub fn trace(&self, batch: u64) -> (Trace, Refusal) {
        let traced = |buffer: &Buffer| Traced { buffer: buffer.clone(), step: None };
        let step = |point: &Point| Step {
            tensor: Buffer { layer: point.layer.clone(), ..Buffer::default() },
            live_bytes: point.bytes,
            ..Step::default()
        };
        let (request_bytes, live_bytes) = (self.request.as_ref().map(|request| request.bytes), self.live_bytes);
        let needed_bytes = self.resident_bytes.max(live_bytes).saturating_add(request_bytes.unwrap_or(0));
        let trace = Trace {
            batch,
            steps: self.timeline.iter().map(step).collect(),
            request: self.request.as_ref().map(traced),
            refused: self.refused,
            live: self.live.iter().map(traced).collect(),
            live_bytes,
            ..Trace::default()
        };
        (trace, Refusal { request_bytes, live_bytes, needed_bytes, by_device: false })
    }
}

/// The reports in `folder`, by rank.
pub fn reports(folder: &Path) -> Vec<Report> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let read =
        |path: std::path::PathBuf| serde_json::from_str(&text::read_file(&path, "a report", 32 * size::MIB).ok()?).ok();
    let mut reports: Vec<Report> =
        paths.filter(|path| path.extension().is_some_and(|end| end == "json")).filter_map(read).collect();
    reports.sort_by_key(|report| (report.rank, report.pid));
    reports
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_module_is_embedded() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/probe/hook/batchfit_hook");
        let names = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        for name in names.filter(|name| name.ends_with(".py")) {
            assert!(super::FILES.iter().any(|(path, _)| *path == format!("batchfit_hook/{name}")), "{name}");
        }
    }
}
