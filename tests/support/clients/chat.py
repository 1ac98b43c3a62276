"""chat.py SDK TEXT: streams a model's reply, and tells the server as soon as the first piece is here."""

import sys
import urllib.request

sdk, text = sys.argv[1:]
question = {"model": "any", "messages": [{"role": "user", "content": text}]}


def ask_anthropic():
    import anthropic

    with anthropic.Anthropic().messages.stream(max_tokens=10, **question) as stream:
        yield from stream.text_stream


def ask_openai():
    import openai

    for chunk in openai.OpenAI().chat.completions.create(stream=True, **question):
        yield chunk.choices[0].delta.content


pieces = {"anthropic": ask_anthropic, "openai": ask_openai}[sdk]()
print(next(pieces), end="")
urllib.request.urlopen(f"https://api.{sdk}.com/shown")
print(*pieces, sep="")
