// As fresh_byte.c, in a program that never mentions malloc, and that throws.
#include <cstdio>
#include <new>

int main() {
    try {
        void *volatile impossible = operator new(1UL << 62);
        operator delete(impossible);
    } catch (const std::bad_alloc &) {
        volatile unsigned char *block = new unsigned char[100];
        std::printf("%x\n", block[50]);
        delete[] block;
    }
}
