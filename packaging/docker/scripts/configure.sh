# shellcheck shell=bash
# Turns the variables of ZooKeeper's official image, and those of Bitnami's, into a zoo.cfg.

DIGEST_MODULE='org.apache.zookeeper.server.auth.DigestLoginModule required'

is_yes() {
  [[ ${1,,} =~ ^(1|yes|true)$ ]]
}

# X_FILE names a file that holds the value of X.
read_secrets() {
  local name
  for name in "${!ZOO_@}"; do
    [[ $name == *_FILE && $name != *STORE_FILE && $name != ZOO_CONF_FILE && $name != ZOO_LOG_FILE && ${!name} ]] || continue
    [[ -r ${!name} ]] || die "$name names ${!name}, which user $EUID cannot read"
    printf -v "${name%_FILE}" %s "$(<"${!name}")"
  done
  my_id=${ZOO_MY_ID:-${ZOO_SERVER_ID:-1}}
}

# put KEY VALUE...: the first value that is not empty, if any.
put() {
  local value
  for value in "${@:2}"; do
    if [[ $value ]]; then
      printf '%s=%s\n' "$1" "${value//\\/\\\\}"
      return
    fi
  done
}

put_switch() {
  [[ ! $2 ]] || if is_yes "$2"; then echo "$1=true"; else echo "$1=false"; fi
}

