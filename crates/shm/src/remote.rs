//! Copies to and from another process's memory, by the first way that the system allows.

use std::ffi::c_long;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::claim::{Claim, MAX_PIECES};
use crate::table::Table;
use crate::{Readable, Writable};

/// The ways to move the data of a WRITE or a READ, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rung {
    /// `process_vm_writev` and `process_vm_readv`.
    Vm,
    /// The peer's own descriptor for `/proc/self/mem`.
    Mem,
    /// Packets through the ring, which the peer executes.
    Ring,
}

impl Rung {
    pub fn name(self) -> &'static str {
        match self {
            Self::Vm => "vm",
            Self::Mem => "mem",
            Self::Ring => "ring",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Vm, Self::Mem, Self::Ring].into_iter().find(|rung| rung.name() == name)
    }
}

/// Local ranges, each with the address in the peer that it is copied to or from.
#[derive(Clone, Copy)]
pub enum Pieces<'a> {
    Out(&'a [(Readable<'a>, u64)]),
    In(&'a [(Writable<'a>, u64)]),
}

impl<'a> Pieces<'a> {
    fn iter(self) -> impl Iterator<Item = (Readable<'a>, u64)> {
        let (outward, inward) = match self {
            Self::Out(list) => (list, &[][..]),
            Self::In(list) => (&[][..], list),
        };
        let inward = inward.iter().map(|(local, address)| (local.readable(), *address));
        outward.iter().copied().chain(inward).take(MAX_PIECES)
    }
}

/// Whether the kernel moves a word of two or four bytes in one piece. On x86-64 it goes by bytes,
/// unless the processor has fast short string moves.
pub fn keeps_short_words_whole() -> bool {
    #[cfg(target_arch = "x86_64")]
    #[allow(unused_unsafe)]
    // SAFETY: every x86-64 processor has the instruction.
    let whole = unsafe { std::arch::x86_64::__cpuid_count(7, 0) }.edx & 1 << 4 != 0;
    #[cfg(not(target_arch = "x86_64"))]
    let whole = false;
    whole
}

/// A way into one peer's memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    rung: Rung,
    /// The peer's helper thread. Unlike its pid, this names nothing after an `exec`.
    thread: u32,
}

impl Remote {
    /// For a simulated process, whose memory is that of `thread`.
    pub fn simulated(rung: Rung, thread: u32) -> Self {
        Self { rung, thread }
    }

    /// Tries each rung from `best` down. A rung works if it reads the peer's secret where the peer
    /// says that it is, which also rules out a namesake in another pid namespace.
    pub fn probe(table: &Table, mem: Option<BorrowedFd>, best: Rung) -> Self {
        let thread = table.presence.thread().unwrap_or(0);
        let (address, secret) = table.presence.secret();
        let works = |&rung: &Rung| {
            let mut found = [0; 8];
            let list = [(Writable::from(&mut found[..]), address)];
            let (claim, pieces) = (Box::<Claim>::default(), Pieces::In(&list));
            let remote = Self { rung, thread };
            remote.stage(&claim, pieces);
            let read = rung >= best && remote.copy(mem, &claim, pieces) == 8;
            read && u64::from_ne_bytes(found) == secret
        };
        Self { rung: [Rung::Vm, Rung::Mem].into_iter().find(works).unwrap_or(Rung::Ring), thread }
    }

    #[inline]
    pub fn rung(&self) -> Rung {
        self.rung
    }

    /// Whether the peer is still the process that was probed.
    #[inline]
    pub fn reaches(&self, table: &Table) -> bool {
        table.presence.thread() == Some(self.thread)
    }

    /// Puts the ranges that the kernel will read in `claim`, where the peer can revoke them. They
    /// are never ranges of this process that the kernel writes to.
    pub fn stage(&self, claim: &Claim, pieces: Pieces) {
        claim.stage(pieces.iter().map(|(local, address)| match self.rung {
            Rung::Vm => (address, local.len()),
            _ => (local.address(), local.len()),
        }));
    }

    /// Copies the pieces that were staged, in order. Gives the bytes copied.
    ///
    /// The calls are raw, so that they are no cancellation points and no sanitizer sees them.
    pub fn copy(&self, mem: Option<BorrowedFd>, claim: &Claim, pieces: Pieces) -> usize {
        match (self.rung, mem) {
            (Rung::Vm, _) => self.copy_between(claim, pieces),
            (Rung::Mem, Some(mem)) => copy_through(mem, claim, pieces),
            _ => 0,
        }
    }

    fn copy_between(&self, claim: &Claim, pieces: Pieces) -> usize {
        let mut local = [const { MaybeUninit::<libc::iovec>::uninit() }; MAX_PIECES];
        let mut count = 0usize;
        for (piece, _) in pieces.iter() {
            local[count]
                .write(libc::iovec { iov_base: piece.address() as _, iov_len: piece.len() });
            count += 1;
        }
        let call = match pieces {
            Pieces::Out(_) => libc::SYS_process_vm_writev,
            Pieces::In(_) => libc::SYS_process_vm_readv,
        };
        let (local, remote, count) = (local.as_ptr() as u64, claim.vector(0) as u64, count as u64);
        let arguments = [self.thread as u64, local, count, remote, count, 0];
        // SAFETY: `count` entries of each list are set. The kernel checks the ranges, and writes
        // here only to those that came as `Writable`.
        unsafe { crate::bare::call(call, arguments) }.unwrap_or(0) as usize
    }
}

fn copy_through(mem: BorrowedFd, claim: &Claim, pieces: Pieces) -> usize {
    let (file, mut total) = (c_long::from(mem.as_raw_fd()), 0);
    for (index, (local, address)) in pieces.iter().enumerate() {
        // SAFETY: the kernel checks the ranges, and writes here only to one that came as `Writable`.
        let copied = unsafe {
            match pieces {
                Pieces::Out(_) => libc::syscall(
                    libc::SYS_pwritev,
                    file,
                    claim.vector(index),
                    1usize,
                    address,
                    0usize,
                ),
                Pieces::In(_) => {
                    libc::syscall(libc::SYS_pread64, file, local.address(), local.len(), address)
                }
            }
        };
        total += copied.max(0) as usize;
        if copied != local.len() as c_long {
            break;
        }
    }
    total
}
