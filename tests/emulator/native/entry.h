// Builds the record through which Python learns a kernel's real signature and calls it.
#pragma once
#include "interface.h"

// From the linker: a module's constants lie between these, and its shared arrays after them.
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], __bss_start[];

namespace emulator {

template <class T>
constexpr char kind_of = __is_class(T) ? 's' : 'i';
template <class T>
constexpr char kind_of<T*> = 'p';
template <>
constexpr char kind_of<float> = 'f';
template <>
constexpr char kind_of<double> = 'f';

template <auto kernel>
struct Entry;

template <class... Parameters, void (*kernel)(Parameters...)>
struct Entry<kernel> {
    static_assert(((kind_of<Parameters> != 's') && ...), "pass pointers and scalars only");

    struct Code {
        char kind, size;
    };
    static constexpr Code codes[] = {{kind_of<Parameters>, '0' + sizeof(Parameters)}..., {}};

    template <int... positions>
    __attribute__((no_sanitize_thread)) static void run(const Word* arguments) {
        kernel(*reinterpret_cast<const Parameters*>(arguments + positions)...);
    }

    template <int count = sizeof...(Parameters)>
    static constexpr Kernel record(const char* text, int max_threads = 1024, int = 0) {
        return {run<__integer_pack(count)...>, &codes[0].kind, text, max_threads,
                __ehdr_start, __bss_start};
    }
};

}  // namespace emulator
