"""Run in a new network namespace: serves the inspector off loopback, and prints what it answers."""

import json
import subprocess
import sys

import httpx

# An address that is reserved for documentation.
HOST = "192.0.2.1"

assert not subprocess.check_output(["ip", "-o", "address"]), "this is not a new network namespace"
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
subprocess.run(["ip", "address", "add", f"{HOST}/32", "dev", "lo"], check=True)
command = [*sys.argv[1:], "ui", "--host", HOST, "--port", "8080"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as inspector:
    try:
        address = inspector.stdout.readline().removeprefix("Inspector: ").strip()
        with httpx.Client(base_url=f"http://{HOST}:8080", timeout=60, trust_env=False) as http:
            answers = {
                "no token": http.get("/sagas"),
                "a wrong token": http.get("/sagas?token=sixteen-characters"),
                "an action without it": http.post("/do/clear-faults"),
                "health": http.get("/healthz"),
                "the printed address": http.get(address, follow_redirects=True),
                "by cookie": http.get("/sagas"),
            }
    finally:
        inspector.terminate()
print(json.dumps({"address": address} | {what: one.status_code for what, one in answers.items()}))
