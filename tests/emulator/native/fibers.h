// Switching between stacks: by hand on x86-64, by the much slower ucontext elsewhere.
#pragma once
#include <stddef.h>

#if defined(__x86_64__) && !defined(PORTABLE_FIBERS)

struct Fiber {
    void** stack_pointer;
};

extern "C" __attribute__((visibility("hidden"))) void switch_fiber(Fiber* from, Fiber* to);
asm(R"(
    .pushsection .text
    .p2align 4
switch_fiber:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

inline void prepare_fiber(Fiber* fiber, char* stack, size_t size, void (*entry)()) {
    constexpr int SAVED_REGISTERS = 6;
    // The slot above the entry stands for a return address, which aligns the stack as a call does.
    void** return_slot = reinterpret_cast<void**>(stack + size) - 2;
    *return_slot = reinterpret_cast<void*>(entry);
    fiber->stack_pointer = return_slot - SAVED_REGISTERS;
}

#else
#include <ucontext.h>

using Fiber = ucontext_t;

inline void switch_fiber(Fiber* from, Fiber* to) { swapcontext(from, to); }

inline void prepare_fiber(Fiber* fiber, char* stack, size_t size, void (*entry)()) {
    getcontext(fiber);
    fiber->uc_stack.ss_sp = stack;
    fiber->uc_stack.ss_size = size;
    fiber->uc_link = nullptr;
    makecontext(fiber, entry, 0);
}

#endif
