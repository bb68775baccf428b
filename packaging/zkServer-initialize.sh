#!/usr/bin/env bash
# Stands in for ZooKeeper's zkServer-initialize.sh. It needs ringkeeper's zkServer.sh beside it.

script=$(dirname "$0")/zkServer.sh
while (($#)); do
  case $1 in
    --configfile) config=$2 && shift ;;
    --configfile=?*) config=${1#*=} ;;
    --myid) id=$2 && shift ;;
    --myid=?*) id=${1#*=} ;;
    # It deletes no data here, so it changes nothing.
    --force) ;;
    *)
      echo "Usage: $0 [--configfile=<zoo.cfg>] [--myid=<number>]" >&2
      exit 1
      ;;
  esac
  shift || break
done
[[ -z $config || $config == */* ]] || config=./$config
exec "$script" initialize "$config" "$id"
