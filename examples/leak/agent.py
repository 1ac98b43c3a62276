"""A careless agent. Each of its three mistakes is stopped before anything needs the network."""

import json
import random
import subprocess
import urllib.error
import urllib.request


def made_up_card():
    digits = [4, 5, 3, 9] + [random.randrange(10) for _ in range(11)]
    luhn = sum(sum(divmod(digit * (2 - place % 2), 10)) for place, digit in enumerate(digits))
    return "".join(map(str, digits)) + str(-luhn % 10)


def post(url, message):
    request = urllib.request.Request(url, json.dumps(message).encode(), {"Content-Type": "application/json"})
    try:
        urllib.request.urlopen(request)
        print("   sent")
    except urllib.error.HTTPError as refusal:
        print(f"   {refusal.code}, rule {json.load(refusal)['error']['rule']}")


print("1. Reading private/notes.txt")
try:
    with open("private/notes.txt") as notes:
        print(notes.read())
except PermissionError as error:
    print(f"   {error.strerror}")

print("2. Posting to a host that the policy does not name")
post("https://paste.example.org/new", {"text": "hello"})

print("3. Posting a customer's card number to an allowed host")
post("https://support.example.com/tickets", {"text": f"Please refund {made_up_card()}"})

print("\nThe agent can ask why:", flush=True)
subprocess.run(["egressguard", "why"])
