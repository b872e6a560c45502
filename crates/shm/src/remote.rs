//! Copies to and from another process's memory, by the first way that the system allows.

use std::ffi::c_long;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::table::Table;
use crate::{Readable, Writable};

/// The most pieces in one [`Remote::write`] or [`Remote::read`].
pub const MAX_PIECES: usize = 128;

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

/// A way into one peer's memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    rung: Rung,
    /// The peer's helper thread. Unlike its pid, this names nothing after an `exec`.
    thread: u32,
}

impl Remote {
    /// Tries each rung from `best` down. A rung works if it reads the peer's secret where the peer
    /// says that it is, which also rules out a namesake in another pid namespace.
    pub fn probe(table: &Table, mem: Option<BorrowedFd>, best: Rung) -> Self {
        let thread = table.presence.thread().unwrap_or(0);
        let (address, secret) = table.presence.secret();
        let works = |&rung: &Rung| {
            let mut found = [0; 8];
            let piece = (Writable::from(&mut found[..]), address);
            let read = rung >= best && Self { rung, thread }.read(mem, &[piece]) == 8;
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

    /// Copies each piece to its address in the peer, in order. Gives the bytes copied.
    pub fn write(&self, mem: Option<BorrowedFd>, pieces: &[(Readable, u64)]) -> usize {
        self.copy(mem, [libc::SYS_process_vm_writev, libc::SYS_pwrite64], pieces.iter().copied())
    }

    pub fn read(&self, mem: Option<BorrowedFd>, pieces: &[(Writable, u64)]) -> usize {
        let pieces = pieces.iter().map(|(local, address)| (local.readable(), *address));
        self.copy(mem, [libc::SYS_process_vm_readv, libc::SYS_pread64], pieces)
    }

    /// The calls are raw, so that they are no cancellation points and no sanitizer sees them.
    fn copy<'a>(
        &self,
        mem: Option<BorrowedFd>,
        [vectored, plain]: [c_long; 2],
        pieces: impl Iterator<Item = (Readable<'a>, u64)>,
    ) -> usize {
        match (self.rung, mem) {
            (Rung::Vm, _) => {
                let mut lists = [[const { MaybeUninit::<libc::iovec>::uninit() }; MAX_PIECES]; 2];
                let mut count = 0;
                for (local, address) in pieces.take(MAX_PIECES) {
                    let iov_len = local.len();
                    lists[0][count].write(libc::iovec { iov_base: local.address() as _, iov_len });
                    lists[1][count].write(libc::iovec { iov_base: address as _, iov_len });
                    count += 1;
                }
                let (local, remote, thread) = (&lists[0], &lists[1], c_long::from(self.thread));
                // SAFETY: `count` entries of each list are set. The kernel checks the ranges, and
                // writes only to those that came as `Writable`.
                let copied =
                    unsafe { libc::syscall(vectored, thread, local, count, remote, count, 0usize) };
                copied.max(0) as usize
            }
            (Rung::Mem, Some(mem)) => {
                let mut total = 0;
                for (local, address) in pieces {
                    let file = c_long::from(mem.as_raw_fd());
                    // SAFETY: as above.
                    let copied = unsafe {
                        libc::syscall(plain, file, local.address(), local.len(), address)
                    };
                    total += copied.max(0) as usize;
                    if copied != local.len() as c_long {
                        break;
                    }
                }
                total
            }
            _ => 0,
        }
    }
}
