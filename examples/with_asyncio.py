"""Waits for ranks and reads their lines on an event loop."""

import asyncio
import sys

from rankpump import Handshake, Lines, Pump


async def main():
    ready, losses = Handshake("ready"), Lines(contains="loss")
    async with Pump(ready, losses) as pump:
        for number in range(3):
            pump.spawn([sys.executable, "-c", f"print('ready'); print('loss', {number} / 4)"])
        await ready.wait_async(timeout=60)
        print("best:", min([float(line.text.split()[1]) async for line in losses]))
        (await pump.wait_async()).check()


asyncio.run(main())
