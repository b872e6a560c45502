//! The word that says whether a process wants its doorbell rung.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::sync::{AtomicU32, fence};

/// A sender publishes and then looks here; a sleeper arms this and then looks for work. The two
/// fences make at least one of them see the other.
#[derive(Default)]
#[repr(transparent)]
pub struct Bell(AtomicU32);

impl Bell {
    /// The caller must look for work once more before it sleeps.
    pub fn arm(&self) {
        self.0.store(1, Relaxed);
        fence(SeqCst);
    }

    #[inline]
    pub fn disarm(&self) {
        if self.0.load(Relaxed) != 0 {
            self.0.store(0, Relaxed);
        }
    }

    /// Whether the caller, having published work, must ring. Only one caller is told so.
    #[inline]
    pub fn claim(&self) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) != 0 && self.0.swap(0, Relaxed) != 0
    }
}
