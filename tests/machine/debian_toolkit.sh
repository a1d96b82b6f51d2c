#!/usr/bin/env bash
# Configures saetape with CUDAARCHS=90 and a toolkit that looks as Debian's and Ubuntu's do. Theirs
# is spread over /usr, so its nvcc names no folder of headers.
#
#     debian_toolkit.sh CMAKE NVCC
set -euo pipefail
cmake=$1 nvcc=$2
source=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

mkdir "$scratch/bin"
cat >"$scratch/bin/nvcc" <<END
#!/usr/bin/env bash
set -o pipefail
"$nvcc" "\$@" 2>&1 | sed '/^#. INCLUDES=/d'
END
chmod +x "$scratch/bin/nvcc"

CUDACXX=$scratch/bin/nvcc CUDAARCHS=90 "$cmake" -S "$source" -B "$scratch/build" \
    -DSAETAPE_CUDA=ON -DSAETAPE_MPI=OFF -DSAETAPE_PROGRAMS=OFF -DSAETAPE_INSTALL=OFF
command=$(grep '"command".*fused_topk\.cu' "$scratch/build/compile_commands.json")
echo "$command"
[[ $command == *sm_90a* ]]
libraries=$(sed -E 's/.*SAETAPE_CUDA_LIBRARY_FOLDER=[\\"]+([^\\]+).*/\1/' <<<"$command")
[[ -f $libraries/libcudart_static.a ]]
