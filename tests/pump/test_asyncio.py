"""The same waits on an event loop."""

import asyncio
import threading
from pathlib import Path

import pytest

from rankpump import Handshake, HandshakeError, Lines, LogDir, Pump, SinkError
from support import both_engines, py

pytestmark = both_engines


def test_everything_can_be_awaited():
    async def main():
        async with Pump(lines := Lines(), ready := Handshake("up"), LogDir("logs")) as pump:
            rank = pump.spawn(py("out('up\\n'); await_file('go'); numbered(5000); os._exit(3)"))
            assert (await ready.wait_async())[0].text == "up"
            Path("go").touch()
            assert len([line async for line in lines]) == 5001
            assert await rank.wait_async() == (await pump.wait_async()).returncode == 3
            assert Path("logs/result.json").exists()

    asyncio.run(main())


def test_waiters_need_no_threads_and_cancelling_loses_nothing():
    async def collect(lines, into):
        async for line in lines:
            into.append(line.text)

    async def main():
        seen = []
        async with Pump(lines := Lines(), never := Handshake("never")) as pump:
            rank = pump.spawn(py("out('a\\n'); await_file('go'); out('b\\nc\\n')"))
            threads = threading.active_count()
            tasks = [asyncio.create_task(rank.wait_async()) for _ in range(200)]
            tasks += asyncio.create_task(pump.wait_async()), asyncio.create_task(collect(lines, seen))
            with pytest.raises(TimeoutError):
                await pump.wait_async(0.05)
            with pytest.raises(HandshakeError):
                await never.wait_async(0.01)
            assert threading.active_count() <= threads
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            Path("go").touch()
            await collect(lines, seen)
        return seen

    assert asyncio.run(main()) == ["a", "b", "c"]


def test_a_cancelled_scope_stops_its_ranks():
    async def scope():
        async with Pump() as pump:
            ranks.append(pump.spawn(py("hang()")))

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(scope(), 0.1)

    ranks = []
    asyncio.run(main())
    assert ranks[0].returncode


@pytest.mark.parametrize("is_read", [False, True])
def test_a_full_lines_fails_unless_another_task_reads_it(is_read):
    async def count(lines):
        return len([None async for _ in lines])

    async def main():
        async with Pump(lines := Lines(overflow="block")) as pump:
            pump.spawn(py("numbered(20_000, 1000)"))
            return (await asyncio.gather(pump.wait_async(), count(lines)))[1] if is_read else None

    if is_read:
        assert asyncio.run(main()) == 20_000
    else:
        with pytest.raises(SinkError, match="nothing looped over it"):
            asyncio.run(main())
