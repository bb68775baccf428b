#!/usr/bin/env bash
# Stands in for ZooKeeper's zkServer.sh: the same commands, variables, files and last words.
# RINGKEEPER_BIN names the program, if it is neither beside this script nor on the PATH.

STOP_SECONDS=60

usage() {
  echo "Usage: $0 [--config <conf-dir>] {start|start-foreground|stop|version|restart|status|print-cmd} [zoo.cfg]" >&2
  exit 2
}

die() {
  echo "$0: $*" >&2
  exit 1
}

# Not resolved, so that a link in ZooKeeper's bin/ finds the conf/ beside that.
bin_dir=$(cd "$(dirname "$0")" && pwd)
prefix=$(dirname "$bin_dir")
if [[ $1 == --config ]]; then
  (($# >= 2)) || usage
  ZOOCFGDIR=$2
  shift 2
fi
if [[ -z $ZOOCFGDIR ]]; then
  ZOOCFGDIR=$prefix/conf
  [[ -e $ZOOCFGDIR ]] || ZOOCFGDIR=$prefix/etc/zookeeper
fi
# Exported, since the server reads JVMFLAGS and the like by itself.
set -a
for file in zookeeper-env.sh java.env; do
  # shellcheck source=/dev/null
  [[ ! -f $ZOOCFGDIR/$file ]] || . "$ZOOCFGDIR/$file"
done
set +a

config=${2:-${ZOOCFG:-zoo.cfg}}
[[ $config == */* ]] || config=$ZOOCFGDIR/$config
program=${RINGKEEPER_BIN:-$(PATH=$bin_dir:$PATH command -v ringkeeper)}
command -v "$program" >/dev/null || die "cannot find ringkeeper; put it on the PATH, or set RINGKEEPER_BIN"
serve=("$program" serve)
[[ -z $ZOO_DATADIR_AUTOCREATE_DISABLE ]] || serve+=(-Dzookeeper.datadir.autocreate=false)

setting() {
  sed -nE "1s/^\\xef\\xbb\\xbf//; s/[[:space:]]+\$//; s/^[[:space:]]*$1([[:space:]]*[=:]|[[:space:]])[[:space:]]*//p" "$config" | tail -n 1
}

find_data_dir() {
  [[ -r $config ]] || die "cannot read $config; name another, or write one with: ringkeeper init $config"
  data_dir=$(setting dataDir)
  [[ -n $data_dir ]] || die "$config does not set dataDir"
}

find_pid_file() {
  pid_file=$ZOOPIDFILE
  [[ -z $pid_file ]] || return 0
  find_data_dir
  pid_file=$data_dir/zookeeper_server.pid
}

# For zkServer-initialize.sh. The argument is the server's id, if it has one.
initialize() {
  [[ $1 =~ ^[0-9]*$ ]] || die "the id must be a number"
  find_data_dir
  local log_dir directory
  log_dir=$(setting dataLogDir)
  for directory in {"$data_dir","${log_dir:-$data_dir}"}/{ringkeeper,version-2}; do
    [[ ! -d $directory || -z $(ls -A "$directory" 2>&1) ]] ||
      die "$directory has data; to begin anew, stop the server and move it aside"
  done
  mkdir -p {"$data_dir","${log_dir:-$data_dir}"}/ringkeeper || exit 1
  [[ -z $1 ]] || echo "$1" >"$data_dir/myid" || exit 1
  touch "$data_dir/initialize"
}

# After a reboot the number may be another program's. ZooKeeper counts, so that it can be stopped
# on the day of the move.
is_server() {
  [[ $1 =~ ^[0-9]+$ ]] && grep -qszxE -e '--ready-file|org\.apache\.zookeeper\.server\..*Main' "/proc/$1/cmdline"
}

start() {
  local pid log_dir=${ZOO_LOG_DIR:-$prefix/logs} log logged
  find_pid_file
  echo -n "Starting zookeeper ... "
  pid=$(cat "$pid_file" 2>/dev/null)
  if is_server "$pid"; then
    echo "already running as process $pid."
    exit 1
  fi
  # Or the pid file would make it. The server refuses one that is there and empty.
  if [[ -n $ZOO_DATADIR_AUTOCREATE_DISABLE && -z $ZOOPIDFILE && ! -d ${pid_file%/*} ]]; then
    die "the data directory ${pid_file%/*} is missing; mount its volume, or, for a new server, create it with ringkeeper/ in it"
  fi
  umask "$(printf '%o' $(($(umask) | 007)))"
  log=$log_dir/zookeeper-${USER:-$(id -un)}-server-$HOSTNAME.out
  mkdir -p "$log_dir" "$(dirname "$pid_file")"
  touch "$log" || die "cannot write the log; set ZOO_LOG_DIR"
  touch "$pid_file" || die "cannot write the pid file; run this as the server's user, or set ZOOPIDFILE"
  logged=$(wc -c <"$log")
  rm -f "$pid_file.ready"
  setsid "${serve[@]}" --ready-file "$pid_file.ready" "$config" >>"$log" 2>&1 </dev/null &
  pid=$!
  printf %s "$pid" >"$pid_file"
  until [[ -e $pid_file.ready ]]; do
    if ! kill -0 "$pid" 2>/dev/null; then
      rm -f "$pid_file"
      echo "FAILED TO START"
      tail -c "+$((logged + 1))" "$log" | tail -n 5 >&2
      exit 1
    fi
    sleep 0.05
  done
  rm -f "$pid_file.ready"
  echo STARTED
}

stop() {
  local pid deadline=$((SECONDS + STOP_SECONDS))
  find_pid_file
  echo -n "Stopping zookeeper ... "
  if [[ ! -e $pid_file ]]; then
    # A dataDir that is closed to this user hides the file.
    [[ ! -d $(dirname "$pid_file") || -x $(dirname "$pid_file") ]] || die "cannot look for $pid_file; run this as the server's user"
    echo "no zookeeper to stop (could not find file $pid_file)"
    return
  fi
  pid=$(cat "$pid_file") || die "run this as the server's user"
  if is_server "$pid"; then
    kill "$pid" || die "run this as the server's user"
  fi
  while is_server "$pid"; do
    ((SECONDS < deadline)) || die "process $pid has not stopped after $STOP_SECONDS seconds; see its log"
    sleep 0.05
  done
  rm -f "$pid_file"
  echo STOPPED
}

[[ $1 == version ]] || echo "Using config: $config" >&2
case $1 in
  start) start ;;
  stop) stop ;;
  restart) stop && start ;;
  start-foreground)
    [[ -n $ZOO_NOEXEC ]] || exec "${serve[@]}" "$config"
    "${serve[@]}" "$config"
    ;;
  status)
    if ! "$program" status --local "$config"; then
      echo "Error contacting service. It is probably not running."
      exit 1
    fi
    ;;
  initialize) initialize "$3" ;;
  cleanup) exec "$program" purge --keep "$3" "$config" ;;
  version) "$program" --version ;;
  print-cmd) printf '%q ' "${serve[@]}" && printf '%q\n' "$config" ;;
  *) usage ;;
esac
