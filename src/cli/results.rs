//! Carrying out plans, and handing over their results.

use std::path::Path;
use std::sync::Arc;

use super::flags::Outputs;
use super::{Call, screen};
use crate::jobs::{self, Context, Destination};
use crate::report::pages::{self, Depth};
use crate::report::{Document, PAGE_FILE, junit, markdown};
use crate::run::{Error, Plan, Result, Run, Runs, write_atomically};

pub struct Finished {
    pub runs: Vec<Run>,
    /// The same, without the notices that were shown as they came.
    unsaid: Vec<Run>,
    dir: std::path::PathBuf,
}

impl Outputs {
    pub fn destination(&self) -> Destination {
        Destination { out: self.out.clone(), force: self.force }
    }

    /// Finds out before the slow part whether the extra files can be written.
    pub fn try_files(&self) -> Result<()> {
        for path in self.junit.iter().chain(&self.markdown) {
            let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
            let attempt = || match path.metadata() {
                Ok(meta) if meta.is_file() || meta.is_dir() => {
                    std::fs::File::options().append(true).open(path).map(drop)
                }
                Ok(_) => Ok(()),
                Err(_) => std::fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir)).map(drop),
            };
            attempt().map_err(Error::file("write", path))?;
        }
        Ok(())
    }

    pub fn write_files(&self, runs: &[Run]) -> Result<()> {
        self.junit.iter().try_for_each(|path| write_atomically(path, junit::render(runs).as_bytes()))?;
        self.markdown.iter().try_for_each(|path| write_atomically(path, markdown::render(&brief(runs)).as_bytes()))
    }
}

fn brief(runs: &[Run]) -> Document {
    match runs {
        [run] => pages::run(run, Depth::Brief),
        _ => pages::comparison(runs, Depth::Brief),
    }
}

pub fn show(runs: &[Run], dir: &Path, json: bool) -> Result<()> {
    match (runs, json) {
        ([run], true) => screen::print_json(run),
        (_, true) => screen::print_json(&Runs::of(runs)),
        (_, false) => {
            let mut document = brief(runs);
            document.text(&format!("Report: {}", dir.join(PAGE_FILE).display()));
            screen::show(&document)
        }
    }
}

pub fn execute(plans: &[Plan], outputs: &Outputs, call: &Call) -> Result<Finished> {
    outputs.try_files()?;
    let live = Arc::new(screen::Live::new());
    let name = |word: &std::ffi::OsString| Path::new(word).file_name().unwrap_or(word).to_string_lossy().into_owned();
    let command_line = call
        .words
        .first()
        .map(name)
        .into_iter()
        .chain(call.words.iter().skip(1).map(|word| word.to_string_lossy().into_owned()));
    let context =
        Context { program: call.program.clone(), command_line: command_line.collect(), progress: live.clone() };
    let done = jobs::execute(plans, &outputs.destination(), &context);
    live.clear();
    let (runs, dir) = done?;
    outputs.write_files(&runs)?;
    let mut unsaid = runs.clone();
    unsaid.iter_mut().for_each(|run| run.notices.retain(|notice| live.is_news(notice)));
    Ok(Finished { runs, unsaid, dir })
}

impl Finished {
    pub fn show(&self, json: bool) -> Result<()> {
        show(if json { &self.runs } else { &self.unsaid }, &self.dir, json)
    }

    /// An interruption outranks all. Then a run with no answer outranks one whose answer is no.
    pub fn exit_code(&self) -> u8 {
        jobs::interruption()
            .map_or_else(|| self.runs.iter().map(Run::exit_code).max().unwrap_or(0), |signal| 128 + signal)
    }
}
