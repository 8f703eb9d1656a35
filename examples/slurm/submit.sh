#!/bin/sh
# Run this on the login node, in the project's directory. Arguments go to sbatch, as in
# submit.sh --partition=cpu. The compute nodes must see this directory and gfxsmith's cache.
set -eu

gfxsmith fetch --locked
sbatch "$@" "$(dirname "$0")/build.sbatch"
