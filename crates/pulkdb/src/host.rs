//! Facts about the machine, or the container, that the server runs in.

use std::ffi::{CStr, CString};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// What `uname` reports.
pub struct Kernel {
    pub name: String,
    pub release: String,
    pub host_name: String,
}

pub fn kernel() -> Kernel {
    // SAFETY: the structure is arrays of characters, for which zeros are valid, and `uname` only fills it.
    let names = unsafe {
        let mut names: libc::utsname = std::mem::zeroed();
        libc::uname(&mut names);
        names
    };
    // SAFETY: each array is terminated by a zero.
    let text =
        |field: &[libc::c_char]| unsafe { CStr::from_ptr(field.as_ptr()) }.to_string_lossy().into_owned();
    Kernel { name: text(&names.sysname), release: text(&names.release), host_name: text(&names.nodename) }
}

/// What this process has taken of the machine.
pub struct Process {
    pub resident: u64,
    pub mapped: u64,
    pub page_faults: i64,
    /// The processor time so far, in hundredths of a second.
    pub ticks: u64,
}

/// Zeros where there is no `/proc`.
pub fn process() -> Process {
    let status = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    // Fields are counted from the one after the name, which may hold spaces.
    let field = |at| status.rsplit(") ").next()?.split(' ').nth(at)?.parse::<u64>().ok();
    let [page_faults, user, system, mapped, pages] = [9, 11, 12, 20, 21].map(|at| field(at).unwrap_or(0));
    Process { resident: pages * page_size(), mapped, page_faults: page_faults as i64, ticks: user + system }
}

/// The used and total bytes of the file system that holds `path`.
pub fn disk_space(path: &Path) -> (u64, u64) {
    let Ok(path) = CString::new(path.as_os_str().as_encoded_bytes()) else { return (0, 0) };
    // SAFETY: zeros are a valid structure of numbers, and `statvfs` only reads the path and fills it.
    let figures = unsafe {
        let mut figures: libc::statvfs = std::mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut figures);
        figures
    };
    let bytes = |blocks: libc::fsblkcnt_t| (blocks as u128 * figures.f_frsize as u128) as u64;
    (bytes(figures.f_blocks - figures.f_bavail), bytes(figures.f_blocks))
}

pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

pub fn page_size() -> u64 {
    // SAFETY: takes only a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub fn physical_memory() -> u64 {
    // SAFETY: takes only a number.
    unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 }.saturating_mul(page_size())
}

/// The tightest limit of this process's control group and those above it, if it is below the machine's memory.
pub fn container_memory() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = groups.lines().filter_map(|line| {
        let (root, file, group) = match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => ("/sys/fs/cgroup", "memory.max", group),
            ("memory", group) => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => return None,
        };
        let limit =
            |group| fs::read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.min().filter(|limit| *limit < physical_memory())
}

/// A container is all ours, less a margin; a machine is shared.
pub fn default_memory_budget() -> u64 {
    static BUDGET: LazyLock<u64> =
        LazyLock::new(|| container_memory().map_or(physical_memory() / 2, |limit| limit / 4 * 3));
    *BUDGET
}

/// Such as "Debian GNU/Linux 12 (bookworm)"; empty if the system does not say.
pub fn distribution() -> String {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="))
        .unwrap_or_default()
        .trim_matches('"')
        .into()
}
