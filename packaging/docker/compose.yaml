# Three members, in the terms of ZooKeeper's official image: docker compose -f packaging/docker/compose.yaml up -d
x-member: &member
  image: ringkeeper
  restart: unless-stopped
  read_only: true
  tmpfs: ["/conf:mode=1777"]
  mem_limit: 1g
  cpus: 1

services:
  zoo1:
    <<: *member
    hostname: zoo1
    ports: ["127.0.0.1:2181:2181"]
    volumes: ["data1:/data", "log1:/datalog"]
    environment:
      ZOO_MY_ID: 1
      ZOO_SERVERS: &servers server.1=zoo1:2888:3888;2181 server.2=zoo2:2888:3888;2181 server.3=zoo3:2888:3888;2181
  zoo2:
    <<: *member
    hostname: zoo2
    ports: ["127.0.0.1:2182:2181"]
    volumes: ["data2:/data", "log2:/datalog"]
    environment:
      ZOO_MY_ID: 2
      ZOO_SERVERS: *servers
  zoo3:
    <<: *member
    hostname: zoo3
    ports: ["127.0.0.1:2183:2181"]
    volumes: ["data3:/data", "log3:/datalog"]
    environment:
      ZOO_MY_ID: 3
      ZOO_SERVERS: *servers

volumes: { data1: {}, log1: {}, data2: {}, log2: {}, data3: {}, log3: {} }
