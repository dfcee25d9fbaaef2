//! One run under way: its prober, its limit, and its file.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::prepare::{self, Job};
use super::{Context, notices};
use crate::probe::{CommandProber, Probed, Prober, WorkerProber};
use crate::run::*;
use crate::search::Search;
use crate::{device, report};

/// With nothing to go by, this allows for loading a large model from a slow disk.
const FIRST_TIMEOUT: Duration = Duration::from_secs(600);
/// Readings jitter by about 1 MiB from one process to the next, so a tuning stays this far under the cap.
const JITTER_BYTES: u64 = 2 * size::MIB;

pub struct Session<'a> {
    pub plan: &'a Plan,
    pub run: Run,
    pub baseline: Option<Run>,
    pub forecast: Option<Forecast>,
    /// The memory failure at the smallest batch.
    pub failure: Option<Probed>,
    context: &'a Context,
    cards: Vec<Device>,
    dir: PathBuf,
    prober: Box<dyn Prober>,
    started: Instant,
    forecast_tried: bool,
}

impl<'a> Session<'a> {
    pub fn start(job: Job<'a>, dir: PathBuf, context: &'a Context) -> Result<Self> {
        let Job { plan, model, mut run, cards, baseline } = job;
        let program = context.program.clone();
        let prober: Box<dyn Prober> = match &plan.subject {
            Subject::Command(command) => {
                let pinned = (plan.device != DeviceChoice::Auto).then_some(&run.device);
                let watched = device::with_hidden_cards(&cards);
                Box::new(CommandProber::new(program, command.clone(), plan.execution.threads, pinned, watched, &dir)?)
            }
            _ => Box::new(WorkerProber { program, model, execution: run.workload.execution }),
        };
        run.started_at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        run.device.free_bytes = device::free_bytes(&run.device);
        let opening =
            std::mem::take(&mut run.notices).into_iter().chain(notices::opening(plan, &run)).collect::<Vec<_>>();
        let mut session = Self {
            plan,
            run,
            baseline,
            forecast: None,
            failure: None,
            context,
            cards,
            dir,
            prober,
            started: Instant::now(),
            forecast_tried: false,
        };
        opening.into_iter().for_each(|text| session.notice(text));
        if matches!(plan.subject, Subject::Command(_)) {
            context.progress.notice("The command will run several times, and may be killed at any point of its work.");
        }
        Ok(session)
    }

    /// Says something now, and keeps it for the reports.
    pub fn notice(&mut self, text: String) {
        if !self.run.notices.contains(&text) {
            self.context.progress.notice(&text);
            self.run.notices.push(text);
        }
    }

    pub fn elapsed_seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn is_wrapped(&self) -> bool {
        self.run.workload.kind == WorkloadKind::Command
    }

    /// The cap that probes are held to.
    pub fn cap_bytes(&self) -> u64 {
        let tuning_on_cpu = self.run.device.is_cpu() && matches!(self.plan.task, Task::Tune(_));
        self.run.limit.cap_bytes.saturating_sub(if tuning_on_cpu {
            JITTER_BYTES.min(self.run.limit.cap_bytes / 8)
        } else {
            0
        })
    }

    pub fn search<'s>(&'s self, tuning: &'s Tuning, hint: Option<u64>) -> Search<'s> {
        let on_cuda =
            !self.run.device.is_cpu() && matches!(self.run.workload.kind, WorkloadKind::Candle | WorkloadKind::Custom);
        Search {
            tuning,
            cap_bytes: self.cap_bytes(),
            wrapped: self.is_wrapped(),
            index_limited: on_cuda,
            reserving: on_cuda && self.plan.execution.allocator == GpuAllocator::Reserve,
            forecast: self.forecast.as_ref(),
            hint,
            traced_bytes_per_sample: None,
            max_latency_seconds: self.run.max_latency_seconds,
        }
    }

    /// The probes as they stand under the present cap, which may be lower than the one they had.
    pub fn standing(&self) -> Vec<Probe> {
        let over = |probe: &Probe| probe.fits() && probe.peak_bytes > Some(self.cap_bytes());
        let judge = |probe: &Probe| Probe {
            outcome: if over(probe) { Outcome::OutOfMemory } else { probe.outcome },
            ..probe.clone()
        };
        self.run.probes.iter().map(judge).collect()
    }

    /// Lowers the cap if that much is not free, so that a neighbour is never squeezed.
    pub fn respect_neighbours(&mut self) {
        let Some(mut free) = device::free_bytes(&self.run.device) else { return };
        // The driver takes a moment to reclaim what the last probe held.
        for _ in (0..10).take_while(|_| !self.run.probes.is_empty()) {
            if free < self.run.limit.cap_bytes {
                std::thread::sleep(Duration::from_millis(100));
                free = device::free_bytes(&self.run.device).unwrap_or(free);
            }
        }
        let before = self.run.limit.cap_bytes;
        let lowered = self.run.limit.keep_within(free);
        if let Some(text) = notices::free_memory(&self.run, free, lowered.then_some(before)) {
            self.run.device.free_bytes = Some(free);
            self.notice(text);
        }
    }

