"""Three members on loopback."""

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
    ) -> None:
        lines = {f"server.{n}": f"{HOST}:{free_port()}:{free_port()}" for n in MEMBERS}
        self.members = [make(directory / str(n), {**TIMING, **lines, **settings}) for n in MEMBERS]
        self.name = self.members[0].name
        self.address = ",".join(member.address for member in self.members)
        for number, member in zip(MEMBERS, self.members, strict=True):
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
            by_mode[:] = sorted(((it.mode(), it) for it in self.members), key=lambda it: it[0])
            return [mode for mode, _ in by_mode] == ["follower", "follower", "leader"]

        for member in self.members:
            member.await_serving()
        wait_until(is_whole, f"one leader among the {self.name} members")
        *followers, leader = (member for _, member in by_mode)
        return leader, followers
