//! The process's one engine: its lock, its start on first use, and forks.

mod helper;

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(crate) use helper::Helper;

use verbsim_shm::biased::{self, BiasedGuard, BiasedMutex};

use crate::context::Heritage;
use crate::sharing::SharedPages;
use crate::{Completion, Cq, Engine, Id, Result};

/// How many polls in a row may find nothing before the thread gives way: while it has its
/// processor to itself, and while others are waiting for it.
const SPIN_ALONE: u32 = 4096;
const SPIN_CROWDED: u32 = 16;
/// A yield that takes this long has let another thread run.
const CROWDED: Duration = Duration::from_micros(5);

struct State {
    engine: Option<Engine>,
    heritage: Option<Heritage>,
}

impl State {
    fn shared_pages(&mut self) -> Option<&mut SharedPages> {
        self.engine.as_mut()?.core.keys.shared.as_mut()
    }
}

static STATE: BiasedMutex<State> = BiasedMutex::new(State { engine: None, heritage: None });
static MAIN_THREAD_ENDED: AtomicBool = AtomicBool::new(false);
static SPIN: AtomicU32 = AtomicU32::new(SPIN_ALONE);

thread_local! {
    static HELD_FOR_FORK: RefCell<Option<BiasedGuard<State>>> = const { RefCell::new(None) };
}

#[inline(always)]
fn state() -> BiasedGuard<State> {
    STATE.lock()
}

/// The engine, for one thread. Nothing may block while it is held.
pub struct Guard(BiasedGuard<State>);

impl Deref for Guard {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        self.0.engine.as_ref().expect("a guard is made only for a running engine")
    }
}

impl DerefMut for Guard {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        self.0.engine.as_mut().expect("a guard is made only for a running engine")
    }
}

/// Takes the engine, and joins the fabric if this process has not yet.
#[inline(always)]
pub fn lock() -> Result<Guard> {
    let state = state();
    if state.engine.is_some() {
        return Ok(Guard(state));
    }
    // A forking thread takes libc's lock and then ours, so ours is not held while starting.
    drop(state);
    start()?;
    Ok(Guard(self::state()))
}

/// The engine, if it has started and no thread keeps it for long.
pub(crate) fn try_lock() -> Option<Guard> {
    crate::diagnosis::persist(|| STATE.try_lock()).filter(|state| state.engine.is_some()).map(Guard)
}

#[cold]
fn start() -> Result<()> {
    static FORK_HANDLERS: Once = Once::new();
    FORK_HANDLERS.call_once(|| verbsim_shm::process::around_fork(before_fork, in_parent, in_child));
    let mut state = state();
    if state.engine.is_none() {
        biased::allow_favourites();
        let mut engine = Engine::attach()?;
        if let Some(heritage) = state.heritage.take() {
            engine.inherit(heritage)?;
        }
        engine.follow_faults();
        state.engine = Some(engine);
    }
    Ok(())
}

/// The main thread is ending without `exit`, so the process ends with the program's last thread.
pub fn main_thread_ends() {
    MAIN_THREAD_ENDED.store(true, Relaxed);
    if let Some(engine) = &mut state().engine {
        engine.core.helper.rouse();
    }
}

extern "C" fn before_fork() {
    let _ = HELD_FOR_FORK.try_with(|held| {
        let mut state = STATE.lock_for_fork();
        if let Some(pages) = state.shared_pages() {
            pages.expect_child();
        }
        held.replace(Some(state))
    });
}

extern "C" fn in_parent() {
    if let Ok(Some(mut state)) = HELD_FOR_FORK.try_with(RefCell::take)
        && let Some(pages) = state.shared_pages()
    {
        pages.await_child();
    }
}

/// The child must not touch the parent's rings, nor keep its connections open.
extern "C" fn in_child() {
    MAIN_THREAD_ENDED.store(false, Relaxed);
    let Ok(Some(mut state)) = HELD_FOR_FORK.try_with(RefCell::take) else { return };
    state.forget_others();
    if let Some(mut engine) = state.engine.take() {
        if let Some(pages) = engine.core.keys.shared.take() {
            pages.leave();
        }
        state.heritage = Some(engine.bequeath());
    }
}

/// Hands up to `most` completions to `take`. A thread that keeps finding none gives way to others.
#[inline(always)]
pub fn poll_cq(cq: Id<Cq>, most: usize, take: impl FnMut(&Completion)) -> Result<usize> {
    let mut engine = lock()?;
    if engine.core.cqs.get(cq)?.is_empty() {
        let idle = engine.poll();
        if idle.is_multiple_of(SPIN_CROWDED) && idle >= SPIN.load(Relaxed) {
            engine.serve_lazy();
            engine.finish();
            drop(engine);
            give_way();
            // Much may have happened meanwhile, and the caller acts on "nothing" as on fresh news.
            engine = lock()?;
            engine.core.cqs.get(cq)?;
            engine.poll();
        }
    }
    Ok(engine.take_completions(cq, most, take))
}

#[cold]
fn give_way() {
    let start = Instant::now();
    rustix::thread::sched_yield();
    let spin = match start.elapsed() > CROWDED {
        true => SPIN_CROWDED,
        false => (SPIN.load(Relaxed) * 2).min(SPIN_ALONE),
    };
    SPIN.store(spin, Relaxed);
}
