"""Three voters on loopback, and any number of observers."""

from collections.abc import Callable, Mapping
from pathlib import Path

from harness.servers import HOST, Server, free_port, wait_until

MEMBERS = (1, 2, 3)
# An ensemble has no defaults for these. They are the values of ZooKeeper's sample file.
TIMING = {"tickTime": 2000, "initLimit": 10, "syncLimit": 5}


class Ensemble:
    def __init__(
        self,
        make: Callable[[Path, Mapping[str, object]], Server],
        directory: Path,
        settings: Mapping[str, object],
        observers: int = 0,
    ) -> None:
        roles = dict(enumerate([""] * len(MEMBERS) + [":observer"] * observers, 1))
        lines = {f"server.{n}": f"{HOST}:{free_port()}:{free_port()}{roles[n]}" for n in roles}
        self.members = [make(directory / str(n), {**TIMING, **lines, **settings}) for n in roles]
        self.name = self.members[0].name
        self.address = ",".join(member.address for member in self.members)
        for number, member in zip(roles, self.members, strict=True):
            member.data.mkdir()
            (member.data / "myid").write_text(f"{number}\n")

    def __enter__(self) -> "Ensemble":
        try:
            for member in self.members:
                member.launch()
            self.roles()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for member in self.members:
            member.kill()

    def roles(self) -> tuple[Server, list[Server]]:
        """The leader and the followers, once all serve."""
        by_mode: list[tuple[str, Server]] = []

        def is_whole() -> bool:
            voters = self.members[: len(MEMBERS)]
            by_mode[:] = sorted(((it.mode(), it) for it in voters), key=lambda it: it[0])
            return [mode for mode, _ in by_mode] == ["follower", "follower", "leader"]

        for member in self.members:
            member.await_serving()
        wait_until(is_whole, f"one leader among the {self.name} members")
        *followers, leader = (member for _, member in by_mode)
        return leader, followers
