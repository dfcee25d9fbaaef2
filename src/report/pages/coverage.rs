//! Which phases of the job were seen, which one binds, and what the answer does not hold for.

use super::simulation;
use crate::report::document::{Document, Table};
use crate::run::size::{bytes, count, percent};
use crate::run::*;

pub fn not_covered(run: &Run) -> Option<String> {
    let largest = run.pass_at(run.answer.largest_batch);
    let gaps: Vec<_> = run.answer.gaps().iter().map(|gap| gap_words(gap, largest.as_ref())).collect();
    (!gaps.is_empty()).then(|| format!("Not covered: {}.", gaps.join("; ")))
}

/// The probe whose phases the answer rests on.
pub fn shown(run: &Run) -> Option<Probe> {
    // After a soak, the rehearsal has the phases.
    run.pass_at(run.answer.largest_batch).or(run.first_failure()).and_then(|probe| match probe.phases() {
        [] => run.probes.iter().rfind(|other| other.batch == probe.batch).cloned(),
        _ => Some(probe),
    })
}

pub fn section(page: &mut Document, run: &Run) {
    let Some(probe) = shown(run).filter(|probe| probe.phases().iter().any(|phase| phase.name != PhaseName::Load))
    else {
        return;
    };
    page.table(table(&probe));
    page.text(&[binding(run, &probe), scans(&probe)].concat().join(" "));
}

pub fn table(probe: &Probe) -> Table {
    let row = |phase: &Phase| {
        let steps = match (phase.steps_run, phase.steps_total) {
            (0, None) => String::new(),
            (run, Some(total)) if run > total => format!("all {}", count(total)),
            (run, Some(total)) => format!("{} of {}", count(run), count(total)),
            (run, None) => count(run),
        };
        let growth = phase.growth_bytes_per_step.map(|each| format!("grows {} a step", bytes(each as u64)));
        let role = (probe.binding_phase == Some(phase.name))
            .then(|| if probe.finished { "binds" } else { "stopped here" }.to_owned());
        vec![
            phase.name.words().into(),
            size::reading(phase.peak_bytes),
            phase.projected_peak_bytes.map(bytes).unwrap_or_default(),
            steps,
            phase.batch.map(count).unwrap_or_default(),
            role.into_iter().chain(growth).collect::<Vec<_>>().join(", "),
        ]
    };
    let first = format!("phase at batch {}", count(probe.batch));
    Table::new(&[&first, ">peak", ">projected", ">steps run", ">its batch", ""], probe.phases().iter().map(row))
}

fn binding(run: &Run, probe: &Probe) -> Vec<String> {
    let limits = || run.answer.phase_limits.iter();
    let others = limits()
        .filter(|limit| Some(limit.phase) != probe.binding_phase && limit.own_batch.is_none())
        .filter_map(|limit| {
            let batch = limit.predicted_limit.filter(|batch| *batch > probe.batch + probe.batch / 10)?;
            Some(format!("{} alone would fit {}", limit.phase.words(), count(batch)))
        });
    let others = others.collect::<Vec<_>>().join(", and ");
    let binds = probe.binding_phase.filter(|_| probe.fits() && probe.phases().len() > 2 && !others.is_empty());
    let binds = binds.map(|phase| format!("{} binds: {others} (predicted).", text::capitalised(phase.words())));
    let own = limits().filter_map(|limit| {
        // A single batch is the whole of its data.
        let is_one_batch = probe.phases().iter().any(|phase| phase.name == limit.phase && phase.steps_total == Some(1));
        let own = limit.own_batch.filter(|_| !is_one_batch)?;
        let could = limit
            .predicted_limit
            .filter(|batch| *batch > own)
            .map(|batch| format!(", which could be {} (predicted)", count(batch)));
        Some(format!(
            "{} has a batch of its own, {}{}.",
            text::capitalised(limit.phase.words()),
            count(own),
            could.unwrap_or_default()
        ))
    });
    let worst = probe.on_worst_batch.then(|| "Memory ran out on the heaviest batch that the data can make.".to_owned());
    binds.into_iter().chain(own).chain(worst).collect()
}

fn scans(probe: &Probe) -> Vec<String> {
    let words = |scan: &Scan| {
        let shape = shape_text(scan.worst_shape.as_ref()?);
        Some(format!("The heaviest batch in {} is {shape}, going by {}.", scan.phase.words(), scanned(scan)))
    };
    probe.scans.iter().filter_map(words).collect()
}

fn scanned(scan: &Scan) -> String {
    match scan.rows_total {
        Some(total) if scan.rows_scanned >= total => format!("all {} rows", count(total)),
        Some(total) => {
            format!("{} of {} rows ({})", count(scan.rows_scanned), count(total), percent(scan.rows_scanned, total))
        }
        None => format!("the first {} rows", count(scan.rows_scanned)),
    }
}

fn gap_words(gap: &Gap, probe: Option<&Probe>) -> String {
    let phase = gap.phase.map_or("the job", PhaseName::words);
    let scan = probe.and_then(|probe| probe.scans.iter().find(|scan| Some(scan.phase) == gap.phase));
    let seen = scan.map_or("some of its rows".into(), scanned);
    match gap.kind {
        GapKind::StoppedEarly => "whatever follows the steps that ran, such as evaluation".into(),
        GapKind::PhaseNotReached => format!("{phase}, which was not reached"),
        GapKind::PartialScan => format!("a longer row in {phase}, since there was time to scan only {seen}"),
        GapKind::Streamed => format!("a longer row in {phase}, whose data is streamed: only {seen} were seen"),
        GapKind::LengthsVary => {
            format!("a longer batch in {phase}, whose lengths vary (pad to the longest for the tuning)")
        }
        GapKind::ShortBatch => format!(
            "the short last batch of {phase}, on which the script fails (drop it, or use a batch that divides the rows)"
        ),
        GapKind::Growth => {
            format!("the end of {phase}, whose memory rises with each step and whose length is not known")
        }
        GapKind::Background => "a daemon that the command left running".into(),
        GapKind::GuessedShape | GapKind::DriverCall | GapKind::Upload => simulation::gap_words(gap.kind, probe),
    }
}
