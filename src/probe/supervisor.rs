//! Runs one workload under a keeper, watches its memory, and stops it at a cap or a deadline.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::cards::CardWatch;
use super::output::{Output, Printed};
use crate::device;
use crate::run::{Device, Error, KEEPER_VARIABLE, Memory, Outcome, Probe, Request, Result, bad_input, size};
use crate::sys::keeper::{Fallback, Farewell};
use crate::sys::{interrupt, tree::Tree};

/// The file in a probe's folder that tells the keeper what to run.
pub const WORDS_FILE: &str = "words.json";
/// Listing a card's processes takes a lock in the driver, so it is done less often than reading `/proc`.
const CARD_INTERVAL: Duration = Duration::from_millis(40);
const LONGEST_INTERVAL: Duration = Duration::from_millis(40);
/// A long soak keeps every other point whenever it has this many.
const MOST_POINTS: usize = 2000;

/// This program, to be started again as a keeper or a worker.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// What a user's `main` needs to see again in order to reach batchfit.
    pub arguments: Vec<OsString>,
}

impl Program {
    pub fn path() -> PathBuf {
        std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into())
    }
}

pub fn temporary_folder() -> Result<TempDir> {
    let parent = std::env::temp_dir();
    let made =
        std::path::absolute(&parent).and_then(|parent| tempfile::Builder::new().prefix("batchfit-").tempdir_in(parent));
    made.map_err(Error::file("make a temporary folder in", &parent))
}

/// Takes a line, and the seconds since the start.
type OnReply<'a> = &'a mut dyn FnMut(&[u8], f64);

pub struct Launch<'a> {
    pub program: &'a Program,
    pub words: Vec<OsString>,
    pub environment: Vec<(&'static str, OsString)>,
    /// The keeper removes it.
    pub folder: &'a Path,
    pub host_cap_bytes: u64,
    pub card_cap_bytes: Option<u64>,
    pub cards: &'a [Device],
    pub deadline: Duration,
    /// The workload holds the cap itself, so it needs only a slow watch.
    pub self_limiting: bool,
    pub output: Output,
    /// Takes each line of standard output, which otherwise joins standard error.
    pub replies: Option<OnReply<'a>>,
}

/// What a GPU run may take of the host's memory.
pub fn spare_host_bytes() -> u64 {
    device::cpu().free_bytes.map_or(u64::MAX, |free| free / 10 * 9)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exited(ExitStatus),
    Cap(Memory),
    Deadline,
    Interrupted,
}

pub struct Watched {
    pub end: End,
    pub wall_seconds: f64,
    pub tree: Tree,
    pub cards: CardWatch,
    pub printed: Printed,
    /// Seconds since the start, and the bytes then held of the memory that is capped.
    pub held: Vec<(f64, u64)>,
}

impl Watched {
    /// The probe as far as the manner of its end shows it. `who` names what ran.
    pub fn probe(&self, request: &Request, who: &str) -> Probe {
        let (outcome, exhausted, what) = match self.end {
            End::Cap(memory) => (Outcome::OutOfMemory, Some(memory), None),
            End::Exited(status) if status.success() => (Outcome::Fits, None, None),
            End::Exited(status) => (Outcome::Failed, None, Some(format!("{who} {}", manner(status)))),
            End::Deadline | End::Interrupted => {
                let limit = size::seconds(request.timeout.as_secs_f64());
                (
                    Outcome::TimedOut,
                    None,
                    Some(format!("{who} had not finished after {limit}; if it is only slow, raise --timeout")),
                )
            }
        };
        let (batch, cap_bytes, message) =
            (request.batch, request.cap_bytes, what.map(|what| self.printed.after(&what)));
        Probe { batch, outcome, exhausted, message, cap_bytes, wall_seconds: self.wall_seconds, ..Probe::default() }
    }
}

fn manner(status: ExitStatus) -> String {
    match status.signal().and_then(|number| Signal::try_from(number).ok()) {
        Some(Signal::SIGKILL) => {
            "was killed by SIGKILL, and not by batchfit; if the system did that for want of memory, `dmesg` says so"
                .into()
        }
        Some(signal) => format!("crashed with {signal}"),
        None => format!("exited with code {}", status.code().unwrap_or(-1)),
    }
}

/// Closing the socket makes the keeper end everything, and then itself.
struct Keeper {
    child: Child,
    socket: UnixStream,
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}

/// The keeper, the workload's output, and its replies.
fn start(launch: &Launch) -> io::Result<(Keeper, [PipeReader; 2])> {
    let (socket, theirs) = UnixStream::pair()?;
    let ((output, to_output), (replies, to_replies)) = (io::pipe()?, io::pipe()?);
    let child = Command::new(Program::path())
        .arg0("probe-keeper")
        .args(&launch.program.arguments)
        .envs(launch.environment.iter().cloned())
        .env(KEEPER_VARIABLE, launch.folder)
        .stdin(OwnedFd::from(theirs))
        .stdout(if launch.replies.is_some() { to_replies } else { to_output.try_clone()? })
        .stderr(to_output)
        .spawn()?;
    Ok((Keeper { child, socket }, [output, replies]))
}

/// The workload's two pipes, read without ever blocking.
struct Streams<'a> {
    pipes: [Option<PipeReader>; 2],
    output: Output,
    replies: Option<OnReply<'a>>,
    line: Vec<u8>,
    started: Instant,
}

