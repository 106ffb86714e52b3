# A `main` that goes through COUNT functions again and again, for ever. The first has a frame of
# 16 * FIRST + 8 bytes, and each next one 16 bytes more.
    .macro function
    .text
    .type size\@, @function
size\@:
    .cfi_startproc
    sub $16 * (FIRST + \@) + 8, %rsp
    .cfi_def_cfa_offset 16 * (FIRST + \@) + 16
    call spin
    add $16 * (FIRST + \@) + 8, %rsp
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc
    .size size\@, . - size\@
    .text 1
    call size\@
    .endm

    .text
    .type spin, @function
spin:
    .cfi_startproc
    mov $10000, %ecx
1:  dec %ecx
    jnz 1b
    ret
    .cfi_endproc
    .size spin, . - spin

    .text 1
    .globl main
    .type main, @function
main:
    .cfi_startproc
    push %rax
    .cfi_def_cfa_offset 16
.Lagain:
    .rept COUNT
    function
    .endr
    jmp .Lagain
    .cfi_endproc
    .size main, . - main

    .section .note.GNU-stack, "", @progbits
