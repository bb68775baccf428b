#!/usr/bin/env bash
# Makes a container ready as ZooKeeper's official image or Bitnami's would, and then runs its command.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=packaging/docker/scripts/layout.sh
. "$here/layout.sh"

(($#)) || set -- zkServer.sh start-foreground
# Such as `check` or `--version`.
[[ $1 != -* && $1 != man && $1 != top && $1 != init && -n $(type -P "$1") ]] || set -- ringkeeper "$@"

is_server=
[[ ! "${1##*/} ${*:2} " =~ ^(run\.sh|ringkeeper\ serve|zkServer\.sh(\ .*)?\ start(-foreground)?)\  ]] || is_server=1
if ((EUID == 0)); then
  if [[ $is_server ]]; then
    for dir in "$ZOO_DATA_DIR" ${ZOO_DATA_LOG_DIR:+"$ZOO_DATA_LOG_DIR"} "$ZOO_LOG_DIR"; do
      # What cannot be changed, as on NFS, may be usable as it is. If not, the server says so.
      { mkdir -p "$dir" && find "$dir/" ! -uid "${server_user%:*}" -exec chown -h "${server_user%:*}" {} +; } 2>/dev/null || true
    done
    [[ -e $ZOO_CONF_DIR/zoo.cfg ]] || chown "$server_user" "$ZOO_CONF_DIR" 2>/dev/null || true
  elif [[ ${1##*/} == ringkeeper && -e $ZOO_DATA_DIR/ringkeeper ]]; then
    # A server may be running on the volume, so a tool takes its user and changes no owner.
    server_user=$(stat -Lc %u:%g "$ZOO_DATA_DIR/ringkeeper")
  else
    server_user=0:0
  fi
  if ((${server_user%:*} != 0)); then
    as_user=(setpriv --reuid="${server_user%:*}" --regid="${server_user#*:}" --clear-groups)
    "${as_user[@]}" true 2>/dev/null ||
      die "root may not become user ${server_user%:*} here; run the container with --user $server_user"
    exec "${as_user[@]}" "$0" "$@"
  fi
fi

# shellcheck source=packaging/docker/scripts/configure.sh
. "$here/configure.sh"
read_secrets
if [[ ! -e $ZOO_CONF_DIR/zoo.cfg ]]; then
  for ZOO_CONF_DIR in "${conf_dirs[@]}"; do
    ! { mkdir -p "$ZOO_CONF_DIR" 2>/dev/null && [[ -w $ZOO_CONF_DIR ]]; } || break
  done
  write_config "$ZOO_CONF_DIR"
fi

mkdir -p "$ZOO_DATA_DIR" 2>/dev/null || true
pending=$ZOO_DATA_DIR/root-acl.pending
if [[ $is_server && ${ZOO_SERVER_USERS-} ]] && is_yes "${ZOO_ENABLE_AUTH-}"; then
  [[ $my_id != 1 ]] || holds_data "$ZOO_DATA_DIR" || touch "$pending"
  [[ ! -e $pending ]] || "$here/close-root.sh" "$pending" "${ZOO_PORT_NUMBER:-2181}" "$ZOO_SERVER_USERS" &
fi
given_id=${ZOO_MY_ID:-${ZOO_SERVER_ID-}}
if [[ ! -e $ZOO_DATA_DIR/myid ]]; then
  # A zoo.cfg that was mounted may keep its data elsewhere.
  [[ ! $is_server$given_id ]] || { echo "$my_id" >"$ZOO_DATA_DIR/myid"; } 2>/dev/null || true
elif [[ $given_id && $(tr -d '[:space:]' <"$ZOO_DATA_DIR/myid") != "$given_id" ]]; then
  echo "ringkeeper: $ZOO_DATA_DIR/myid counts, and is not $given_id; check that this is the right volume" >&2
fi

level=${ZOO_LOG_LEVEL:-info}
case ${level,,} in
  all) level=trace ;;
  fatal) level=error ;;
esac
export RINGKEEPER_LOG=${RINGKEEPER_LOG:-${level,,}}
cd "$ZOO_DATA_DIR" 2>/dev/null || true
exec "$@"
