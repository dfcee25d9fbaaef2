//! What a probe is told, once its batch and its purpose are settled.

use std::time::Duration;

use super::batches::expected_seconds;
use super::course::{Course, FIRST_TIMEOUT};
use crate::judge;
use crate::judge::judged::Judged;
use crate::protocol::request::{Mode, Request};
use crate::run::{Basis, Extent, Probe, Purpose, Subject, Target, Task};
use crate::size;

/// No context is smaller. It stands for what lies outside a pool until a probe has measured that.
const LEAST_OVERHEAD_BYTES: u64 = 256 * size::MIB;
/// A probe that only explores spends so long on repeated steps. The one that confirms an answer sees the job out.
const BRIEF_PATIENCE: Duration = Duration::from_millis(1500);
/// Once that has proved too short for the job, the next ones only pass through its phases.
const LEAST_PATIENCE: Duration = Duration::from_millis(400);

impl<'a> Course<'a> {
    pub(super) fn largest_pass(&self) -> Option<&'a Probe> {
        self.run
            .probes
            .iter()
            .filter(|probe| probe.fits())
            .max_by_key(|probe| probe.batch)
    }

    /// As asked for, or what the script has been seen to bear.
    pub(super) fn extent(&self) -> Extent {
        let Subject::Command(command) = &self.plan.subject else {
            return Extent::Whole;
        };
        let borne = |judged: &&Judged| {
            judged.again.is_none()
                && judged.request.remedies.is_empty()
                && judged.probe.fault.is_none()
                && judged.request.mode == Mode::Measure
                && judged.request.purpose != Purpose::Control
                // Another batch leaves another remainder, which the script may bear.
                && judged.request.extent != Extent::FullBatches
        };
        self.history
            .iter()
            .rfind(borne)
            .map_or(command.extent, |judged| judged.request.extent)
    }

    /// What a process holds on the card beside its framework's pool.
    fn overhead_bytes(&self) -> u64 {
        let shown = |judged: &Judged| {
            let overshot = judged
                .again
                .as_ref()
                .filter(|again| again.pool_bytes < judged.request.pool_bytes);
            let counted = judged
                .probe
                .peak_bytes
                .zip(judged.probe.reserved_peak_bytes)
                .filter(|_| judged.probe.fits());
            overshot
                .map(|again| again.cap_bytes - again.pool_bytes)
                .or(counted.map(|(peak, pool)| peak.saturating_sub(pool)))
        };
        self.history
            .iter()
            .filter_map(shown)
            .fold(LEAST_OVERHEAD_BYTES, u64::max)
    }

    pub fn request(&self, purpose: Purpose, batch: u64, mode: Mode) -> Request {
        self.request_under(self.run.limit.cap_bytes - self.margin.least_bytes, purpose, batch, mode)
    }

    pub fn request_under(&self, cap_bytes: u64, purpose: Purpose, batch: u64, mode: Mode) -> Request {
        let generous = |known: &Probe| {
            let unclocked = if known.script.is_some() {
                2.0 * known.wall_seconds * batch as f64 / known.batch as f64
            } else {
                0.0
            };
            Duration::from_secs_f64(
                (10.0 * (expected_seconds(known, batch) + known.spared_seconds.unwrap_or(0.0)))
                    .max(unclocked)
                    .clamp(60.0, 1e7),
            )
        };
        let timeout = self
            .plan
            .timeout
            .or(self.largest_pass().map(generous))
            .unwrap_or(FIRST_TIMEOUT);
        let (timeout, extent) = if let Mode::Soak(time) = mode {
            (time + timeout, Extent::Whole)
        } else {
            (timeout, self.extent())
        };
        // Forking costs two start-ups, so it gains nothing on a short list.
        let many = matches!(&self.plan.task, Task::Tune(tuning) if !(1..=3).contains(&tuning.batches.len()))
            && self.run.workload.effective_batch.is_none();
        let explores = many && !matches!(purpose, Purpose::Confirm | Purpose::Fix);
        // A survey makes so few probes that a confirmation would cost more than forks save.
        let explores = explores && !self.hint.is_survey && judge::forks_mislead(self.history).is_none();
        let whole = if let Subject::Command(command) = &self.plan.subject {
            command.patience
        } else {
            Duration::ZERO
        };
        let whole = self.plan.timeout.map_or(whole, |timeout| whole.min(timeout / 3));
        let whole = if self.hint.is_survey {
            whole.min(BRIEF_PATIENCE)
        } else {
            whole
        };
        // A trace has to get as far as the failure that it explains.
        let patience = match explores && purpose.decides() {
            true if self.run.probes.iter().any(|probe| probe.brief) => whole.min(LEAST_PATIENCE),
            true => whole.min(BRIEF_PATIENCE),
            false => whole,
        };
        let has_own_limit = self.plan.timeout.is_some() || !extent.is_rehearsal();
        let timeout = if has_own_limit {
            timeout
        } else {
            timeout.saturating_add(patience.saturating_mul(2))
        };
        Request {
            purpose,
            patience,
            is_brief: patience < whole,
            basis: if explores { Basis::Forked } else { Basis::Fresh },
            batch,
            value: self.run.answer.maximized.clone().zip(self.run.answer.failed_value),
            rates: self.plan.target().map(Target::rates),
            card: (!self.run.device.is_cpu() && mode != Mode::Weigh).then(|| self.run.device.id.clone()),
            input: self.run.workload.input,
            cap_bytes,
            pool_bytes: cap_bytes.saturating_sub(self.overhead_bytes()).max(cap_bytes / 4),
            timeout,
            budgeted: false,
            mode,
            extent,
            inquires: matches!(mode, Mode::Trace { .. }),
            trusts_masks: self
                .history
                .iter()
                .any(|judged| judged.request.trusts_masks && judged.probe.fault.is_none()),
            lists_blocks: false,
            remedies: Vec::new(),
            element_widths: self
                .forecast
                .map(|forecast| forecast.element_widths(batch))
                .unwrap_or_default(),
        }
    }
}
