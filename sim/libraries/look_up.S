/* Takes the place of dlsym. The C library finds the meaning of RTLD_NEXT and RTLD_DEFAULT from the
   return address, so this jumps to the real function and does not call it. sim_route_look_up returns
   that function and the handle to give it, in the two registers for results. */
    .text
    .globl dlsym
    .type dlsym, %function
    .balign 16
dlsym:
    .cfi_startproc
#if defined(__x86_64__)
    endbr64
    push %rsi
    .cfi_adjust_cfa_offset 8
    call sim_route_look_up
    pop %rsi
    .cfi_adjust_cfa_offset -8
    mov %rdx, %rdi
    jmp *%rax
#elif defined(__aarch64__)
    stp x1, x30, [sp, #-16]!
    .cfi_adjust_cfa_offset 16
    .cfi_offset x30, -8
    bl sim_route_look_up
    mov x16, x0
    mov x0, x1
    ldp x1, x30, [sp], #16
    .cfi_adjust_cfa_offset -16
    .cfi_restore x30
    br x16
#else
#error "The simulator runs on x86-64 and AArch64"
#endif
    .cfi_endproc
    .size dlsym, . - dlsym

    .section .note.GNU-stack, "", %progbits
