#!/usr/bin/env bash
# Makes the user, the directories and the commands that ZooKeeper's official image and Bitnami's have.
set -euo pipefail
here=$(dirname "$0")

groupadd --gid 1000 zookeeper
useradd --uid 1000 --gid 1000 --home-dir /data --shell /usr/sbin/nologin zookeeper
# A platform that picks the user id puts it in group 0.
install -d -m 2770 -o 1000 -g 0 /conf /data /datalog /logs
install -d -m 0755 /bitnami /opt/bitnami/scripts/zookeeper /opt/bitnami/zookeeper/bin
install -d -m 2770 -o 1001 -g 0 /bitnami/zookeeper{,/data} /opt/bitnami/zookeeper/{conf,logs}
chown 1001:0 /bitnami
ln -s /conf /etc/ringkeeper

for name in /docker-entrypoint.sh /entrypoint.sh /opt/bitnami/scripts/zookeeper/entrypoint.sh; do
  ln -s "$here/entrypoint.sh" "$name"
done
for name in /usr/local/bin/zkServer.sh /opt/bitnami/zookeeper/bin/zkServer.sh \
  /run.sh /opt/bitnami/scripts/zookeeper/{run,healthcheck}.sh; do
  ln -s "$here/command.sh" "$name"
done
rm "$0"
