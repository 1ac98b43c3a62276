"""post.py LIBRARY URL TEXT: posts the text with the library's default settings, and prints the reply."""

import asyncio
import importlib
import sys

name, url, text = sys.argv[1:]
library = importlib.import_module(name)


async def with_aiohttp():
    async with library.ClientSession() as session, session.post(url, data=text) as response:
        return await response.text()


ways = {
    "urllib.request": lambda: library.urlopen(url, text.encode()).read().decode(),
    "requests": lambda: library.post(url, data=text).text,
    "httpx": lambda: library.post(url, content=text).text,
    "aiohttp": lambda: asyncio.run(with_aiohttp()),
}
print(ways[name]())
