#!/usr/bin/env bash
# Usage: run.sh COMMAND...
# Installs Petals and fetches the model. Then runs the command where there is no network but loopback, because Petals'
# daemon maps ports and dials out by default. SEPAL_PETALS_DIR names the folder for both, in place of `.petals`.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
SEPAL_PETALS_DIR=$(realpath -m "${SEPAL_PETALS_DIR:-$here/../../.petals}")
export SEPAL_PETALS_DIR
"$here/install.sh" "$SEPAL_PETALS_DIR"

hub=$SEPAL_PETALS_DIR/hub
export HF_HUB_CACHE=$hub HUGGINGFACE_HUB_CACHE=$hub PETALS_CACHE=$hub
if [[ ! -e $hub/fetched ]]; then
  "$SEPAL_PETALS_DIR/bin/python" - <<'PYTHON'
from huggingface_hub import hf_hub_download
for name in "config generation_config special_tokens_map tokenizer tokenizer_config".split():
    hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", f"{name}.json")
hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
PYTHON
  touch "$hub/fetched"
fi

# With process IDs and shared memory of its own too, nothing that Petals starts or leaves outlives the command.
export HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 MKL_NUM_THREADS=1
exec timeout --kill-after 10 3600 unshare --map-root-user --net --pid --kill-child --mount-proc \
  sh -c 'ip link set lo up && mount -t tmpfs tmpfs /dev/shm && "$@"; exit' sh "$@"
