//! The thread that makes progress while the program does not.
//!
//! While the program polls a shard, the helper stands by for it: peers ring no doorbell, and it only
//! checks now and then, without the lock, that the polling goes on. Otherwise it sleeps until it is
//! rung or a timer ends.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Barrier, OnceLock, Weak};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use verbsim_ipc::hidden::{Hidden, Intake};
use verbsim_link::Peer;
use verbsim_nic::finding::{Finding, Severity};
use verbsim_shm::lane::{Lane, Lanes};
use verbsim_shm::table::Table;

use super::crowd::give_way;
use super::outside::now;
use super::shard::{self, SHARDS, Shard};
use super::{Process, exit, notices};
use crate::diagnosis::publish;
use crate::{Error, Result};

/// How long work waits for the helper to notice it.
const NAP: Duration = Duration::from_millis(2);
/// Each check interrupts the program, so they grow rarer while it goes on polling.
const LONGEST_NAP: Duration = Duration::from_millis(16);
/// After serving a program that makes no calls, the helper looks for more for this long.
const LINGER: Duration = Duration::from_micros(50);
/// While it lingers and has a processor to itself, it keeps a shard for this long at a time.
const SPIN: Duration = Duration::from_micros(40);
/// It does not do so for this long after the program has had to wait for the shard.
const DEFERENCE: Duration = Duration::from_millis(1);
/// A program that has polled this often since it armed a completion queue is not about to sleep.
const STILL_POLLING: u32 = 256;
/// How often it tries again to take in a peer.
const MEETING_PERIOD: Duration = Duration::from_millis(10);
/// How often it looks for the program's other threads once the main one has ended.
const LAST_THREAD_CHECK: Duration = Duration::from_millis(100);

const DOORBELL: u64 = 0;
const NOTICES: u64 = 1;
const SOCKETS: u64 = 2;

pub struct Helper {
    epoll: Hidden,
    doorbell: Hidden,
    process: OnceLock<Weak<Process>>,
}

/// Tells a new helper which process it serves. If this is dropped instead, the thread ends.
pub struct Launch(Arc<Helper>);

impl Launch {
    pub fn serve(self, process: &Arc<Process>) {
        let _ = self.0.process.set(Arc::downgrade(process));
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        let _ = self.0.process.set(Weak::new());
    }
}

impl Helper {
    pub fn start(table: &'static Table, notices: BorrowedFd) -> Result<(Arc<Self>, Launch)> {
        let failed = Error::system("cannot make the helper thread's descriptors");
        let epoll = Hidden::new(epoll::create(CreateFlags::CLOEXEC).map_err(&failed)?);
        let doorbell =
            eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(&failed)?;
        let doorbell = Hidden::new(doorbell);
        // Edge triggering saves reading the doorbell, whose count never fills.
        let edge = EventFlags::IN | EventFlags::ET;
        epoll::add(&epoll, &doorbell, EventData::new_u64(DOORBELL), edge).map_err(&failed)?;
        epoll::add(&epoll, notices, EventData::new_u64(NOTICES), EventFlags::IN)
            .map_err(&failed)?;
        let helper = Arc::new(Self { epoll, doorbell, process: OnceLock::new() });
        let started = Arc::new(Barrier::new(2));
        let (own, announced) = (Arc::clone(&helper), Arc::clone(&started));
        verbsim_shm::process::spawn_quiet(c"verbsim", move || {
            table.presence.announce();
            announced.wait();
            run(&own, own.process.wait());
        })
        .map_err(Error::system("cannot start the helper thread"))?;
        started.wait();
        Ok((helper.clone(), Launch(helper)))
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
    }

    /// Has it look at a shard.
    pub fn call_for(&self, lane: Lane) {
        shard::seat(lane).signs.calling.store(true, SeqCst);
        self.wake();
    }

    pub fn call_for_all(&self) {
        shard::live().for_each(|lane| shard::seat(lane).signs.calling.store(true, SeqCst));
        self.wake();
    }

    /// Has it look at the first shard, once, when this epoll set has an event.
    pub fn heed(&self, sockets: BorrowedFd) -> Result<()> {
        let (key, once) = (EventData::new_u64(SOCKETS), EventFlags::IN | EventFlags::ONESHOT);
        epoll::modify(&self.epoll, sockets, key, once)
            .or_else(|_| epoll::add(&self.epoll, sockets, key, once))
            .map_err(Error::system("cannot watch a socket"))
    }

