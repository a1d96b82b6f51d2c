# shellcheck shell=bash disable=SC2154 # `run` sets the folders
# The installed headers, and the names that the libraries take from a program.

check_headers() {
    local header name compiler included
    included=$(gcc -M -I"$prefix/include" "$prefix/include/saetape/saetape.h")
    mkdir "$scratch/headers"
    for header in include/saetape/*.h; do
        name=${header#include/}
        [[ $included == *"/$name"* ]] || fail "saetape.h does not include $name"
        printf '#include <%s>\n#include <%s>\n' "$name" "$name" >"$scratch/headers/${name#*/}.c"
    done
    for compiler in "gcc -std=c11" "clang -std=c11" "g++ -x c++ -std=c++17" \
        "clang++ -x c++ -std=c++17"; do
        $compiler "${STRICT[@]}" -fsyntax-only -I"$prefix/include" "$scratch"/headers/*.c \
            tests/install/project/main.c
    done
    # A dependency's header would go unnoticed above, where it happens to be installed.
    if grep -rE '^ *# *include' "$prefix/include" |
        grep -vE '"saetape/[a-z_]+\.h"|<(std[a-z]+|signal)\.h>'; then
        fail "a public header may include only saetape's own and the C library's"
    fi
}

check_symbols() {
    readelf -d "$libraries/libsaetape.so" | grep -E 'SONAME.*\[libsaetape\.so\.[0-9]+\]' >/dev/null ||
        fail "libsaetape.so has no versioned soname"
    # Weak symbols cannot clash with a program's own. Nor can an anonymous namespace's, which nvcc
    # makes global under a name with a hash.
    {
        nm -D --defined-only "$libraries"/libsaetape*.so
        nm -g --defined-only "$libraries/libsaetape.a"
    } | awk '$2 ~ /^[BDRT]$/ && $3 !~ /^(_Z[0-9]+)?saet_|_GLOBAL__N_/' >"$scratch/symbols"
    [[ ! -s $scratch/symbols ]] || fail "these need the prefix saet_: $(cat "$scratch/symbols")"
}
