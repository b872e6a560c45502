//! Tables of objects, and names for them that are never reused.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Error, Result};

/// Runs on across a fork, so that the child's names differ from those it inherited.
static SERIAL: AtomicU32 = AtomicU32::new(1);

pub trait Object {
    const NAME: &'static str;
}

pub struct Id<T> {
    pub(crate) slot: u32,
    serial: NonZeroU32,
    kind: PhantomData<fn() -> T>,
}

impl<T> Id<T> {
    #[inline]
    pub fn to_bits(self) -> u64 {
        u64::from(self.serial.get()) << 32 | u64::from(self.slot)
    }

    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self::new(bits as u32, (bits >> 32) as u32)
    }

    #[inline]
    fn new(slot: u32, serial: u32) -> Self {
        Self { slot, serial: NonZeroU32::new(serial).unwrap_or(NonZeroU32::MAX), kind: PhantomData }
    }
}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial && self.slot == other.slot
    }
}

impl<T> Eq for Id<T> {}

impl<T> fmt::Debug for Id<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.slot, self.serial)
    }
}

/// Indexing is for names that the engine holds itself, which keep their objects alive.
pub(crate) struct Arena<T> {
    slots: Vec<Option<(Id<T>, T)>>,
    /// The slot that has been free longest is used first.
    free: VecDeque<u32>,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: VecDeque::new() }
    }
}

impl<T: Object> Arena<T> {
    /// The name for the next [`Self::insert`].
    pub fn vacancy(&self) -> Id<T> {
        let slot = self.free.front().copied().unwrap_or(self.slots.len() as u32);
        Id::new(slot, SERIAL.fetch_add(1, Ordering::Relaxed))
    }

    pub fn insert(&mut self, id: Id<T>, object: T) -> Id<T> {
        match self.free.pop_front() {
            Some(slot) => self.slots[slot as usize] = Some((id, object)),
            None => self.slots.push(Some((id, object))),
        }
        id
    }

    pub fn add(&mut self, object: T) -> Id<T> {
        self.insert(self.vacancy(), object)
    }

    #[inline]
    pub fn get(&self, id: Id<T>) -> Result<&T> {
        match self.slots.get(id.slot as usize) {
            Some(Some((held, object))) if held.serial == id.serial => Ok(object),
            _ => Err(Error::Stale(T::NAME)),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id<T>) -> Result<&mut T> {
        match self.find(id) {
            Some(object) => Ok(object),
            None => Err(Error::Stale(T::NAME)),
        }
    }

    /// [`Self::get_mut`], for a caller that has no use for the error.
    #[inline(always)]
    pub fn find(&mut self, id: Id<T>) -> Option<&mut T> {
        match self.slots.get_mut(id.slot as usize) {
            Some(Some((held, object))) if held.serial == id.serial => Some(object),
            _ => None,
        }
    }

    pub fn remove(&mut self, id: Id<T>) -> Result<T> {
        self.get(id)?;
        self.free.push_back(id.slot);
        self.slots[id.slot as usize].take().map(|(_, object)| object).ok_or(Error::Stale(T::NAME))
    }

    /// Whatever is in a slot now.
    #[inline]
    pub fn at(&self, slot: u32) -> Option<&T> {
        self.slots.get(slot as usize)?.as_ref().map(|(_, object)| object)
    }

    #[inline]
    pub fn at_mut(&mut self, slot: u32) -> Option<&mut T> {
        self.slots.get_mut(slot as usize)?.as_mut().map(|(_, object)| object)
    }

    pub fn id_at(&self, slot: u32) -> Option<Id<T>> {
        self.slots.get(slot as usize)?.as_ref().map(|(id, _)| *id)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten().map(|(_, object)| object)
    }

    pub fn select(&self, wanted: impl Fn(&T) -> bool) -> Vec<Id<T>> {
        self.slots
            .iter()
            .flatten()
            .filter(|(_, object)| wanted(object))
            .map(|(id, _)| *id)
            .collect()
    }
}

impl<T: Object> Index<Id<T>> for Arena<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id<T>) -> &T {
        self.at(id.slot).expect("an object outlives its users")
    }
}

impl<T: Object> IndexMut<Id<T>> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        self.at_mut(id.slot).expect("an object outlives its users")
    }
}
