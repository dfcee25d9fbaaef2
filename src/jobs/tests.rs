//! Whole jobs, against a scripted launcher.

use std::sync::Arc;

use super::{Context, Progress, prepare, session, to_see_out};
use crate::error::Result;
use crate::launch::{Launcher, Program};
use crate::protocol::recording::{Census, Recording, Report, Usage};
use crate::protocol::request::{Mode, Request};
use crate::run::{
    Basis, Checking, Command, Device, DeviceChoice, Ending, Execution, Extent, Gap, GapKind, Input, LimitedBy, Memory,
    Outcome, Phase, Plan, Run, Status, Subject, Task, Tuning, Walling,
};
use crate::size::MIB;

const CAP_BYTES: u64 = 600 * MIB;
const START_UP_SECONDS: f64 = 8.0;

struct Silent;

impl Progress for Silent {
    fn status(&self, _: &str) {}
    fn notice(&self, _: &str) {}
}

/// A script that holds 200 MiB and 1 MiB a sample.
#[derive(Clone, Copy)]
struct Scripted {
    seconds_per_sample: f64,
    /// What only a fresh process holds.
    fresh_bytes: u64,
    /// Below batch 100 its heap is half holes.
    holes: bool,
    launches_before_interruption: usize,
}

const QUICK: Scripted = Scripted {
    seconds_per_sample: 1e-4,
    fresh_bytes: 0,
    holes: false,
    launches_before_interruption: 100,
};

fn census(refused: bool) -> Census {
    Census {
        refused,
        request: None,
        live: Vec::new(),
        live_bytes: 0,
        resident_bytes: 0,
        timeline: Vec::new(),
        source: None,
    }
}

impl Launcher for Scripted {
    fn launch(&mut self, request: &Request, _: &Device) -> Result<Option<Recording>> {
        let Some(left) = self.launches_before_interruption.checked_sub(1) else {
            return Ok(None);
        };
        self.launches_before_interruption = left;
        let (batch, forked) = (request.batch, request.basis == Basis::Forked);
        let holes = if self.holes && batch < 100 { batch * MIB } else { 0 };
        let need = (200 + batch) * MIB + holes + if forked { 0 } else { self.fresh_bytes };
        let (fits, step) = (need <= request.cap_bytes, self.seconds_per_sample * batch as f64);
        let report = Report {
            steps: if fits { 3 } else { 0 },
            step_seconds: vec![step; 3],
            seen_batch: Some(batch),
            framework: Some("pytorch".into()),
            trace: matches!(request.mode, Mode::Trace { .. }).then(|| census(!fits)),
            phases: vec![Phase {
                heap_peak_bytes: Some((50 + batch) * MIB),
                ..Phase::default()
            }],
            ended: fits,
            ..Report::default()
        };
        Ok(Some(Recording {
            basis: request.basis,
            ending: if fits {
                Ending::Code(0)
            } else {
                Ending::Cap(Memory::Host)
            },
            wall_seconds: step * if fits { 3.0 } else { 0.2 } + if forked { 0.1 } else { START_UP_SECONDS },
            spared_seconds: forked.then_some(START_UP_SECONDS),
            host: Usage {
                peak_bytes: need.min(request.cap_bytes + 1),
                ..Usage::default()
            },
            reports: vec![report],
            log: Some(String::new()),
            ..Recording::default()
        }))
    }
}

fn carry_out(task: Task, mut script: Scripted) -> Run {
    let words = ["python", "a.py", "{batch}"].map(String::from).into();
    let command = Command {
        words,
        hook: true,
        extent: Extent::Whole,
        ..Command::default()
    };
    let plans = [Plan {
        walling: Walling::None,
        name: None,
        subject: Subject::Command(command),
        input: Input::default(),
        device: DeviceChoice::Cpu,
        cards: None,
        rental: None,
        memory_bytes: Some(CAP_BYTES),
        fraction: 1.0,
        execution: Execution::default(),
        timeout: None,
        max_latency: None,
        try_fixes: false,
        try_more_memory: false,
        task,
        words: Vec::new(),
    }];
    let context = Context {
        program: Program::default(),
        command_line: Vec::new(),
        progress: Arc::new(Silent),
    };
    let (job, dir) = (
        prepare::all(&plans, &context).unwrap().remove(0),
        tempfile::tempdir().unwrap(),
    );
    let (run, written) = session::carry_out(job, &mut script, Default::default(), dir.path(), &context).unwrap();
    written.unwrap();
    run
}

