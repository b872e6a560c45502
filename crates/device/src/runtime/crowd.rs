//! Sharing a processor with other threads that want it.

use std::time::{Duration, Instant};

/// A yield that takes this long has let another thread run. A peer may need no longer to answer.
const CROWDED: Duration = Duration::from_nanos(2500);

/// Yields the processor, and says whether another thread took it.
#[cold]
pub fn give_way() -> bool {
    let start = Instant::now();
    rustix::thread::sched_yield();
    start.elapsed() > CROWDED
}
