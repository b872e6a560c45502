//! Accesses to a program's memory that fail, instead of crashing it, where a page has gone.
//!
//! The routines are assembly leaves in one range of addresses. A handler for SIGSEGV and SIGBUS
//! makes a routine that faults return false, and passes every other signal on.

use std::ffi::{c_int, c_void};
use std::sync::{Once, OnceLock};
use std::{mem, ptr};

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod machine;

pub use machine::{copy, prefetch, prefetch_to_write};

unsafe extern "C" {
    /// Stores the last byte last, and once. Also the start of the range.
    fn verbsim_guarded_copy(to: *mut u8, from: *const u8, length: usize) -> bool;
    /// Copies whole cache lines, at least one, to an aligned address and past the caches.
    #[link_name = "verbsim_guarded_stream"]
    pub fn stream(to: *mut u8, from: *const u8, length: usize) -> bool;
    #[link_name = "verbsim_guarded_fetch_add"]
    pub fn fetch_add(word: *mut u64, add: u64, found: &mut u64) -> bool;
    #[link_name = "verbsim_guarded_compare_swap"]
    pub fn compare_swap(word: *mut u64, compare: u64, swap: u64, found: &mut u64) -> bool;
    /// Returns false. Also the end of the range.
    fn verbsim_guarded_fault() -> bool;
}

pub const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

static PREVIOUS: [OnceLock<libc::sigaction>; 2] = [const { OnceLock::new() }; 2];

/// Installs the handler, once. If the program replaces it later, faults are the program's.
pub fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        for (signal, previous) in SIGNALS.into_iter().zip(&PREVIOUS) {
            // SAFETY: zeros are a valid `sigaction`, and `handle` has the type that SA_SIGINFO needs.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut action);
                let _ = previous.set(action);
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags &= !libc::SA_RESETHAND;
                action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    });
}

unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` and `ucontext_t`.
    let (counter, fault) =
        unsafe { (machine::program_counter(&mut *context.cast()), (*info).si_code > 0) };
    let (start, end) =
        (verbsim_guarded_copy as *const () as usize, verbsim_guarded_fault as *const () as usize);
    if fault && (start..end).contains(&(*counter as usize)) {
        *counter = end as _;
        return;
    }
    let Some(previous) = PREVIOUS[usize::from(signal == libc::SIGBUS)].get() else { return };
    // SAFETY: the previous handler is called with the type that its flags declare.
    unsafe {
        if previous.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        match previous.sa_sigaction {
            libc::SIG_IGN if !fault => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                // A fault comes again when the handler returns; a signal that was sent does not.
                libc::signal(signal, libc::SIG_DFL);
                if !fault {
                    libc::raise(signal);
                }
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
        }
    }
}
