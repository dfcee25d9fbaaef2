//! Probing any command.

mod reading;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::output::Output;
use super::supervisor::{End, Launch, Program, spare_host_bytes, supervise, temporary_folder};
use super::{Probed, Prober, hook};
use crate::device;
use crate::run::{Command, Device, Error, Mode, Request, Result, bad_input, size};

/// Left under the cap for what a framework holds outside its pool: a context, and cuBLAS and cuDNN.
const OUTSIDE_POOL_BYTES: u64 = 512 * size::MIB;
/// The part of that which TensorFlow has yet to take when it sizes its pool.
const LIBRARIES_BYTES: u64 = 256 * size::MIB;
/// A traced run has to stop itself before the supervisor does.
const TRACE_MARGIN_BYTES: u64 = 8 * size::MIB;

pub struct CommandProber {
    program: Program,
    command: Command,
    threads: Option<usize>,
    /// For `CUDA_VISIBLE_DEVICES`; `None` leaves the choice to the script.
    visible: Option<String>,
    cards: Vec<Device>,
    run_dir: PathBuf,
    /// Holds the hook, and its record of the files that earlier probes made.
    home: TempDir,
    guard: Value,
    count: usize,
}

impl CommandProber {
    /// `pinned` is the device that the user named. All of `cards` are watched whatever it is.
    pub fn new(
        program: Program,
        command: Command,
        threads: Option<usize>,
        pinned: Option<&Device>,
        cards: Vec<Device>,
        run_dir: &Path,
    ) -> Result<Self> {
        let home = temporary_folder()?;
        hook::unpack(&home.path().join("python"))?;
        let root = env::current_dir().map_err(Error::system("find the working directory"))?;
        let since_ns = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let guard =
            json!({ "root": root.to_string_lossy(), "since_ns": since_ns, "allow": [home.path().to_string_lossy()] });
        let guard = if command.allow_writes { Value::Null } else { guard };
        let visible = pinned.map(|device| device.uuid.clone().unwrap_or_default());
        Ok(Self { program, command, threads, visible, cards, run_dir: run_dir.to_owned(), home, guard, count: 0 })
    }

    fn environment(&self, request: &Request, device: &Device, reports: &Path) -> Vec<(&'static str, OsString)> {
        let mut fixed: Vec<(_, OsString)> = vec![("BATCHFIT_BATCH", request.batch.to_string().into())];
        fixed.extend(request.input.seq_len.map(|tokens| ("BATCHFIT_SEQ_LEN", tokens.to_string().into())));
        fixed.extend(request.input.image_size.map(|side| ("BATCHFIT_IMAGE_SIZE", side.to_string().into())));
        fixed.extend(self.visible.as_ref().map(|list| ("CUDA_VISIBLE_DEVICES", list.into())));
        for name in ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"] {
            fixed.extend(self.threads.map(|threads| (name, threads.to_string().into())));
        }
        if self.command.hook {
            let tracing = matches!(request.mode, Mode::Trace { .. });
            let settings = json!({
                "dir": reports.to_string_lossy(),
                "batch": request.batch,
                "mode": if tracing { "trace" } else { "measure" },
                "steps": self.command.steps.filter(|_| !matches!(request.mode, Mode::Soak(_))),
                "device": if device.is_cpu() { "cpu" } else { "cuda" },
                "cap_bytes": request.cap_bytes,
                "stop_at_bytes": tracing.then(|| request.cap_bytes.saturating_sub(TRACE_MARGIN_BYTES)),
                "guard": self.guard,
            });
            let mut path = self.home.path().join("python").into_os_string();
            path.extend(
                env::var_os("PYTHONPATH").filter(|own| !own.is_empty()).into_iter().flat_map(|own| [":".into(), own]),
            );
            fixed.extend([("BATCHFIT_HOOK", settings.to_string().into()), ("PYTHONPATH", path)]);
        }
        // A script that is killed would otherwise take its last words with it.
        let mut defaults = vec![("PYTHONUNBUFFERED", "1".to_owned())];
        if let Some((total, free)) = device.total_bytes.zip(device::free_bytes(device)).filter(|_| !device.is_cpu()) {
            let spare_mib = (free.saturating_sub(request.cap_bytes) + LIBRARIES_BYTES) / size::MIB;
            let pool = request.cap_bytes.saturating_sub(OUTSIDE_POOL_BYTES).max(request.cap_bytes / 2);
            defaults.push(("TF_FORCE_GPU_ALLOW_GROWTH", "true".into()));
            defaults.push(("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", spare_mib.to_string()));
            defaults.push(("XLA_PYTHON_CLIENT_PREALLOCATE", "false".into()));
            // JAX refuses to start when both spellings are set.
            if env::var_os("XLA_CLIENT_MEM_FRACTION").is_none() {
                defaults.push(("XLA_PYTHON_CLIENT_MEM_FRACTION", format!("{:.4}", pool as f64 / total as f64)));
            }
        }
        fixed.extend(
            defaults
                .into_iter()
                .filter(|(name, _)| env::var_os(name).is_none())
                .map(|(name, value)| (name, value.into())),
        );
        fixed
    }

    fn words(&self, request: &Request, scratch: &Path) -> Vec<OsString> {
        let number = |value: Option<u64>| value.map(|value| value.to_string());
        let values = [
            ("{batch}", number(Some(request.batch))),
            ("{seq_len}", number(request.input.seq_len)),
            ("{image_size}", number(request.input.image_size)),
            ("{scratch}", Some(scratch.to_string_lossy().into_owned())),
        ];
        let fill =
            |word: String, (mark, value): &(&str, Option<String>)| word.replace(mark, value.as_deref().unwrap_or(mark));
        self.command.words.iter().map(|word| values.iter().fold(word.clone(), fill).into()).collect()
    }
}

impl Prober for CommandProber {
    fn probe(&mut self, request: &Request, device: &Device) -> Result<Option<Probed>> {
        self.count += 1;
        let (folder, reports) = (
            self.home.path().join(format!("probe-{}", self.count)),
            self.home.path().join(format!("reports-{}", self.count)),
        );
        let scratch = folder.join("scratch");
        std::fs::create_dir_all(&scratch)
            .and_then(|()| std::fs::create_dir(&reports))
            .map_err(Error::file("make", &scratch))?;
        let purpose = if matches!(request.mode, Mode::Trace { .. }) { "trace" } else { "batch" };
        let log = format!("logs/{:02}-{purpose}-{}.log", self.count, request.batch);
        let watched = supervise(Launch {
            program: &self.program,
            words: self.words(request, &scratch),
            environment: self.environment(request, device, &reports),
            folder: &folder,
            host_cap_bytes: if device.is_cpu() { request.cap_bytes } else { spare_host_bytes() },
            card_cap_bytes: (!device.is_cpu()).then_some(request.cap_bytes),
            cards: &self.cards,
            deadline: if let Mode::Soak(time) = request.mode { time } else { request.timeout },
            self_limiting: false,
            output: Output::logged_to(&self.run_dir.join(&log))?,
            replies: None,
        })?;
        let reports = hook::reports(&reports);
        if let Some(path) = reports.iter().find_map(|report| report.refused_write.as_ref()) {
            return Err(bad_input!(
                "the command was about to overwrite or delete {path}, which was there before the run. It was stopped, and the file is untouched. \
                 Send its output to {{scratch}}, or add --allow-writes"
            ));
        }
        Ok((watched.end != End::Interrupted).then(|| reading::read(request, device, watched, &reports, log)))
    }
}
