//! Which batch is worth running.

use crate::run::{Clock, MOST_NOISE, PLATEAU, Probe};

/// A probe that is quicker than this may be timed again.
const QUICK_SECONDS: f64 = 3.0;
/// Readings this far off their curve are noisy. Further off than `MISFIT`, it is the curve that is wrong.
const NOISY: f64 = 0.03;
const MISFIT: f64 = 0.1;

pub fn within_latency(probe: &Probe, limit_seconds: Option<f64>) -> bool {
    limit_seconds.is_none_or(|limit| probe.timing.as_ref().is_some_and(|timing| timing.latency().0 <= limit))
}

/// The rates between which its true one lies: its quartiles, but no further than the plateau from its
/// median, since wider noise calls for another timing. One timed pass shows no spread of its own.
fn spread(probe: &Probe) -> Option<(f64, f64)> {
    let Some(timing) = &probe.timing else {
        return probe.rate().map(|predicted| (predicted, predicted));
    };
    let (low, high) = (rate(probe) / (1.0 + PLATEAU), rate(probe) * (1.0 + PLATEAU));
    Some(match timing.passes == 1 && timing.clock == Clock::Passes {
        true => (low, high),
        false => (
            timing.low_samples_per_second.max(low),
            timing.high_samples_per_second.min(high),
        ),
    })
}

fn rate(probe: &Probe) -> f64 {
    probe.rate().unwrap_or(0.0)
}

/// A busy host only ever slows a pass, so a model's quicker ones show its rate. A script's may just have had less to do.
fn undisturbed(probe: &Probe) -> f64 {
    let timing = probe.timing.as_ref().filter(|_| probe.script.is_none());
    timing.map_or(rate(probe), |timing| {
        timing.high_samples_per_second.min(rate(probe) * (1.0 + MOST_NOISE))
    })
}

fn is_clocked(probe: &Probe) -> bool {
    probe
        .timing
        .as_ref()
        .is_some_and(|timing| timing.clock == Clock::Passes)
}

/// Throughput that rises with the batch, and levels off about the `knee`, the more suddenly the `sharper` it is.
#[derive(Clone, Copy)]
struct Curve {
    knee: f64,
    sharpness: f64,
    /// The furthest that a reading lies off it, as a share.
    misfit: f64,
}

impl Curve {
    /// The share of the highest rate.
    fn at(&self, batch: u64) -> f64 {
        (1.0 + (self.knee / batch as f64).powf(self.sharpness)).powf(-1.0 / self.sharpness)
    }

    /// A batch that is slower than a smaller one counts as just as fast.
    fn through(passes: &[&Probe]) -> Option<Self> {
        let highest = passes.iter().scan(0.0, |most: &mut f64, probe| {
            *most = most.max(undisturbed(probe));
            Some((probe.batch, most.ln()))
        });
        let points: Vec<_> = highest.collect();
        let timings = passes.iter().filter_map(|probe| probe.timing.as_ref());
        let spreads = timings.map(|timing| timing.high_samples_per_second / timing.low_samples_per_second - 1.0);
        let noise = spreads.fold(NOISY, f64::max).min(MOST_NOISE);
        let fitted = |(knee, sharpness): (f64, f64)| {
            let curve = Self {
                knee,
                sharpness,
                misfit: 0.0,
            };
            let offsets: Vec<f64> = points
                .iter()
                .map(|(batch, rate)| rate - curve.at(*batch).ln())
                .collect();
            let mean = offsets.iter().sum::<f64>() / offsets.len() as f64;
            let errors = offsets.iter().map(|offset| (offset - mean).abs());
            // The gentlest curve is the usual one, so a sharper one must gain more than these timings' noise could.
            let badness = errors.clone().map(|error| error * error).sum::<f64>()
                + (sharpness - 1.0).min(1.5) * noise * noise * 4.0;
            (
                badness,
                Self {
                    misfit: errors.fold(0.0, f64::max),
                    ..curve
                },
            )
        };
        let knees = (-56..200).map(|eighths| (f64::from(eighths) / 8.0).exp2());
        let shapes = knees.flat_map(|knee| [1.0, 2.0, 4.0].map(|sharpness| (knee, sharpness)));
        let is_fit = points.len() >= 3 && passes.iter().all(|probe| is_clocked(probe));
        let is_wrong = |(_, curve): &(f64, Self)| curve.misfit >= MISFIT;
        is_fit
            .then(|| {
                shapes
                    .map(fitted)
                    .min_by(|a, b| is_wrong(a).cmp(&is_wrong(b)).then(a.0.total_cmp(&b.0)))
            })
            .flatten()
            .map(|(_, curve)| curve)
    }
}

