//! Launching any command: afresh, or forked from a server that has its imports.

use crate::sys::process;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Value, json};

use super::keeper::{Home, Program};
use super::supervisor::{Launch, Launcher, REPORTS, SCRATCH, empty_folders, spare_host_bytes, supervise};
use super::walls::Walls;
use super::{hook, server, standin};
use crate::error::Result;
use crate::overrides::Copies;
use crate::protocol::recording::Recording;
use crate::protocol::request::{Mode, Request};
use crate::run::{Basis, Command, Device, Extent, FEW_STEPS, Remedy, Secrets, Target, Walling};
use crate::sys::keeper::Start;
use crate::{device, size};

/// A traced run has to stop itself before the supervisor does.
const TRACE_MARGIN_BYTES: u64 = 8 * size::MIB;

/// A fresh probe ends the server, which would share its pages and take memory beside it.
const MOST_SERVERS: u32 = 3;
/// What a server may hold beside a probe.
const SERVER_BYTES: u64 = size::GIB;

pub struct Commands {
    /// Holds the hook, and what it keeps from one probe to the next.
    home: Home,
    command: Command,
    secrets: Secrets,
    copies: Copies,
    /// The same for every probe.
    variables: Vec<(&'static str, String)>,
    simulating: Vec<(String, OsString)>,
    cards: Vec<Device>,
    run_dir: PathBuf,
    count: usize,
    /// How many more times a server may be started, and how long the last one took to start.
    servers_left: u32,
    spared_seconds: f64,
}

impl Commands {
    /// `pinned` is the device that the user named. All of `cards` are watched whatever it is.
    pub fn new(
        program: Program,
        command: Command,
        walling: &Walling,
        threads: Option<usize>,
        pinned: Option<&Device>,
        cards: Vec<Device>,
        run_dir: &Path,
    ) -> Result<Self> {
        let home = Home::new(program, walling)?;
        hook::unpack(&home.path().join("python"))?;
        let servers_left = if command.hook && server::can_serve(&command.words) {
            MOST_SERVERS
        } else {
            0
        };
        let mut variables = pinned.map(|device| device::pinning(device, &cards)).unwrap_or_default();
        for name in [
            "OMP_NUM_THREADS",
            "MKL_NUM_THREADS",
            "RAYON_NUM_THREADS",
            "TF_NUM_INTRAOP_THREADS",
        ] {
            variables.extend(threads.map(|threads| (name, threads.to_string())));
        }
        Ok(Self {
            home,
            copies: Copies::new(&command.overrides)?,
            secrets: Secrets::among(command.texts()),
            command,
            variables,
            simulating: Vec::new(),
            cards,
            run_dir: run_dir.to_owned(),
            count: 0,
            servers_left,
            spared_seconds: 0.0,
        })
    }

    /// Puts every probe on a simulated card, and out of sight of any real one.
    pub fn simulating(self, target: &Target, count: u32) -> Result<Self> {
        let mut simulating = standin::install(self.home.path(), &self.home.probe_path(REPORTS), target)?;
        let numbers: Vec<_> = (0..count).map(|number| number.to_string()).collect();
        simulating.retain(|(name, _)| name != "CUDA_VISIBLE_DEVICES");
        simulating.push(("CUDA_VISIBLE_DEVICES".into(), numbers.join(",").into()));
        if self.command.recipe.is_some() && count > 1 {
            // As the first rank under torchrun, whose own start would cost every probe its imports twice.
            let zeros = ["RANK", "LOCAL_RANK"].map(|name| (name, 0));
            let sizes = ["WORLD_SIZE", "BATCHFIT_WORLD_SIZE"].map(|name| (name, count));
            simulating.extend(
                zeros
                    .into_iter()
                    .chain(sizes)
                    .map(|(name, value)| (name.into(), value.to_string().into())),
            );
        }
        Ok(Self {
            simulating,
            cards: vec![target.device()],
            ..self
        })
    }

