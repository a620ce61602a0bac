"""Finds the outside programs that read the formats, and drives Chromium over a pipe."""

import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager

from harness import ROOT, unavailable

# No name resolves and no service is asked for, so the browser can reach nothing but local files.
FLAGS = [
    "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--no-sandbox",  # It cannot start as root or in most containers.
]


def reader(name):
    """The path of a program that scripts/setup.sh installs."""
    folders = [ROOT / ".deps/readers", ROOT / ".deps/debs/usr/lib/chromium", "/usr/lib/chromium"]
    path = shutil.which(name, path=":".join([*map(str, folders), os.environ["PATH"]]))
    return path or unavailable(name)


class Browser:
    """One tab. It keeps every request and every error that the page makes."""

    def __init__(self, process):
        self.process = process
        self.received = b""
        self.calls = 0
        self.session = {}
        self.requests, self.errors = [], []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def _next(self):
        while b"\0" not in self.received:
            assert select.select([self.process.stdout], [], [], 120)[0], "Chromium does not answer"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has ended"
            self.received += more
        text, _, self.received = self.received.partition(b"\0")
        message = json.loads(text)
        if message.get("method") == "Network.requestWillBeSent":
            self.requests.append(message["params"]["request"]["url"])
        if message.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
            self.errors.append(message["params"])
        return message

    def _send(self, method, params):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()

    def call(self, method, **params):
        self._send(method, params)
        while (message := self._next()).get("id") != self.calls:
            pass
        assert "error" not in message, message
        return message["result"]

    def evaluate(self, expression):
        options = {"expression": expression, "returnByValue": True, "awaitPromise": True}
        result = self.call("Runtime.evaluate", **options)
        assert "exceptionDetails" not in result, (result["result"], self.errors)
        return result["result"].get("value")

    def settle(self):
        """Waits for the charts, which are drawn a frame after they get their width."""
        frame = "await new Promise(requestAnimationFrame);"
        self.evaluate(f"(async () => {{ {frame * 3} }})()")

    def open(self, path, width=1280, height=900, scheme="light"):
        window = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **window)
        preference = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[preference])
        self.requests, self.errors = [], []
        self._send("Page.navigate", {"url": path.as_uri()})
        while self._next().get("method") != "Page.loadEventFired":
            pass
        self.settle()

    def _all(self, selector, text=""):
        return (
            f"[...document.querySelectorAll({json.dumps(selector)})]"
            f".filter((it) => it.textContent.includes({json.dumps(text)}))"
        )

    def texts(self, selector):
        return self.evaluate(f"{self._all(selector)}.map((it) => it.textContent)")

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def rows(self, selector):
        """The cells of the section's own table, not of those inside its rows."""
        rows = self._all(f"{selector} .row:not(.details *)")
        return self.evaluate(f"{rows}.map((row) => [...row.cells].map((it) => it.textContent))")

    def box(self, selector, text=""):
        return self.evaluate(
            f"((it) => {{ it.scrollIntoView({{block: 'center'}});"
            f"return it.getBoundingClientRect().toJSON(); }})({self._all(selector, text)}[0])"
        )

    def drag(self, selector, start, end, text=""):
        """Drags the mouse across an element. `start` and `end` are shares of its width."""
        box = self.box(selector, text)
        self.settle()
        for kind, share in (
            ("Moved", start),
            ("Pressed", start),
            ("Moved", end),
            ("Released", end),
        ):
            where = {"x": box["x"] + share * box["width"], "y": box["y"] + box["height"] / 2}
            self.call(
                "Input.dispatchMouseEvent",
                type=f"mouse{kind}",
                button="left",
                clickCount=1,
                **where,
            )
        self.settle()

    def click(self, selector, text=""):
        self.drag(selector, 0.5, 0.5, text)

    def focus(self, selector):
        self.evaluate(f"{self._all(selector)}[0].focus()")

    def press(self, *keys):
        codes = {"Tab": 9, "Enter": 13, "ArrowUp": 38, "ArrowDown": 40}
        for key in keys:
            event = {"key": key, "windowsVirtualKeyCode": codes.get(key, 0)}
            text = key if len(key) == 1 else "\r" * (key == "Enter")
            self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)
        self.settle()


@contextmanager
def chromium(profile_folder):
    # Chromium reads commands from descriptor 3 and answers on 4.
    launcher = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh"]
    command = [reader("chromium-headless-shell"), f"--user-data-dir={profile_folder}", *FLAGS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*launcher, *command], **pipes) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
