// Calls that libraries make for a program, and a name that looks like markup.
#include <cstdio>
#include <string>
#include <vector>

struct script {
    int id;
};

template <class T> struct vector {
    static T *make() { return new T{7}; }
};

int main() {
    std::printf("before\n");
    script *one = vector<script>::make();
    std::vector<int> numbers;
    numbers.push_back(one->id);
    delete one;
    std::fprintf(stderr, "between\n");
    std::string text(100, 'x');
    std::fclose(std::fopen("/dev/null", "r"));
}
