//! Descriptors that verbsim keeps inside another program.
//!
//! Programs close every descriptor they did not open. The preload library's hooks spare these.

use std::ops::{Deref, DerefMut, RangeInclusive};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getpid, getrlimit};

/// The numbers of all live [`Hidden`] descriptors.
pub static HIDDEN: FdSet = FdSet::new();

/// A descriptor, or a file or socket that owns one, which the program cannot close or replace.
#[derive(Debug)]
pub struct Hidden<T: AsFd = OwnedFd>(T);

impl<T: AsFd + From<OwnedFd>> Hidden<T> {
    /// Also moves it above the low numbers that programs pick for `dup2` or expect from `open`.
    pub fn new(file: impl Into<OwnedFd>) -> Self {
        let fd = file.into();
        let floor = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1024) / 2;
        Self::in_place(rustix::io::fcntl_dupfd_cloexec(&fd, floor as RawFd).unwrap_or(fd).into())
    }
}

impl<T: AsFd> Hidden<T> {
    /// Hides a descriptor under the number that it has.
    pub fn in_place(file: T) -> Self {
        HIDDEN.insert(file.as_fd().as_raw_fd());
        Self(file)
    }
}

impl<T: AsFd> Drop for Hidden<T> {
    fn drop(&mut self) {
        HIDDEN.remove(self.0.as_fd().as_raw_fd());
    }
}

impl<T: AsFd> Deref for Hidden<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsFd> DerefMut for Hidden<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: AsFd> AsFd for Hidden<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The process and the thread of the [`Intake`], or 0.
static INTAKE: AtomicU64 = AtomicU64::new(0);

/// The helper thread is receiving descriptors, which it has yet to hide or close. The program cannot
/// know of them, so its calls that close descriptors wait until this is dropped.
pub struct Intake(());

impl Intake {
    pub fn begin() -> Self {
        INTAKE.store(Self::caller(), SeqCst);
        Self(())
    }

    fn caller() -> u64 {
        let [process, thread] = [getpid(), rustix::thread::gettid()].map(|id| id.as_raw_nonzero());
        (process.get() as u64) << 32 | thread.get() as u64
    }

    #[inline]
    pub fn is_open() -> bool {
        INTAKE.load(SeqCst) != 0
    }

    /// The wait is bounded, since the helper may need a lock that the caller holds.
    pub fn wait() {
        const PATIENCE: Duration = Duration::from_secs(1);
        let (taker, caller, start) = (INTAKE.load(SeqCst), Self::caller(), Instant::now());
        // A child has a copy of the mark, and no such thread.
        let is_sibling = taker != caller && taker >> 32 == caller >> 32;
        while is_sibling && Self::is_open() {
            if start.elapsed() > PATIENCE {
                return INTAKE.store(0, SeqCst);
            }
            let _ = rustix::thread::nanosleep(&rustix::fs::Timespec { tv_sec: 0, tv_nsec: 20_000 });
        }
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        INTAKE.store(0, SeqCst);
    }
}

/// Descriptor numbers below Linux's default ceiling, 2^20. A signal handler may use the set.
pub struct FdSet {
    /// No member has ever reached this number. Testing it first keeps `words` out of memory.
    end: AtomicI32,
    words: [AtomicU64; 1 << 14],
}

impl FdSet {
    pub const fn new() -> Self {
        Self { end: AtomicI32::new(0), words: [const { AtomicU64::new(0) }; 1 << 14] }
    }

    #[inline]
    fn place(&self, fd: RawFd) -> Option<(&AtomicU64, u64)> {
        Some((self.words.get(fd as usize / 64)?, 1 << (fd as usize % 64)))
    }

    /// Returns whether the number is in range.
    pub fn insert(&self, fd: RawFd) -> bool {
        let Some((word, bit)) = self.place(fd) else { return false };
        word.fetch_or(bit, Relaxed);
        self.end.fetch_max(fd + 1, Relaxed);
        true
    }

    pub fn remove(&self, fd: RawFd) {
        if let Some((word, bit)) = self.place(fd) {
            word.fetch_and(!bit, Relaxed);
        }
    }

    #[inline]
    pub fn contains(&self, fd: RawFd) -> bool {
        fd < self.end.load(Relaxed)
            && self.place(fd).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0)
    }

    /// The members in a range, in ascending order.
    pub fn within(&self, range: RangeInclusive<RawFd>) -> impl Iterator<Item = RawFd> {
        let last = (self.end.load(Relaxed) - 1).min(*range.end());
        (*range.start()..=last).filter(|&fd| self.contains(fd))
    }
}

impl Default for FdSet {
    fn default() -> Self {
        Self::new()
    }
}

#[test]
fn an_intake_holds_up_other_threads_and_not_its_own() {
    let intake = Intake::begin();
    Intake::wait();
    assert!(Intake::is_open());
    let other = std::thread::spawn(|| {
        Intake::wait();
        Intake::is_open()
    });
    std::thread::sleep(Duration::from_millis(20));
    drop(intake);
    assert!(!other.join().unwrap());
}
