#!/usr/bin/env bash
# Makes a container ready as ZooKeeper's official image or Bitnami's would, and then runs its command.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=packaging/docker/scripts/layout.sh
. "$here/layout.sh"

(($#)) || set -- zkServer.sh start-foreground
# Such as `check` or `--version`.
[[ $1 != -* && $1 != man && $1 != top && $1 != init && -n $(type -P "$1") ]] || set -- ringkeeper "$@"

case ${1##*/} in
  zkServer.sh | run.sh | ringkeeper) is_server=1 ;;
  *) is_server= ;;
esac
if [[ $is_server ]] && ((EUID == 0)); then
  for dir in "$ZOO_DATA_DIR" ${ZOO_DATA_LOG_DIR:+"$ZOO_DATA_LOG_DIR"} "$ZOO_LOG_DIR"; do
    # What cannot be changed, as on NFS, may be usable as it is. If not, the server says so.
    { mkdir -p "$dir" && find "$dir/" ! -uid "${server_user%:*}" -exec chown -h "${server_user%:*}" {} +; } 2>/dev/null || true
  done
  as_user=(setpriv --reuid="${server_user%:*}" --regid="${server_user#*:}" --clear-groups)
  "${as_user[@]}" true 2>/dev/null ||
    die "root may not become user ${server_user%:*} here; run the container with --user $server_user"
  exec "${as_user[@]}" "$0" "$@"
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
is_first_start=
if [[ ! -e $ZOO_DATA_DIR/myid ]]; then
  holds_data "$ZOO_DATA_DIR" || is_first_start=1
  # A zoo.cfg that was mounted may keep its data elsewhere.
  { echo "$my_id" >"$ZOO_DATA_DIR/myid"; } 2>/dev/null || true
fi
if is_yes "${ZOO_ENABLE_AUTH-}" && [[ ${ZOO_SERVER_USERS-} ]]; then
  pending=$ZOO_DATA_DIR/root-acl.pending
  [[ ! $is_first_start || $my_id != 1 ]] || touch "$pending"
  [[ ! -e $pending || ! $is_server ]] || "$here/close-root.sh" "$pending" "${ZOO_PORT_NUMBER:-2181}" "$ZOO_SERVER_USERS" &
fi

level=${ZOO_LOG_LEVEL:-info}
case ${level,,} in
  all) level=trace ;;
  fatal) level=error ;;
esac
export RINGKEEPER_LOG=${RINGKEEPER_LOG:-${level,,}}
cd "$ZOO_DATA_DIR" 2>/dev/null || true
exec "$@"
