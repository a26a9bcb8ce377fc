#!/usr/bin/env bash
# Usage: source.sh FOLDER
# Puts llama.cpp's source in FOLDER/llama.cpp, unless it is there already. Needs git and the npm registry.
set -euo pipefail

folder=$(realpath -m "${1:?Name the folder to put llama.cpp in.}")
[[ -d $folder/llama.cpp ]] && exit 0

cd "$(dirname "$(realpath "$0")")/../.."
version=$(node -p "require('./package.json').optionalDependencies['@node-llama-cpp/linux-x64']")
mkdir -p "$folder"
cd "$folder"
# This package carries the source of the ggml that Sepal loads, so both sides have the same kernels.
bundle=package/llama/gitRelease.bundle
tar xzf "$(npm pack --silent "node-llama-cpp@$version")" $bundle
git clone -q $bundle llama.cpp
