//! The guarded routines for 64-bit Arm.

use std::arch::{asm, global_asm};

/// # Safety
///
/// The target may be written.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, length: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { super::verbsim_guarded_copy(to, from, length) }
}

pub fn program_counter(context: &mut libc::ucontext_t) -> &mut u64 {
    &mut context.uc_mcontext.pc
}

#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch changes nothing and never faults.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, nomem, preserves_flags))
    };
}

#[inline(always)]
pub fn prefetch_to_write(address: usize) {
    // SAFETY: as above.
    unsafe {
        asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, nomem, preserves_flags))
    };
}

global_asm!(
    r#"
    .pushsection .text.verbsim_guarded, "ax", @progbits
    .macro verbsim_routine name
    .globl \name
    .hidden \name
    .type \name, @function
    \name:
    .endm

    .p2align 6
    verbsim_routine verbsim_guarded_copy
2:  cmp x2, 40
    b.lo 3f
    ldp q0, q1, [x1], 32
    stp q0, q1, [x0], 32
    sub x2, x2, 32
    b 2b
3:  cmp x2, 8
    b.lo 5f
    b.eq 4f
    ldr x3, [x1], 8
    str x3, [x0], 8
    sub x2, x2, 8
    b 3b
    // The last word or byte follows a barrier.
4:  ldr x3, [x1]
    dmb ishst
    str x3, [x0]
    b 7f
5:  cbz x2, 7f
    ldrb w3, [x1], 1
    subs x2, x2, 1
    b.ne 6f
    dmb ishst
6:  strb w3, [x0], 1
    b 5b
7:  mov w0, 1
    ret

    verbsim_routine verbsim_guarded_stream
2:  ldp q0, q1, [x1], 32
    stnp q0, q1, [x0]
    add x0, x0, 32
    subs x2, x2, 32
    b.ne 2b
    mov w0, 1
    ret

    verbsim_routine verbsim_guarded_fetch_add
2:  ldaxr x3, [x0]
    add x4, x3, x1
    stlxr w5, x4, [x0]
    cbnz w5, 2b
    str x3, [x2]
    mov w0, 1
    ret

    verbsim_routine verbsim_guarded_compare_swap
2:  ldaxr x4, [x0]
    cmp x4, x1
    b.ne 3f
    stlxr w5, x2, [x0]
    cbnz w5, 2b
3:  str x4, [x3]
    mov w0, 1
    ret

    verbsim_routine verbsim_guarded_fault
    mov w0, 0
    ret
    .purgem verbsim_routine
    .popsection
    "#
);
