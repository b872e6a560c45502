//! Giving this library to programs that load libibverbs with `dlopen`.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::hook::{Call, Step};
use crate::{hook, next};

hook!(dlopen => open);

fn open(call: &mut Call) -> Step {
    // If this call fails, no hook's first use may come between it and `dlerror`.
    next::resolve_all();
    if names_verbs(call) { substitute(call) } else { Step::Next }
}

fn names_verbs(call: &Call) -> bool {
    let path: *const c_char = call.arg(0);
    // SAFETY: a path that is not null is a C string.
    !path.is_null() && is_verbs(unsafe { CStr::from_ptr(path) }.to_bytes())
}

/// Also knows the copies that wheels bundle, such as `libibverbs-1a2b3c4d.so.1.14.44.0`.
fn is_verbs(path: &[u8]) -> bool {
    let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    let Some(mut rest) = file.strip_prefix(b"libibverbs") else { return false };
    if let Some(tagged) = rest.strip_prefix(b"-") {
        rest = &tagged[tagged.iter().take_while(|byte| byte.is_ascii_hexdigit()).count()..];
    }
    rest == b".so" || rest == b".so.1" || rest.starts_with(b".so.1.")
}

fn substitute(call: &mut Call) -> Step {
    let mut own = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `own` if it succeeds. The name lives as long as this library.
    unsafe {
        if libc::dladdr(substitute as _, own.as_mut_ptr()) != 0 {
            call.set_arg(0, own.assume_init().dli_fname as usize);
        }
    }
    Step::Next
}

#[cfg(test)]
mod tests {
    use super::is_verbs;

    #[test]
    fn only_names_of_libibverbs_are_redirected() {
        for name in ["libibverbs.so", "/lib/libibverbs.so.1", "libibverbs-0af3.so.1.14.44.0"] {
            assert!(is_verbs(name.as_bytes()), "{name}");
        }
        for name in ["libibverbs/libmlx5.so", "libibverbs.so.12", "libibverbs-shim.so", ""] {
            assert!(!is_verbs(name.as_bytes()), "{name}");
        }
    }
}
