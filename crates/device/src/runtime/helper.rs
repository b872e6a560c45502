//! The thread that makes progress while the program does not.
//!
//! While the program polls, the helper stands by: peers ring no doorbell, and it only checks now and
//! then, without the lock, that the polling goes on. Otherwise it sleeps until it is rung or a timer
//! ends.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use verbsim_ipc::hidden::Hidden;
use verbsim_shm::table::Table;

use super::{MAIN_THREAD_ENDED, state};
use crate::events::signal;
use crate::progress::List;
use crate::{Engine, Error, Result};

/// How long work waits for the helper to notice it.
const NAP: Duration = Duration::from_millis(2);
/// Each check interrupts the program, so they grow rarer while it goes on polling.
const LONGEST_NAP: Duration = Duration::from_millis(16);
/// After serving a program that makes no calls, the helper looks for more for this long.
const LINGER: Duration = Duration::from_micros(50);
/// A program that has polled this often since it armed a completion queue is not about to sleep.
const STILL_POLLING: u32 = 256;
/// How often it looks for the program's other threads once the main one has ended.
const LAST_THREAD_CHECK: Duration = Duration::from_millis(100);

const DOORBELL: u64 = 0;
const NOTICES: u64 = 1;
const SOCKETS: u64 = 2;
const ONCE: EventFlags = EventFlags::IN.union(EventFlags::ONESHOT);

struct Shared {
    epoll: Hidden,
    doorbell: Hidden,
    /// Set by the helper and cleared by a poll, which then does the periodic work.
    chores: AtomicBool,
}

pub(crate) struct Helper {
    shared: Arc<Shared>,
    /// It may sleep for longer than a nap.
    parked: bool,
    /// There has been work since its last pass, though the program may have done it all.
    wanted: bool,
    /// The bell has stopped being attended, so a pass must follow the next within a nap.
    look_again: bool,
}

/// What the helper does after a pass.
enum Next {
    Again,
    StandBy,
    Sleep(Option<Duration>),
}

impl Helper {
    pub fn start(table: &'static Table, notices: BorrowedFd) -> Result<Self> {
        let failed = Error::system("cannot make the helper thread's descriptors");
        let epoll = Hidden::new(epoll::create(CreateFlags::CLOEXEC).map_err(&failed)?);
        let doorbell = Hidden::new(
            eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(&failed)?,
        );
        // Edge triggering saves reading the doorbell, whose count never fills.
        epoll::add(
            &epoll,
            &doorbell,
            EventData::new_u64(DOORBELL),
            EventFlags::IN | EventFlags::ET,
        )
        .map_err(&failed)?;
        epoll::add(&epoll, notices, EventData::new_u64(NOTICES), EventFlags::IN)
            .map_err(&failed)?;
        let shared = Arc::new(Shared { epoll, doorbell, chores: AtomicBool::new(false) });
        let started = Arc::new(Barrier::new(2));
        let (own, announced) = (Arc::clone(&shared), Arc::clone(&started));
        verbsim_shm::process::spawn_quiet(c"verbsim", move || {
            table.presence.announce();
            announced.wait();
            run(&own);
        })
        .map_err(Error::system("cannot start the helper thread"))?;
        started.wait();
        let _never_attended = table.bell.0.arm();
        Ok(Self { shared, parked: true, wanted: false, look_again: false })
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.shared.doorbell.as_fd()
    }

    /// Wakes the helper, once, when this epoll set has an event.
    pub fn watch_sockets(&self, set: impl AsFd) -> rustix::io::Result<()> {
        epoll::add(&self.shared.epoll, set, EventData::new_u64(SOCKETS), ONCE)
    }

    /// Does so once more.
    pub fn heed_sockets(&self, set: impl AsFd) {
        let _ = epoll::modify(&self.shared.epoll, set, EventData::new_u64(SOCKETS), ONCE);
    }

    pub fn unwatch(&self, source: impl AsFd) {
        let _ = epoll::delete(&self.shared.epoll, source);
    }

    pub fn rouse(&mut self) {
        self.parked = false;
        signal(&self.shared.doorbell);
    }

    /// For the program's thread, when it has armed a bell that was attended.
    pub fn look_twice(&mut self) {
        self.look_again = true;
        self.rouse();
    }

