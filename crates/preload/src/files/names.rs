//! Functions that give paths back, or change what relative ones mean.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::filter::{At, Plain, cwd_changed, may_be_ours};
use super::place::{Place, redirect};
use crate::hook;
use crate::hook::{Call, Step};

hook!(readlink, __readlink_chk => redirect::<Plain>, if may_be_ours::<Plain>);
hook!(readlinkat, __readlinkat_chk => redirect::<At>, if may_be_ours::<At>);
hook!(realpath, __realpath_chk, canonicalize_file_name => resolve, if may_be_ours::<Plain>);
hook!(chdir => change_directory);
hook!(fchdir => change_to_descriptor);
hook!(glob, glob64 => expand, if may_be_ours::<Plain>);

fn resolve(call: &mut Call) -> Step {
    let Some(place) = Place::of::<Plain>(call) else { return Step::Next };
    let resolved = place.forward::<Plain>(call) as *mut c_char;
    if !resolved.is_null() {
        // SAFETY: libc returned a writable C string, and its end moves to its start.
        unsafe {
            let bytes = CStr::from_ptr(resolved).to_bytes();
            let (skipped, length) = (place.root_length(bytes), bytes.len() + 1);
            resolved.copy_from(resolved.add(skipped), length - skipped);
        }
    }
    Step::Return(resolved as isize)
}

fn change_directory(call: &mut Call) -> Step {
    match may_be_ours::<Plain>(call).then(|| Place::of::<Plain>(call)).flatten() {
        Some(place) => {
            let result = place.forward::<Plain>(call);
            cwd_changed();
            Step::Return(result)
        }
        None => change_to_descriptor(call),
    }
}

fn change_to_descriptor(call: &mut Call) -> Step {
    // SAFETY: the arguments are the program's own.
    let result = unsafe { call.forward() };
    cwd_changed();
    Step::Return(result)
}

/// glibc's `glob_t`, whose functions the `libc` crate keeps private.
#[repr(C)]
struct Glob {
    count: usize,
    paths: *mut *mut c_char,
    offset: usize,
    flags: c_int,
    /// `closedir`, `readdir`, `opendir`, `lstat` and `stat`.
    functions: [*const c_void; 5],
}

/// `glob` reads directories by calls inside libc, unless it is given functions to use.
fn expand(call: &mut Call) -> Step {
    let (flags, glob): (c_int, *mut Glob) = (call.arg(1), call.arg(3));
    if flags & libc::GLOB_ALTDIRFUNC != 0 || glob.is_null() {
        return Step::Next;
    }
    call.set_arg(1, (flags | libc::GLOB_ALTDIRFUNC) as usize);
    // SAFETY: the program lends its `glob_t`, and the functions have the types that glibc expects.
    unsafe {
        (*glob).functions = [
            libc::closedir as _,
            libc::readdir as _,
            libc::opendir as _,
            libc::lstat as _,
            libc::stat as _,
        ];
        let result = call.forward();
        (*glob).flags &= !libc::GLOB_ALTDIRFUNC;
        Step::Return(result)
    }
}
