#!/usr/bin/env bash
# Usage: build.sh FOLDER
# Builds llama.cpp for this CPU in FOLDER, unless it is there already. Needs git, cmake and a C++ compiler.
set -euo pipefail

folder=$(realpath -m "${1:?Name the folder to build llama.cpp in.}")
tools=(llama-bench llama-batched-bench llama-speculative-simple llama-completion llama-quantize llama-tokenize ggml-rpc-server)
(cd "$folder/llama.cpp/build/bin" && ls "${tools[@]}") &>/dev/null && exit 0

echo "Building llama.cpp in $folder" >&2
bash "$(dirname "$(realpath "$0")")/source.sh" "$folder"
cd "$folder/llama.cpp"
cmake -B build -DCMAKE_BUILD_TYPE=Release -DGGML_RPC=ON -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_APP=OFF -DLLAMA_OPENSSL=OFF
cmake --build build -j "$(getconf _NPROCESSORS_ONLN)" -t "${tools[@]}"
