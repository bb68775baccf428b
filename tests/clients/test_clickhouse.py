"""The real ClickHouse as a client."""

import contextlib
from functools import partial

import secured
from harness.clickhouse import KEEPER_MAP, ClickHouse
from harness.servers import Failure, wait_until

TRACING = {"pass_opentelemetry_tracing_context": 1}
HANDSHAKES = [
    {},
    {"use_compression": 1},
    {"use_xid_64": 1},
    {"use_xid_64": 1, "use_compression": 1},
    TRACING,
    {**TRACING, "use_xid_64": 1, "use_compression": 1},
]


def test_a_keeper_map_takes_few_requests(server, root, tmp_path):
    with ClickHouse(tmp_path / "client", [server], {"root": root}) as clickhouse:
        clickhouse.run(KEEPER_MAP)
        clickhouse.run("SELECT * FROM map")
        insert = clickhouse.measure("INSERT INTO map SELECT number, 'v' FROM numbers(1000)")
        assert insert.requests == 2
        scan = clickhouse.measure("SELECT sum(k) FROM map")
        assert (scan.text, scan.requests) == ("499500", 3)
        changes = ["ALTER TABLE map UPDATE v = 'w' WHERE k >= 2", "DELETE FROM map WHERE k >= 5"]
        assert sum(clickhouse.measure(it).requests for it in changes) <= 9
        # A key that is missing is an error in a multiRead.
        found = clickhouse.run("SELECT v FROM map WHERE k IN (1, 4, 9) ORDER BY k")
        assert found.split() == ['"v"', '"w"']
        clickhouse.run("DROP TABLE map SYNC")


def test_replicated_tables_and_transactions(server, zk, root, tmp_path):
    settings = {"root": root}
    with ClickHouse(tmp_path / "client", [server], settings, transactions=True) as clickhouse:
        clickhouse.run(
            "CREATE TABLE r (k Int8) ENGINE = ReplicatedMergeTree('/t/r', 'a') ORDER BY k"
        )
        assert zk.get_children(f"{root}/t/r/replicas") == ["a"]
        clickhouse.run("DROP TABLE r SYNC")
        assert not zk.exists(f"{root}/t/r")
        clickhouse.run("CREATE TABLE m (k Int8) ENGINE = MergeTree ORDER BY k")
        for value, end in [(1, "COMMIT"), (2, "ROLLBACK"), (4, "COMMIT")]:
            for query in ["BEGIN TRANSACTION", f"INSERT INTO m SELECT {value}", end]:
                clickhouse.run(query)
        assert clickhouse.run("SELECT sum(k) FROM m") == "5"


def test_each_handshake_rides_through_a_leader_kill(start_ensemble, stack, tmp_path):
    ensemble = start_ensemble("leader", {})
    leader, followers = ensemble.roles()
    clients = []
    for number, settings in enumerate(HANDSHAKES):
        # The last two are first on the member that dies.
        members = [leader, *followers] if number >= 4 else followers
        # As libraries they have one id, and would otherwise take each other for earlier runs.
        settings = {**settings, "sessions_path": f"/sessions/{number}"}
        settings["zookeeper_load_balancing"] = "in_order"
        clients.append(stack.enter_context(ClickHouse(tmp_path / f"c{number}", members, settings)))
    serials = []

    def work(number, clickhouse):
        # Values that do not compress, in a reply of several blocks.
        for first in (100 * number, 100 * number + 25):
            clickhouse.run(
                f"INSERT INTO map SELECT *, randomString(30000) FROM numbers({first}, 25)"
            )
        size = clickhouse.run(f"SELECT sum(length(v)) FROM map WHERE intDiv(k, 100) = {number}")
        assert size == "1500000"
        serials.append(int(clickhouse.run("SELECT generateSerialID('s')")))

    def works(number):
        with contextlib.suppress(Failure):
            work(number, clients[number])
            return True

    for clickhouse in clients:
        clickhouse.run("SET opentelemetry_start_trace_probability = 1")
        clickhouse.run("SET insert_keeper_max_retries = 0")
        clickhouse.run(KEEPER_MAP)
    for each in enumerate(clients):
        work(*each)
    assert serials == list(range(len(clients)))
    assert "closing" not in "".join(it.log() for it in ensemble.members)
    leader.kill()
    for number in range(len(clients)):
        wait_until(partial(works, number), "ClickHouse to work again")
    assert serials == sorted(set(serials))
    with secured.session(followers[0].address) as zk:
        assert len(zk.get_children("/maps/map/data")) == 50 * len(clients)
