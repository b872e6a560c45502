//! The engine's helper thread must not keep a process alive when the program's own have ended.

use crate::hook;
use crate::hook::{Call, Step};

hook!(pthread_exit => note, if |_| rustix::thread::gettid() == rustix::process::getpid());

fn note(_: &mut Call) -> Step {
    verbsim_device::main_thread_ends();
    Step::Next
}
