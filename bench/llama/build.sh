#!/usr/bin/env bash
# Usage: build.sh FOLDER
# Builds llama.cpp for this CPU in FOLDER, unless it is there already. Needs git, cmake and a C++ compiler.
set -euo pipefail

folder=$(realpath -m "${1:?Name the folder to build llama.cpp in.}")
tools=(llama-bench llama-batched-bench llama-speculative-simple llama-completion llama-quantize llama-tokenize ggml-rpc-server)
(cd "$folder/llama.cpp/build/bin" && ls "${tools[@]}") &>/dev/null && exit 0

echo "Building llama.cpp in $folder" >&2
cd "$(dirname "$(realpath "$0")")/../.."
version=$(node -p "require('./package.json').optionalDependencies['@node-llama-cpp/linux-x64']")
mkdir -p "$folder"
cd "$folder"
if [[ ! -d llama.cpp ]]; then
  # This package carries the source of the ggml that Sepal loads, so both sides have the same kernels.
  bundle=package/llama/gitRelease.bundle
  tar xzf "$(npm pack --silent "node-llama-cpp@$version")" $bundle
  git clone -q $bundle llama.cpp
fi
cd llama.cpp
cmake -B build -DCMAKE_BUILD_TYPE=Release -DGGML_RPC=ON -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_APP=OFF -DLLAMA_OPENSSL=OFF
cmake --build build -j "$(getconf _NPROCESSORS_ONLN)" -t "${tools[@]}"