    /// What `python/batchfit_hook/settings.py` reads.
    fn hook_settings(&self, request: &Request) -> Value {
        let tracing = matches!(request.mode, Mode::Trace { .. });
        let in_use = |card: Device| Some((card.uuid?, card.used_bytes?));
        json!({
            "dir": self.home.probe_path(REPORTS).to_string_lossy(),
            "memo": self.home.path().to_string_lossy(),
            "batch": request.batch,
            "mode": if tracing { "trace" } else { "measure" },
            "steps": match request.extent {
                Extent::Steps(steps) => Some(steps),
                Extent::Whole => None,
                _ => Some(FEW_STEPS),
            },
            "rehearse": request.extent.is_rehearsal(),
            "full_batches": request.extent == Extent::FullBatches,
            "chooses_batches": matches!(request.extent, Extent::Rehearsal | Extent::FullBatches),
            "replays": request.extent != Extent::Unreplayed,
            "patience_seconds": request.patience.as_secs_f64(),
            "device": if request.card.is_some() { "cuda" } else { "cpu" },
            "inquiry": match request.mode {
                Mode::Soak(_) => Some("on_growth"),
                _ => request.inquires.then_some("at_once"),
            },
            "remedies": request.remedies,
            "simulated": request.is_simulated(),
            "lists_blocks": request.lists_blocks,
            "trusts_masks": request.trusts_masks,
            "cap_bytes": (request.mode != Mode::PastCap).then_some(request.cap_bytes),
            "others_bytes": self.cards.iter().filter_map(device::read_again).filter_map(in_use).collect::<Value>(),
            "pool_bytes": request.card.as_ref().map(|_| request.pool_bytes),
            "stop_at_bytes": tracing.then(|| request.cap_bytes.saturating_sub(TRACE_MARGIN_BYTES)),
            "overrides": self.copies.settings(self.home.path()),
        })
    }

    fn environment(&self, request: &Request, device: &Device) -> Vec<(String, OsString)> {
        let mut variables = self.variables.clone();
        variables.push(("BATCHFIT_BATCH", request.batch.to_string()));
        variables.extend(
            request
                .input
                .seq_len
                .map(|tokens| ("BATCHFIT_SEQ_LEN", tokens.to_string())),
        );
        variables.extend(
            request
                .input
                .image_size
                .map(|side| ("BATCHFIT_IMAGE_SIZE", side.to_string())),
        );
        variables.extend(
            self.command
                .hook
                .then(|| ("BATCHFIT_HOOK", self.hook_settings(request).to_string())),
        );
        variables.extend((request.mode == Mode::PastCap).then(|| ("BATCHFIT_SOFT_CAP", request.cap_bytes.to_string())));
        if request.remedies.contains(&Remedy::ExpandableSegments) {
            variables.push(("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True".into()));
        }
        // A script that is killed would otherwise take its last words with it.
        let mut defaults = vec![("PYTHONUNBUFFERED", "1".to_owned())];
        if let Some(free) = request.card.as_ref().and_then(|_| device::free_bytes(device)) {
            let spare_mib = free.saturating_sub(request.pool_bytes) / size::MIB;
            defaults.push(("TF_FORCE_GPU_ALLOW_GROWTH", "true".into()));
            defaults.push(("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", spare_mib.to_string()));
            // The hook does this itself, once it has seen what the script asks for.
            defaults.extend((!self.command.hook).then(|| ("XLA_PYTHON_CLIENT_PREALLOCATE", "false".into())));
        }
        variables.extend(defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        let path = standin::ahead_of_own("PYTHONPATH", &self.home.path().join("python"));
        let variables = variables
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.into()));
        variables
            .chain(self.command.hook.then(|| ("PYTHONPATH".to_owned(), path)))
            .chain(self.simulating.clone())
            .collect()
    }

    fn start(&self, request: &Request, device: &Device) -> Start {
        self.home.start(self.words(request), self.environment(request, device))
    }