fn in_time(passes: &[Probe], limit_seconds: Option<f64>) -> Vec<&Probe> {
    passes
        .iter()
        .filter(|probe| within_latency(probe, limit_seconds))
        .collect()
}

/// The pass at which the curve levels off, and any smaller one that beats it.
fn by_curve<'a>(quick: &[&'a Probe]) -> Option<(&'a Probe, Option<&'a Probe>)> {
    let curve = Curve::through(quick).filter(|curve| curve.misfit < MISFIT)?;
    let best = curve.at(quick.last()?.batch);
    let level = quick
        .iter()
        .position(|probe| curve.at(probe.batch) >= best * (1.0 - PLATEAU))?;
    // On a gentle curve noise decides between a batch and its double, so the power of four always wins.
    let is_rounder = |next: &&Probe| next.batch == 2 * quick[level].batch && next.batch == 4u64.pow(next.batch.ilog(4));
    let level = level + usize::from(quick.get(level + 1).is_some_and(is_rounder));
    // The curve is smooth. A kernel that suits some sizes better than others is not, nor is a sudden knee.
    let beats_level = |at: &usize| {
        let (probe, before) = (quick[*at], quick[at.saturating_sub(1)]);
        let is_knee = rate(probe) > undisturbed(before) * (probe.batch as f64 / before.batch as f64).sqrt();
        match is_knee {
            true => rate(probe) > rate(quick[level]) * (1.0 - NOISY),
            false => rate(probe) > undisturbed(quick[level]) * (1.0 + NOISY),
        }
    };
    let smaller = (0..level).filter(beats_level).map(|at| quick[at]);
    Some((quick[level], smaller.max_by(|a, b| rate(a).total_cmp(&rate(b)))))
}

/// The smallest batch within the limit that is within 5% of the fastest: by the curve through all the
/// timings, or where there is none, by each one's own.
pub fn recommend(passes: &[Probe], limit_seconds: Option<f64>) -> Option<&Probe> {
    let quick = in_time(passes, limit_seconds);
    if let Some((level, smaller)) = by_curve(&quick) {
        return smaller.or(Some(level));
    }
    let best = quick
        .iter()
        .copied()
        .filter_map(spread)
        .map(|(low, _)| low)
        .fold(0.0, f64::max);
    quick
        .into_iter()
        .find(|probe| spread(probe).is_some_and(|(_, high)| high >= best * (1.0 - PLATEAU)))
}

/// The pass to time again. The quick ones take turns, so that a busy host slows them alike: three turns for all where
/// the timings are noisy, and five for a pair whose order goes against the curve.
pub fn in_doubt(passes: &[Probe], limit_seconds: Option<f64>, times_run: impl Fn(u64) -> usize) -> Option<u64> {
    let in_turn = |rivals: &[&Probe], fewest: usize, turns: usize| {
        let cheap = rivals.iter().filter(|probe| probe.wall_seconds < QUICK_SECONDS);
        let cheap: Vec<u64> = cheap.map(|probe| probe.batch).collect();
        let next = *cheap.iter().min_by_key(|batch| times_run(**batch))?;
        (cheap.len() >= fewest && times_run(next) < turns).then_some(next)
    };
    let quick = in_time(passes, limit_seconds);
    let is_noisy = Curve::through(&quick)?.misfit > NOISY;
    in_turn(&quick, 3, 3).filter(|_| is_noisy).or_else(|| {
        let (level, smaller) = by_curve(&quick)?;
        in_turn(&[level, smaller?], 2, 5)
    })
}

/// Whether the largest pass beat all before it by more than the plateau and the noise.
pub fn still_rising(passes: &[Probe]) -> bool {
    let Some((last, earlier)) = passes.split_last() else {
        return false;
    };
    let best = earlier
        .iter()
        .filter_map(|probe| probe.timing.as_ref())
        .map(|timing| timing.high_samples_per_second)
        .fold(0.0, f64::max);
    // A whole process's rate rises with every batch, as start-up is spread thinner.
    last.timing.as_ref().is_some_and(|timing| {
        timing.clock != Clock::WholeProcess && timing.low_samples_per_second > best * (1.0 + PLATEAU)
    })
}
