//! What librdmacm borrows from libibverbs to talk to the kernel: sysfs reads and structure copies.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::{fs, ptr};

use verbsim_abi::verbs::*;

use crate::barrier::{guard, set_errno};

/// Assigns fields of the same name, whatever the width that each side gives them.
macro_rules! copy {
    ($to:expr, $from:expr; $($field:ident),*) => { $($to.$field = $from.$field as _;)* };
}

/// The fields of a path record besides its GIDs.
macro_rules! copy_path {
    ($to:expr, $from:expr) => {
        copy!($to, $from; dlid, slid, raw_traffic, flow_label, hop_limit, traffic_class, reversible,
            numb_path, pkey, sl, mtu_selector, mtu, rate_selector, rate, packet_life_time_selector,
            packet_life_time, preference)
    };
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Reads a file without its final newline, and returns its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_read_sysfs_file(
    directory: *const c_char,
    file: *const c_char,
    buffer: *mut c_char,
    size: usize,
) -> c_int {
    guard(-1, || {
        // SAFETY: the caller passes two C strings.
        let [directory, file] = [directory, file].map(|text| unsafe { CStr::from_ptr(text) });
        let path = [directory.to_bytes(), b"/", file.to_bytes()].concat();
        // A failure leaves its errno.
        let Ok(content) = fs::read(OsStr::from_bytes(&path)) else { return -1 };
        let content = content.strip_suffix(b"\n").unwrap_or(&content);
        if content.len() >= size {
            set_errno(libc::EOVERFLOW);
            return -1;
        }
        // SAFETY: the caller's buffer has `size` bytes, which is more than the content's length.
        unsafe {
            ptr::copy_nonoverlapping(content.as_ptr().cast(), buffer, content.len());
            buffer.add(content.len()).write(0);
        }
        content.len() as c_int
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_copy_ah_attr_from_kern(to: &mut ibv_ah_attr, from: &ib_uverbs_ah_attr) {
    to.grh.dgid.raw = from.grh.dgid;
    copy!(to.grh, from.grh; flow_label, sgid_index, hop_limit, traffic_class);
    copy!(to, from; dlid, sl, src_path_bits, static_rate, is_global, port_num);
}

/// Leaves `qp_state` alone: librdmacm has put there the state that it asked about.
#[unsafe(no_mangle)]
extern "C" fn ibv_copy_qp_attr_from_kern(to: &mut ibv_qp_attr, from: &ib_uverbs_qp_attr) {
    copy!(to, from; cur_qp_state, path_mtu, path_mig_state, qkey, rq_psn, sq_psn, dest_qp_num,
        qp_access_flags, pkey_index, alt_pkey_index, en_sqd_async_notify, sq_draining, max_rd_atomic,
        max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry, alt_port_num,
        alt_timeout);
    copy!(to.cap, from; max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data);
    ibv_copy_ah_attr_from_kern(&mut to.ah_attr, &from.ah_attr);
    ibv_copy_ah_attr_from_kern(&mut to.alt_ah_attr, &from.alt_ah_attr);
}

#[unsafe(no_mangle)]
extern "C" fn ibv_copy_path_rec_from_kern(to: &mut ibv_sa_path_rec, from: &ib_user_path_rec) {
    (to.dgid.raw, to.sgid.raw) = (from.dgid, from.sgid);
    copy_path!(to, from);
}

#[unsafe(no_mangle)]
extern "C" fn ibv_copy_path_rec_to_kern(to: &mut ib_user_path_rec, from: &ibv_sa_path_rec) {
    // SAFETY: a GID is sixteen bytes, however it is viewed.
    (to.dgid, to.sgid) = unsafe { (from.dgid.raw, from.sgid.raw) };
    copy_path!(to, from);
}
