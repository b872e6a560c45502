//! Verbs objects in safe Rust, and the engine that drives them.
//!
//! A process has one [`Engine`], behind [`lock`]. Objects are named by [`Id`]s, which fail cleanly
//! once their object is destroyed and in a forked child. A `cookie` is the caller's own name for an
//! object, which comes back in its events.

mod adapter;
mod address;
mod arena;
mod context;
mod cq;
mod device_memory;
pub mod diagnosis;
mod engine;
mod error;
mod events;
mod fabric;
mod faults;
mod fifo;
mod keys;
mod link;
mod moderation;
mod notices;
mod paging;
mod progress;
mod qp;
mod raw;
mod region;
mod reregister;
mod runtime;
mod sharing;
mod srq;
mod strict;
mod timers;
mod window;
mod wire;
mod xrc;

pub use verbsim_shm::Memory;
pub use verbsim_shm::remote::Rung;
pub use verbsim_transport::{
    Access, AddressVector, AttrMask, Bind, Completion, CompletionFlags, CompletionOpcode, Detail,
    GlobalRoute, Opcode, Path, QpAttr, SendFlags, SendRequest, Sge, Status,
};

pub use address::Ah;
pub use arena::Id;
pub use context::{Context, Pd};
pub use cq::{Channel, Cq, CqInit};
pub use device_memory::DeviceMemory;
pub use engine::Engine;
pub use error::{Error, Result};
pub use events::{AsyncEvent, EventKind, Subject};
pub use fabric::devices;
pub use keys::Key;
pub use paging::Advice;
pub use qp::{Capacity, Poster, Qp, QpInit};
pub use raw::{
    CounterKind, Counters, Flow, FlowActions, IndirectionTable, MAX_TABLE_SIZE, RawInit, WqState,
};
pub use reregister::Reregistration;
pub use runtime::{Guard, lock, main_thread_ends, poll_cq};
pub use srq::{Srq, SrqAttr, SrqInit};
pub use window::WindowType;
pub use xrc::Xrcd;
