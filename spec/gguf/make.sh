#!/usr/bin/env bash
# Usage: make.sh FOLDER [MODEL...]
# Makes Q4_K_M files in FOLDER/gguf, with llama.cpp's own tools: of these models on the hub, or else of the two that the
# specs use. Needs micromamba and 10 GB of disk.
set -euo pipefail

folder=$(realpath -m "${1:?Name the folder for llama.cpp and the models.}")
"$(dirname "$(realpath "$0")")/../../bench/llama/build.sh" "$folder"
cd "$folder"
mkdir -p gguf
shift
(($# > 0)) || set -- ibm-granite/granite-3.1-1b-a400m-instruct HuggingFaceTB/SmolLM2-1.7B-Instruct
for model in "$@"; do
  file=gguf/${model#*/}-Q4_K_M.gguf
  [[ -f $file ]] && continue
  [[ -d py ]] || micromamba create --quiet --yes --prefix "$folder/py" --channel conda-forge \
    python=3.11 pytorch-cpu transformers sentencepiece protobuf
  snapshot=$(py/bin/python -c "import huggingface_hub as hub
print(hub.snapshot_download('$model', allow_patterns=['*.json', '*.safetensors', '*.txt']))")
  py/bin/python llama.cpp/convert_hf_to_gguf.py "$snapshot" --outtype bf16 --outfile gguf/wide
  llama.cpp/build/bin/llama-quantize gguf/wide gguf/draft Q4_K_M
  rm gguf/wide
  mv gguf/draft "$file"
done
