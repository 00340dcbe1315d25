// The preloaded library includes this file too, since it can depend on no crate.

/// Defines a `dlsym` that passes its arguments to `$choose`, and then to the function which that returns. It ends in a
/// jump, because what `dlsym` finds depends on its return address.
macro_rules! dlsym_jump {
    ($(#[$attribute:meta])* $choose:ident) => {
        $(#[$attribute])*
        #[cfg(target_arch = "x86_64")]
        #[unsafe(naked)]
        extern "C" fn dlsym() {
            core::arch::naked_asm!(
                "endbr64",
                "push rdi",
                "push rsi",
                "push rax",
                "call {choose}",
                "pop rcx",
                "pop rsi",
                "pop rdi",
                "jmp rax",
                choose = sym $choose,
            );
        }

        $(#[$attribute])*
        #[cfg(target_arch = "aarch64")]
        #[unsafe(naked)]
        extern "C" fn dlsym() {
            core::arch::naked_asm!(
                // A landing pad, spelt so that any assembler takes it.
                "hint 34",
                "stp x29, x30, [sp, #-32]!",
                "stp x0, x1, [sp, #16]",
                "bl {choose}",
                "mov x16, x0",
                "ldp x0, x1, [sp, #16]",
                "ldp x29, x30, [sp], #32",
                "br x16",
                choose = sym $choose,
            );
        }

        /// On other machines it is not exported, and no import is redirected to it.
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        #[allow(dead_code)]
        extern "C" fn dlsym() {
            let _ = $choose;
        }
    };
}
