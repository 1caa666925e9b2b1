//! The command's processes. The agent adopts their orphans, so they are all below it.

use std::fs;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ftcore_os::pid::{Pid, descendants_of};
pub use ftcore_os::pid::{descriptors_of, threads_of};
use procfs::process::{MMPermissions, MMapPath, Process};

/// A process that is killed may have a child that it was just starting.
const ROUNDS: usize = 100;
/// Helpers that keep nothing of what they pass on.
const RELAYS: [&str; 2] = ["tee", "cat"];
const DRAIN_LIMIT: Duration = Duration::from_secs(10);

pub fn members() -> Vec<u32> {
    descendants_of(std::process::id())
}

fn stat(id: u32) -> Option<procfs::process::Stat> {
    Process::new(id as i32).and_then(|it| it.task_from_tid(id as i32)?.stat()).ok()
}

/// Its command's name, unless it has ended.
pub fn name_if_alive(process: u32) -> Option<String> {
    stat(process).filter(|stat| stat.state != 'Z').map(|stat| stat.comm)
}

/// The process that a thread belongs to.
pub fn process_of(thread: u32) -> io::Result<u32> {
    let status = Process::new(thread as i32).and_then(|it| it.status());
    Ok(status.map_err(io::Error::other)?.tgid as u32)
}

/// The process and those that it descends from, up to the command.
pub fn lineage(process: u32) -> Vec<u32> {
    lineage_below(std::process::id(), process)
}

/// The same for another process than the agent.
pub fn lineage_below(agent: u32, process: u32) -> Vec<u32> {
    let parent = |&child: &u32| Some(stat(child)?.ppid as u32).filter(|&it| it > 1 && it != agent);
    std::iter::successors(Some(process), parent).collect()
}

/// A mapping that is shared with a file.
pub struct SharedMapping {
    pub path: PathBuf,
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    pub is_writable: bool,
}

/// Empty for a process that has ended.
pub fn shared_mappings(process: u32) -> Vec<SharedMapping> {
    use procfs::FromRead;
    // A path that is not UTF-8 must not hide the other lines.
    let bytes = fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
    let describe = |line: &[u8]| {
        use std::os::unix::ffi::OsStrExt;
        let path =
            std::ffi::OsStr::from_bytes(&line[line.iter().position(|&byte| byte == b'/')?..]);
        let maps = procfs::process::MemoryMaps::from_read(String::from_utf8_lossy(line).as_bytes())
            .ok()?;
        let map = maps.into_iter().find(|map| matches!(map.pathname, MMapPath::Path(_)))?;
        let ((start, end), is_writable) = (map.address, map.perms.contains(MMPermissions::WRITE));
        Some(SharedMapping {
            path: path.into(),
            start,
            len: end - start,
            offset: map.offset,
            is_writable,
        })
    };
    let is_shared =
        |line: &&[u8]| line.split(|&byte| byte == b' ').nth(1).is_some_and(|it| it.ends_with(b"s"));
    bytes.split(|&byte| byte == b'\n').filter(is_shared).filter_map(describe).collect()
}

/// What a thread is doing.
pub enum ThreadActivity {
    Gone,
    /// It waits in the system call with this number.
    Waits(i64),
    /// With the clock ticks that it has used.
    Runs(u64),
}

pub fn activity(thread: u32) -> ThreadActivity {
    let call = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap_or_default();
    match (stat(thread), call.split(' ').next().and_then(|number| number.parse().ok())) {
        (None, _) => ThreadActivity::Gone,
        (Some(stat), _) if stat.state == 'Z' => ThreadActivity::Gone,
        (_, Some(number)) => ThreadActivity::Waits(number),
        (Some(stat), None) => ThreadActivity::Runs(stat.utime + stat.stime),
    }
}

/// Whether the process passes what comes from a pipe on to a file.
pub fn is_relay(process: u32) -> bool {
    let kind = |descriptor: i32| {
        fs::metadata(format!("/proc/{process}/fd/{descriptor}")).map(|it| it.file_type())
    };
    name_if_alive(process).is_some_and(|name| RELAYS.contains(&&*name))
        && kind(0).is_ok_and(|kind| kind.is_fifo())
        && descriptors_of(process).into_iter().any(|it| kind(it).is_ok_and(|kind| kind.is_file()))
}

/// Waits until a relay has passed on all that it was given. False if it does not.
pub fn drain(relay: u32) -> bool {
    let start = Instant::now();
    loop {
        match activity(relay) {
            ThreadActivity::Gone | ThreadActivity::Waits(libc::SYS_read) => return true,
            _ if start.elapsed() > DRAIN_LIMIT => return false,
            _ => std::thread::sleep(Duration::from_micros(200)),
        }
    }
}

/// Kills them all, and returns them.
pub fn kill() -> Vec<Pid> {
    let (mut ids, mut killed) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let new = Vec::from_iter(members().into_iter().filter(|id| !ids.contains(id)));
        if new.is_empty() {
            break;
        }
        killed.extend(new.iter().filter_map(|&id| Pid::hold(id)).inspect(Pid::kill));
        ids.extend(new);
    }
    killed
}

/// Whether a process has the agent's standard output or error, so that a launcher would wait for it.
pub fn holds_output(process: u32) -> bool {
    let link = |process: u32, descriptor: i32| {
        fs::read_link(format!("/proc/{process}/fd/{descriptor}")).ok()
    };
    let own = [1, 2].map(|descriptor| link(std::process::id(), descriptor));
    [1, 2]
        .into_iter()
        .any(|descriptor| link(process, descriptor).is_some_and(|it| own.contains(&Some(it))))
}
