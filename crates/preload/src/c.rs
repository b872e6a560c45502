//! C's strings and arrays.

use std::ffi::{CStr, c_char};

/// `text` as a C string in an array, cut short if it must be.
pub fn c_text<const N: usize>(text: &str) -> [c_char; N] {
    let mut array = [0; N];
    array[..N - 1].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
    array
}

/// # Safety
/// `pointer` is null or a C string that outlives the result.
pub unsafe fn text<'a>(pointer: *const c_char) -> Option<&'a str> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?.to_str().ok()
}

/// Copies `text` and a NUL to a buffer, if they fit.
///
/// # Safety
/// `buffer` has room for `room` bytes.
pub unsafe fn store(text: &str, buffer: *mut c_char, room: usize) -> bool {
    let fits = text.len() < room && !buffer.is_null();
    if fits {
        // SAFETY: the caller's promise, and the test above.
        unsafe {
            buffer.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
            buffer.add(text.len()).write(0);
        }
    }
    fits
}

/// The `count` items at `start`, which may be null if there are none. `None` if they cannot exist.
///
/// # Safety
/// They must be valid for `'a`.
#[inline]
pub unsafe fn items<'a, T>(start: *const T, count: usize) -> Option<&'a [T]> {
    match count {
        0 => Some(&[]),
        _ if start.is_null() || count > i32::MAX as usize => None,
        // SAFETY: the caller's promise.
        _ => Some(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}
