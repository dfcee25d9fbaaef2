//! How much memory the host has, and how much of it this process's cgroups allow.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use super::{field, kib_field};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct HostMemory {
    pub total_bytes: u64,
    /// Reclaimable page cache counts as available.
    pub available_bytes: u64,
    /// The tightest cgroup limit, if it is below the machine's memory.
    pub limit_bytes: Option<u64>,
}

pub fn memory() -> Option<HostMemory> {
    memory_under(Path::new("/"))
}

fn memory_under(root: &Path) -> Option<HostMemory> {
    let meminfo = read_to_string(root.join("proc/meminfo")).ok()?;
    let total_bytes = kib_field(&meminfo, "MemTotal")?;
    let mut host = HostMemory { total_bytes, available_bytes: kib_field(&meminfo, "MemAvailable")?, limit_bytes: None };
    for (limit, used) in
        cgroups(root).iter().filter_map(|dir| cgroup_memory(dir)).filter(|(limit, _)| *limit < total_bytes)
    {
        host.limit_bytes = Some(host.limit_bytes.map_or(limit, |other| other.min(limit)));
        host.available_bytes = host.available_bytes.min(limit.saturating_sub(used));
    }
    Some(host)
}

/// This process's memory cgroups and their ancestors. A container sees its own at the mount's top.
fn cgroups(root: &Path) -> Vec<PathBuf> {
    let membership = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut dirs = Vec::new();
    for line in membership.lines() {
        let (mount, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("sys/fs/cgroup", path),
            [_, controllers, path] if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", path)
            }
            _ => continue,
        };
        dirs.extend(Path::new(path.trim_start_matches('/')).ancestors().map(|dir| root.join(mount).join(dir)));
    }
    dirs
}

/// A cgroup's limit, and its use without page cache, under version 2 or 1.
fn cgroup_memory(dir: &Path) -> Option<(u64, u64)> {
    let number = |name: &str| read_to_string(dir.join(name)).ok()?.trim().parse::<u64>().ok();
    let limit = number("memory.max").or_else(|| number("memory.limit_in_bytes"))?;
    let used = number("memory.current").or_else(|| number("memory.usage_in_bytes")).unwrap_or(0);
    let stat = read_to_string(dir.join("memory.stat")).unwrap_or_default();
    let cached = |name: &str| field(&stat, &format!("total_{name}")).or_else(|| field(&stat, name)).unwrap_or(0);
    Some((limit, used.saturating_sub(cached("inactive_file") + cached("active_file"))))
}

pub fn cpu_name() -> String {
    let info = read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find(|line| line.starts_with("model name")).and_then(|line| line.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}

pub fn is_wsl() -> bool {
    read_to_string("/proc/sys/kernel/osrelease").is_ok_and(|release| release.to_lowercase().contains("microsoft"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(files: &[(&str, &str)]) -> HostMemory {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 800 kB\n")].iter().chain(files) {
            std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), text).unwrap();
        }
        memory_under(root.path()).unwrap()
    }

    #[test]
    fn a_parent_cgroup_v2_limit_binds() {
        let host = with(&[
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "500000\n"),
            ("sys/fs/cgroup/pod/memory.current", "300000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "anon 200000\ninactive_file 100000\n"),
        ]);
        assert_eq!((host.limit_bytes, host.available_bytes), (Some(500_000), 300_000));
    }

    #[test]
    fn cgroup_v1_is_read_at_the_top_of_a_containers_mount() {
        let limit = |text| {
            with(&[
                ("proc/self/cgroup", "4:memory:/docker/abc\n"),
                ("sys/fs/cgroup/memory/memory.limit_in_bytes", text),
            ])
            .limit_bytes
        };
        assert_eq!((limit("400000"), limit("9223372036854771712")), (Some(400_000), None));
    }
}
