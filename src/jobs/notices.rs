//! What the user should know about a run beside its answer.

use crate::run::size::{bytes, count, seconds};
use crate::run::*;
use crate::search;
use crate::sys::host;

/// A smaller change in a card's free memory is a display redrawing itself.
const NOTABLE_BYTES: u64 = 256 * size::MIB;

pub fn opening(plan: &Plan, run: &Run) -> Vec<String> {
    let mut notices = Vec::new();
    if matches!(&plan.subject, Subject::Command(command) if !command.words.iter().any(|word| word.contains("{batch}")))
    {
        notices.push(
            "The command has no {batch}, so only the variable BATCHFIT_BATCH carries the batch size to it.".into(),
        );
    }
    if matches!(&plan.subject, Subject::Command(command) if command.hook && isolates_python(&command.words)) {
        notices.push(
            "Python's -I, -E and -S keep the hook from loading, so there is no step limit and no guard on files."
                .into(),
        );
    }
    if !run.device.is_cpu() && host::is_wsl() {
        notices.push("Under WSL, GPU memory can spill to the host instead of failing. A batch near the card's size may run, but slowly.".into());
    }
    notices
}

fn isolates_python(words: &[String]) -> bool {
    let after =
        words.iter().skip_while(|word| !word.rsplit('/').next().is_some_and(|name| name.starts_with("python"))).skip(1);
    after.take_while(|word| word.starts_with('-') && !word.starts_with("--")).any(|word| word.contains(['I', 'E', 'S']))
}

/// What to say of the memory that is free now. `lowered_from` is the cap that it has just replaced.
pub fn free_memory(run: &Run, free_bytes: u64, lowered_from: Option<u64>) -> Option<String> {
    let (id, free) = (&run.device.id, bytes(free_bytes));
    let changed =
        run.device.free_bytes.filter(|before| !run.device.is_cpu() && before.abs_diff(free_bytes) > NOTABLE_BYTES);
    let change = changed
        .map(|before| format!("The free memory on {id} changed from {} to {free} during the run", bytes(before)));
    match lowered_from {
        Some(before) => Some(format!(
            "{}, so the cap is lowered from {} to {}.",
            change.unwrap_or(format!("Only {free} is free on {id}")),
            bytes(before),
            bytes(run.limit.cap_bytes)
        )),
        None => change.map(|change| format!("{change}: something else is using the card, so timings may be off.")),
    }
}

pub fn closing(run: &Run) -> Vec<String> {
    let mut notices = Vec::new();
    if run.probes.iter().any(|probe| probe.output_finite == Some(false)) {
        let hint = if run.workload.input.dtype.is_some_and(|dtype| dtype != Precision::F32) {
            " This model may need --dtype f32."
        } else {
            ""
        };
        notices.push(format!("The output is not finite (NaN or infinity). The memory figures hold, but the results would be useless.{hint}"));
    }
    if let Some(probe) = run.pass_at(run.answer.recommended_batch.or(run.answer.largest_batch)) {
        notices.extend(input_bound(probe));
    }
    notices.extend(run.answer.recommended_batch.and_then(|_| disturbed(&run.probes)));
    notices.extend(run.pass_at(run.answer.largest_batch).and_then(|probe| pool_gap(run, probe)));
    if let Some(script) = run.script() {
        notices.extend(about_script(run, script));
    }
    notices
}

fn disturbed(probes: &[Probe]) -> Option<String> {
    let (batch, spread) =
        probes.iter().filter_map(|probe| Some((probe.batch, probe.spread()?))).max_by(|a, b| a.1.total_cmp(&b.1))?;
    (spread > MOST_NOISE).then(|| {
        format!("The passes at batch {} varied by ±{:.0}%, so the recommendation is uncertain. Something else may be using the device; the memory figures hold.", count(batch), 100.0 * spread)
    })
}

fn input_bound(probe: &Probe) -> Option<String> {
    let timing = probe.timing.as_ref()?;
    let waiting = timing.input_seconds? + timing.copy_seconds.unwrap_or(0.0);
    let copy =
        timing.copy_seconds.map_or(String::new(), |copy| format!(" ({} of it the copy to the card)", seconds(copy)));
    (waiting > timing.median_seconds / 4.0).then(|| {
        let (batch, pass) = (count(probe.batch), seconds(timing.median_seconds));
        format!("Input is a bottleneck: at batch {batch} it takes {}{copy} beside {pass} of compute. Prefetching would hide it.", seconds(waiting))
    })
}

fn pool_gap(run: &Run, probe: &Probe) -> Option<String> {
    let (peak, reserved, tensors) = (probe.peak_bytes?, probe.reserved_peak_bytes?, probe.tensor_peak_bytes?);
    let why = match run.workload.execution.allocator {
        GpuAllocator::Reserve => {
            "The allocator took the whole cap at the start, so that figure does not move as the batch grows"
        }
        GpuAllocator::Grow => {
            "The allocator grows in steps and keeps what it has taken, so that figure can stand still as the batch grows"
        }
    };
    let (batch, context) = (count(probe.batch), bytes(peak.saturating_sub(reserved)));
    Some(format!(
        "At batch {batch} tensors use {}, the allocator has reserved {}, and with {context} for the context and kernels nvidia-smi shows {}. {why}.",
        bytes(tensors),
        bytes(reserved),
        bytes(peak)
    ))
}

fn about_script(run: &Run, script: &Script) -> Vec<String> {
    let mut notices = Vec::new();
    if search::memory_is_flat(&run.probes) {
        notices.push("Memory does not change with the batch, so the search stopped. Either the batch is not reaching the script, or it takes all its memory up front (preallocation, or a dataset held whole).".into());
    }
    if let Some((asked, seen)) = run.probes.iter().find_map(|probe| Some((probe.batch, probe.shortfall_batch()?))) {
        notices.push(format!("The script was given batch {asked}, and the largest seen to go in was {seen}. Its data may be that small, or the batch is not reaching it. No larger batch is credited."));
    }
    if run.probes.iter().filter_map(|probe| probe.script.as_ref()).any(|script| script.lengths_vary) {
        notices.push("Input lengths vary between steps, so a later batch may be longer than any that was seen, and need more. Pad to the longest for the tuning, or use --steps all.".into());
    }
    let cards = |used: bool| {
        script
            .cards
            .iter()
            .filter(|card| card.used == used)
            .map(|card| format!("{} ({})", card.id, bytes(card.peak_bytes)))
            .collect::<Vec<_>>()
    };
    if !cards(false).is_empty() {
        notices.push(format!(
            "The command merely held a context on {}. CUDA_VISIBLE_DEVICES would keep it off.",
            cards(false).join(", ")
        ));
    }
    if cards(true).len() > 1 {
        notices.push(format!(
            "The command used {}. The cap holds for each, so the fullest decides.",
            cards(true).join(", ")
        ));
    }
    notices
}
