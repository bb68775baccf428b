# shellcheck shell=bash
# Where the files are. The volumes that are mounted decide, since a variable may have been copied from
# instructions for the other image.

die() {
  echo "ringkeeper: $*" >&2
  exit 2
}

holds_data() {
  [[ -e $1/version-2 || -e $1/ringkeeper ]]
}

: "${ZOO_CONF_DIR:=/conf}" "${ZOO_DATA_DIR:=/data}" "${ZOO_LOG_DIR:=/logs}"
ZOO_DATA_LOG_DIR=${ZOO_DATA_LOG_DIR-/datalog}
# shellcheck disable=SC2034
server_user=1000:1000
if [[ $ZOO_DATA_DIR == /data ]] && grep -qE '^([^ ]+ ){4}/bitnami(/zookeeper(/data)?)? ' /proc/self/mountinfo; then
  if holds_data /data && ! holds_data /bitnami/zookeeper/data; then
    die "/data holds data, and a volume under /bitnami holds none; mount only one of them"
  fi
  ZOO_DATA_DIR=/bitnami/zookeeper/data
fi
if [[ $ZOO_DATA_DIR == /bitnami/* ]]; then
  # shellcheck disable=SC2034
  server_user=1001:0
  [[ $ZOO_CONF_DIR != /conf ]] || ZOO_CONF_DIR=/opt/bitnami/zookeeper/conf
  [[ $ZOO_DATA_LOG_DIR != /datalog ]] || holds_data /datalog || ZOO_DATA_LOG_DIR=
fi

# The last is for a container whose root is read-only.
conf_dirs=("$ZOO_CONF_DIR" /opt/bitnami/zookeeper/conf /conf /dev/shm/ringkeeper)
for dir in "${conf_dirs[@]}"; do
  if [[ -e $dir/zoo.cfg ]]; then
    ZOO_CONF_DIR=$dir
    break
  fi
done
