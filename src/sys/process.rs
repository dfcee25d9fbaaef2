//! One process, as `/proc` shows it.

use std::fs::{self, File, read_to_string};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{field, kib_field};

#[derive(Clone, Copy, Debug, Default)]
pub struct Resident {
    pub parent: u32,
    /// Set by whoever has asked [`is_fork`].
    pub forked: bool,
    pub now_bytes: u64,
    pub peak_bytes: u64,
}

/// `None` for a process that has ended.
pub fn resident(pid: u32) -> Option<Resident> {
    let status = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?).into_owned();
    Some(Resident {
        parent: field(&status, "PPid")? as u32,
        forked: false,
        now_bytes: kib_field(&status, "VmRSS")?,
        peak_bytes: kib_field(&status, "VmHWM")?,
    })
}

/// Resident memory with each shared page divided among its users. Slow: some 20 ms for each GiB.
pub fn proportional_bytes(pid: u32) -> Option<u64> {
    kib_field(&read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?, "Pss")
}

pub fn name(pid: u32) -> Option<String> {
    Some(read_to_string(format!("/proc/{pid}/comm")).ok()?.trim().to_owned())
}

/// Every process below `pid`, parents first.
pub fn descendants(pid: u32) -> Vec<u32> {
    let mut found = children(pid);
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

pub fn children(pid: u32) -> Vec<u32> {
    let entries = |dir: String| fs::read_dir(dir).into_iter().flatten().flatten();
    if fs::exists("/proc/thread-self/children").unwrap_or(false) {
        let lists =
            entries(format!("/proc/{pid}/task")).filter_map(|task| read_to_string(task.path().join("children")).ok());
        return lists
            .flat_map(|list| list.split_whitespace().filter_map(|child| child.parse().ok()).collect::<Vec<_>>())
            .collect();
    }
    // Some kernels are built without that file.
    let all = entries("/proc".into()).filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    all.filter(|other| stat_field(*other, 4) == Some(pid.into())).collect()
}

/// Whether the process is still the copy that `fork` made, and has not started a program of its own.
pub fn is_fork(pid: u32) -> bool {
    const PF_FORKNOEXEC: u64 = 0x40;
    stat_field(pid, 9).is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
}

/// Whether two processes have one address space, as after `vfork`. `None` where the kernel will not say.
pub fn share_memory(a: u32, b: u32) -> Option<bool> {
    const KCMP_VM: libc::c_long = 1;
    // SAFETY: `kcmp` takes only numbers.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, libc::c_long::from(a), libc::c_long::from(b), KCMP_VM, 0, 0) };
    (order >= 0).then_some(order == 0)
}

/// A field of `/proc/PID/stat`, numbered as in proc(5).
fn stat_field(pid: u32, number: usize) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
}

pub fn end(pid: u32) {
    // It may have ended already, which is all that is wanted.
    let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
}

/// Takes standard output for the caller, and sends what others print there to standard error.
pub fn take_stdout() -> io::Result<File> {
    let own = io::stdout().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdout(io::stderr())?;
    Ok(own.into())
}

/// Ends this process without running destructors or exit handlers, which other threads may be using.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// This process's resident memory, read without allocating, so that an allocator can use it.
pub struct OwnMemory {
    statm: File,
    page_bytes: usize,
}

impl OwnMemory {
    pub fn open() -> io::Result<Self> {
        let page_bytes = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE)?.unwrap_or(4096) as usize;
        Ok(Self { statm: File::open("/proc/self/statm")?, page_bytes })
    }

    pub fn resident_bytes(&self) -> Option<u64> {
        let mut text = [0; 128];
        let length = self.statm.read_at(&mut text, 0).ok()?;
        let pages: u64 = str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
        Some(pages * self.page_bytes as u64)
    }

    /// How much of a block is not resident yet, and so what filling it will add.
    pub fn absent_bytes(&self, address: usize, bytes: usize) -> u64 {
        let mut flags = [0u8; 4096];
        let (start, pages) = self.whole_pages(address, bytes);
        let mut absent = 0;
        for first in (0..pages).step_by(flags.len()) {
            let count = flags.len().min(pages - first);
            // SAFETY: `mincore` reads no memory, and writes one byte a page, for which `flags` has room.
            let status = unsafe {
                libc::mincore((start + first * self.page_bytes) as *mut _, count * self.page_bytes, flags.as_mut_ptr())
            };
            if status == 0 {
                absent += flags[..count].iter().filter(|flag| *flag & 1 == 0).count();
            }
        }
        (absent * self.page_bytes) as u64
    }

    /// Gives a block's pages back to the system. They read as zeros afterwards.
    ///
    /// # Safety
    /// The block must be live heap memory for which zeros are a valid content.
    pub unsafe fn discard(&self, address: usize, bytes: usize) {
        let (start, pages) = self.whole_pages(address, bytes);
        // SAFETY: only pages wholly inside the block are touched, and the caller vouches for the block.
        unsafe { libc::madvise(start as *mut _, pages * self.page_bytes, libc::MADV_DONTNEED) };
    }

    fn whole_pages(&self, address: usize, bytes: usize) -> (usize, usize) {
        let start = address.next_multiple_of(self.page_bytes);
        (start, (address + bytes).saturating_sub(start) / self.page_bytes)
    }
}
