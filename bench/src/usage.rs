//! What Linux knows of a process: its CPU time, its memory and its cores.

#![expect(unsafe_code, reason = "std has no calls for another process's clock, for peak memory or for affinity")]

use std::time::Duration;
use std::{fs, io, mem};

const KIB_IN_MIB: f64 = 1024.0;

/// All threads together, ended ones too. `/proc` counts only in hundredths of a second.
pub fn cpu_time(pid: u32) -> Duration {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call writes only to the local that it is given.
    let found = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
    };
    assert!(found, "process {pid} has gone");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn resident_mib(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("the process has exited");
    field.trim_end_matches("kB").trim().parse::<f64>().unwrap() / KIB_IN_MIB
}

/// The most that any finished child of this process had resident.
pub fn children_peak_mib() -> f64 {
    // SAFETY: `rusage` is plain integers, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage), 0);
        usage
    };
    usage.ru_maxrss as f64 / KIB_IN_MIB
}

/// Calls `spawn` on a thread that is held to `count` cores, which a new process inherits.
pub fn on_cores<T: Send>(count: usize, spawn: impl FnOnce() -> T + Send) -> T {
    let confined = || {
        confine_thread(count);
        spawn()
    };
    std::thread::scope(|scope| scope.spawn(confined).join().unwrap())
}

fn confine_thread(count: usize) {
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: the set is plain integers, `size` is its size, and every index is below `CPU_SETSIZE`.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size, &mut set), 0, "{}", io::Error::last_os_error());
        let cores: Vec<_> = (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect();
        let spare = cores.get(count..).unwrap_or_else(|| panic!("this case needs {count} cores"));
        for &core in spare {
            libc::CPU_CLR(core, &mut set);
        }
        assert_eq!(libc::sched_setaffinity(0, size, &set), 0, "{}", io::Error::last_os_error());
    }
}