    /// There is work that the helper must do within a nap, unless the program does it first.
    #[inline]
    pub fn keep_awake(&mut self) {
        self.wanted = true;
        if self.parked {
            self.rouse();
        }
    }

    #[inline]
    pub fn take_chores(&self) -> bool {
        self.shared.chores.load(Relaxed) && self.shared.chores.swap(false, Relaxed)
    }
}

/// Ends if its engine failed to start, or if it is the last thread, which ends the process.
fn run(shared: &Arc<Shared>) {
    let (mut next, mut worked) = (Next::Sleep(Some(Duration::ZERO)), None);
    let mut naps = 0;
    loop {
        let mut timeout = match next {
            Next::Again => Some(Duration::ZERO),
            Next::StandBy => Some((NAP * naps / 4).clamp(NAP, LONGEST_NAP)),
            Next::Sleep(timeout) => timeout,
        };
        if MAIN_THREAD_ENDED.load(Relaxed) {
            if verbsim_shm::process::thread_count() == Some(2) {
                return;
            }
            timeout = Some(timeout.map_or(LAST_THREAD_CHECK, |wait| wait.min(LAST_THREAD_CHECK)));
        }
        let events = verbsim_shm::socket::ready(shared.epoll.as_fd(), timeout);
        let (fired, timed_out) =
            (|source| events.clone().any(|it| it == source), events.clone().count() == 0);
        if timed_out && matches!(next, Next::StandBy) && !shared.chores.swap(true, Relaxed) {
            naps = (naps + 1).min(64);
            continue;
        }
        let mut state = state();
        let Some(engine) =
            state.engine.as_mut().filter(|e| Arc::ptr_eq(&e.core.helper.shared, shared))
        else {
            return;
        };
        engine.core.helper.parked = false;
        if fired(NOTICES) {
            engine.take_notices();
        }
        if fired(SOCKETS) {
            engine.core.wire.woke_helper();
        }
        next = engine.help(&mut worked);
        if !matches!(next, Next::StandBy) {
            naps = 0;
        }
        engine.core.heed_sockets(matches!(next, Next::StandBy));
        drop(state);
        if let Next::Again = next {
            rustix::thread::sched_yield();
        }
    }
}

impl Engine {
    /// `worked` is when the helper last had something to do.
    fn help(&mut self, worked: &mut Option<Instant>) -> Next {
        let unasked = self.core.helper.take_chores();
        let agenda = &mut self.core.agenda;
        let polling = mem::take(&mut agenda.polled) && !unasked;
        let (awaited, still_polling) =
            (agenda.armed_cqs > 0, agenda.polls_since_arming >= STILL_POLLING);
        let stand_by = polling && (!awaited || still_polling);
        let now = Instant::now();
        let lingering = !awaited && worked.is_some_and(|worked| now - worked < LINGER);
        let mut look_again = mem::take(&mut self.core.helper.look_again);
        if stand_by || lingering {
            self.core.table.bell.0.attend();
        } else {
            look_again |= self.core.table.bell.0.arm();
        }
        let taken = self.progress();
        // A socket that has more wakes the helper again, so there is no need to linger for it.
        self.take_from_sockets();
        self.serve_urgent();
        self.serve_lazy();
        self.finish_departures();
        let due = self.tick();
        self.finish();
        let agenda = &self.core.agenda;
        let blocked = agenda.count(List::Urgent) > 0;
        if taken > 0 {
            *worked = Some(Instant::now());
        }
        if stand_by {
            return Next::StandBy;
        }
        if taken > 0 || lingering {
            return Next::Again;
        }
        // Staying up for one more nap spares a program that is busy a system call with each post.
        let wanted = mem::take(&mut self.core.helper.wanted) && due.is_none();
        let busy = polling || wanted || worked.is_some_and(|worked| now - worked < NAP);
        let soon = busy || look_again || blocked || agenda.stalled || agenda.count(List::Lazy) > 0;
        let wait = due
            .map(|due| due.saturating_duration_since(now))
            .into_iter()
            .chain(soon.then_some(NAP))
            .min();
        self.core.helper.parked = wait.is_none_or(|wait| wait > NAP);
        Next::Sleep(wait)
    }
}
