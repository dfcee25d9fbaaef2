//! Which batch to try next.

mod aiming;
mod first;

use super::aim::{Predictor, by_heap, known_need};
use super::bracket::Bracket;
use super::recommend::{self, still_rising, within_latency};
use super::terms::Terms;
use crate::run::{Clock, LONG_PROBE_SECONDS, LimitedBy, Probe, Strategy};
use crate::size::last_that;

/// A probe that takes this long is dear: the ramp is steeper, and the bracket closes at 1%.
const DEAR_SECONDS: f64 = 1.5;
/// The ramp goes at least this far where probes are cheap, so that the curves have five points.
const RAMP_FLOOR: u64 = 16;
/// A script's probe that takes this long is not spent on a failure, only to show what a peak near the cap does.
const SPARING_SECONDS: f64 = 2.5;
/// Unless it was asked for, a boundary this many times the batch at which throughput levels off is only predicted.
const FAR_ABOVE: u64 = 16;
/// A blurred boundary is found to one part in so many.
const BLUR_PARTS: u64 = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Try(u64),
    Repeat(u64),
    /// In a fresh process.
    Confirm(u64),
    Stop(LimitedBy),
}

struct Search<'a> {
    terms: &'a Terms<'a>,
    /// In the order they ran.
    probes: &'a [Probe],
    bracket: Bracket,
    seconds_left: f64,
}

pub fn next(terms: &Terms, probes: &[Probe], seconds_left: f64) -> Next {
    let search = Search {
        terms,
        probes,
        bracket: Bracket::of(terms, probes),
        seconds_left,
    };
    let why = match search.wanted().map(|batch| search.affordable(batch)) {
        Some(Some(batch)) if search.is_last_word(batch) => {
            return search.repeat().map_or(Next::Confirm(batch), Next::Repeat);
        }
        Some(Some(batch)) => return Next::Try(batch),
        Some(None) if !search.bracket.passes.is_empty() => LimitedBy::TimeBudget,
        _ if search.bracket.failure.is_none() && search.is_full() => LimitedBy::Memory,
        _ => search.bracket.limited_by(),
    };
    let unproven = search
        .bracket
        .credited()
        .last()
        .map(|top| top.batch)
        .filter(|batch| search.is_unproven(*batch));
    let more = search
        .for_latency()
        .map(Next::Try)
        .or_else(|| search.repeat().map(Next::Repeat));
    more.or(unproven.map(Next::Confirm)).unwrap_or(Next::Stop(why))
}

