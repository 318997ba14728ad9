"""Children that asyncio starts and waits for, while a pump reads them. The first failure stops the others."""

import asyncio
import os
import sys

from rankpump import Console, Pump


async def run(pump, label, code):
    read_end, write_end = os.pipe()
    try:
        child = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdout=write_end, stderr=write_end)
    finally:
        os.close(write_end)
    loop = asyncio.get_running_loop()
    # The pump calls `terminate` on another thread, where asyncio's objects must not be used.
    rank = pump.add_pipes(read_end, label=label, terminate=lambda: loop.call_soon_threadsafe(child.terminate))
    return rank, child


async def supervise(pump, rank, child):
    rank.finish(await child.wait())
    if rank.returncode:
        pump.stop(wait=False)


async def main():
    async with Pump(Console("{label} | ")) as pump:
        programs = {"server": "import time; time.sleep(60)", "migration": "raise SystemExit('no such table')"}
        children = [await run(pump, label, code) for label, code in programs.items()]
        await asyncio.gather(*(supervise(pump, rank, child) for rank, child in children))
        pump.say((await pump.wait_async()).report(), "stdout")


asyncio.run(main())
