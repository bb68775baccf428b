#!/usr/bin/env bash
# zkServer.sh, and Bitnami's run.sh and healthcheck.sh, each on this container's zoo.cfg.
here=$(dirname "$(realpath "$0")")
# shellcheck source=packaging/docker/scripts/layout.sh
. "$here/layout.sh"
export ZOOCFGDIR=${ZOOCFGDIR:-$ZOO_CONF_DIR}

case ${0##*/} in
  run.sh) exec "$here/zkServer.sh" start-foreground ;;
  # It must pass without a quorum, or a chart that starts its members in order would never start the second.
  healthcheck.sh)
    [[ $(timeout "${ZOO_HC_TIMEOUT:-5}" ringkeeper status --local --json "$ZOOCFGDIR/zoo.cfg") =~ \"state\":\ ?\"(not-)?serving ]]
    ;;
  *) exec "$here/zkServer.sh" "$@" ;;
esac
