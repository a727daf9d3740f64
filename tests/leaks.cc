// What LeakSanitizer must not count. On some processors OpenMP never frees one block of its own.

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:___kmp_allocate_align\n"; }