impl Streams<'_> {
    /// Waits for something to read. Gives whether a pipe had any, and whether the keeper has spoken.
    fn read(&mut self, keeper: &Keeper, wait: Duration) -> Result<(bool, bool)> {
        let open: Vec<usize> = (0..2).filter(|index| self.pipes[*index].is_some()).collect();
        let descriptors = [keeper.socket.as_fd()].into_iter().chain(self.pipes.iter().flatten().map(AsFd::as_fd));
        let mut polled: Vec<_> = descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
        // A signal ends the wait early, and the caller looks for one.
        let _ = poll(&mut polled, PollTimeout::from(wait.as_micros().div_ceil(1000) as u16));
        let ready: Vec<bool> = polled.iter().map(|descriptor| descriptor.any().unwrap_or(true)).collect();
        let mut buffer = [0; 1 << 16];
        for (index, _) in open.into_iter().zip(&ready[1..]).filter(|(_, ready)| **ready) {
            match self.pipes[index].as_mut().and_then(|pipe| pipe.read(&mut buffer).ok()).unwrap_or(0) {
                0 => self.pipes[index] = None,
                count if index == 0 => self.output.push(&buffer[..count])?,
                count => self.take_replies(&buffer[..count]),
            }
        }
        Ok((ready[1..].contains(&true), ready[0]))
    }

    fn take_replies(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            if let Some(take) = self.replies.as_mut().filter(|_| piece.ends_with(b"\n")) {
                take(&std::mem::take(&mut self.line), self.started.elapsed().as_secs_f64());
            }
        }
    }
}

pub fn supervise(launch: Launch) -> Result<Watched> {
    let words = launch.folder.join(WORDS_FILE);
    std::fs::write(&words, serde_json::to_vec(&launch.words).unwrap_or_default())
        .map_err(Error::file("write", &words))?;
    let mut cards = CardWatch::of(launch.cards);
    let fallback = Fallback::new().map_err(Error::system("adopt a probe's processes"))?;
    let (mut keeper, pipes) = start(&launch).map_err(Error::system("start a probe"))?;
    let started = Instant::now();
    let mut streams =
        Streams { pipes: pipes.map(Some), output: launch.output, replies: launch.replies, line: Vec::new(), started };
    let mut tree = Tree::below(keeper.child.id());
    let (mut stopped, mut next_sample, mut next_cards) = (None, started, started);
    let (mut held, mut point_seconds) = (Vec::<(f64, u64)>::new(), 0.05);
    while !streams.read(&keeper, next_sample.saturating_duration_since(Instant::now()))?.1 {
        let now = Instant::now();
        if now < next_sample {
            continue;
        }
        tree.sample();
        // Watching takes about a fiftieth of one core.
        let interval = (now.elapsed() * 50).clamp(Duration::from_millis(3), LONGEST_INTERVAL);
        next_sample = Instant::now() + if launch.self_limiting { LONGEST_INTERVAL } else { interval };
        if now >= next_cards {
            cards.sample(tree.alive());
            next_cards = Instant::now() + CARD_INTERVAL;
        }
        let (seconds, card) = ((now - started).as_secs_f64(), cards.fullest().unwrap_or_default());
        if stopped.is_none() && held.last().is_none_or(|last| seconds >= last.0 + point_seconds) {
            held.push((seconds, if launch.card_cap_bytes.is_some() { card.now_bytes } else { tree.now_bytes() }));
        }
        if held.len() >= MOST_POINTS {
            (held, point_seconds) = (held.into_iter().step_by(2).collect(), 2.0 * point_seconds);
        }
        let reasons = [
            (interrupt::received().is_some(), End::Interrupted),
            (tree.certain_bytes() > launch.host_cap_bytes, End::Cap(Memory::Host)),
            (launch.card_cap_bytes.is_some_and(|cap| card.peak_bytes > cap), End::Cap(Memory::Device)),
            (now - started >= launch.deadline, End::Deadline),
        ];
        stopped = stopped.or(reasons.into_iter().find(|(holds, _)| *holds).map(|(_, end)| end));
        if stopped.is_some() {
            // If the keeper has gone, the loop is about to find that out.
            let _ = keeper.socket.write_all(&[0]);
        }
    }
    let wall_seconds = started.elapsed().as_secs_f64();
    let status = match serde_json::Deserializer::from_reader(&keeper.socket).into_iter().next() {
        Some(Ok(Farewell::Ended { status, largest_resident_bytes })) => {
            tree.note_largest(largest_resident_bytes);
            status
        }
        Some(Ok(Farewell::NotStarted(why))) => {
            let program = launch.words[0].to_string_lossy();
            return Err(bad_input!(
                "cannot run `{program}`: {why}. Check the spelling and PATH. No shell is used: for one, write -- sh -c '...'"
            ));
        }
        _ => {
            let status = keeper.child.wait().ok().filter(|status| !status.success());
            fallback.end_orphans();
            status.map_or(libc::SIGKILL, ExitStatus::into_raw)
        }
    };
    // A pipe holds 1 MiB at most, so this ends even if a stranger has been given its other end.
    for _ in 0..32 {
        if !streams.read(&keeper, Duration::ZERO)?.0 {
            break;
        }
    }
    let end = if interrupt::received().is_some() {
        End::Interrupted
    } else {
        stopped.unwrap_or(End::Exited(ExitStatus::from_raw(status)))
    };
    Ok(Watched { end, wall_seconds, tree, cards, printed: streams.output.finish()?, held })
}