put_servers() {
  local entries entry id=0 port=${ZOO_PORT_NUMBER:-2181}
  if [[ ${ZOO_SERVERS-} == *server.*=* ]]; then
    read -rd '' -a entries <<<"$ZOO_SERVERS" || true
    printf '%s\n' "${entries[@]}"
    [[ $ZOO_SERVERS == *\;* ]] || put clientPort "$port"
    return
  fi
  put clientPort "$port"
  read -rd '' -a entries <<<"$(tr ';,' '  ' <<<"${ZOO_SERVERS-}")" || true
  if ((${#entries[@]} < 2)); then
    [[ ${ZOO_STANDALONE_ENABLED-} != false ]] || put "server.$my_id" "localhost:2888:3888;$port"
    return
  fi
  for entry in "${entries[@]}"; do
    id=$((id + 1))
    [[ ! $entry =~ ^(.*[a-z0-9])::([0-9]+)$ ]] || entry=${BASH_REMATCH[1]} id=${BASH_REMATCH[2]}
    put "server.$id" "$entry;$port"
  done
}

# put_tls CLIENT|QUORUM PREFIX
put_tls() {
  local store part name
  for store in KEYSTORE:keyStore TRUSTSTORE:trustStore; do
    for part in FILE:location PASSWORD:password TYPE:type; do
      name=ZOO_TLS_$1_${store%:*}_${part%:*}
      put "$2.${store#*:}.${part#*:}" "${!name-}"
    done
  done
}

put_settings() {
  local name key extra
  put dataDir "$ZOO_DATA_DIR"
  put dataLogDir "$ZOO_DATA_LOG_DIR"
  # This file goes with its container, so a reconfig is kept with the data.
  put ringkeeper.rewriteConfig false
  put tickTime "${ZOO_TICK_TIME-}" 2000
  put initLimit "${ZOO_INIT_LIMIT-}" 10
  put syncLimit "${ZOO_SYNC_LIMIT-}" 5
  put maxCnxns "${ZOO_MAX_CNXNS-}"
  put maxClientCnxns "${ZOO_MAX_CLIENT_CNXNS-}"
  put maxSessionTimeout "${ZOO_MAX_SESSION_TIMEOUT-}"
  put preAllocSize "${ZOO_PRE_ALLOC_SIZE-}"
  put snapCount "${ZOO_SNAPCOUNT-}"
  put peerType "${ZOO_PEER_TYPE-}"
  put autopurge.purgeInterval "${ZOO_AUTOPURGE_PURGEINTERVAL-}" "${ZOO_AUTOPURGE_INTERVAL-}"
  put autopurge.snapRetainCount "${ZOO_AUTOPURGE_SNAPRETAINCOUNT-}" "${ZOO_AUTOPURGE_RETAIN_COUNT-}"
  put 4lw.commands.whitelist "${ZOO_4LW_COMMANDS_WHITELIST-}" ruok,srvr,mntr,envi,isro
  put admin.serverAddress "${ZOO_ADMIN_SERVER_ADDRESS-}" 127.0.0.1
  put admin.serverPort "${ZOO_ADMIN_SERVER_PORT_NUMBER-}"
  put_switch admin.enableServer "${ZOO_ADMINSERVER_ENABLED:-${ZOO_ENABLE_ADMIN_SERVER-}}"
  put_switch standaloneEnabled "${ZOO_STANDALONE_ENABLED-}"
  put_switch reconfigEnabled "${ZOO_RECONFIG_ENABLED-}"
  put_switch quorumListenOnAllIPs "${ZOO_LISTEN_ALLIPS_ENABLED-}"
  put_switch fips-mode "${ZOO_FIPS_MODE-}"
  put_servers
  if is_yes "${ZOO_ENABLE_PROMETHEUS_METRICS-}"; then
    put metricsProvider.className org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider
    put metricsProvider.httpPort "${ZOO_PROMETHEUS_METRICS_PORT_NUMBER-}" 7000
  fi
  if is_yes "${ZOO_TLS_CLIENT_ENABLE-}"; then
    put secureClientPort "${ZOO_TLS_PORT_NUMBER-}" 3181
    put ssl.clientAuth "${ZOO_TLS_CLIENT_AUTH-}" need
    put_tls CLIENT ssl
  fi
  if is_yes "${ZOO_TLS_QUORUM_ENABLE-}"; then
    put sslQuorum true
    put ssl.quorum.clientAuth "${ZOO_TLS_QUORUM_CLIENT_AUTH-}" need
    put_tls QUORUM ssl.quorum
  fi
  if is_yes "${ZOO_ENABLE_AUTH-}"; then
    put authProvider.1 org.apache.zookeeper.server.auth.SASLAuthenticationProvider
  fi
  if is_yes "${ZOO_ENABLE_QUORUM_AUTH-}"; then
    printf 'quorum.auth.%s=true\n' enableSasl learnerRequireSasl serverRequireSasl
  fi
  for name in "${!ZOO_CFG_@}"; do
    key=${name#ZOO_CFG_}
    [[ $key == EXTRA || $key == *_FILE ]] || put "${key//_/.}" "${!name}"
  done
  read -rd '' -a extra <<<"${ZOO_CFG_EXTRA-}" || true
  printf '%s\n' "${extra[@]}"
}

quoted() {
  local text=${1//\\/\\\\}
  printf '"%s"' "${text//\"/\\\"}"
}

# jaas_users SECTION USERS PASSWORDS, the last two by the names of their variables
jaas_users() {
  local users passwords at
  IFS=';, ' read -ra users <<<"${!2-}"
  IFS=';, ' read -ra passwords <<<"${!3-}"
  ((${#users[@]} == ${#passwords[@]})) || die "$2 and $3 differ in length; give each user one password"
  echo "$1 { $DIGEST_MODULE"
  for at in "${!users[@]}"; do
    echo "  user_${users[at]}=$(quoted "${passwords[at]}")"
  done
  echo ";};"
}

put_jaas() {
  ! is_yes "${ZOO_ENABLE_AUTH-}" || jaas_users Server ZOO_SERVER_USERS ZOO_SERVER_PASSWORDS
  is_yes "${ZOO_ENABLE_QUORUM_AUTH-}" || return 0
  [[ ${ZOO_QUORUM_LEARNER_USER-} && ${ZOO_QUORUM_LEARNER_PASSWORD-} ]] ||
    die "ZOO_ENABLE_QUORUM_AUTH needs ZOO_QUORUM_LEARNER_USER and ZOO_QUORUM_LEARNER_PASSWORD"
  jaas_users QuorumServer ZOO_QUORUM_SERVER_USERS ZOO_QUORUM_SERVER_PASSWORDS
  echo "QuorumLearner { $DIGEST_MODULE"
  echo "  username=$(quoted "$ZOO_QUORUM_LEARNER_USER") password=$(quoted "$ZOO_QUORUM_LEARNER_PASSWORD");};"
}

# The files hold passwords. zoo.cfg comes last and whole, since a later start takes it as it is.
write_config() (
  umask 077
  {
    put_settings
    if is_yes "${ZOO_ENABLE_AUTH-}" || is_yes "${ZOO_ENABLE_QUORUM_AUTH-}"; then
      put_jaas >"$1/zoo_jaas.conf"
      put java.security.auth.login.config "$1/zoo_jaas.conf"
    fi
  } >"$1/zoo.cfg.new"
  mv "$1/zoo.cfg.new" "$1/zoo.cfg"
)
