//! Reading, writing, copying and closing descriptors.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::slice;

use verbsim_ipc::hidden::{HIDDEN, Intake};
use verbsim_shm::guard::deferral;

use crate::descriptor::{self, borrow, is_claimed, may_be_claimed};
use crate::hook;
use crate::hook::{Call, Step};
use crate::network::interfaces;

hook!(read, __read_chk => read, if is_claimed);
hook!(write => write, if is_claimed);
hook!(ioctl => ioctl, if |call| is_claimed(call) || interfaces::is_query(call));
hook!(close => close, if |call| is_special(call.arg(0)) || deferral::is_inside());
hook!(close_range => close_range);
hook!(closefrom => closefrom);
hook!(dup => duplicate, if is_claimed);
hook!(dup2, dup3 => duplicate_onto, if |call| is_claimed(call) || is_special(call.arg(1)));
hook!(fcntl, fcntl64 => duplicate, if |call| {
    is_claimed(call) && matches!(call.arg(1), libc::F_DUPFD | libc::F_DUPFD_CLOEXEC)
});

fn is_special(fd: RawFd) -> bool {
    may_be_claimed(fd) || HIDDEN.contains(fd) || Intake::is_open()
}

/// Lets the helper thread hide what it is receiving. Our own calls close only what they own.
fn await_intake() {
    if Intake::is_open() && !deferral::is_inside() {
        Intake::wait();
    }
}

/// The buffer of a `read` or `write`, unless it cannot be one.
fn buffer(call: &Call) -> Option<(*mut u8, usize)> {
    match (call.arg::<*mut u8>(1), call.arg::<usize>(2)) {
        (_, 0) => Some((std::ptr::dangling_mut(), 0)),
        (start, length) => (!start.is_null() && length as isize > 0).then_some((start, length)),
    }
}

fn read(call: &mut Call) -> Step {
    let Some(file) = descriptor::find(call.arg(0)) else { return Step::Next };
    let Some((start, length)) = buffer(call) else { return Step::Fail(libc::EFAULT) };
    // SAFETY: the caller of `read` lends this buffer.
    file.read(call, borrow(call.arg(0)), unsafe { slice::from_raw_parts_mut(start, length) })
}

fn write(call: &mut Call) -> Step {
    let Some(file) = descriptor::find(call.arg(0)) else { return Step::Next };
    let Some((start, length)) = buffer(call) else { return Step::Fail(libc::EFAULT) };
    // SAFETY: the caller of `write` lends this buffer.
    file.write(call, borrow(call.arg(0)), unsafe { slice::from_raw_parts(start, length) })
}

fn ioctl(call: &mut Call) -> Step {
    if interfaces::is_query(call) {
        return interfaces::query(call);
    }
    let request: u32 = call.arg(1);
    let any_file = [libc::FIONBIO, libc::FIOCLEX, libc::FIONCLEX].contains(&request.into());
    match descriptor::find(call.arg(0)) {
        Some(file) if !any_file => file.ioctl(call, borrow(call.arg(0)), request, call.arg(2)),
        _ => Step::Next,
    }
}

/// To the program, a hidden descriptor is not open.
fn close(call: &mut Call) -> Step {
    let fd = call.arg(0);
    await_intake();
    if HIDDEN.contains(fd) {
        return Step::Fail(libc::EBADF);
    }
    descriptor::release(fd..=fd);
    if deferral::is_inside() {
        // SAFETY: no argument is replaced. This is a call of our own, and so no cancellation point.
        return Step::Return(unsafe { call.forward() });
    }
    Step::Next
}

fn close_range(call: &mut Call) -> Step {
    let (first, last, flags): (u32, u32, u32) = (call.arg(0), call.arg(1), call.arg(2));
    if first > last || flags & !libc::CLOSE_RANGE_UNSHARE != 0 {
        return Step::Next;
    }
    await_intake();
    let clamp = |fd| RawFd::try_from(fd).unwrap_or(RawFd::MAX);
    descriptor::release(clamp(first)..=clamp(last));
    let mut start = first;
    for hidden in HIDDEN.within(clamp(first)..=clamp(last)).map(|fd| fd as u32) {
        if start < hidden {
            call.set_arg(0, start as usize);
            call.set_arg(1, hidden as usize - 1);
            // SAFETY: the range is part of the one that the program asked to close.
            if unsafe { call.forward() } as c_int != 0 {
                return Step::Return(-1);
            }
        }
        start = hidden + 1;
    }
    call.set_arg(0, start as usize);
    call.set_arg(1, last as usize);
    if start > last { Step::Return(0) } else { Step::Next }
}

fn closefrom(call: &mut Call) -> Step {
    let first = call.arg::<RawFd>(0).max(0);
    await_intake();
    descriptor::release(first..=RawFd::MAX);
    if let Some(highest) = HIDDEN.within(first..=RawFd::MAX).last() {
        for fd in (first..highest).filter(|&fd| !HIDDEN.contains(fd)) {
            // SAFETY: the program asked for this descriptor to be closed.
            unsafe { libc::syscall(libc::SYS_close, fd) };
        }
        call.set_arg(0, highest as usize + 1);
    }
    Step::Next
}

fn duplicate(call: &mut Call) -> Step {
    // SAFETY: the arguments are the program's own.
    let copy = unsafe { call.forward() } as RawFd;
    if copy >= 0 {
        descriptor::duplicate(call.arg(0), copy);
    }
    Step::Return(copy as isize)
}

fn duplicate_onto(call: &mut Call) -> Step {
    await_intake();
    // Linux gives EBUSY for a number that is taken by a file that the program cannot see yet.
    if HIDDEN.contains(call.arg(1)) { Step::Fail(libc::EBUSY) } else { duplicate(call) }
}
