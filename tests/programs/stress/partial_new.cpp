// A program that replaces only the basic operator new and delete (plain and aligned) is reached
// through the array, sized and nothrow forms too, as the C++ standard's defaults promise.
#include "stress.h"
#include <new>
#pragma GCC diagnostic ignored "-Wsized-deallocation"

static volatile int reached;
static int forms, bypassed;

void *operator new(size_t n) { return reached++, malloc(n); }
void *operator new(size_t n, std::align_val_t a) { return reached++, memalign(size_t(a), n); }
void operator delete(void *p) noexcept { reached++, free(p); }
void operator delete(void *p, std::align_val_t) noexcept { reached++, free(p); }

#define EXPECT(call)                                                \
    do {                                                            \
        int before = reached;                                       \
        call;                                                       \
        forms++;                                                    \
        if (reached == before) bypassed++, say("bypassed: " #call); \
    } while (0)

int main() {
    constexpr std::align_val_t wide{64};
    constexpr size_t n = 128;
    void *p;
    EXPECT(p = operator new[](n));
    EXPECT(operator delete[](p));
    EXPECT(p = operator new(n, std::nothrow));
    EXPECT(operator delete(p, std::nothrow));
    EXPECT(p = operator new[](n, std::nothrow));
    EXPECT(operator delete[](p, std::nothrow));
    EXPECT(p = operator new[](n, wide));
    EXPECT(operator delete[](p, wide));
    EXPECT(p = operator new(n, wide, std::nothrow));
    EXPECT(operator delete(p, wide, std::nothrow));
    EXPECT(p = operator new[](n, wide, std::nothrow));
    EXPECT(operator delete[](p, wide, std::nothrow));
    p = operator new(n);
    EXPECT(operator delete(p, n));
    p = operator new[](n);
    EXPECT(operator delete[](p, n));
    p = operator new(n, wide);
    EXPECT(operator delete(p, n, wide));
    p = operator new[](n, wide);
    EXPECT(operator delete[](p, n, wide));
    verify_heap();
    say("%d of %d forms bypass the program", bypassed, forms);
    return bypassed != 0;
}
