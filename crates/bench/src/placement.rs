//! How far apart the two CPUs are. A hypervisor may move them from one second to the next, which
//! changes every figure that crosses between them several times over.

use std::sync::Barrier;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rustix::thread::{CpuSet, sched_setaffinity};
use serde::Serialize;

const TURNS: u32 = 20_000;
/// A cache line crosses sooner than this between processors that share a cache.
const FAR: Duration = Duration::from_nanos(120);
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    Near,
    Far,
}

impl Placement {
    pub fn name(self) -> &'static str {
        match self {
            Self::Near => "near",
            Self::Far => "far",
        }
    }

    fn of(cpus: [usize; 2]) -> Result<Self> {
        let (turn, ready) = (AtomicU32::new(0), Barrier::new(2));
        let play = |side: usize| -> Result<Duration> {
            let mut set = CpuSet::new();
            set.set(cpus[side]);
            let pinned = sched_setaffinity(None, &set);
            ready.wait();
            let start = Instant::now();
            for mine in (side as u32..TURNS).step_by(2) {
                while turn.load(Acquire) != mine {}
                turn.store(mine + 1, Release);
            }
            Ok(pinned.map(|()| start.elapsed() / TURNS)?)
        };
        let [first, second] = thread::scope(|scope| {
            let players = [0, 1].map(|side| scope.spawn(move || play(side)));
            players.map(|player| player.join().map_err(|_| anyhow!("the probe panicked")))
        });
        Ok(if first??.min(second??) < FAR { Self::Near } else { Self::Far })
    }

    /// Repeats `measure` until the CPUs are placed like this both before and after it.
    pub fn sample(self, cpus: [usize; 2], mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            if Self::of(cpus)? != self {
                thread::sleep(Duration::from_millis(100));
                continue;
            }
            let sample = measure()?;
            if Self::of(cpus)? == self {
                return Ok(sample);
            }
        }
        bail!("CPUs {cpus:?} were not {} for the length of a sample in {PATIENCE:?}", self.name())
    }
}
