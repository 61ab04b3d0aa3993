/* Reads the XML of malloc_info. */
#pragma once
#include "../common/check.h"

/* Unbuffered, so that writing it does not change the heap that it describes. */
static inline FILE *info_file(void) {
    FILE *file = tmpfile();
    CHECK(file && setvbuf(file, NULL, _IONBF, 0) == 0);
    return file;
}

/* What has been written to `file`; valid until the next call. */
static inline const char *text_of(FILE *file) {
    static char text[64 * KIB];
    ssize_t n = pread(fileno(file), text, sizeof text, 0);
    CHECK(n >= 0 && (size_t)n < sizeof text);
    text[n] = 0;
    return text;
}

static inline const char *info(FILE *file) {
    CHECK(malloc_info(0, file) == 0);
    return text_of(file);
}

/* The text just past the first `marker`. */
static inline const char *past(const char *text, const char *marker) {
    const char *at = strstr(text, marker);
    if (!at) say("no %s in:\n%s", marker, text);
    CHECK(at != NULL);
    return at + strlen(marker);
}

static inline size_t occurrences(const char *text, const char *marker) {
    size_t count = 0;
    for (; (text = strstr(text, marker)); text++) count++;
    return count;
}
