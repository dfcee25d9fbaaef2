//! The work itself: tuning, checking, and explaining a log.

mod baseline;
mod check;
mod explain;
mod folder;
mod notices;
mod postmortem;
mod prepare;
mod redraw;
mod session;
mod tune;

use std::path::PathBuf;
use std::sync::Arc;

pub use crate::device::inventory;
pub use crate::probe::Program;
use crate::report;
use crate::run::{Plan, RUN_FILE, Result, Run, Runs, Task, write_json};
use crate::sys::interrupt;
pub use crate::sys::interrupt::received as interruption;
pub use crate::workload::catalogue;
pub use explain::explain;
pub use folder::Destination;
use folder::Folder;
pub use redraw::redraw;
use session::Session;

/// Told what is going on, to show it.
pub trait Progress: Send + Sync {
    fn status(&self, doing: &str);
    fn notice(&self, text: &str);
}

/// What all the runs of one call share.
pub struct Context {
    pub program: Program,
    pub command_line: Vec<String>,
    pub progress: Arc<dyn Progress>,
}

/// Carries out the plans, and gives their runs and the folder that holds the reports. Whatever can
/// be refused is refused before the first probe.
pub fn execute(plans: &[Plan], destination: &Destination, context: &Context) -> Result<(Vec<Run>, PathBuf)> {
    destination.refuse_earlier_run()?;
    let jobs = prepare::all(plans, context)?;
    interrupt::catch().map_err(crate::run::Error::system("watch for signals"))?;
    let several = jobs.iter().any(|job| job.run.workload.name != jobs[0].run.workload.name);
    let folder =
        Folder::claim(destination, if several { "checks" } else { folder::short_name(&jobs[0].run.workload) })?;
    let names = folder::names(&jobs.iter().map(|job| &job.run).collect::<Vec<_>>());
    let mut runs: Vec<Run> = Vec::new();
    for (job, name) in jobs.into_iter().zip(&names) {
        let dir = if names.len() > 1 { folder.path().join(name) } else { folder.path().to_owned() };
        let mut session = Session::start(job, dir, context)?;
        match &session.plan.task {
            Task::Tune(tuning) => tune::run(&mut session, tuning, &runs)?,
            Task::Check(checking) => check::run(&mut session, checking)?,
        }
        runs.push(session.finish()?);
        if names.len() > 1 {
            write_json(&folder.path().join(RUN_FILE), &Runs::of(&runs))?;
        }
        if interrupt::received().is_some() {
            break;
        }
    }
    if names.len() > 1 {
        report::write_comparison(&runs, folder.path())?;
    }
    Ok((runs, folder.path().to_owned()))
}
