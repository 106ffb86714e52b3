# Code that no compiler makes. It is assembled but never run. Each label is a place that a test
# asks about.
    .intel_syntax noprefix
    .text

# The entry point of a loader, without unwind data.
    .globl _start
_start:
    mov rdi, rsp
    call keeps_old_stack_pointer
after_first_call:
    mov r12, rax
    and rsp, -16
    call bad_entry
into_program:
    jmp r12

# As in OpenSSL: cfa = [rsp + 40] + 8.
keeps_old_stack_pointer:
    .cfi_startproc
    mov rax, rsp
    .cfi_def_cfa_register rax
from_rax:
    push rbx
    .cfi_offset rbx, -16
    sub rsp, 64
    and rsp, -64
    mov [rsp + 40], rax
    .cfi_escape 0x0f, 5, 0x77, 40, 0x06, 0x23, 8
from_memory:
    ud2
    .cfi_endproc

bad_entry:
    .cfi_startproc
    push rax
    .cfi_escape 0x3f
after_bad_instruction:
    pop rax
    ret
    .cfi_endproc

after_bad_entry:
    .cfi_startproc
    ret
    .cfi_endproc

# The rest has no unwind data. A thread's start, as musl makes it.
    .p2align 4
    xor eax, eax
    mov al, 56
    .fill 31, 1, 0xfc
clone_call:
    syscall
after_clone:
    test eax, eax
    jnz in_parent
    xor ebp, ebp
    pop rdi
in_child:
    call r9
    hlt
in_parent:
    ret

    nop
restore:
    mov rax, 15
    syscall

    .p2align 4
    int3
goroutine_exit:
    nop
    call switches_stack
    nop
    int3

    .p2align 4
switches_stack:
    mov rsp, rdi
on_other_stack:
    call rsi
    ud2

# The distant part of some function: nothing tells how deep its frame is.
    .p2align 4
fragment:
    mov rdi, rbx
    call rsi
    jmp rax

# The head of a PLT and one stub, as lld makes them.
    .p2align 4
plt_head:
    push qword ptr [rip + slot]
plt_head_jump:
    jmp qword ptr [rip + slot]
    .p2align 4
plt_stub:
    jmp qword ptr [rip + slot]
    push 1000
plt_stub_pushed:
    jmp plt_head

    .data
slot:
    .quad 0
    .section .note.GNU-stack, "", @progbits
