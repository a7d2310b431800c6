//! The CPU time and memory that another process uses.

use std::time::Duration;
use std::{fs, thread};

use pulkdb_testkit::{Result, children};

/// User and system time of all threads, past ones included. /proc has it only in steps of 10 ms,
/// which is longer than some rounds.
fn own_cpu_time(pid: u32) -> Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only through its pointer, which is to a local of the right type.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    if is_read {
        Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    } else {
        Err("the server has ended".into())
    }
}

/// With that of its children, past ones included.
fn cpu_time(pid: u32) -> Result<Duration> {
    let status = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = status.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks: u64 = fields.skip(13).take(2).flat_map(str::parse::<u64>).sum();
    let living: Duration = children(pid).into_iter().flat_map(own_cpu_time).sum();
    Ok(own_cpu_time(pid)? + living + Duration::from_millis(10 * ticks))
}

/// The CPU time once the process has finished its background work, or has had five seconds for it.
pub fn settled_cpu_time(pid: u32) -> Result<Duration> {
    const PAUSE: Duration = Duration::from_millis(20);
    let mut time = cpu_time(pid)?;
    for _ in 0..250 {
        thread::sleep(PAUSE);
        let before = std::mem::replace(&mut time, cpu_time(pid)?);
        if time.abs_diff(before) < PAUSE / 20 {
            break;
        }
    }
    Ok(time)
}

/// With what its children do not share with it.
pub fn resident_bytes(pid: u32) -> Result<f64> {
    let theirs: f64 = children(pid).into_iter().flat_map(|child| memory(child, "RssAnon:")).sum();
    Ok(memory(pid, "VmRSS:")? + theirs)
}

fn memory(pid: u32, name: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)).ok_or("the server has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}
