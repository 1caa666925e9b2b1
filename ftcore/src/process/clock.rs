//! The real clocks, and what memory costs on this host.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use ftcore_os::cpu_time;
use ftcore_os::huge_pages::time_per_fresh_mib;
use ftcore_proto::hash;
use ftcore_proto::rank::RankState;

use super::memory;
use super::supervisor::SupervisorConnection;
use crate::driver::Clock;
use crate::meters::{ByteCosts, MemoryMeter};

/// The least of a few tries, the first of which warms the cache.
static TIME_PER_HASHED_MIB: LazyLock<Duration> = LazyLock::new(|| {
    let bytes = vec![1; (1 << 20) / 8];
    let tries = (0..3).map(|_| {
        let start = cpu_time::of_thread();
        black_box(hash::of_bytes(black_box(&bytes)));
        cpu_time::of_thread() - start
    });
    tries.min().unwrap_or_default() * 8
});

pub(super) struct SystemClock(pub &'static SupervisorConnection);

impl Clock for SystemClock {
    fn now(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn cpu(&self) -> Duration {
        cpu_time::of_process()
    }

    fn byte_costs(&self) -> ByteCosts {
        ByteCosts { fresh: time_per_fresh_mib(), handled: *TIME_PER_HASHED_MIB }
    }

    fn memory_meter(&self, state: &RankState) -> Option<MemoryMeter> {
        let wanted = memory::watch(self.0);
        state.pool().set_relief(memory::relieve_pool);
        Some(MemoryMeter::new(state, wanted, memory::renew_reserve))
    }
}
