//! A queue pair's reason for failing, left where its peer can read it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};

const MAX_BYTES: usize = 504;

#[repr(C)]
pub struct Testimony {
    /// Whose it is. 0 while it is written.
    qpn: AtomicU32,
    length: AtomicU32,
    text: [AtomicU8; MAX_BYTES],
}

impl Testimony {
    /// Keeps as much of `text` as fits.
    pub fn give(&self, qpn: u32, text: &str) {
        self.qpn.swap(0, Acquire);
        self.text.iter().zip(text.bytes()).for_each(|(place, byte)| place.store(byte, Relaxed));
        self.length.store(text.len() as u32, Relaxed);
        self.qpn.store(qpn, Release);
    }

    /// `None` if it is another queue pair's.
    pub fn read(&self, qpn: u32) -> Option<String> {
        let is_there = || self.qpn.load(Acquire) == qpn;
        let length = is_there().then(|| self.length.load(Relaxed) as usize)?;
        let bytes: Vec<_> = self.text.iter().take(length).map(|byte| byte.load(Acquire)).collect();
        is_there().then(|| String::from_utf8_lossy(&bytes).into())
    }
}
