#!/usr/bin/env bash
# Stands in for ZooKeeper's zkCli.sh: the same commands and flags, through `ringkeeper client`.
# RINGKEEPER_BIN names the program, if it is neither beside this script nor on the PATH.

program=${RINGKEEPER_BIN:-$(PATH=$(dirname "$0"):$PATH command -v ringkeeper)}
if ! command -v "$program" >/dev/null; then
  echo "$0: cannot find ringkeeper; put it on the PATH, or set RINGKEEPER_BIN" >&2
  exit 1
fi
if [[ $CLIENT_JVMFLAGS$JVMFLAGS$* =~ client\.secure=true|-client-configuration ]]; then
  echo "$0: Java's client settings are not read; use \`ringkeeper client\` with --trust-store or --sasl-file" >&2
  exit 2
fi

server=localhost:2181 options=()
while :; do
  case $1 in
    -server) server=$2 && shift ;;
    -timeout) options+=(--timeout "$2ms") && shift ;;
    -r | -waitforconnection) ;;
    *) break ;;
  esac
  shift || break
done
words=()
for word; do
  [[ $1 != reconfig || ! $word =~ ^-(add|remove|members|file)$ ]] || word=-$word
  words+=("$word")
done
"$program" client --zkcli --server "$server" "${options[@]}" "${words[@]}" || exit 1