    pub fn request(&self, batch: u64, mode: Mode) -> Request {
        let known = self.run.probes.iter().filter(|probe| probe.fits()).max_by_key(|probe| probe.batch);
        let generous = |known: &Probe| {
            let unclocked =
                if self.is_wrapped() { 2.0 * known.wall_seconds * batch as f64 / known.batch as f64 } else { 0.0 };
            Duration::from_secs_f64(
                (10.0 * crate::search::expected_seconds(known, batch)).max(unclocked).clamp(60.0, 1e7),
            )
        };
        let timeout = self.plan.timeout.or(known.map(generous)).unwrap_or(FIRST_TIMEOUT);
        Request {
            batch,
            input: self.run.workload.input,
            cap_bytes: self.cap_bytes(),
            timeout: if let Mode::Soak(time) = mode { time + timeout } else { timeout },
            mode,
            element_widths: self.forecast.as_ref().map(|forecast| forecast.element_widths(batch)).unwrap_or_default(),
        }
    }

    /// Runs a probe that is not one of the run's own. `None` means an interruption.
    pub fn aside(&mut self, request: &Request, doing: &str) -> Result<Option<Probed>> {
        if crate::sys::interrupt::received().is_some() {
            return Ok(None);
        }
        self.context.progress.status(doing);
        let device = if request.mode == Mode::Weigh { device::cpu() } else { self.run.device.clone() };
        self.prober.probe(request, &device)
    }

    /// Runs a probe, following a script that turns out to use another device. It is not recorded yet.
    pub fn attempt(&mut self, request: &Request) -> Result<Option<Probed>> {
        let last = self.run.probes.last().map(|last| {
            format!(
                " (batch {}: {}, {})",
                size::count(last.batch),
                last.outcome.words(),
                size::reading(last.peak_bytes)
            )
        });
        let doing = format!(
            "Probe {}: batch {} on {}{}",
            self.run.probes.len() + 1,
            size::count(request.batch),
            self.run.device.id,
            last.unwrap_or_default()
        );
        let Some(probed) = self.aside(request, &doing)? else { return Ok(None) };
        let Some(device) = self.device_used_instead(&probed.probe) else { return Ok(Some(probed)) };
        let (asked, used) = (self.run.device.title(), device.title());
        if matches!(self.plan.task, Task::Check(_)) && (device.is_cpu() || self.plan.device != DeviceChoice::Auto) {
            return Err(bad_input!(
                "the command ran on {used}, not on {asked}, so the check would say nothing about that. Make the script use it, or give --device {}",
                device.id
            ));
        }
        self.notice(format!(
            "The command ran on {used}, not on {asked}. The limit and every figure are for the device that it used."
        ));
        self.run.notices.retain(|notice| !notice.contains("cap is lowered"));
        self.run.limit = prepare::limit(self.plan, &device)?;
        self.run.device = device;
        self.respect_neighbours();
        self.aside(&Request { cap_bytes: self.cap_bytes(), ..request.clone() }, &doing)
    }

    fn device_used_instead(&self, first: &Probe) -> Option<Device> {
        let script = first.script.as_ref().filter(|_| self.run.probes.is_empty())?;
        let used = || script.cards.iter().filter(|card| card.used);
        match used().max_by_key(|card| card.peak_bytes) {
            _ if used().any(|card| card.id == self.run.device.id) => None,
            // A neighbour's growth on a card is not enough to say that a CPU run went there.
            Some(_) if self.run.device.is_cpu() && script.cards_method == Some(Method::NvmlDevice) => None,
            Some(fullest) => device::with_hidden_cards(&self.cards).into_iter().find(|card| card.id == fullest.id),
            None => (first.fits() && !self.run.device.is_cpu()).then(device::cpu),
        }
    }

    /// Adds a probe to the run, lets `conclude` bring the answer up to date, and saves it.
    pub fn record(&mut self, probed: Probed, conclude: impl FnOnce(&mut Self)) -> Result<()> {
        self.run.workload.input = probed.input.unwrap_or(self.run.workload.input);
        self.run.probes.push(probed.probe.clone());
        if probed.probe.outcome == Outcome::OutOfMemory
            && self.failure.as_ref().is_none_or(|other| probed.probe.batch < other.probe.batch)
        {
            self.failure = Some(probed);
        }
        conclude(self);
        self.save()
    }

    /// Traces two small batches, once. They give every tensor's shape at any other.
    pub fn make_forecast(&mut self) -> Result<()> {
        if self.is_wrapped() || std::mem::replace(&mut self.forecast_tried, true) {
            return Ok(());
        }
        let mut traces = Vec::new();
        for batch in [2, 3] {
            let request = self.request(batch, Mode::Trace { until: None, detail: Detail::Named });
            let probed = self.aside(&request, &format!("Tracing batch {batch}"))?;
            let Some(trace) = probed
                .filter(|probed| probed.probe.outcome != Outcome::Failed)
                .and_then(|probed| probed.trace)
                .filter(|trace| !trace.refused)
            else {
                return Ok(());
            };
            traces.push(trace);
        }
        self.forecast = traces.pop().zip(traces.pop()).and_then(|(upper, lower)| Forecast::new(lower, upper));
        Ok(())
    }

    pub fn save(&mut self) -> Result<()> {
        self.run.elapsed_seconds = self.elapsed_seconds();
        std::fs::create_dir_all(&self.dir).map_err(Error::file("make", &self.dir))?;
        self.run.save(&self.dir)
    }

    pub fn finish(mut self) -> Result<Run> {
        self.context.progress.status("Writing the reports");
        self.run.notices.extend(notices::closing(&self.run));
        self.save()?;
        report::write_run(&self.run, &self.dir)?;
        Ok(self.run)
    }
}
