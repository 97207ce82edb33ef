#!/usr/bin/env bash
# Install the committed code as users do, from a wheel and from git, each without constraints, and run a notebook.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone --quiet "$root" source
"$root/.venv/bin/python" -m build --wheel --outdir wheels source >/dev/null
for package in "$scratch"/wheels/*.whl "git+file://$root"; do
    rm -rf environment outputs
    python3 -m venv environment
    environment/bin/pip install --quiet "$package"
    environment/bin/medai run aptos
done
