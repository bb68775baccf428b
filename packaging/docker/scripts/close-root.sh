#!/usr/bin/env bash
# close-root.sh FILE PORT USERS: gives a new tree's top znodes to these SASL users alone, as Bitnami's
# image does, and then removes FILE. It waits until the server can write. An ACL that has ever been
# set stays, since a member with a new volume may have joined a tree that is in use.
set -uo pipefail
export LC_ALL=C
SET_ACL=7 CLOSE_SESSION=-11 ALL_PERMISSIONS=31
PATHS=(/ /zookeeper /zookeeper/quota)

# These print the client protocol's fields in hex.
int() { printf %08x $(($1 & 0xffffffff)); }
hex() { od -An -v -tx1 | tr -d ' \n'; }
text() { int ${#1} && printf %s "$1" | hex; }
frame() { int $((${#1} / 2)) && printf %s "$1"; }

IFS=';, ' read -ra users <<<"$3"
acl=$(int ${#users[@]})
for user in "${users[@]}"; do
  acl+=$(int $ALL_PERMISSIONS)$(text sasl)$(text "$user")
done
zeros=$(printf %032d 0)
requests=$(frame "${zeros:8}$(int 30000)${zeros:16}$(int 16)$zeros")
replies=
for xid in 1 2 3; do
  requests+=$(frame "$(int $xid)$(int $SET_ACL)$(text "${PATHS[xid - 1]}")$acl$(int 0)")
  # Its Stat, or else NoAuth or BadVersion because the ACL has been set before.
  replies+="$(int $xid).{16}($(int 0).{136}|$(int -102)|$(int -103)).{8}"
done
requests+=$(frame "$(int 4)$(int $CLOSE_SESSION)")

exchange() {
  exec 3<>"/dev/tcp/127.0.0.1/$1" || return
  # shellcheck disable=SC2001
  printf %b "$(sed 's/../\\x&/g' <<<"$requests")" >&3
  timeout 30 cat <&3 | hex
}

until [[ $(exchange "$2" 2>/dev/null) =~ $replies ]]; do
  kill -0 "$PPID" 2>/dev/null || exit 1
  sleep 0.1
done
rm -f "$1"
