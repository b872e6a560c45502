//! The mutex for code that runs inside other programs.
//!
//! ThreadSanitizer sees this library's calls to `malloc` and `memcpy` but not the standard mutex,
//! and would report races between them. It is told of this one. A panic does not poison it.

use std::arch::global_asm;
use std::ops::{Deref, DerefMut};
use std::sync::{self, PoisonError, TryLockError};

// Stable Rust has no weak symbols. The loader leaves these null in a program with no sanitizer.
global_asm!(
    ".weak __tsan_acquire, __tsan_release",
    ".pushsection .data.rel.ro.verbsim_sanitizer, \"aw\"",
    ".globl verbsim_sanitizer",
    ".hidden verbsim_sanitizer",
    ".balign 8",
    "verbsim_sanitizer: .quad __tsan_acquire, __tsan_release",
    ".popsection",
);

#[repr(C)]
struct Sanitizer {
    acquire: Option<extern "C" fn(usize)>,
    release: Option<extern "C" fn(usize)>,
}

unsafe extern "C" {
    #[link_name = "verbsim_sanitizer"]
    safe static SANITIZER: Sanitizer;
}

pub(crate) fn is_sanitized() -> bool {
    SANITIZER.acquire.is_some()
}

#[derive(Default)]
pub struct Mutex<T>(sync::Mutex<T>);

pub struct MutexGuard<'a, T>(sync::MutexGuard<'a, T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard::new(self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(MutexGuard::new(guard)),
            Err(TryLockError::Poisoned(poisoned)) => Some(MutexGuard::new(poisoned.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

impl<'a, T> MutexGuard<'a, T> {
    #[inline]
    fn new(guard: sync::MutexGuard<'a, T>) -> Self {
        if let Some(acquire) = SANITIZER.acquire {
            acquire(&raw const *guard as usize);
        }
        Self(guard)
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(release) = SANITIZER.release {
            release(&raw const *self.0 as usize);
        }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