    pub fn unwatch(&self, source: impl AsFd) {
        let _ = epoll::delete(&self.epoll, source);
    }
}

/// What a shard's users and the helper tell each other under its lock.
pub struct Vigil {
    /// The helper may sleep for longer than a nap.
    pub is_parked: bool,
    /// Whether the program has polled since the helper last looked, and how often since it last
    /// armed a completion queue.
    polled: bool,
    polls_since_arming: u32,
    /// The bells have stopped being attended, so a look must follow the next within a nap.
    look_again: bool,
}

impl Vigil {
    pub fn new() -> Self {
        Self { is_parked: true, polled: false, polls_since_arming: 0, look_again: false }
    }

    #[inline(always)]
    pub fn note_poll(&mut self) {
        self.polled = true;
        self.polls_since_arming = self.polls_since_arming.saturating_add(1);
    }

    pub fn note_arming(&mut self, was_attended: bool) {
        self.polls_since_arming = 0;
        self.look_again |= was_attended;
    }
}

/// The helper's own notes on one shard.
#[derive(Default)]
struct Duty {
    /// Those whose bells are the shard's.
    lanes: Lanes,
    /// When to look again unasked.
    due: Option<Duration>,
    /// While it stands by, how often it has found the program still polling.
    naps: Option<u32>,
    /// When it last had something to do.
    worked: Option<Duration>,
    /// When it may next spin.
    spins_from: Duration,
}

/// Ends if the process leaves its fabric, or if this is the last thread, which ends the process.
fn run(helper: &Helper, process: &Weak<Process>) {
    let (mut duties, mut due) = (<[Duty; SHARDS]>::default(), Some(Duration::ZERO));
    loop {
        let mut timeout = due.map(|due| due.saturating_sub(now()));
        if exit::has_main_thread_ended() {
            if verbsim_shm::process::thread_count() == Some(2) {
                return;
            }
            timeout = Some(timeout.map_or(LAST_THREAD_CHECK, |wait| wait.min(LAST_THREAD_CHECK)));
        }
        let is_alone = timeout == Some(Duration::ZERO) && !give_way();
        let events = verbsim_shm::socket::ready(helper.epoll.as_fd(), timeout);
        let fired = |source| events.clone().any(|it| it == source);
        let Some(process) = process.upgrade() else { return };
        let pass = || {
            if fired(NOTICES) {
                let _intake = Intake::begin();
                notices::take(&process);
            }
            let table = process.site.me.table;
            let busy = duties.iter().filter(|duty| duty.is_lingering(now())).count();
            for lane in shard::live() {
                let duty = &mut duties[lane.index()];
                duty.attend(table, lane, lane == Lane::FIRST && fired(SOCKETS));
                if is_alone && busy == 1 {
                    duty.spin(lane);
                }
            }
            let retry = process.peers.retry().then(|| now() + MEETING_PERIOD);
            shard::live().filter_map(|lane| duties[lane.index()].due).chain(retry).min()
        };
        due = catch_unwind(AssertUnwindSafe(pass)).unwrap_or_else(|_| {
            give_up(&process);
            Some(now() + LAST_THREAD_CHECK)
        });
    }
}

/// After a panic nothing can be trusted to move, so nothing is left waiting for it, here or at a peer.
fn give_up(process: &Process) {
    let cause = "verbsim's helper thread panicked";
    process.site.me.table.trouble.give(Peer::BROKEN, cause);
    let finding = Finding::new(Severity::Error, "the device failed: IBV_EVENT_DEVICE_FATAL", cause);
    publish(finding.fix("this is a fault in verbsim; please report it"));
    let _ = catch_unwind(|| notices::fail_device(None));
}

