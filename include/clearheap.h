/* What clearheap defines and the C library's headers may not declare.
 *
 * A program needs this header only to use one of these names. malloc, free and the rest keep
 * their declarations in <stdlib.h> and <malloc.h>.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef CLEARHEAP_H
#define CLEARHEAP_H

#include <malloc.h>
#include <stdlib.h>

#define CLEARHEAP_VERSION_MAJOR 0
#define CLEARHEAP_VERSION_MINOR 1
#define CLEARHEAP_VERSION_PATCH 0
#define CLEARHEAP_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif

/* C23's sized frees. `size` and `alignment` are those that the block was requested with.
 * __THROW keeps these compatible with glibc's own declarations, from 2.43 on. */
void free_sized(void *block, size_t size) __THROW;
void free_aligned_sized(void *block, size_t alignment, size_t size) __THROW;

#if !__GLIBC_PREREQ(2, 33)
/* struct mallinfo, with fields that do not wrap at 2 GiB. */
struct mallinfo2 {
    size_t arena;    /* bytes in arenas */
    size_t ordblks;  /* free chunks */
    size_t smblks;   /* chunks in fastbins */
    size_t hblks;    /* chunks with a mapping of their own */
    size_t hblkhd;   /* bytes in those */
    size_t usmblks;  /* always 0 */
    size_t fsmblks;  /* bytes in fastbins */
    size_t uordblks; /* bytes of arenas in use */
    size_t fordblks; /* bytes of arenas that are free */
    size_t keepcost; /* bytes in the main arena's top */
};

struct mallinfo2 mallinfo2(void) __THROW;
#endif

#ifdef __cplusplus
}
#endif

#endif
