//! The process's one engine: its lock, its start on first use, and forks.

mod helper;

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(crate) use helper::Helper;

use verbsim_shm::lock::{Mutex, MutexGuard};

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

static STATE: Mutex<State> = Mutex::new(State { engine: None, heritage: None });
static MAIN_THREAD_ENDED: AtomicBool = AtomicBool::new(false);
static SPIN: AtomicU32 = AtomicU32::new(SPIN_ALONE);

thread_local! {
    static HELD_FOR_FORK: RefCell<Option<MutexGuard<'static, State>>> = const { RefCell::new(None) };
}

#[inline]
fn state() -> MutexGuard<'static, State> {
    STATE.lock()
}

/// The engine, for one thread. Nothing may block while it is held.
pub struct Guard(MutexGuard<'static, State>);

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
#[inline]
pub fn lock() -> Result<Guard> {
    let state = state();
    if state.engine.is_some() { Ok(Guard(state)) } else { start(state) }
}

/// The engine, if it has started and no thread keeps it for long.
pub(crate) fn try_lock() -> Option<Guard> {
    crate::diagnosis::lock(&STATE).filter(|state| state.engine.is_some()).map(Guard)
}

#[cold]
fn start(held: MutexGuard<'static, State>) -> Result<Guard> {
    static FORK_HANDLERS: Once = Once::new();
    // A forking thread takes libc's lock and then ours, so ours is not held here.
    drop(held);
    FORK_HANDLERS.call_once(|| verbsim_shm::process::around_fork(before_fork, in_parent, in_child));
    let mut state = state();
    if state.engine.is_none() {
        let mut engine = Engine::attach()?;
        if let Some(heritage) = state.heritage.take() {
            engine.inherit(heritage)?;
        }
        engine.follow_faults();
        state.engine = Some(engine);
    }
    Ok(Guard(state))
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
        let mut state = state();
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
    if let Ok(Some(mut state)) = HELD_FOR_FORK.try_with(RefCell::take)
        && let Some(mut engine) = state.engine.take()
    {
        if let Some(pages) = engine.core.keys.shared.take() {
            pages.leave();
        }
        state.heritage = Some(engine.bequeath());
    }
}

/// Hands up to `most` completions to `take`. A thread that keeps finding none gives way to others.
#[inline]
pub fn poll_cq(cq: Id<Cq>, most: usize, mut take: impl FnMut(&Completion)) -> Result<usize> {
    let mut engine = lock()?;
    let count = engine.poll_cq(cq, most, &mut take)?;
    let idle = engine.core.agenda.idle_polls;
    if idle >= SPIN.load(Relaxed) && idle.is_multiple_of(SPIN_CROWDED) {
        engine.serve_lazy();
        engine.finish();
        drop(engine);
        give_way();
        if count == 0 {
            // Much may have happened meanwhile, and the caller acts on "nothing" as on fresh news.
            return lock()?.poll_cq(cq, most, take);
        }
    }
    Ok(count)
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
