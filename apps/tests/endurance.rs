//! One job, and kill after kill.

mod harness;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ftcore::Rank;
use harness::{be_program, own};

const KILLS: u64 = 100;
const STATE: usize = 2 << 20;
/// A leak of one state or one step's log for each kill would soon pass these.
const MOST_PRIVATE: u64 = 24 * STATE as u64;
const MOST_STORED: u64 = 32 * STATE as u64;

fn private_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

/// MPI's own files are left out. Others come and go meanwhile.
fn stored_bytes(path: &Path) -> u64 {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(file) if file.is_file() && path.to_string_lossy().contains("/store-") => {
            file.blocks() * 512
        }
        _ => stored_bytes(&entry.path()),
    };
    entries.map(size).sum()
}

#[test]
fn a_job_survives_a_hundred_kills_in_steady_memory() {
    be_program(|job| {
        let cells = job.window::<u8>("cells", STATE)?;
        let (rank, stores) = (job.rank().index(), std::env::var("FTCORE_STORE_DIR").unwrap());
        let right = Rank::new((rank + 1) % job.ranks());
        job.steps(2 * KILLS + 2, |step| {
            let next = step.local(&cells)?[0].wrapping_mul(5).wrapping_add(rank as u8 + 1);
            step.put_with(&cells, right, 0, STATE, |_, piece| piece.fill(next))?;
            step.close()?;
            step.digest(step.index() << 8 | rank as u64, &step.local(&cells)?[..1]);
            let (private, stored) = (private_bytes(), stored_bytes(Path::new(&stores)));
            // The first checkpoint is all zeros, which take no room. The second precedes step 2.
            let least = if step.index() < 2 { 0 } else { STATE as u64 };
            let is_steady = private < MOST_PRIVATE && (least..MOST_STORED).contains(&stored);
            let index = step.index();
            step.verify(is_steady, format_args!("step {index}: {private} in use, {stored} stored"));
            Ok(())
        })
    });
    // Rank 0 lives through 40 recoveries in each launch.
    let kill = |kill| format!(" --kill {}@{}", 1 + kill % 2, 2 * kill + 1);
    let kills: String = (0..KILLS).map(kill).collect();
    let run = own(&format!("-n 3 --interval 2 --spares 40{kills}")).verified();
    assert_eq!(run.digest(), own("-n 3 --protocol none").digest());
    assert_eq!(run.kinds().len(), KILLS as usize, "{}", run.stderr);
}
