/* A lambda, which GCC's debug information calls only `operator()`, and a call through libc. */
#include <cstring>
#include <string>

int main() {
    auto keep = [] { return strdup(std::string(5000, 'x').c_str()); };
    return keep() == nullptr;
}
