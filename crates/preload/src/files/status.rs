//! The `stat` family, in which our device files look like character devices.

use std::ffi::{c_char, c_int};

use super::filter::{At, Form, Plain, Second, SecondAt, may_be_ours};
use super::place::{Place, redirect};
use crate::descriptor::{self, is_claimed, may_be_claimed};
use crate::hook;
use crate::hook::{Call, Step};

hook!(stat, stat64, lstat, lstat64 => by_path::<Plain>, if may_be_ours::<Plain>);
hook!(__xstat, __xstat64, __lxstat, __lxstat64 => by_path::<Second>, if may_be_ours::<Second>);
hook!(fstatat, fstatat64 => by_path::<At>, if concerns_us::<At>);
hook!(__fxstatat, __fxstatat64 => by_path::<SecondAt>, if concerns_us::<SecondAt>);
hook!(fstat, fstat64 => by_descriptor::<0>, if is_claimed);
hook!(__fxstat, __fxstat64 => by_descriptor::<1>, if |call| may_be_claimed(call.arg(1)));
hook!(statx => extended, if concerns_us::<At>);
hook!(
    access, eaccess, euidaccess, statfs, statfs64, statvfs, statvfs64, pathconf,
    getxattr, lgetxattr, listxattr, llistxattr
    => redirect::<Plain>, if may_be_ours::<Plain>
);
hook!(faccessat => redirect::<At>, if may_be_ours::<At>);
hook!(inotify_add_watch => redirect::<Second>, if may_be_ours::<Second>);

const DEVICE_MODE: u32 = libc::S_IFCHR | 0o666;

#[inline]
fn concerns_us<F: Form>(call: &Call) -> bool {
    may_be_ours::<F>(call) || may_be_claimed(F::directory(call))
}

/// Makes the call. Gives its result, and the file's number if it is a device that was found.
fn examine<F: Form>(call: &mut Call) -> Option<(isize, Option<(u32, u32)>)> {
    let path: *const c_char = call.arg(F::PATH);
    // SAFETY: a path that is not null is a C string.
    let (result, number) = if path.is_null() || unsafe { *path } == 0 {
        let number = descriptor::device_number(F::directory(call))?;
        // SAFETY: the arguments are the program's own.
        (unsafe { call.forward() }, Some(number))
    } else {
        let place = Place::of::<F>(call)?;
        (place.forward::<F>(call), place.device_number())
    };
    Some((result, number.filter(|_| result as c_int == 0)))
}

/// # Safety
/// libc has just filled `status`.
unsafe fn disguise(status: *mut libc::stat, (major, minor): (u32, u32)) {
    // SAFETY: the caller's promise.
    let status = unsafe { &mut *status };
    (status.st_mode, status.st_rdev, status.st_size) =
        (DEVICE_MODE, libc::makedev(major, minor), 0);
}

fn by_path<F: Form>(call: &mut Call) -> Step {
    let Some((result, number)) = examine::<F>(call) else { return Step::Next };
    if let Some(number) = number {
        // SAFETY: the call succeeded.
        unsafe { disguise(call.arg(F::PATH + 1), number) };
    }
    Step::Return(result)
}

fn by_descriptor<const FD: usize>(call: &mut Call) -> Step {
    let Some(number) = descriptor::device_number(call.arg(FD)) else { return Step::Next };
    // SAFETY: the arguments are the program's own, and the buffer is changed only on success.
    unsafe {
        let result = call.forward();
        if result as c_int == 0 {
            disguise(call.arg(FD + 1), number);
        }
        Step::Return(result)
    }
}

fn extended(call: &mut Call) -> Step {
    let Some((result, number)) = examine::<At>(call) else { return Step::Next };
    if let Some(number) = number {
        // SAFETY: the call succeeded, so libc has filled the buffer.
        let status = unsafe { &mut *call.arg::<*mut libc::statx>(4) };
        (status.stx_mode, status.stx_size) = (DEVICE_MODE as u16, 0);
        (status.stx_rdev_major, status.stx_rdev_minor) = number;
    }
    Step::Return(result)
}
