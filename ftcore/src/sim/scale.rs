//! Checks that what a rank pays for fault tolerance depends on its peers, and not on the job's size.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use ftcore_launch::Options;
use ftcore_os::cpu_time;
use ftcore_proto::error::Result;
use ftcore_proto::ids::Rank;
use ftcore_proto::plan::{Plan, SMALL_CHUNK};
use ftcore_proto::report::{Report, Rung};

use super::cluster::{Cluster, RandomFaults};
use super::network::SharedNetwork;
use crate::api::Job;

thread_local! {
    /// The bytes that this thread holds, and their peak. A simulated job is one thread.
    static HEAP: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

fn count(change: isize) {
    let (held, peak) = HEAP.get();
    HEAP.set((held + change, peak.max(held + change)));
}

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the layout has a size, as `GlobalAlloc` requires of our caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the block came from `alloc` above, with this layout.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Every rank passes a sum on to its right, and knows what it must end with.
fn ring(job: &mut Job, steps: usize) -> Result<()> {
    let cells = job.window::<u64>("cells", 1)?;
    let (own, ranks) = (job.rank().index(), job.ranks());
    job.steps(steps as u64, |step| {
        let sum = step.local(&cells)?[0] + own as u64;
        step.gsync()?;
        step.put(&cells, Rank::new((own + 1) % ranks), 0, &[sum])?;
        step.close()?;
        if step.index() == steps as u64 - 1 {
            let expected: usize = (1..=steps).map(|back| (own + ranks - back) % ranks).sum();
            let found = step.local(&cells)?[0];
            step.verify(found == expected as u64, found);
        }
        Ok(())
    })
}

/// Runs the ring on hosts of four ranks.
fn run(ranks: usize, steps: usize, flags: &[(&str, &str)]) -> (Arc<Plan>, Report, SharedNetwork) {
    let mut options = Options::new(ranks);
    let hosts = format!("n[0-{}]", ranks / 4);
    for (name, value) in [("hosts", &*hosts), ("spare-nodes", "1")].iter().chain(flags) {
        options.set(name, value).unwrap();
    }
    HEAP.set((0, 0));
    let plan =
        Arc::new(Plan { chunk: SMALL_CHUNK, ends_with_loop: true, ..options.plan().unwrap() });
    let program = |job: &mut Job| ring(job, steps);
    let cluster = Cluster::new(plan.clone(), 1, RandomFaults::default(), &program).unwrap();
    let network = cluster.network.clone();
    (plan, cluster.run().report, network)
}

/// Loses a host. Returns the bytes of the plan that each rank is sent, of the busiest control
/// connection, and of the heap for each rank.
fn costs(ranks: usize) -> [usize; 3] {
    let (plan, report, network) = run(ranks, 5, &[("interval", "2"), ("kill", "host:n5@3")]);
    assert_eq!((report.verified, report.recoveries[0].kind), (Some(true), Rung::Local));
    assert!((0..ranks).filter(|&rank| report.steps_repeated[rank] > 0).eq(20..24));
    let busiest = network.lock().control_bytes.values().copied().max().unwrap();
    [serde_json::to_vec(&*plan).unwrap().len(), busiest, HEAP.get().1 as usize / ranks]
}

#[test]
fn a_job_of_1024_ranks_recovers_at_the_cost_to_each_rank_of_one_of_64() {
    let (small, large) = (costs(64), costs(1024));
    println!("bytes of plan, control traffic and heap for a rank: {small:?}, then {large:?}");
    for (small, large) in small.into_iter().zip(large) {
        assert!(large < small * 5 / 4, "{small} bytes grew to {large}");
    }
}

/// Each run adds one thing to the run before, and the difference is what that costs.
#[test]
#[ignore = "a measurement, for bench-scripts/scale.sh"]
fn costs_up_to_16384_ranks() {
    println!(
        "| Ranks | For each rank | Packets | Control messages | Their bytes | Heap, KiB | µs |"
    );
    for ranks in [64, 1024, 16384] {
        let mut before = [0.0; 4];
        for (added, steps, flags) in [
            ("start, three steps and end", 3, &[("interval", "9")][..]),
            ("a step", 4, &[("interval", "9")]),
            ("a checkpoint", 4, &[("interval", "3")]),
            ("a host's recovery", 4, &[("interval", "3"), ("kill", "host:n5@3")]),
        ] {
            let start = cpu_time::of_thread();
            let (_, report, network) = run(ranks, steps, flags);
            assert_eq!(report.verified, Some(true));
            let (network, time) = (network.lock(), cpu_time::of_thread() - start);
            let [packets, messages] = network.counts;
            let totals = [
                packets,
                messages,
                network.control_bytes.values().sum(),
                time.as_micros() as usize,
            ];
            let each = totals.map(|total| total as f64 / ranks as f64);
            let [packets, messages, bytes, time] = [0, 1, 2, 3].map(|i| each[i] - before[i]);
            let heap = HEAP.get().1 as usize / ranks / 1024;
            println!(
                "| {ranks} | {added} | {packets:.1} | {messages:.1} | {bytes:.0} | {heap} | {time:.0} |"
            );
            before = each;
        }
    }
}