impl Search<'_> {
    fn times_run(&self, batch: u64) -> usize {
        self.probes.iter().filter(|probe| probe.batch == batch).count()
    }

    fn is_unproven(&self, batch: u64) -> bool {
        self.probes
            .iter()
            .filter(|probe| probe.batch == batch)
            .all(Probe::is_provisional)
    }

    fn valid_below(&self, batch: u64) -> u64 {
        batch - batch % self.bracket.step
    }

    /// Whether the work of a probe of `batch` would be long, and far outweigh any start-up.
    fn is_long(&self, batch: u64) -> bool {
        let spared = self.probes.iter().find_map(|probe| probe.spared_seconds).unwrap_or(0.0);
        let last = self
            .bracket
            .passes
            .last()
            .filter(|last| last.script.is_none() || spared > 0.0);
        last.is_some_and(|last| expected_seconds(last, batch) >= LONG_PROBE_SECONDS.max(2.0 * spared))
    }

    /// Whether the ramp has gone far enough to show the curves.
    fn has_levelled(&self) -> bool {
        let enough =
            |last: &Probe| last.batch >= RAMP_FLOOR || last.batch >= RAMP_FLOOR / 2 && last.wall_seconds >= 1.0;
        self.bracket.passes.last().is_some_and(enough) && !still_rising(&self.bracket.passes)
    }

    fn is_sparing(&self, batch: u64) -> bool {
        let is_slow = |last: &Probe| match last.script {
            Some(_) => expected_seconds(last, batch) >= SPARING_SECONDS || self.terms.hint.is_close,
            // A worker fails early, so it is spared only where its two passes are long.
            None => last
                .samples_per_second
                .is_some_and(|rate| 2.0 * batch as f64 / rate >= LONG_PROBE_SECONDS),
        };
        self.terms.tuning.is_aimed() && self.bracket.passes.last().is_some_and(is_slow)
    }

    /// How far short of the boundary an answer may be, where probes are spared. A pool's gaps and a
    /// long job's heap blur it by some percent anyway.
    fn precision(&self, batch: u64) -> u64 {
        let parts = match self.bracket.passes.last().is_some_and(is_blurred) {
            _ if self.terms.hint.is_survey || self.terms.hint.is_close => 8,
            true => BLUR_PARTS,
            false => 100,
        };
        (batch / parts).max(self.bracket.step)
    }

    /// The most that could fit. A pool whose blocks are not known may give up all but the few gaps that it always has.
    fn utmost(&self) -> Option<u64> {
        let (line, allowed) = (Predictor::new(self.terms, &self.bracket)?, self.terms.allowed_bytes);
        let packed = line.packed_boundary(self.bracket.passes.last()?, allowed);
        // A long job's holes often take the last sample's room, so that is given up if it is a small share.
        let steady = self
            .by_heap()
            .filter(|_| self.bracket.passes.last().is_some_and(is_blurred))
            .map(|most| most - u64::from(most > 20));
        // Where one sample is a large share of the batch, it is worth trying even if it leaves no gaps.
        let packed = packed.map(|packed| (packed * 31.0 / 32.0).max(packed.min(RAMP_FLOOR as f64)) as u64);
        let most = self
            .terms
            .foreseen
            .or(packed)
            .or(steady)
            .unwrap_or(line.boundary(allowed));
        let failed = self.bracket.failure.as_ref().map(|failure| failure.batch);
        let failed = failed.into_iter().chain(self.terms.hint.too_large);
        Some(failed.fold(most, |most, failed| most.min(failed - 1)))
    }

    /// Whether the largest pass has shown the boundary by its peak.
    fn is_full(&self) -> bool {
        let low = self.bracket.low();
        let is_rough = self.terms.hint.is_survey || self.terms.hint.is_close;
        // With no slope to go by, a card of the same size has been seen to hold no more.
        let is_kins = self.terms.hint.is_close && self.terms.hint.boundary == Some(low);
        // A long probe is not run again for what the noise in its peak may take back.
        let least_gain = self.precision(low).max(if self.is_long(low) { low / 50 } else { 0 });
        // What is foreseen is the boundary itself, and no mere bound on it.
        let least_gain = least_gain.max(self.terms.foreseen.map_or(0, |_| low / BLUR_PARTS + 1));
        self.is_sparing(low)
            && self
                .utmost()
                .map_or(is_kins, |most| most < low + least_gain + u64::from(is_rough))
    }

    /// A probe that may well be the answer goes straight to a fresh process, so as to run once, unless a fork is far quicker.
    fn is_last_word(&self, batch: u64) -> bool {
        let Some(last) = self.bracket.passes.last() else {
            return self.terms.hint.is_close;
        };
        // A probe of more than the data has rows ran this batch already, under another name.
        if self.probes.iter().any(|probe| probe.other_batch() == Some(batch)) {
            return batch == self.bracket.ceiling && self.is_sparing(batch);
        }
        // A fresh probe that fails costs the imports twice. Holes in a heap or a pool bend the line, so there
        // only a pass near the boundary aims well enough. Known blocks, a tight pool or a steady heap reach further.
        // After a failure, forks go on while they are to be had.
        let least = self.bracket.passes[0].tensor_peak_bytes;
        let is_counted = least.is_some_and(|least| last.tensor_peak_bytes >= Some(2 * least));
        let is_tight = last.tensor_peak_bytes >= last.reserved_peak_bytes.map(|pool| pool / 10 * 9);
        // Rows of many lengths are grouped anew at each batch, and leave other gaps.
        let is_ragged = last.script.as_ref().is_some_and(|script| script.lengths_vary);
        let halves = match self.by_heap() {
            _ if self.terms.foreseen.is_some() && (is_counted || !is_ragged) => 32,
            _ if is_counted && is_tight => 8,
            Some(_) => 4,
            None => 3,
        };
        let forks_on = self.bracket.failure.is_some() && self.probes.last().is_some_and(Probe::is_forked);
        let is_sure = match last.is_forked() && is_blurred(last) {
            true => 2 * batch <= halves * last.batch && !forks_on,
            false => expected_seconds(last, batch) >= last.spared_seconds.unwrap_or(0.0),
        };
        let most = self.utmost().map(|most| most.min(self.bracket.ceiling));
        self.is_sparing(batch)
            && is_sure
            && self.terms.foreseen.is_none_or(|most| batch <= most)
            && most.is_some_and(|most| batch + batch / 8 >= most.min(self.by_heap().unwrap_or(most)))
    }

    /// The batch that fits even if all but the weights and the overhead rise with it.
    fn surely(&self, pass: &Probe) -> Option<u64> {
        let [overhead, weights, rest] = pass.parts()?;
        let room = self.terms.allowed_bytes.saturating_sub(overhead + weights);
        Some(room / (rest / pass.batch).max(1))
    }

    fn by_heap(&self) -> Option<u64> {
        by_heap(&self.bracket.passes, self.terms.allowed_bytes)
    }

    fn is_far_above_any_use(&self, last: &Probe) -> bool {
        let boundary = Predictor::new(self.terms, &self.bracket).map(|line| line.boundary(self.terms.allowed_bytes));
        let far = |boundary: u64| {
            boundary >= FAR_ABOVE * last.batch && expected_seconds(last, boundary) >= 3.0 * LONG_PROBE_SECONDS
        };
        !self.terms.boundary_asked_for
            && self.bracket.failure.is_none()
            && self.has_levelled()
            && boundary.is_some_and(far)
    }

    fn affordable(&self, batch: u64) -> Option<u64> {
        let Some(last) = self.bracket.passes.last() else {
            return (self.probes.is_empty() || self.seconds_left > 0.0).then_some(batch);
        };
        if self.is_far_above_any_use(last) {
            return None;
        }
        if expected_seconds(last, batch) <= self.seconds_left {
            return Some(batch);
        }
        // The boundary is out of reach. A much larger lower bound is still worth half the time left.
        let within = self.valid_below(last_that(batch, |batch| {
            expected_seconds(last, batch) <= self.seconds_left / 2.0
        }));
        (self.terms.tuning.batches.is_empty() && within >= 4 * last.batch && self.times_run(within) == 0)
            .then_some(within)
    }

    /// The batch to try if time were no object; `None` once the boundary is found.
    fn wanted(&self) -> Option<u64> {
        let (bracket, tuning, low) = (&self.bracket, self.terms.tuning, self.bracket.low());
        let Some(last) = bracket.passes.last() else {
            return self.first_to_pass();
        };
        let top = self.valid_below(
            bracket
                .failure
                .as_ref()
                .map_or(bracket.ceiling, |failure| bracket.ceiling.min(failure.batch - 1)),
        );
        if !tuning.batches.is_empty() {
            return tuning
                .batches
                .iter()
                .copied()
                .filter(|batch| *batch <= top && self.times_run(*batch) == 0)
                .min();
        }
        if let Some(plateau) = bracket.plateau().filter(|plateau| plateau.endless || low >= top) {
            // Only the batch at which it starts is credited, so that one is worth finding.
            let (rising, flat) = (
                bracket.passes[..plateau.start].last()?.batch,
                bracket.passes[plateau.start].batch,
            );
            let between = self.valid_below(rising.midpoint(flat));
            let wanted = bracket.credited().len() < bracket.passes.len() && flat > rising + rising / 4;
            return (wanted && self.times_run(between) == 0).then_some(between);
        }
        let predictor = Predictor::new(self.terms, bracket);
        let dear = match (&last.script, &last.timing) {
            // A worker on a card is nearly all start-up, and its exact boundary is a probe or two away.
            (None, Some(timing)) if timing.clock == Clock::Passes => 2.0 * timing.median_seconds >= DEAR_SECONDS,
            (None, None) if last.simulation.is_some() => false,
            _ => last.wall_seconds + last.spared_seconds.unwrap_or(0.0) >= DEAR_SECONDS,
        };
        let blurred = predictor
            .as_ref()
            .map_or(0.0, |line| self.terms.margin.noise_bytes as f64 / line.bytes_per_sample);
        let tolerance = if dear { low / 100 } else { 0 }
            .max((blurred as u64 / 2).min(low / 16))
            .max(bracket.step);
        let closed = bracket
            .failure
            .as_ref()
            .is_some_and(|failure| failure.batch - low <= tolerance);
        // After two failures, or one where probes are long, another would only confirm what a peak so near the cap shows.
        let failures = self.probes.iter().filter(|probe| known_need(probe).is_some()).count();
        let near = |failure: &Probe| failure.batch - low <= low / 10;
        let full = (tolerance > bracket.step && failures >= 2
            || self.is_long(low) && bracket.failure.as_ref().is_some_and(near))
            && predictor
                .as_ref()
                .is_some_and(|line| line.boundary(self.terms.allowed_bytes) < low + tolerance.max(low / 75));
        // Every step towards the boundary of a time-out would wait that long again.
        if low >= top || closed || full || self.is_full() || bracket.limited_by() == LimitedBy::Timeout {
            return None;
        }
        let guided = tuning.strategy == Strategy::Guided;
        let rise = match &bracket.passes[0] {
            first if guided && first.is_forked() => 4,
            first if guided && first.script.is_some() && first.wall_seconds >= DEAR_SECONDS => 8,
            first
                if guided && first.script.is_none() && self.surely(first).is_some_and(|most| self.is_sparing(most)) =>
            {
                4
            }
            _ => 2,
        };
        // A simulated batch costs no more for being large.
        let surely = self
            .surely(last)
            .filter(|_| guided && last.simulation.is_some() && last.script.is_some());
        let has_room = last.need_bytes() < Some(self.terms.allowed_bytes / 10 * 9);
        let surely =
            surely.map(|most| low * (most / low).clamp(if has_room && self.is_sparing(low) { 8 } else { 2 }, 64));
        let blind = if bracket.failure.is_some() {
            low.midpoint(top + bracket.step)
        } else {
            surely.unwrap_or(rise * low)
        };
        let aim = predictor
            .filter(|_| guided)
            .and_then(|predictor| self.aim(&predictor, rise, tolerance));
        let batch = self
            .valid_below(aim.unwrap_or(blind).clamp(low + 1, top))
            .max(self.valid_below(low + bracket.step));
        (self.times_run(batch) == 0).then_some(batch)
    }

    /// A batch between the fastest that keeps to the latency limit and the next that was tried.
    fn for_latency(&self) -> Option<u64> {
        let limit = self
            .terms
            .max_latency_seconds
            .filter(|_| self.terms.tuning.batches.is_empty())?;
        let passes = self.bracket.credited();
        let slow = passes.iter().position(|probe| !within_latency(probe, Some(limit)))?;
        let pair @ [quick, slow] = &passes[slow.checked_sub(1)?..=slow] else {
            return None;
        };
        let worth_it = slow.batch - quick.batch > (quick.batch / 8).max(1) && still_rising(pair);
        let batch = self.valid_below(quick.batch.midpoint(slow.batch));
        (worth_it && expected_seconds(slow, batch) <= self.seconds_left && self.times_run(batch) == 0).then_some(batch)
    }

    /// A pass to run again: the answer, for the noise in its peak, then any whose speed is in doubt.
    fn repeat(&self) -> Option<u64> {
        let (terms, passes) = (self.terms, self.bracket.credited());
        let top = passes.last()?;
        let close = top.need_bytes() > Some(terms.allowed_bytes / 5 * 4);
        let to_come = usize::from(self.is_unproven(top.batch));
        let unconfirmed = (close && self.times_run(top.batch) + to_come < terms.margin.readings).then_some(top);
        let in_doubt = recommend::in_doubt(passes, terms.max_latency_seconds, |batch| self.times_run(batch));
        // Another timing is not worth loading the imports again, or keeping a long-awaited answer back.
        let is_dear = self.probes.iter().any(Probe::is_provisional) || self.is_long(top.batch);
        let confirmed = is_dear && !self.is_unproven(top.batch);
        let others = passes
            .iter()
            .filter(|probe| Some(probe.batch) == in_doubt)
            .filter(|_| terms.tuning.batches.is_empty() && !confirmed);
        unconfirmed
            .into_iter()
            .chain(others)
            .find(|probe| 1.2 * probe.wall_seconds <= self.seconds_left)
            .map(|probe| probe.batch)
    }
}

fn is_blurred(top: &Probe) -> bool {
    top.reserved_peak_bytes.is_some() || top.has_aged_heap()
}

/// How long a probe of `batch` should take, going by a smaller one.
pub fn expected_seconds(known: &Probe, batch: u64) -> f64 {
    let growth = batch as f64 / known.batch as f64;
    match &known.timing {
        Some(timing) if timing.clock == Clock::Passes => {
            let pass_seconds = timing.median_seconds + timing.input_seconds.unwrap_or(0.0);
            let all_phases = known.phases().iter().map(|phase| phase.steps_run).sum::<u64>();
            // Replayed steps are among its samples, and take no longer at a larger batch.
            let passes = match all_phases {
                _ if known.script.is_none() => 2.0,
                0 => (known.samples / known.batch) as f64,
                real => real as f64,
            };
            // Large batches miss the caches, so they run up to a fifth slower.
            known.wall_seconds + passes * pass_seconds * (1.2 * growth - 1.0).max(0.0)
        }
        // With no clock on the passes, start-up cannot be told from work.
        _ => known.wall_seconds * growth.clamp(1.0, 2.0),
    }
}
