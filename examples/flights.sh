#!/usr/bin/env bash
# Trains on flights.csv and scores it, with the gpuboost on the PATH. It leaves no files behind.
set -euo pipefail
flights=$(cd "$(dirname "$0")" && pwd)/flights.csv
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"
cp "$flights" .

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

show gpuboost train flights.csv --target delayed --ignore flight tailnum --model flights.gpuboost
show gpuboost predict flights.gpuboost flights.csv --keep month day flight --output scores.csv
show head -n 6 scores.csv
