// What this processor can run. Each test matches one line of compiler flags in meson.build.
#pragma once

#if defined(__x86_64__)
#define CPU_HAS(feature) __builtin_cpu_supports(feature)
#else
#define CPU_HAS(feature) false
#endif

// Every processor with these two also has F16C, which older versions of Clang cannot test for.
inline bool has_avx2() { return CPU_HAS("avx2") && CPU_HAS("fma"); }

inline bool has_avx512() {
    return has_avx2() && CPU_HAS("avx512f") && CPU_HAS("avx512dq") && CPU_HAS("avx512bw") &&
           CPU_HAS("avx512vl");
}

inline bool has_avx512vnni() { return has_avx512() && CPU_HAS("avx512vnni"); }