fn tune(script: Scripted) -> Run {
    carry_out(Task::Tune(Tuning::default()), script)
}

fn fresh(run: &Run) -> Vec<(u64, Outcome)> {
    run.probes
        .iter()
        .filter(|probe| !probe.is_forked())
        .map(|probe| (probe.batch, probe.outcome))
        .collect()
}

#[test]
fn forks_explore_and_one_fresh_process_confirms() {
    let run = tune(QUICK);
    let largest = run.answer.largest_batch.unwrap();
    assert!((393..=396).contains(&largest), "{largest}");
    assert_eq!(fresh(&run), [(largest, Outcome::Fits)]);
}

#[test]
fn a_fresh_process_overrules_the_forks() {
    for more in [10, 100] {
        let run = tune(Scripted {
            fresh_bytes: more * MIB,
            ..QUICK
        });
        let largest = run.answer.largest_batch.unwrap();
        assert!(
            (365 - more..=400 - more).contains(&largest),
            "{largest} with {more} MiB more"
        );
        assert!(fresh(&run).contains(&(largest, Outcome::Fits)));
    }
}

#[test]
fn a_long_script_runs_whole_only_once_near_its_boundary() {
    let run = tune(Scripted {
        seconds_per_sample: 0.05,
        holes: true,
        ..QUICK
    });
    let largest = run.answer.largest_batch.unwrap();
    let large: Vec<_> = run
        .probes
        .iter()
        .filter(|probe| probe.finished && probe.batch >= 100)
        .collect();
    assert!(
        largest >= 391 && large.len() == 1 && !large[0].is_forked(),
        "{largest}, {large:?}"
    );
    assert_eq!(
        (run.answer.limited_by, run.answer.failed_batch),
        (LimitedBy::Memory, None)
    );
    let seconds = run
        .probes
        .iter()
        .chain(&run.extra_probes)
        .map(|probe| probe.wall_seconds)
        .sum::<f64>();
    assert!(seconds + START_UP_SECONDS <= 2.0 * large[0].wall_seconds, "{seconds}");
}

#[test]
fn an_interrupted_job_claims_only_what_it_saw() {
    let answer = tune(Scripted {
        launches_before_interruption: 2,
        ..QUICK
    })
    .answer;
    assert_eq!(
        (answer.largest_batch, answer.limited_by),
        (Some(4), LimitedBy::Interrupted)
    );
    let checking = Checking {
        batch: 8,
        ..Checking::default()
    };
    let run = carry_out(
        Task::Check(checking),
        Scripted {
            launches_before_interruption: 0,
            ..QUICK
        },
    );
    assert_eq!(run.check.unwrap().status, Status::Interrupted);
}

#[test]
fn a_check_is_never_forked() {
    let checking = Checking {
        batch: 350,
        ..Checking::default()
    };
    let run = carry_out(
        Task::Check(checking),
        Scripted {
            fresh_bytes: 100 * MIB,
            ..QUICK
        },
    );
    assert_eq!(fresh(&run), [(350, Outcome::OutOfMemory)]);
}

#[test]
fn each_survey_too_brief_for_a_deadline_is_seen_out_until_one_shows_no_length() {
    let surveyed = |card| {
        let mut run = crate::run::samples::rented(card, 1, 1.0, 1.0, Some(2.0));
        run.answer.not_covered = Some(vec![Gap::of(GapKind::TooLong)]);
        run.answer.predicted_job_seconds = None;
        run
    };
    let mut runs = [surveyed("t4"), surveyed("l4")];
    assert_eq!(to_see_out(&runs, &[false, false]), Some(0));
    assert_eq!(to_see_out(&runs, &[true, false]), None);
    runs[0].answer.predicted_job_seconds = Some(60.0);
    assert_eq!(to_see_out(&runs, &[true, false]), Some(1));
}
