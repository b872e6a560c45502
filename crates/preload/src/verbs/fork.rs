//! No page is pinned, so `fork` needs no preparation, as on Linux since 5.12.

use std::ffi::c_int;

use verbsim_abi::verbs::{IBV_FORK_UNNEEDED, ibv_fork_status};

#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> ibv_fork_status {
    IBV_FORK_UNNEEDED
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dontfork_range() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dofork_range() -> c_int {
    0
}
