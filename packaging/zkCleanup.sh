#!/usr/bin/env bash
# Stands in for ZooKeeper's zkCleanup.sh. It needs ringkeeper's zkServer.sh beside it.

script=$(dirname "$0")/zkServer.sh
options=()
if [[ $1 == --config ]]; then
  options=(--config "$2")
  shift 2
fi
if (($# != 2)) || [[ $1 != -n ]]; then
  echo "Usage: $0 [--config <conf-dir>] -n <snapshots to keep>" >&2
  exit 1
fi
exec "$script" "${options[@]}" cleanup "" "$2"
