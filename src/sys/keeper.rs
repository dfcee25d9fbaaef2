//! The keeper: a small process between batchfit and a workload, which lets nothing outlive either.
//!
//! It has a session of its own, so a signal to batchfit's group misses it, and it is a subreaper,
//! so a daemon stays its descendant. Its standard input is a socket to batchfit. One byte on it,
//! or its closing, ends every descendant.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::process;

/// The line that a keeper sends once all its descendants are gone.
#[derive(Debug, Serialize, Deserialize)]
pub enum Farewell {
    NotStarted(String),
    Ended {
        /// As `wait` gives it, of the first process.
        status: i32,
        /// The highest resident peak of any one process.
        largest_resident_bytes: u64,
    },
}

/// Runs `words` and keeps them. `variable`, which chose this role, is hidden from them.
pub fn keep(words: &[OsString], variable: &str, scratch: &Path) -> io::Result<()> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::setsid()?;
    prctl::set_child_subreaper(true)?;
    // `pkill batchfit` must leave the keeper to do its work.
    prctl::set_name(c"probe-keeper")?;
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM, signal_hook::consts::SIGHUP] {
        signal_hook::flag::register(signal, std::sync::Arc::new(false.into()))?;
    }
    let (closed_sender, closed) = mpsc::channel();
    let mut orders = socket.try_clone()?;
    let started = start(words, variable);
    thread::spawn(move || {
        while matches!(orders.read(&mut [0]), Ok(1)) {
            end_descendants();
        }
        end_descendants();
        let _ = closed_sender.send(());
    });
    let farewell = started.map_or_else(|error| Farewell::NotStarted(error.to_string()), reap);
    // batchfit reads what the workload left in the folder, then closes the socket; or it is dead.
    let _ = writeln!(socket, "{}", serde_json::to_string(&farewell)?);
    let _ = closed.recv();
    std::fs::remove_dir_all(scratch)
}

fn start(words: &[OsString], variable: &str) -> io::Result<u32> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    // In a group of its own, a workload that signals its group spares the keeper.
    command.args(arguments).env_remove(variable).stdin(Stdio::null()).process_group(0);
    let prepare = || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // Some sandboxes refuse this, and the cap holds without it.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        Ok(())
    };
    // SAFETY: the keeper has one thread when it forks, so the child may call anything.
    unsafe { command.pre_exec(prepare) };
    Ok(command.spawn()?.id())
}

/// Waits for every descendant, ending the rest once the `first` has gone.
fn reap(first: u32) -> Farewell {
    let (mut first_status, mut largest_kib) = (None, 0);
    loop {
        let mut status = 0;
        // SAFETY: `rusage` is plain integers, for which zeros are valid.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        let flags = if first_status.is_some() { libc::WNOHANG } else { 0 };
        // SAFETY: both pointers are to live locals of the right types.
        match unsafe { libc::wait4(-1, &mut status, flags, &mut usage) } {
            0 => {
                end_descendants();
                thread::sleep(Duration::from_millis(1));
            }
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            -1 => {
                return Farewell::Ended {
                    status: first_status.unwrap_or(libc::SIGKILL),
                    largest_resident_bytes: largest_kib * 1024,
                };
            }
            pid => {
                largest_kib = largest_kib.max(usage.ru_maxrss as u64);
                first_status = first_status.or((pid as u32 == first).then_some(status));
            }
        }
    }
}

fn end_descendants() {
    process::descendants(std::process::id()).into_iter().for_each(process::end);
}

/// batchfit's own hold on a probe, for when the keeper itself is killed: orphans then come to this process.
pub struct Fallback {
    /// A program that uses the library may have children of its own.
    others: Vec<u32>,
}

impl Fallback {
    /// Call it before the keeper starts.
    pub fn new() -> io::Result<Self> {
        prctl::set_child_subreaper(true)?;
        Ok(Self { others: process::children(std::process::id()) })
    }

    /// Call it once the keeper has been waited for. Each orphan that ends hands its children on.
    pub fn end_orphans(&self) {
        let next = || process::children(std::process::id()).into_iter().find(|pid| !self.others.contains(pid));
        while let Some(orphan) = next() {
            process::end(orphan);
            if waitpid(Pid::from_raw(orphan as i32), None).is_err_and(|error| error != Errno::EINTR) {
                break;
            }
        }
    }
}