impl Duty {
    /// Looks at a shard if it is time, or if someone has asked.
    fn attend(&mut self, table: &Table, lane: Lane, sockets_stir: bool) {
        let signs = &shard::seat(lane).signs;
        // Until the first look, its lanes are unknown.
        let is_rung = !self.lanes.contains(lane)
            || self.lanes.into_iter().any(|lane| table.bell(lane).is_rung());
        if !(signs.calling.swap(false, SeqCst) || is_rung || sockets_stir) {
            let Some(now) = self.due.map(|_| now()).filter(|&now| Some(now) >= self.due) else {
                return;
            };
            if let Some(naps) = self.naps.filter(|_| !signs.chores.swap(true, Relaxed)) {
                return self.stand_by(now, (naps + 1).min(64));
            }
        }
        if let Some(mut shard) = shard::at(lane) {
            if sockets_stir {
                shard.engine.sockets().woke_helper();
            }
            self.help(&mut shard, signs.chores.swap(false, Relaxed));
            shard.heed_sockets(self.naps.is_some());
        }
    }

    fn is_lingering(&self, now: Duration) -> bool {
        self.naps.is_none() && self.worked.is_some_and(|worked| now - worked < LINGER)
    }

    /// Takes packets as a polling program would, with no system call between them.
    fn spin(&mut self, lane: Lane) {
        let start = now();
        let may_spin = self.is_lingering(start) && start >= self.spins_from;
        let Some(mut shard) = may_spin.then(|| shard::at(lane)).flatten() else { return };
        for round in 1u32.. {
            if shard.0.is_wanted() {
                self.spins_from = start + DEFERENCE;
                break;
            }
            if shard.engine.progress() > 0 {
                let engine = &mut shard.engine;
                engine.nic.serve_urgent(&mut engine.link);
                self.worked = Some(start);
            }
            shard.engine.finish();
            if round.is_multiple_of(16) && now() - start > SPIN {
                break;
            }
        }
        self.worked = self.worked.map(|worked| if worked == start { now() } else { worked });
        self.due = Some(start);
    }

    fn stand_by(&mut self, now: Duration, naps: u32) {
        (self.naps, self.due) = (Some(naps), Some(now + (NAP * naps / 4).clamp(NAP, LONGEST_NAP)));
    }

    /// `unanswered` says that the program has not polled since it was last asked to do the chores.
    fn help(&mut self, shard: &mut Shard, unanswered: bool) {
        let (vigil, start) = (&mut shard.vigil, now());
        let polling = mem::take(&mut vigil.polled) && !unanswered;
        let awaited = shard.engine.nic.core.agenda.armed_cqs > 0;
        let stand_by = polling && (!awaited || vigil.polls_since_arming >= STILL_POLLING);
        let lingering = !awaited && self.worked.is_some_and(|worked| start - worked < LINGER);
        let mut look_again = mem::take(&mut vigil.look_again);
        self.lanes = shard.engine.lanes();
        if stand_by || lingering {
            self.lanes.for_each(|lane| shard.engine.site.me.table.bell(lane).attend());
        } else {
            look_again |= shard.arm_bells();
        }
        let engine = &mut shard.engine;
        if engine.link.is_behind() {
            engine.link.follow(&mut engine.nic);
        }
        let taken = engine.progress();
        // A socket that has more wakes the helper again, so there is no need to linger for it.
        engine.take_from_sockets();
        engine.nic.serve_urgent(&mut engine.link);
        engine.nic.core.agenda.hurried = false;
        let timer = engine.do_chores();
        engine.finish();
        let (now, agenda) = (now(), &mut engine.nic.core.agenda);
        let hurried = mem::take(&mut agenda.hurried);
        self.worked = if taken > 0 { Some(now) } else { self.worked };
        shard.vigil.is_parked = false;
        if stand_by {
            return self.stand_by(now, self.naps.unwrap_or(0));
        }
        self.naps = None;
        if taken > 0 || lingering || hurried {
            self.due = Some(now);
            return;
        }
        // Staying up for one more nap spares a program that is busy a system call with each post.
        let wanted = mem::take(&mut agenda.wanted) && timer.is_none();
        let busy = polling || wanted || self.worked.is_some_and(|worked| now - worked < NAP);
        let soon = busy || look_again || engine.is_waiting();
        // A timer that is over has a packet that finds no room, and the doorbell tells of room.
        let timer = timer.map(|timer| if timer < start { now + NAP } else { timer });
        self.due = timer.into_iter().chain(soon.then_some(now + NAP)).min();
        shard.vigil.is_parked = self.due.is_none_or(|due| due > now + NAP);
    }
}
