//! `--share-pages`: which of this process's pages peers may map, and its mappings of theirs.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use rustix::pipe::{PipeFlags, pipe_with};
use verbsim_ipc::hidden::Hidden;
use verbsim_shm::pages;
use verbsim_shm::table::{KeyRecord, Table};

use crate::Memory;

/// A peer's mappings start afresh when there are this many.
const MAX_MAPPINGS: usize = 256;

/// The pages that this process has moved into its file.
pub(crate) struct SharedPages {
    file: Hidden,
    /// By the key of the region. They may overlap.
    ranges: Vec<(u32, Range<u64>)>,
    /// During a fork, a pipe that the child closes when it has its own copy.
    copied: Option<(OwnedFd, OwnedFd)>,
}

impl SharedPages {
    /// Without the file, peers copy as they would without the option.
    pub fn new(table: &Table) -> Option<Self> {
        let file: Hidden = Hidden::new(pages::create().ok()?);
        table.presence.offer_pages(pages::identify(file.as_fd()).ok()?);
        Some(Self { file, ranges: Vec::new(), copied: None })
    }

    /// Gives the addresses that peers may map.
    pub fn share(&mut self, key: u32, memory: &Memory) -> Range<u64> {
        let range = pages::whole_pages(memory);
        let shared = !range.is_empty()
            && pages::share(self.file.as_fd(), memory).unwrap_or_else(|_| {
                self.give_back(range.clone());
                false
            });
        if !shared {
            return 0..0;
        }
        self.ranges.push((key, range.clone()));
        range
    }

    pub fn unshare(&mut self, key: u32) {
        if let Some(index) = self.ranges.iter().position(|(held, _)| *held == key) {
            let (_, range) = self.ranges.swap_remove(index);
            self.give_back(range);
        }
    }

    /// Makes private the parts of `range` that no region covers.
    fn give_back(&mut self, range: Range<u64>) {
        self.ranges.sort_by_key(|(_, kept)| kept.start);
        let (file, mut start) = (self.file.as_fd(), range.start);
        for kept in self
            .ranges
            .iter()
            .map(|(_, kept)| kept.clone())
            .chain(std::iter::once(range.end..range.end))
        {
            let gap = start..kept.start.min(range.end);
            if !gap.is_empty() {
                let _ = pages::unshare(file, &gap).and_then(|()| pages::discard(file, &gap));
            }
            start = start.max(kept.end);
        }
    }

    pub fn expect_child(&mut self) {
        if !self.ranges.is_empty() {
            self.copied = pipe_with(PipeFlags::CLOEXEC).ok();
        }
    }

    /// Keeps the parent from changing or freeing the pages until the child has left them.
    pub fn await_child(&mut self) {
        if let Some((reader, writer)) = self.copied.take() {
            drop(writer);
            let _ = rustix::io::retry_on_intr(|| rustix::io::read(&reader, &mut [0]));
        }
    }

    /// Gives a forked child its own copy of every page, as if none had been shared.
    pub fn leave(self) {
        if !self.ranges.is_empty() {
            let _ = pages::unshare(self.file.as_fd(), &(0..u64::MAX));
        }
    }
}

/// This process's mappings of one peer's pages. A page keeps its place in the file, so a mapping
/// stays good for every later region at the same address.
#[derive(Default)]
pub(crate) struct PeerPages {
    /// `Some(None)` once the file has proved out of reach.
    file: Option<Option<Hidden>>,
    /// The last one used comes first.
    mappings: Vec<(Range<u64>, Memory)>,
}

impl PeerPages {
    /// The mapping of what `key` shares, and the peer's address of its first byte.
    #[inline]
    pub fn of(&mut self, table: &Table, key: &KeyRecord) -> Option<(&Memory, u64)> {
        let range = key.shared_start.load(Relaxed)..key.shared_end.load(Relaxed);
        if range.is_empty() {
            return None;
        }
        if self.mappings.first().is_none_or(|(mapped, _)| *mapped != range) {
            self.bring_forward(table, &range)?;
        }
        Some((&self.mappings[0].1, range.start))
    }

    fn bring_forward(&mut self, table: &Table, range: &Range<u64>) -> Option<()> {
        let index = match self.mappings.iter().position(|(mapped, _)| mapped == range) {
            Some(index) => index,
            None => {
                let open = || {
                    pages::open(table.presence.thread()?, table.presence.pages())
                        .ok()
                        .map(Hidden::new)
                };
                let memory =
                    pages::map(self.file.get_or_insert_with(open).as_ref()?.as_fd(), range).ok()?;
                if self.mappings.len() >= MAX_MAPPINGS {
                    self.mappings.clear();
                }
                self.mappings.push((range.clone(), memory));
                self.mappings.len() - 1
            }
        };
        self.mappings.swap(0, index);
        Some(())
    }
}