    fn start_server(&mut self, request: &Request, device: &Device) -> Result<()> {
        // Only a container's limit is met without warning.
        let tight = device.container_limit_bytes.map_or(SERVER_BYTES, |_| request.cap_bytes);
        if self.home.server.is_none() && self.servers_left > 0 && spare_host_bytes() > tight + SERVER_BYTES {
            empty_folders(&self.home)?;
            let started = Instant::now();
            self.home.server = server::start(&self.home, self.start(request, device), request.timeout);
            match self.home.server {
                Some(_) => self.home.walls.iter().for_each(Walls::settle),
                None => self.home.end_server(),
            }
            self.servers_left = if self.home.server.is_some() {
                self.servers_left - 1
            } else {
                0
            };
            self.spared_seconds = started.elapsed().as_secs_f64();
        }
        Ok(())
    }

    fn words(&self, request: &Request) -> Vec<OsString> {
        self.command
            .words
            .iter()
            .map(|word| self.filled(word, request).into())
            .collect()
    }

    fn filled(&self, word: &str, request: &Request) -> String {
        let number = |value: Option<u64>| value.map(|value| value.to_string());
        let (name, value) = request.value.clone().unzip();
        let mark = format!("{{{}}}", name.unwrap_or_default());
        let values = [
            ("{batch}", number(Some(request.batch))),
            (
                "{accumulation}",
                number(self.command.effective_batch.map(|whole| whole.div_ceil(request.batch))),
            ),
            ("{seq_len}", number(request.input.seq_len)),
            ("{image_size}", number(request.input.image_size)),
            ("{new_tokens}", number(request.input.new_tokens)),
            (&mark, number(value)),
            (
                "{scratch}",
                Some(self.home.probe_path(SCRATCH).to_string_lossy().into_owned()),
            ),
        ];
        let fill =
            |word: String, (mark, value): &(&str, Option<String>)| word.replace(mark, value.as_deref().unwrap_or(mark));
        values.iter().fold(word.to_owned(), fill)
    }
}

impl Launcher for Commands {
    fn launch(&mut self, request: &Request, device: &Device) -> Result<Option<Recording>> {
        self.count += 1;
        self.copies
            .write(self.home.path(), &|value| self.filled(value, request))?;
        match request.basis {
            Basis::Forked => self.start_server(request, device)?,
            _ => self.home.end_server(),
        }
        let purpose = if matches!(request.mode, Mode::Trace { .. }) {
            "trace"
        } else {
            "batch"
        };
        let log = format!("logs/{:02}-{purpose}-{}.log", self.count, request.batch);
        let launch = Launch {
            start: self.start(request, device),
            host_cap_bytes: match request.card {
                // It is worth no risk to a machine that was never meant to run the job.
                _ if request.is_simulated() => spare_host_bytes() / 3 * 2,
                Some(_) => spare_host_bytes(),
                None => request.cap_bytes,
            },
            card_cap_bytes: request
                .card
                .as_ref()
                .filter(|_| request.mode != Mode::PastCap)
                .map(|_| request.cap_bytes),
            cards: &self.cards,
            deadline: if let Mode::Soak(time) = request.mode {
                time
            } else {
                request.timeout
            },
            self_limiting: false,
            log: Some(self.run_dir.join(&log)),
            secrets: &self.secrets,
        };
        let Some(recording) = supervise(&mut self.home, &launch)? else {
            return Ok(None);
        };
        let spared_seconds = (recording.basis == Basis::Forked).then_some(self.spared_seconds);
        let unread = self.copies.unread(self.home.path());
        Ok(Some(Recording {
            log: Some(log),
            spared_seconds,
            unread,
            ..recording
        }))
    }

    fn reports(&self) -> Option<PathBuf> {
        Some(self.home.probe_path(REPORTS))
    }

    fn kept_bytes(&self) -> u64 {
        let status = self
            .home
            .server
            .as_ref()
            .and_then(|server| process::open(server.pid())?.status().ok());
        status.and_then(|status| status.rssanon).unwrap_or(0) * size::KIB
    }
}
