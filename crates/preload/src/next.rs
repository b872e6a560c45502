//! Finding the definition that one of our hooks hides.

use std::ffi::{CStr, c_int, c_long, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::barrier::{errno, set_errno};

/// The version of glibc's oldest symbols. `dlsym` overlooks those kept only for old programs.
const OLDEST: &CStr = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };

/// Before glibc 2.36, `dlsym(RTLD_NEXT)` finds the oldest version of these, which behaves otherwise.
const PREFERRED: [(&CStr, &CStr); 3] =
    [(c"realpath", c"GLIBC_2.3"), (c"glob", c"GLIBC_2.27"), (c"glob64", c"GLIBC_2.27")];

/// A function of a library after ours in the search order, looked up on first use.
pub struct Next {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Next {
    /// `name` ends with a NUL.
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else {
            panic!("a symbol's name must end with a NUL");
        };
        Self { name, address: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn address(&self) -> usize {
        match self.address.load(Relaxed) {
            0 => self.resolve(),
            address => address,
        }
    }

    #[cold]
    fn resolve(&self) -> usize {
        let saved = errno();
        let found = |symbol: *mut c_void| (!symbol.is_null()).then_some(symbol as usize);
        let versioned = |version: &CStr| {
            // SAFETY: both are C strings.
            found(unsafe { libc::dlvsym(libc::RTLD_NEXT, self.name.as_ptr(), version.as_ptr()) })
        };
        // SAFETY: the name is a C string.
        let plain = found(unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) });
        let oldest = || versioned(OLDEST);
        let address = match PREFERRED.iter().find(|(name, _)| *name == self.name) {
            Some((_, version)) if plain == oldest() => versioned(version).or(plain),
            _ => plain.or_else(oldest),
        };
        let address = address.unwrap_or_else(|| substitute(self.name));
        self.address.store(address, Relaxed);
        set_errno(saved);
        address
    }
}

extern "C" fn missing() -> isize {
    set_errno(libc::ENOSYS);
    -1
}

/// Before glibc 2.33 these are not in libc.so but linked into each caller, which for our own code
/// would be our hook.
fn substitute(name: &CStr) -> usize {
    extern "C" fn fstatat(directory: c_int, path: usize, status: usize, flags: c_int) -> c_long {
        // SAFETY: the kernel checks every argument.
        unsafe { libc::syscall(libc::SYS_newfstatat, directory, path, status, flags) }
    }
    extern "C" fn stat(path: usize, status: usize) -> c_long {
        fstatat(libc::AT_FDCWD, path, status, 0)
    }
    extern "C" fn lstat(path: usize, status: usize) -> c_long {
        fstatat(libc::AT_FDCWD, path, status, libc::AT_SYMLINK_NOFOLLOW)
    }
    extern "C" fn fstat(fd: c_int, status: usize) -> c_long {
        fstatat(fd, c"".as_ptr() as usize, status, libc::AT_EMPTY_PATH)
    }
    let name = name.to_bytes();
    let function = match name.strip_suffix(b"64").unwrap_or(name) {
        b"fstatat" => fstatat as *const (),
        b"stat" => stat as _,
        b"lstat" => lstat as _,
        b"fstat" => fstat as _,
        _ => missing as _,
    };
    function as usize
}
