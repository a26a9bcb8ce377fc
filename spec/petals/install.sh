#!/usr/bin/env bash
# Usage: install.sh FOLDER
# Puts Petals for the CPU into FOLDER (about 2 GB), unless these pins are there already. Needs micromamba on Linux x86-64.
set -euo pipefail

folder=$(realpath -m "${1:?Name the folder to install Petals into.}")
requirements=$(dirname "$(realpath "$0")")/requirements.txt
stamp=$folder/installed-requirements.txt
cmp -s "$requirements" "$stamp" && exit 0

if ! command -v micromamba >/dev/null; then
  echo "Installing Petals needs micromamba: https://mamba.readthedocs.io" >&2
  exit 1
fi
echo "Installing Petals into $folder" >&2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python=$folder/bin/python
pip() { PIP_ROOT_USER_ACTION=ignore "$python" -m pip -q "$@"; }

# conda-forge's torch comes without CUDA.
micromamba create -q -y -p "$folder" -c conda-forge python=3.11 'pytorch=2.1.2=cpu*' numpy=1.26.4 pip
pip install -c "$requirements" setuptools grpcio-tools

# The hivemind that Petals pins fetches its libp2p daemon from GitHub while it builds. A later wheel has one inside.
pip download --no-deps --no-build-isolation -d "$scratch" hivemind==1.1.10.post2
pip download --no-deps --only-binary :all: -d "$scratch" hivemind==1.1.12
mkdir "$scratch/source"
tar -x --no-same-owner --strip-components 1 -C "$scratch/source" -f "$scratch"/hivemind-1.1.10.post2.tar.gz
"$python" -m zipfile -e "$scratch"/hivemind-1.1.12-*.whl "$scratch/wheel"
daemon=hivemind/hivemind_cli/p2pd
install -m 755 "$scratch/wheel/$daemon" "$scratch/source/$daemon"
sed -i -E 's/^( +)download_p2p_daemon\(\)$/\1pass/' "$scratch/source/setup.py"
pip install --no-deps --no-build-isolation "$scratch/source"

pip install -r "$requirements"
pip check
cp "$requirements" "$stamp"
